"""Faults in policy files, each with its file, line and likely fix."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from maf_gateway.errors import SetupError


class Fault(NamedTuple):
    file: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class PolicyError(SetupError):
    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = sorted(set(faults))
        super().__init__("\n".join(map(str, self.faults)))


@dataclass(frozen=True, slots=True)
class Place:
    """A spot in a policy file. `place / key` steps inside it; a missing key keeps the line."""

    file: Path
    line: int
    node: Node | None
    faults: list[Fault]

    def __truediv__(self, step: str | int) -> Place:
        node = self.node
        if isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            item = node.value[step]
            return Place(self.file, item.start_mark.line + 1, item, self.faults)
        if isinstance(node, MappingNode):
            for key, value in reversed(node.value):
                if key.value == str(step):
                    return Place(self.file, key.start_mark.line + 1, value, self.faults)
        return Place(self.file, self.line, None, self.faults)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def within(self, steps: Iterable[str | int]) -> Place:
        place = self
        for step in steps:
            place /= step
        return place

    def has_faults(self) -> bool:
        last = self.node.end_mark.line if self.node else self.line
        lines = range(self.line, max(last, self.line) + 1)
        return any(fault.file == self.file and fault.line in lines for fault in self.faults)

    def fault(self, message: str) -> None:
        self.faults.append(Fault(self.file, self.line, message))


def likely(word: object, known: Iterable[str]) -> str | None:
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(str(word).lower(), spellings, n=1, cutoff=0.65)
    return spellings[close[0]] if close else None


def unknown(what: str, word: object, known: Iterable[str]) -> str:
    choices = sorted(known)
    if spelling := likely(word, choices):
        return f"unknown {what} '{word}'; did you mean '{spelling}'?"
    if 0 < len(choices) <= 40:
        return f"unknown {what} '{word}'; choose from: {', '.join(choices)}"
    return f"unknown {what} '{word}'; define it, or remove it here"
