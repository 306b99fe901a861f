"""A tree of edits that records where the findings are, and applies the masking.

The tree mirrors the parts of the document that hold findings. Applying it copies those parts and
shares the rest, so the original is never changed.
"""

import json
import re
from collections.abc import Callable, Container, Iterator
from typing import Any, Protocol

import msgspec

from maf_pii.findings import Finding, Hit
from maf_pii.normalization import View

Replace = Callable[[Finding], str | None]

_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Edit(Protocol):
    def apply(self, value: Any, replace: Replace) -> Any:
        """Return the masked value, or `value` itself if all of it is kept."""


class Leaf(Edit, Protocol):
    """An edit to a string or a number."""

    def hits(self) -> Iterator[Hit]: ...


class Whole(msgspec.Struct, gc=False):
    """A value that is one finding."""

    finding: Finding

    def apply(self, value: Any, replace: Replace) -> Any:
        new = replace(self.finding)
        return value if new is None else new

    def hits(self) -> Iterator[Hit]:
        yield 0, len(self.finding.text), self.finding.type


class Parts(msgspec.Struct, gc=False):
    """A text with findings in it."""

    text: str
    parts: list[tuple[int, int, Finding]]

    def apply(self, value: Any, replace: Replace) -> Any:
        pieces = []
        done = 0
        for start, end, finding in self.parts:
            if (new := replace(finding)) is not None:
                pieces += [self.text[done:start], new]
                done = end
        return "".join([*pieces, self.text[done:]]) if pieces else value

    def hits(self) -> Iterator[Hit]:
        return ((start, end, finding.type) for start, end, finding in self.parts)


class Members(msgspec.Struct, gc=False):
    """A list or an object: the edits to its values by index or key, and to its keys."""

    values: dict[Any, Edit]
    keys: dict[str, Leaf] | None = None

    def apply(self, value: Any, replace: Replace) -> Any:
        copy = value.copy()
        for key, edit in self.values.items():
            if type(edit) is not Whole:
                copy[key] = edit.apply(value[key], replace)
            elif (new := replace(edit.finding)) is not None:
                copy[key] = new
        if not self.keys:
            return copy
        names = _UniqueKeys(value)
        renamed = {
            key: names.assign(key, edit.apply(key, replace)) for key, edit in self.keys.items()
        }
        return {renamed.get(key, key): member for key, member in copy.items()}


class _UniqueKeys:
    """Keeps the masked keys of one object unique, as in `<EMAIL>` and `<EMAIL> (2)`."""

    def __init__(self, original: Container[str]) -> None:
        self._original = original
        self._given: set[str] = set()
        self._counts: dict[str, int] = {}

    def assign(self, old: str, new: str) -> str:
        if new is old:
            return old
        name = new
        while name in self._given or name in self._original:
            self._counts[new] = self._counts.get(new, 1) + 1
            name = f"{new} ({self._counts[new]})"
        self._given.add(name)
        return name


class Token(msgspec.Struct, gc=False):
    """A string or number in JSON text. For a key, `record` is the object that holds it."""

    start: int
    end: int
    value: Any
    edit: Leaf
    record: dict[str, Any] | None


class Embedded(msgspec.Struct, gc=False):
    """A string that is JSON. Only the tokens that change are written again."""

    text: str
    tokens: list[Token]

    def apply(self, value: Any, replace: Replace) -> Any:
        names: dict[int, _UniqueKeys] = {}
        pieces = []
        done = 0
        for token in self.tokens:
            new = token.edit.apply(token.value, replace)
            if new is token.value:
                continue
            if token.record is not None:
                new = names.setdefault(id(token.record), _UniqueKeys(token.record)).assign(
                    token.value, new
                )
            escaped = json.dumps(new, ensure_ascii=bool(_SURROGATE.search(new)))
            pieces += [self.text[done : token.start], escaped]
            done = token.end
        return "".join([*pieces, self.text[done:]]) if pieces else value

    def hits(self) -> Iterator[Hit]:
        for token in self.tokens:
            quoted = self.text[token.start] == '"'
            first = token.start + quoted
            written = self.text[first : token.end - quoted]
            view = View(written).replacing((*m.span(), "?") for m in _ESCAPE.finditer(written))
            for start, end, kind in token.edit.hits():
                start, end = view.original(start, end)
                yield first + start, first + end, kind
