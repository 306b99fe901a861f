"""Lists a document's operations, and picks those that the filters name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.document import (
    IMPORT_A_PART,
    Document,
    Unsupported,
    prose,
    quoted,
)
from maf_gateway.policy.importers.openapi.swagger import converted_operation

MAX_OPERATIONS = 5000

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options", "trace")
_LONGEST_LABEL = 300
# In a URI template, {?a,b} stands for query parameters.
_SUFFIX = re.compile(r"\{\?[^{}]*\}$|[?#]")


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    id: str = ""
    tags: tuple[str, ...] = ()
    written: dict[str, Json] = field(default_factory=dict)
    path_item: dict[str, Json] = field(default_factory=dict)
    error: str | None = None
    suffix: str = ""
    """The ?query or #fragment that follows the path in the document."""

    @property
    def address(self) -> str:
        return f"{self.method} {prose((self.path + self.suffix)[:_LONGEST_LABEL])}".strip()

    def __str__(self) -> str:
        return f"{self.address} ({prose(self.id[:_LONGEST_LABEL])})" if self.id else self.address


def select_operations(
    document: Document, tags: Sequence[str], names: Sequence[str]
) -> list[Operation]:
    """An operation is chosen if any filter matches it."""
    operations = list(_operations(document))
    if not operations:
        raise SetupError("The document has no operations under 'paths'.")
    _check_filter("--tag", tags, (tag for operation in operations for tag in operation.tags))
    _check_filter("--operation", names, (n for o in operations for n in (o.id, o.address) if n))
    if tags or names:
        operations = [
            operation
            for operation in operations
            if {*operation.tags} & {*tags} or {operation.id, operation.address} & {*names}
        ]
    if len(operations) > MAX_OPERATIONS:
        raise SetupError(f"There are more than {MAX_OPERATIONS:,} operations. {IMPORT_A_PART}")
    return operations


def _operations(document: Document) -> Iterator[Operation]:
    paths = document.root.get("paths")
    for path, written in paths.items() if isinstance(paths, dict) else ():
        if path.startswith("x-"):
            continue
        document.start_operation()
        try:
            item = document.resolved(written, "the path item")
        except Unsupported as reason:
            yield Operation("", path, error=str(reason))
            continue
        for method in item:
            if method.lower() in _METHODS:
                yield _operation(document, method, path, item)


def _operation(document: Document, method: str, path: str, item: dict[str, Json]) -> Operation:
    try:
        written = document.resolved(item[method], "the operation")
        name = document.text(written.get("operationId") or "", "its operationId")
        listed = written.get("tags")
        listed = [listed] if isinstance(listed, str) else document.sequence(listed, "'tags'")
        tags = tuple(document.text(tag, "a tag") for tag in listed)
        if "swagger" in document.root:
            written = converted_operation(document, written, item.get("parameters"))
            item = item | {"parameters": None}
    except Unsupported as reason:
        return Operation(method.upper(), path, error=str(reason))
    end = found.start() if (found := _SUFFIX.search(path)) else len(path)
    return Operation(method.upper(), path[:end], name, tags, written, item, suffix=path[end:])


def _check_filter(option: str, wanted: Sequence[str], present: Iterable[str]) -> None:
    known = dict.fromkeys(present)
    for word in wanted:
        if word in known:
            continue
        spellings = {name[:_LONGEST_LABEL].lower(): name for name in known}
        near = get_close_matches(word.lower(), spellings, n=5, cutoff=0.5)
        if near:
            hint = f"Did you mean {', '.join(quoted(spellings[name]) for name in near)}?"
        elif known:
            hint = f"The document has, for example, {', '.join(map(quoted, list(known)[:10]))}."
        else:
            hint = "The document has none."
        raise SetupError(f"{option} {quoted(word)} matches no operation. {hint}")
