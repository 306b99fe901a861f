"""Parses YAML into nodes, with libyaml wherever it reads the text as YAML 1.2 does.

ruamel.yaml defines what a policy file means, and words its errors, but it is written in Python.
libyaml is over ten times as fast, and reads YAML 1.1. So it supplies the structure alone, and
leaves a file to ruamel.yaml at any error, or any syntax on which the two differ.
"""

from __future__ import annotations

import re
from functools import cache, cached_property
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from yaml import YAMLError, events
from yaml.cyaml import CParser

# libyaml's time grows with the square of the depth.
_DEEPEST = 100

# Tabs, the line breaks of YAML 1.1, a second byte order mark, and directives.
_READ_DIFFERENTLY = ("\t", "\x85", "\u2028", "\u2029", "\ufeff", "\n%", "\r%")


class _Line(NamedTuple):
    """All that is used of a mark."""

    line: int


class _Differs(Exception):
    pass


def compose(written: bytes, yaml: YAML) -> list[Node]:
    """The root of each document. Raises ruamel.yaml's errors."""
    try:
        return _Composer(written.decode("utf-8-sig"), yaml).documents()
    except (_Differs, UnicodeDecodeError, YAMLError):
        return list(yaml.compose_all(written))


class _Composer:
    def __init__(self, text: str, yaml: YAML) -> None:
        if text.startswith("%") or any(found in text for found in _READ_DIFFERENTLY):
            raise _Differs
        self._text = text
        # Event by event, so that other threads get the GIL.
        self._next = CParser(text).get_event
        self._tag = cache(yaml.resolver.resolve)
        self._line = cache(_Line)
        self._anchors: dict[str, Node] = {}

    def documents(self) -> list[Node]:
        roots = []
        while type(event := self._next()) is not events.StreamEndEvent:
            if type(event) is events.DocumentStartEvent:
                self._anchors.clear()
                roots.append(self._node(self._next(), 0, in_flow=False))
        return roots

    def _node(self, event: Any, depth: int, in_flow: bool) -> Node:
        kind, anchor = type(event), event.anchor
        if anchor and anchor in self._cut_anchors:
            raise _Differs
        if kind is events.AliasEvent and anchor in self._anchors:
            return self._anchors[anchor]
        if kind is events.AliasEvent or event.tag or depth > _DEEPEST:
            raise _Differs
        if kind is not events.ScalarEvent:
            return self._collection(event, depth + 1)
        value, style = event.value, event.style
        if in_flow and not (value or style):
            raise _Differs
        # The two measure a block's indentation differently at the root, and after blank lines.
        if style in ("|", ">") and (not depth or value[:1] in "\n" or self._has_close_comment):
            raise _Differs
        start, end = self._line(event.start_mark.line), self._line(event.end_mark.line)
        node = ScalarNode(self._tag(ScalarNode, value, event.implicit), value, start, end)
        if anchor:
            self._anchors[anchor] = node
        return node

    def _collection(self, start: Any, depth: int) -> Node:
        kind = MappingNode if type(start) is events.MappingStartEvent else SequenceNode
        if start.flow_style and start.start_mark.index == start.end_mark.index:
            raise _Differs  # A pair with no braces, as in [a: b].
        node = kind(self._tag(kind, None, True), [], self._line(start.start_mark.line), None)
        if start.anchor:
            self._anchors[start.anchor] = node
        items, in_flow = [], start.flow_style
        while not isinstance(event := self._next(), events.CollectionEndEvent):
            items.append(self._node(event, depth, in_flow))
        node.value = (
            list(zip(items[::2], items[1::2], strict=True)) if kind is MappingNode else items
        )
        node.end_mark = self._line(event.end_mark.line)
        return node

    @cached_property
    def _cut_anchors(self) -> set[str]:
        """YAML 1.1 ends an anchor's name at one of these signs, and YAML 1.2 does not."""
        return set(re.findall(r"[&*]([\w-]+)[?:%@`]", self._text))

    @cached_property
    def _has_close_comment(self) -> bool:
        """libyaml takes a comment that follows a block's `|` or `>` with no space."""
        return bool(re.search(r"[|>](?<!\S.)[-+0-9]*#", self._text))
