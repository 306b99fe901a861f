"""Tells which of a write's arguments save which part of a read's result.

Fields pair up by name, beneath any wrapper such as `data`. A document's text may also be saved
under another name than it was read with, as `content` saves `text`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import product
from typing import NamedTuple

from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.restore import declared_arguments
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.layout import Path, replaced, value_at
from maf_pii.restore.restorer import Restorer

MAX_FRAGMENTS = 100

_DOCUMENT = re.compile(
    r"(?:(?:new|file|raw)[_-]?)?(?:contents?|text|body|data|source)(?:[_-]?(?:base64|b64))?", re.I
)
_WRAPPERS = {
    "attributes", "body", "changes", "data", "fields", "item", "patch", "payload", "properties",
    "record", "resource", "result", "update", "values",
}  # fmt: skip
_ENVELOPE = {
    "code", "error", "errors", "included", "links", "message", "meta", "msg", "ok", "request_id",
    "status", "success",
}  # fmt: skip
_MAX_WRAPPERS = 2


class Alignment(NamedTuple):
    record: tuple[Path, Path] | None
    """An object in the arguments, and the one in the result whose fields it has."""
    texts: list[Path]
    """The arguments that hold the document, or fragments of it."""
    document: Path


class Restored(NamedTuple):
    arguments: Json
    result: Json
    """What the read would return once this is saved, as far as can be told."""


def alignments(
    tool: Tool, arguments: Json, result: Json, same: Collection[str]
) -> Iterator[Alignment]:
    """The likeliest comes first."""
    assert tool.restore
    whole = tool.runs.whole_body if isinstance(tool.runs, Endpoint) else None
    record = _record(arguments, result, same, whole)
    sent_at, read_at = record or ((), ())
    sent, read = value_at(arguments, sent_at), value_at(result, read_at)
    fields = {k for k, v in read.items() if type(v) is not list} if type(read) is dict else set()
    taken = {*sent, *(() if sent_at else declared_arguments(tool.input_schema))} - set(same)
    if into := tool.restore.into:
        texts, taken = [at for path in into for at in _expand(arguments, path, ())], set()
    else:
        free = [name for name in sent if name in taken and name not in fields]
        names = [name for name in free if name == whole or _DOCUMENT.fullmatch(name)]
        # A result with no fields has nothing that another argument could be named after.
        if not names and len(taken) == 1 and not isinstance(result, dict):
            names = free
        texts = [(*sent_at, name) for name in names if not isinstance(sent[name], dict)]
    documents = [
        (*read_at, *path)
        for path in _documents(read, (), _MAX_WRAPPERS * 2)
        if not (path and path[0] in taken and path[0] in fields)
    ]
    # A JSON file is read as an object. Unlike a record, it has none of the tool's own arguments.
    saves_files = whole or tool.spec.method not in ("put", "patch")
    if isinstance(result, list) or (
        isinstance(result, dict) and saves_files and not taken & fields
    ):
        documents.append(())
    for document in documents if texts else ():
        yield Alignment(record, texts[:MAX_FRAGMENTS], document)
    if record and not (texts and documents):
        yield Alignment(record, [], ())


def restored(
    restorer: Restorer,
    alignment: Alignment,
    arguments: Json,
    original: Json,
    masked: Json,
    same: Collection[str],
) -> Restored:
    result = original
    if alignment.record:
        sent_at, read_at = alignment.record
        read, shown = value_at(original, read_at), value_at(masked, read_at)
        # An argument that names the resource stays as it is, or it would name another.
        shown = shown | {name: read[name] for name in same if name in shown and not sent_at}
        new = restorer.value(value_at(arguments, sent_at), read, shown, _written(sent_at))
        arguments = replaced(arguments, {sent_at: new})
        kept = {*(() if sent_at else same), *(path[-1] for path in alignment.texts)}
        kept.update(alignment.document[len(read_at) :][:1] if alignment.texts else ())
        saved = {name: value for name, value in new.items() if name in read and name not in kept}
        result = replaced(original, {read_at: read | saved})
    read, shown = value_at(original, alignment.document), value_at(masked, alignment.document)
    parts = []
    for path in alignment.texts:
        count = len(restorer.restored)
        new = restorer.value(value_at(arguments, path), read, shown, _written(path))
        if len(restorer.restored) > count:
            arguments = replaced(arguments, {path: new})
            parts.append(new)
    if parts:
        are_texts = all(isinstance(part, str) for part in parts)
        result = replaced(result, {alignment.document: "\n".join(parts) if are_texts else parts[0]})
    return Restored(arguments, result)


def _record(
    arguments: Json, result: Json, same: Collection[str], whole: str | None
) -> tuple[Path, Path] | None:
    best, most = None, 0
    pairs = product(_unwrapped(arguments, same, whole), _unwrapped(result, (), None))
    for (sent_at, sent), (read_at, read) in sorted(pairs, key=lambda p: len(p[0][0] + p[1][0])):
        # Where the result has a field of the wrapper's name, it is no wrapper.
        if sent_at and sent_at[-1] in read:
            continue
        shared = (sent.keys() & read.keys()).difference(() if sent_at else same)
        if any(isinstance(sent[name], dict) and isinstance(read[name], dict) for name in shared):
            return sent_at, read_at
        if len(shared) > most:
            best, most = (sent_at, read_at), len(shared)
    if best is None and isinstance(result, dict) and isinstance(arguments.get(whole), dict):
        return (str(whole),), ()
    return best


def _unwrapped(
    value: Json, ignored: Collection[str], whole: str | None
) -> Iterator[tuple[Path, dict[str, Json]]]:
    path: Path = ()
    while isinstance(value, dict):
        yield path, value
        own = [name for name in value if name not in ignored and name not in _ENVELOPE]
        names = own if len(own) == 1 else [name for name in own if name in (whole, *_WRAPPERS)]
        names = [name for name in names if isinstance(value[name], dict)]
        if len(names) != 1 or len(path) == _MAX_WRAPPERS:
            return
        path, value, ignored = (*path, names[0]), value[names[0]], ()


def _documents(value: Json, path: Path, depth: int) -> Iterator[Path]:
    """The strings that may be a document, as in `data.content` or an MCP result's blocks."""
    if isinstance(value, str):
        yield path
    elif depth and isinstance(value, list):
        for index, item in enumerate(value[:_MAX_WRAPPERS]):
            yield from _documents(item, (*path, index), depth - 1)
    elif depth and isinstance(value, dict):
        for name in ("content", "contents", "text", "body", "data", "source", "result", "resource"):
            yield from _documents(value.get(name), (*path, name), depth - 1)


def _expand(value: Json, names: tuple[str, ...], path: Path) -> Iterator[Path]:
    if isinstance(value, list) and (names or all(isinstance(item, str) for item in value)):
        for index, item in enumerate(value[:MAX_FRAGMENTS]):
            yield from _expand(item, names, (*path, index))
    elif not names:
        yield path
    elif isinstance(value, dict) and names[0] in value:
        yield from _expand(value[names[0]], names[1:], (*path, names[0]))


def _written(path: Path) -> str:
    return "".join("[]" if isinstance(step, int) else f".{step}" for step in path)[1:]
