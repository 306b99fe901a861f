"""Errors in policy files, each with its file, line and likely fix."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from maf_gateway.errors import SetupError

_NEIGHBOURS = 20
_LONGEST_WORD = 128
_MOST_NAMED = 3


class Diagnostic(NamedTuple):
    file: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class PolicyError(SetupError):
    def __init__(self, errors: Iterable[Diagnostic]) -> None:
        self.errors = sorted(set(errors))
        super().__init__("\n".join(map(str, self.errors)))


@dataclass(frozen=True, slots=True)
class Place:
    """A location in a policy file. `place / key` steps inside it; a missing key keeps the line."""

    file: Path
    line: int
    node: Node | None
    errors: list[Diagnostic]
    _members: dict[Node, dict[str, tuple[Node, Node]]] = field(default_factory=dict, compare=False)
    """Each mapping's keys, indexed once for all the places in a document."""

    def __truediv__(self, step: str | int) -> Place:
        node = self.node
        if isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            item = node.value[step]
            return self._at(item, item)
        if isinstance(node, MappingNode):
            if node not in self._members:
                self._members[node] = {str(pair[0].value): pair for pair in node.value}
            if pair := self._members[node].get(str(step)):
                return self._at(*pair)
        return Place(self.file, self.line, None, self.errors)

    def _at(self, start: Node, node: Node) -> Place:
        return Place(self.file, start.start_mark.line + 1, node, self.errors, self._members)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def within(self, steps: Iterable[str | int]) -> Place:
        place = self
        for step in steps:
            place /= step
        return place

    def has_errors(self) -> bool:
        last = self.node.end_mark.line if self.node else self.line
        lines = range(self.line, max(last, self.line) + 1)
        return any(error.file == self.file and error.line in lines for error in self.errors)

    def error(self, message: str) -> None:
        self.errors.append(Diagnostic(self.file, self.line, message))


def closest_match(word: object, known: Iterable[str]) -> str | None:
    spellings = {name.lower(): name for name in known}
    typed = str(word).lower()[:_LONGEST_WORD]
    names = list(spellings)
    if len(names) > 4 * _NEIGHBOURS:
        # Comparing is slow, and a typo leaves the start or the end of a name as it was.
        mirrored = _neighbours(typed[::-1], [name[::-1] for name in names])
        names = [*_neighbours(typed, names), *(name[::-1] for name in mirrored)]
    close = get_close_matches(typed, names, n=1, cutoff=0.65)
    return spellings[close[0]] if close else None


def _neighbours(word: str, names: list[str]) -> list[str]:
    at = bisect(ordered := sorted(names), word)
    return ordered[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:_MOST_NAMED]) + more


def unknown(what: str, word: object, known: Iterable[str]) -> str:
    choices = sorted(known)
    if spelling := closest_match(word, choices):
        return f"unknown {what} '{word}'; did you mean '{spelling}'?"
    if 0 < len(choices) <= 40:
        return f"unknown {what} '{word}'; choose from: {', '.join(choices)}"
    return f"unknown {what} '{word}'; define it, or remove it here"
