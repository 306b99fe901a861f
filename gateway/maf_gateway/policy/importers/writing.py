"""Writes a policy file from untrusted text, which must remain data in it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import yaml
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from maf_gateway import jsondata
from maf_gateway.policy.load.files import whole_characters

_LONGEST_NAME = 64
_LONGEST_INLINE = 70
_COLLECTIONS = (dict, list, tuple)

_RESOLVER, _REPRESENTER = VersionedResolver(version=(1, 2)), SafeRepresenter()


def dump(document: dict[str, Any], heading: Sequence[str]) -> str:
    """Keeps the order of keys, uses no aliases, and puts what is short on one line."""
    blocks = ["".join(f"# {printable_line(line)}".rstrip() + "\n" for line in heading)]
    for key, value in document.items():
        if isinstance(value, list) and value:
            # libyaml does not indent a list under its key. No scalar spans lines, so this is safe.
            items = (re.sub(r"(?m)^(?=.)", "  ", _emitted([item])) for item in value)
            blocks.append(f"{key}:\n" + "\n".join(items))
        else:
            blocks.append(_emitted({key: value}))
    return "\n".join(filter(None, blocks))


def _emitted(value: Any) -> str:
    events = itertools.chain(
        [yaml.StreamStartEvent(), yaml.DocumentStartEvent()],
        _events(value, may_inline=False),
        [yaml.DocumentEndEvent(), yaml.StreamEndEvent()],
    )
    return str(yaml.emit(events, Dumper=yaml.CSafeDumper, width=-1, allow_unicode=True))


def _events(value: Any, *, may_inline: bool = True) -> Iterator[yaml.Event]:
    if not isinstance(value, _COLLECTIONS):
        yield _scalar(value)
        return
    is_mapping = isinstance(value, dict)
    parts = list(itertools.chain(*value.items())) if isinstance(value, dict) else value
    flat = may_inline and not any(isinstance(part, _COLLECTIONS) for part in parts)
    inline = flat and len(jsondata.encode(value)) <= _LONGEST_INLINE
    start = yaml.MappingStartEvent if is_mapping else yaml.SequenceStartEvent
    yield start(None, None, implicit=True, flow_style=inline)
    for part in parts:
        yield from _events(part)
    yield yaml.MappingEndEvent() if is_mapping else yaml.SequenceEndEvent()


def _scalar(value: Any) -> yaml.ScalarEvent:
    if isinstance(value, str):
        return _text(value)
    # The loader would read a Decimal as a float.
    written = _REPRESENTER.represent_data(float(value) if isinstance(value, Decimal) else value)
    return yaml.ScalarEvent(None, None, (True, False), written.value)


@lru_cache(maxsize=4096)
def _text(value: str) -> yaml.ScalarEvent:
    """libyaml knows YAML 1.1, so the loader's own rules say which text needs quotes."""
    is_plain = _RESOLVER.resolve(ScalarNode, value, (True, False)) == "tag:yaml.org,2002:str"
    style = None if value.isprintable() else '"'
    return yaml.ScalarEvent(None, None, (is_plain, True), whole_characters(value), style=style)


def safe_name(text: str, taken: Collection[str]) -> str:
    """A name that every model provider accepts, and that is not taken."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-") or "unnamed"
    suffixes = itertools.chain(
        [""], (f"_{number}" for number in itertools.count(_next_number(stem, taken)))
    )
    names = (stem[: _LONGEST_NAME - len(suffix)] + suffix for suffix in suffixes)
    return next(name for name in names if name not in taken)


def _next_number(stem: str, taken: Collection[str]) -> int:
    """Counting from 2 each time would be quadratic in the names that collide."""
    return 2 if f"{stem[: _LONGEST_NAME - 2]}_9" not in taken else len(taken) + 1


def printable_line(text: str) -> str:
    """One printable line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
