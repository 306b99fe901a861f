"""Places a graph's boxes and arrows, from left to right, for a template to draw as SVG."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import ClassVar, Self

MAX_NODES = 200

_GAP, _ROW, _MARGIN = 116, 72, 12
_BETWEEN_ARROWS = 17


@dataclass
class Node:
    column: int
    title: str
    note: str
    tone: str
    link: str | None
    x: int = 0
    y: int = 0


@dataclass
class Edge:
    source: str
    target: str
    label: str
    tone: str
    path: str = ""
    label_x: int = 0
    label_y: int = 0


@dataclass
class Graph:
    NODE_HEIGHT: ClassVar[int] = 52

    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    spine: list[str] = field(default_factory=list)
    """Lines that show the order of the boxes that no arrow leads to."""
    is_cut: bool = False
    node_width: int = 160
    width: int = 0
    height: int = 0

    def add(
        self, key: str, column: int, title: str, note: str, tone: str, link: str | None = None
    ) -> None:
        if len(self.nodes) < MAX_NODES:
            self.nodes.setdefault(key, Node(column, title, note, tone, link))
        self.is_cut |= key not in self.nodes

    def join(self, source: str, target: str, label: str, tone: str) -> None:
        if source in self.nodes and target in self.nodes:
            self.edges.append(Edge(source, target, label, tone))

    def laid_out(self, *, in_order: bool) -> Self:
        """With `in_order`, a box that no arrow leads to goes below all that came before it."""
        lines = (line for node in self.nodes.values() for line in (node.title, node.note))
        self.node_width = max([self.node_width, *(_width(line) + 24 for line in lines)])
        arriving: defaultdict[str, list[Edge]] = defaultdict(list)
        for edge in self.edges:
            arriving[edge.target].append(edge)
        first = min((node.column for node in self.nodes.values()), default=0)
        rows: dict[str, int] = {}
        free: Counter[int] = Counter()
        for key, node in self.nodes.items():
            sources = [rows[edge.source] for edge in arriving[key] if edge.source in rows]
            top = max(free.values(), default=0) if in_order else 0
            rows[key] = max(free[node.column], max(sources, default=top))
            free[node.column] = rows[key] + 1
            node.x, node.y = (
                _MARGIN + (node.column - first) * (self.node_width + _GAP),
                _MARGIN + rows[key] * _ROW,
            )
            self.width = max(self.width, node.x + self.node_width + _MARGIN)
            self.height = max(self.height, node.y + self.NODE_HEIGHT + _MARGIN)
        for edges in arriving.values():
            edges.sort(key=lambda edge: self.nodes[edge.source].y)
            gap = min(_BETWEEN_ARROWS, (self.NODE_HEIGHT - 8) // max(len(edges) - 1, 1))
            for place, edge in enumerate(edges):
                self._route(edge, gap * (2 * place - len(edges) + 1) // 2, gap == _BETWEEN_ARROWS)
        if in_order:
            roots = [node for key, node in self.nodes.items() if not arriving[key]]
            self.spine = [f"M{a.x + 24} {a.y + self.NODE_HEIGHT}V{b.y}" for a, b in pairwise(roots)]
        return self

    def _route(self, edge: Edge, offset: int, has_room: bool) -> None:
        """It bends early, and so leaves a straight run for its label."""
        source, target = self.nodes[edge.source], self.nodes[edge.target]
        x, y = source.x + self.node_width, source.y + self.NODE_HEIGHT // 2
        end_x, end_y = target.x, target.y + self.NODE_HEIGHT // 2 + offset
        edge.path = f"M{x} {y}"
        if target.column > source.column + 1:
            # It passes the boxes in between through the gap above their row.
            gap_y = target.y - (_ROW - self.NODE_HEIGHT) // 2
            edge.path += _bend(x, y, gap_y, end_x - _GAP)
            x, y = end_x - _GAP, gap_y
        edge.path += _bend(x, y, end_y, end_x - 7)
        if has_room:
            edge.label_x, edge.label_y = end_x - 11, end_y - 4


def _width(text: str) -> int:
    """No font is known here, so this errs on the wide side."""
    wide = (c.isupper() or c in "mw@" or unicodedata.east_asian_width(c) in "WF" for c in text)
    return sum(14 if is_wide else 8 for is_wide in wide)


def _bend(x: int, y: int, to_y: int, to_x: int) -> str:
    return f"C{x + 24} {y} {x + 20} {to_y} {x + 44} {to_y}H{to_x}"
