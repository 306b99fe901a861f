"""A proposed change to a policy, and the settings that say how much evidence it needs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

REMOVED = object()

_MOST_NAMED = 12
_ROUND = (1, 2, 5, 10)


@dataclass(frozen=True)
class Settings:
    since: datetime | None = None
    min_calls: int = 20
    headroom: float = 2

    def limit_for(self, most_seen: float, at_least: int) -> int:
        """With headroom, and rounded up to 1, 2 or 5 times a power of ten."""
        wanted = max(math.ceil(most_seen * self.headroom), at_least)
        power: int = 10 ** (len(str(wanted)) - 1)
        return next(digit * power for digit in _ROUND if digit * power >= wanted)


class Change(NamedTuple):
    """It narrows the policy by itself, whichever other changes are made."""

    section: str
    name: str
    """The entry to change. If there is none, the change gives the whole of a new one."""
    values: Mapping[tuple[str, ...], Any]
    """By the keys that lead to each. The evidence goes above the first."""
    evidence: Sequence[str]

    @property
    def subject(self) -> str:
        return ".".join((self.section, self.name, *next(iter(self.values))))


class Skipped(NamedTuple):
    """A part of the policy that stays as it is."""

    subject: str
    reason: str


Proposal = Change | Skipped


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def named(names: Collection[str]) -> str:
    shown = ", ".join(list(names)[:_MOST_NAMED])
    return f"{shown} and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else shown
