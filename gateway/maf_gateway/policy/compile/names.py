"""What an entry in a list of tools or agents selects: a name, a pattern or a group."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from maf_gateway.policy.diagnostics import Place, closest_match, unknown
from maf_gateway.policy.schema.coercion import GROUP


def is_plain(entry: str) -> bool:
    return "*" not in entry and not entry.startswith(GROUP)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The format admits no wildcard but `*`, on which `fnmatch` does not backtrack."""
    return list(filter(re.compile(fnmatch.translate(pattern)).match, names))


@dataclass(frozen=True, slots=True)
class Names:
    """A policy's tools, or its agents, and their groups."""

    kind: str
    known: Collection[str]
    groups: Mapping[str, Collection[str]]

    def select(self, entry: str) -> Collection[str]:
        """Raises ValueError, with the likely fix, if the entry refers to nothing."""
        if entry.startswith(GROUP):
            if (name := entry.removeprefix(GROUP)) not in self.groups:
                raise ValueError(unknown(f"{self.kind} group", name, self.groups))
            return self.groups[name]
        if "*" in entry:
            if not (found := matching(entry, self.known)):
                raise ValueError(self._matches_nothing(entry))
            return found
        if entry in self.known:
            return (entry,)
        if entry in self.groups:
            raise ValueError(f"unknown {self.kind} '{entry}'; did you mean '{GROUP}{entry}'?")
        raise ValueError(unknown(self.kind, entry, self.known))

    def select_at(self, entry: str, place: Place) -> Collection[str]:
        try:
            return self.select(entry)
        except ValueError as error:
            place.error(str(error))
            return ()

    def expand(self, entries: Sequence[str], place: Place) -> list[str]:
        """Each name once. Every entry must select something, so that a typo cannot hide."""
        found: list[str] = []
        for index, entry in enumerate(entries):
            found += self.select_at(entry, place / index)
        return list(dict.fromkeys(found))

    def _matches_nothing(self, pattern: str) -> str:
        start, _, rest = pattern.partition("*")
        starts = {name[: len(start) + more] for name in self.known for more in (-1, 0, 1)}
        guesses = {f"{one}*{rest}" for one in starts} if start else ()
        guess = closest_match(pattern, guesses)
        fix = "correct it, or remove it here"
        if guess and matching(guess, self.known):
            fix = f"did you mean '{guess}'?"
        return f"the pattern '{pattern}' matches no {self.kind}; {fix}"
