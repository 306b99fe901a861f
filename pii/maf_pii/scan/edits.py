"""A tree of edits that records where the findings are, and applies the masking.

The tree mirrors the parts of the document that hold findings. Applying it copies those parts and
shares the rest, so the original is never changed.
"""

import json
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Protocol

import msgspec

from maf_pii.encodings.base64_text import Decoded
from maf_pii.findings import Finding, Hit
from maf_pii.normalization import View

Replace = Callable[[Finding], str | None]

_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Splice(msgspec.Struct, frozen=True, gc=False):
    """A range of a string that masking rewrites, its new text, and the findings replaced in it."""

    start: int
    end: int
    text: str
    findings: tuple[Finding, ...]


def spliced(text: str, splices: Iterable[Splice]) -> str | None:
    """Return the text with the splices applied, or None if there are none."""
    pieces = []
    done = 0
    for splice in splices:
        pieces += [text[done : splice.start], splice.text]
        done = splice.end
    return "".join([*pieces, text[done:]]) if pieces else None


class Edit(Protocol):
    def apply(self, value: Any, replace: Replace) -> Any:
        """Return the masked value, or `value` itself if all of it is kept."""


class Leaf(Edit, Protocol):
    """An edit to a string or a number."""

    def splices(self, replace: Replace) -> Iterable[Splice]:
        """Return what `apply` rewrites, in order and without overlap."""

    def hits(self) -> Iterator[Hit]: ...


class SplicedText(msgspec.Struct, gc=False):
    """A leaf that is masked by applying its splices to its text."""

    text: str

    def splices(self, replace: Replace) -> Iterable[Splice]:
        raise NotImplementedError

    def apply(self, value: Any, replace: Replace) -> Any:
        new = spliced(self.text, self.splices(replace))
        return value if new is None else new


class Whole(msgspec.Struct, gc=False):
    """A value that is one finding."""

    finding: Finding

    def apply(self, value: Any, replace: Replace) -> Any:
        new = replace(self.finding)
        return value if new is None else new

    def splices(self, replace: Replace) -> Iterator[Splice]:
        if (new := replace(self.finding)) is not None:
            yield Splice(0, len(self.finding.text), new, (self.finding,))

    def hits(self) -> Iterator[Hit]:
        yield 0, len(self.finding.text), self.finding.type


class Parts(SplicedText, gc=False):
    """A text with findings in it."""

    parts: list[tuple[int, int, Finding]]

    def splices(self, replace: Replace) -> Iterator[Splice]:
        for start, end, finding in self.parts:
            if (new := replace(finding)) is not None:
                yield Splice(start, end, new, (finding,))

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


def _json_escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=bool(_SURROGATE.search(text)))[1:-1]


class Embedded(SplicedText, gc=False):
    """A string that is JSON. `value` is what it decodes to, and `edit` is the edit to that."""

    value: Any
    edit: Edit
    tokens: list[Token]

    def splices(self, replace: Replace) -> Iterator[Splice]:
        names: dict[int, _UniqueKeys] = {}
        for token in self.tokens:
            inner = list(token.edit.splices(replace))
            if not inner:
                continue
            first, view = self._content(token)
            if first == token.start:
                # A masked number becomes a string.
                new = _json_escaped(spliced(self.text[first : token.end], inner) or "")
                yield Splice(first, token.end, f'"{new}"', findings_of(inner))
                continue
            outer = []
            for splice in inner:
                start, end = view.original(splice.start, splice.end)
                new = _json_escaped(splice.text)
                outer.append(Splice(first + start, first + end, new, splice.findings))
            if token.record is not None:
                key = spliced(token.value, inner) or ""
                unique = names.setdefault(id(token.record), _UniqueKeys(token.record))
                if suffix := unique.assign(token.value, key)[len(key) :]:
                    last, end = outer[-1], token.end - 1
                    new = last.text + self.text[last.end : end] + suffix
                    outer[-1] = Splice(last.start, end, new, last.findings)
            yield from outer

    def hits(self) -> Iterator[Hit]:
        for token in self.tokens:
            first, view = self._content(token)
            for start, end, kind in token.edit.hits():
                start, end = view.original(start, end)
                yield first + start, first + end, kind

    def _content(self, token: Token) -> tuple[int, View]:
        """Return where a token's content begins, and a view of it with one character an escape."""
        quoted = self.text[token.start] == '"'
        first = token.start + quoted
        written = self.text[first : token.end - quoted]
        return first, View(written).replacing((*m.span(), "?") for m in _ESCAPE.finditer(written))


def findings_of(splices: Iterable[Splice]) -> tuple[Finding, ...]:
    return tuple([finding for splice in splices for finding in splice.findings])


class Encoded(msgspec.Struct, gc=False):
    """A string that is base64. `inner` is the edit to the decoded text."""

    decoded: Decoded
    inner: Leaf

    def apply(self, value: Any, replace: Replace) -> Any:
        return next((splice.text for splice in self.splices(replace)), value)

    def splices(self, replace: Replace) -> Iterator[Splice]:
        inner = list(self.inner.splices(replace))
        if (new := spliced(self.decoded.text, inner)) is not None:
            size = len(self.decoded.written)
            yield Splice(0, size, self.decoded.encode(new), findings_of(inner))

    def hits(self) -> Iterator[Hit]:
        """The whole string is one hit, because no part of it can be replaced alone."""
        kinds = [kind for _, _, kind in self.inner.hits()]
        yield 0, len(self.decoded.written), "secret" if "secret" in kinds else kinds[0]
