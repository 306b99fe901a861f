"""Draws a workflow in Mermaid."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple


class Endpoints(NamedTuple):
    """The entry and exit nodes of a step in a diagram."""

    first: list[str]
    last: list[str]


class Diagram:
    def __init__(self) -> None:
        self.lines = ["flowchart LR"]
        self._numbers = itertools.count()

    def node(self, label: str, brackets: str = "[]") -> str:
        self.lines.append(
            f"{(name := f'n{next(self._numbers)}')}{brackets[0]}{_quoted(label)}{brackets[1]}"
        )
        return name

    def step(self, label: str, may_ask: Iterable[str] = ()) -> Endpoints:
        node = self.node(label)
        for other in may_ask:
            self.link([node], [self.node(other)], "may ask")
        return Endpoints([node], [node])

    def open(self, label: str) -> None:
        self.lines.append(f"subgraph n{next(self._numbers)}[{_quoted(label)}]")

    def close(self) -> None:
        self.lines.append("end")

    def link(self, sources: list[str], targets: list[str], label: str = "") -> None:
        arrow = f"-->|{_quoted(label)}|" if label else "-->"
        self.lines += (f"{a} {arrow} {b}" for a, b in itertools.product(sources, targets))


def _quoted(label: str) -> str:
    return '"' + re.sub(r"[^\w ,.:-]", lambda found: f"#{ord(found[0])};", label) + '"'
