"""Joins the content blocks and the structured content of a tool's result into one value.

structured content, and text that repeats it   the structured content
text alone                                     the text, parsed if it is JSON; a list for several
anything else                                  the structured content, with the blocks in `content`
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

import msgspec

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.decoding import json_or_text
from maf_gateway.upstreams.layout import Layout, Part, Path

Block = dict[str, Json]

_MEMBERS_COMPARED = 16
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,9})?(Z|[+-][0-9:]{5})?\Z"


class _Annotations(msgspec.Struct, omit_defaults=True, rename="camel"):
    """A layout is not scanned, so it takes nothing that could hold a server's own text."""

    audience: list[Literal["user", "assistant"]] | None = None
    priority: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    last_modified: Annotated[str, msgspec.Meta(pattern=_TIME)] | None = None


def joined(
    blocks: list[Block], structured: Json, max_depth: int, *, has_labels: bool
) -> tuple[Json, Layout]:
    """With `has_labels`, policy names fields of the result, which must stay where they were."""
    texts = [json_or_text(b["text"], max_depth) if b["type"] == "text" else None for b in blocks]
    if structured is None and None not in texts:
        paths: list[Path] = [()] if len(texts) == 1 else [(at,) for at in range(len(texts))]
        parts = tuple(map(_text_part, paths, blocks, texts))
        return texts[0] if len(texts) == 1 else texts or None, Layout(parts=parts)
    if structured is None:
        labelled = next((text for text in texts if has_labels and isinstance(text, dict)), {})
        return _beside(labelled, blocks, [None] * len(blocks), None)
    found = [_repeated(structured, at, b, texts[at]) for at, b in enumerate(blocks)]
    if None not in found:
        return structured, Layout(parts=tuple(filter(None, found)), structured=())
    if isinstance(structured, dict):
        return _beside(structured, blocks, found, ())
    wrapped = {"structuredContent": structured}
    return _beside(wrapped, blocks, [None] * len(blocks), tuple(wrapped))


def _beside(
    members: Json, blocks: list[Block], found: list[Part | None], structured: Path | None
) -> tuple[Json, Layout]:
    key, added, parts = "content", list[Block](), []
    while key in members:
        key = f"_{key}"
    for block, part in zip(blocks, found, strict=True):
        parts.append(part or Part((key, len(added)), is_block=True))
        added += [] if part else [block]
    layout = Layout((), tuple(parts), structured, key if structured == () or members else None)
    return members | {key: added}, layout


def _repeated(structured: Json, index: int, block: Block, parsed: Json) -> Part | None:
    """SDKs send a result as text too: whole, or its one member, or each item of that member."""
    if parsed is None:
        return None
    for path, value in _candidates(structured, index):
        if value == block["text"]:
            return _text_part(path, block, value)
        is_scalar = isinstance(value, int | float) and jsondata.encode(value).decode() == parsed
        if value == parsed or is_scalar:
            return _text_part(path, block, parsed)
    return None


def _candidates(structured: Json, index: int) -> Iterator[tuple[Path, Json]]:
    holders: list[tuple[Path, Json]] = [((), structured)]
    if isinstance(structured, dict) and len(structured) <= _MEMBERS_COMPARED:
        holders += (((name,), member) for name, member in structured.items())
    for path, value in holders:
        yield path, value
        if isinstance(value, list) and index < len(value):
            yield (*path, index), value[index]


def _text_part(path: Path, block: Block, parsed: Json) -> Part:
    spelling = annotations = None
    if not isinstance(parsed, str):
        written, compact = block["text"].encode(), jsondata.encode(parsed)
        # Parsing drops a member whose name repeats, and so no scan would see it.
        if written != compact and _STRING.subn(b"", written)[1] == _STRING.subn(b"", compact)[1]:
            spelling = block["text"]
    if "annotations" in block:
        with suppress(msgspec.ValidationError):
            annotations = msgspec.to_builtins(msgspec.convert(block["annotations"], _Annotations))
    return Part(path, spelling=spelling, annotations=annotations)
