"""Writes values and comments as YAML text, in which no value can become syntax."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable
from typing import Any

WIDTH = 100

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_OF_OTHER_TYPES = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}


def flow(value: Any) -> str:
    """On one line, so that it is valid in any context."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _OF_OTHER_TYPES:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())


def after_key(key: Any, value: Any, indent: int) -> str:
    """What follows a key's colon in a block mapping. It spans lines only if it is long."""
    line = f" {flow(value)}"
    fits = indent + len(flow(key)) + 1 + len(line) <= WIDTH
    if isinstance(value, dict) and value and not fits:
        lines = (pair(name, inner, indent + 2) for name, inner in value.items())
    elif isinstance(value, list) and value and (not fits or isinstance(value[0], dict)):
        lines = (item(inner, indent + 2) for inner in value)
    else:
        return line
    return "".join(f"\n{' ' * (indent + 2)}{one}" for one in lines)


def pair(key: Any, value: Any, indent: int) -> str:
    return f"{flow(key)}:{after_key(key, value, indent)}"


def item(value: Any, indent: int) -> str:
    if not (isinstance(value, dict) and value):
        return f"- {flow(value)}"
    pairs = (pair(key, inner, indent + 2) for key, inner in value.items())
    return "- " + f"\n{' ' * (indent + 2)}".join(pairs)


def comment_lines(sentences: Iterable[str], indent: int) -> list[str]:
    return [
        line
        for sentence in sentences
        for line in textwrap.wrap(
            one_line(sentence),
            max(WIDTH - indent, WIDTH // 2),
            initial_indent="# learnt: ",
            subsequent_indent="#   ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]


def one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
