"""Parses YAML into nodes, with libyaml wherever it reads the text as YAML 1.2 does.

ruamel.yaml defines what a policy file means, and words its errors, but it is written in Python.
libyaml is over ten times as fast, and reads YAML 1.1. So it supplies the structure alone, and
leaves a file to ruamel.yaml at any error, or any syntax on which the two differ.
"""

from __future__ import annotations

import re
from functools import cache, cached_property
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import BaseResolver
from yaml import YAMLError
from yaml.cyaml import CParser
from yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    StreamEndEvent,
)

# The tags of nodes that have none in the file, with either parser.
TEXT, LIST = BaseResolver.DEFAULT_SCALAR_TAG, BaseResolver.DEFAULT_SEQUENCE_TAG
MAPPING = BaseResolver.DEFAULT_MAPPING_TAG

# libyaml's time grows with the square of the depth.
_DEEPEST = 100

# Tabs, the line breaks of YAML 1.1, a second byte order mark, and directives.
_READ_DIFFERENTLY = ("\t", "\x85", "\u2028", "\u2029", "\ufeff", "\n%", "\r%")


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
        self._starts_of_other_types = {*yaml.resolver.versioned_resolver}
        self._tag_of = cache(lambda plain: yaml.resolver.resolve(ScalarNode, plain, (True, False)))
        self._anchors: dict[str, Node] = {}

    def documents(self) -> list[Node]:
        roots = []
        while type(event := self._next()) is not StreamEndEvent:
            if type(event) is DocumentStartEvent:
                self._anchors.clear()
                roots.append(self._node(self._next(), 0, in_flow=False))
        return roots

    def _node(self, event: Any, depth: int, in_flow: bool) -> Node:
        kind, anchor = type(event), event.anchor
        if anchor and anchor in self._cut_anchors:
            raise _Differs
        if kind is AliasEvent and anchor in self._anchors:
            return self._anchors[anchor]
        if kind is AliasEvent or event.tag or depth > _DEEPEST:
            raise _Differs
        if kind is not ScalarEvent:
            return self._collection(event, depth + 1)
        value, style, tag = event.value, event.style, TEXT
        if not style:
            if in_flow and not value:
                raise _Differs
            if value[:1] in self._starts_of_other_types:
                tag = self._tag_of(value)
        # The two measure a block's indentation differently at the root, and after blank lines.
        elif style in "|>" and (not depth or value[:1] in "\n" or self._has_close_comment):
            raise _Differs
        node = ScalarNode(tag, value, event.start_mark, event.end_mark)
        if anchor:
            self._anchors[anchor] = node
        return node

    def _collection(self, start: Any, depth: int) -> Node:
        is_mapping, in_flow = type(start) is MappingStartEvent, start.flow_style
        if in_flow and start.start_mark.index == start.end_mark.index:
            raise _Differs  # A pair with no braces, as in [a: b].
        node = MappingNode(MAPPING, []) if is_mapping else SequenceNode(LIST, [])
        if start.anchor:
            self._anchors[start.anchor] = node
        items, end = [], MappingEndEvent if is_mapping else SequenceEndEvent
        while type(event := self._next()) is not end:
            items.append(self._node(event, depth, in_flow))
        node.value = list(zip(items[::2], items[1::2], strict=True)) if is_mapping else items
        node.start_mark, node.end_mark = start.start_mark, event.end_mark
        return node

    @cached_property
    def _cut_anchors(self) -> set[str]:
        """YAML 1.1 ends an anchor's name at one of these signs, and YAML 1.2 does not."""
        return set(re.findall(r"[&*]([\w-]+)[?:%@`]", self._text))

    @cached_property
    def _has_close_comment(self) -> bool:
        """libyaml takes a comment that follows a block's `|` or `>` with no space."""
        return bool(re.search(r"[|>](?<!\S.)[-+0-9]*#", self._text))
