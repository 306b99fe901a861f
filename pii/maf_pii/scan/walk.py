"""One pass over a JSON value. This is the hot path: a clean field costs two look-ups."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from maf_pii.canonical_forms import CANONICALIZERS, canonical
from maf_pii.findings import Finding, Hit, ScanError
from maf_pii.normalization import plain
from maf_pii.rules import hints
from maf_pii.rules.network import EMAIL
from maf_pii.rules.prefilter import SHAPE, rules_for
from maf_pii.rules.rule import Rule
from maf_pii.scan import embedded_json, tables
from maf_pii.scan.detector import Detector, field_kind, scannable
from maf_pii.scan.edits import Edit, Embedded, Leaf, Members, Parts, Whole
from maf_pii.scan.fields import Fields
from maf_pii.scan.known import Known
from maf_pii.scan.overlaps import outside
from maf_pii.scan.path_nodes import PathNode
from maf_pii.scan.url_parameters import kept_ranges

# Given a string and its field's hint, returns the names in `scannable(string)`.
Names = Callable[[str, str], Sequence[tuple[int, int]]]

_SHORT = 96
_LINE = 16384
_MAX_SHAPES = 4096
_MAX_NODES = 8192
_MAX_ROOTS = 1024
# No built-in rule finds a number with fewer than six digits.
_SMALL = 100_000
_LONG = 10**_SHORT
_HUGE = 10**4000

_HEADING_KEYS = ("columns", "fields", "headers", "header", "column_names")
_NO_NAMES: frozenset[str] = frozenset()
_NO_RULES: tuple[Rule, ...] = ()
# Random ids and emails have a new shape each time, so they bypass the cache of shapes.
_OPAQUE = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]{0,8}[a-f][0-9a-f]{29,}")
_PLAIN_EMAIL = re.compile(r"[a-z0-9.+]{1,24}@[a-z0-9.]{4,24}")
_EMAIL_RULES = (EMAIL,)
# These need decoding, or a look for masks or a table, before the rules can read them.
_ENCODED = re.compile(rf"[%\\<*\n\r]|\A{embedded_json.OPENS_JSON.pattern}")


class PathCache:
    """A scanner's cache of path nodes. It is cleared when it is full."""

    def __init__(self) -> None:
        self._paths: dict[Fields | None, PathNode] = {}
        self.room = _MAX_NODES

    def get(self, fields: Fields | None) -> PathNode:
        root = self._paths.get(fields)
        if root is None or self.room <= 0:
            if self.room <= 0 or len(self._paths) >= _MAX_ROOTS:
                self._paths = {}
                self.room = _MAX_NODES
            root = self._paths[fields] = PathNode(fields.paths if fields else ())
        return root


def _select_and_cache_rules(text: str, node: PathNode, shape: bytes) -> tuple[Rule, ...]:
    rules = rules_for(plain(text), node.hint) or _NO_RULES
    # A shape keeps its letters, so one that may hold a secret, an email or a name is not kept.
    if all(rule.type not in ("secret", "email", "person") for rule in rules):
        if len(node.rules_by_shape) >= _MAX_SHAPES:
            node.rules_by_shape.clear()
        node.rules_by_shape[shape] = rules
    return rules


def _needs_no_decoding(text: str) -> bool:
    """Return whether the text is one line that normalising and decoding would not change."""
    if not text.isascii() or "\n" in text or "\r" in text or "\\" in text or "%" in text:
        return False
    return not ("<" in text or "*" in text or embedded_json.OPENS_JSON.match(text))


def _is_not_a_name(text: str, node: PathNode) -> bool:
    return node.may_be_name and _needs_no_decoding(text) and not field_kind(text, node.hint)


def _is_clean_line(text: str, hint: str) -> bool:
    return len(text) <= _LINE and _needs_no_decoding(text) and not rules_for(text, hint)


def _column_hints(record: dict[str, Any], rows: list[Any]) -> list[str]:
    """Read the headings of `{"columns": [...], "rows": [[...]]}`, as a SQL tool returns it."""
    if rows and type(rows[0]) is list:
        for key in _HEADING_KEYS:
            columns = record.get(key)
            if type(columns) is list and len(columns) == len(rows[0]):
                names = [name.get("name") if type(name) is dict else name for name in columns]
                return tables.column_hints([name if type(name) is str else "" for name in names])
    return []


class _HugeInteger:
    """An integer too long for Python to write as text."""

    def apply(self, value: Any, replace: object) -> Decimal:
        return Decimal(value)


class Walk:
    __slots__ = (
        "_builtin_only", "_detector", "_kept", "_known", "_names", "_paths", "_types", "findings",
    )  # fmt: skip

    def __init__(
        self,
        detector: Detector,
        paths: PathCache,
        fields: Fields | None,
        known: Known | None,
        names: Names | None,
    ) -> None:
        self._detector = detector
        self._paths = paths
        self._known = known
        self._types = detector.default_types if not fields or fields.types is None else fields.types
        self._kept = fields.keep_url_parameters if fields else _NO_NAMES
        self._names = names if "person" in self._types else None
        self._builtin_only = not (known or self._names or detector.patterns)
        self.findings: list[Finding] = []

    def value(self, value: Any, node: PathNode) -> Edit | None:
        if isinstance(value, dict):
            return self._record(value, node)
        if isinstance(value, str):
            return self.string(value, node)
        if isinstance(value, list):
            return self._list(value, node.item())
        if value is None or isinstance(value, bool):
            return None
        return self._number(value, node)

    def _list(self, items: list[Any], node: PathNode) -> Edit | None:
        if (
            len(items) > 1
            and type(items[0]) is list
            and (column_hints := tables.guessed_hints(items[0]))
        ):
            return self._rows(items, node, column_hints, first=1)
        edits = {}
        for index, item in enumerate(items):
            if edit := self.value(item, node):
                edits[index] = edit
        return Members(edits) if edits else None

    def _rows(
        self, rows: list[Any], node: PathNode, column_hints: list[str], first: int
    ) -> Edit | None:
        """Scan a table whose rows are lists. Those before `first` are its headings."""
        cell = node.item()
        columns = [cell.with_hint(hint) if hint else cell for hint in column_hints]
        edits: dict[int, Edit] = {}
        for index, row in enumerate(rows):
            if index >= first and type(row) is list and len(row) == len(columns):
                found = {at: e for at, e in enumerate(map(self.value, row, columns)) if e}
                if found:
                    edits[index] = Members(found)
            elif edit := self.value(row, node):
                edits[index] = edit
        return Members(edits) if edits else None

    def _record(self, record: dict[str, Any], parent: PathNode) -> Edit | None:
        edits: dict[str, Edit] = {}
        keys: dict[str, Leaf] = {}
        children = parent.children
        builtin_only = self._builtin_only
        edit: Edit | None
        for key, value in record.items():
            node = children.get(key) or self._enter(parent, key, keys)
            if node.plain and builtin_only:
                kind = type(value)
                if kind is not str:
                    if value is None or kind is bool:
                        continue
                    if (kind is int or kind is float) and -_SMALL < value < _SMALL:
                        continue
                    if kind is int and -_LONG < value < _LONG:
                        value, kind = str(value), str
                if kind is str and len(value) <= _SHORT:
                    shape = value.encode("utf-8", "replace").translate(SHAPE)
                    rules = node.rules_by_shape.get(shape)
                    if rules is not _NO_RULES and (
                        edit := self._short_string(value, node, shape, rules)
                    ):
                        edits[key] = edit
                    continue
            elif (
                node.may_be_name
                and builtin_only
                and type(value) is int
                and -_SMALL < value < _SMALL
            ):
                continue
            elif node.ambiguous:
                node = node.in_record(record)
            if type(value) is list and (column_hints := _column_hints(record, value)):
                edit = self._rows(value, node.item(), column_hints, first=0)
            else:
                edit = self.value(value, node)
            if edit:
                edits[key] = edit
        return Members(edits, keys) if edits or keys else None

    def _enter(self, parent: PathNode, key: str, keys: dict[str, Leaf]) -> PathNode:
        """Scan a key that has no cached node, and return its node."""
        if not isinstance(key, str):
            raise ScanError("an object has a key that is not a string")
        text = "".join(key) if type(key) is not str else key
        hits = self._detector.find(text, hints.NONE, self._types, known=self._known)
        node = parent.member(text, sensitive=bool(hits))
        if hits:
            if edit := self._parts(text, hits, node):
                keys[key] = edit
        elif self._paths.room > 0 and len(text) <= hints.MAX_KEY_LENGTH:
            self._paths.room -= 1
            parent.children[text] = node
        return node

    def _number(self, number: object, node: PathNode) -> Edit | None:
        if isinstance(number, embedded_json.Number):
            text = number.text
        elif isinstance(number, int) and not -_HUGE < number < _HUGE:
            if not node.label:
                return _HugeInteger()
            text = str(Decimal(number))
        elif isinstance(number, int | Decimal):
            text = str(number)
        elif isinstance(number, float):
            if not math.isfinite(number):
                return None
            # A spreadsheet's phone column comes out as 13800138000.0.
            text = str(int(number)) if number.is_integer() and abs(number) < 1e20 else repr(number)
        else:
            raise ScanError(f"a {type(number).__name__} is not a JSON value")
        return self.string(text, node)

    def string(self, text: str, node: PathNode) -> Leaf | None:
        if len(text) <= _SHORT:
            if (node.plain or _is_not_a_name(text, node)) and self._builtin_rules_suffice(
                text, node
            ):
                shape = text.encode("utf-8", "replace").translate(SHAPE)
                return self._short_string(text, node, shape, node.rules_by_shape.get(shape))
        elif node.plain and self._builtin_only and _is_clean_line(text, node.hint):
            return None
        return self._any_string(text, node)

    def _builtin_rules_suffice(self, text: str, node: PathNode) -> bool:
        if self._builtin_only:
            return True
        if self._known or (self._names and not node.exempt and self._names(text, node.hint)):
            return False
        detector = self._detector
        return not (detector.patterns and detector.matches_pattern(scannable(text).text))

    def _short_string(
        self, text: str, node: PathNode, shape: bytes, rules: tuple[Rule, ...] | None
    ) -> Leaf | None:
        """The fast path for the common cases: a clean string, and one that is a single value."""
        if rules is None:
            if "@" in text and _PLAIN_EMAIL.fullmatch(text) and "email" in self._types:
                rules = _EMAIL_RULES
            elif _OPAQUE.fullmatch(text):
                return None
            elif _ENCODED.search(plain(text)):
                return self._any_string(text, node)
            else:
                rules = _select_and_cache_rules(text, node, shape)
        if rules and (node.exempt or not text.isascii()):
            return self._any_string(text, node)
        for rule in rules:
            match = rule.pattern.search(text)
            while match:
                hit = rule.hit(match, node.hint)
                if hit is None:
                    match = rule.pattern.search(text, match.start() + 1)
                    continue
                start, end, kind = hit
                if end - start < len(text) or kind not in CANONICALIZERS or kind not in self._types:
                    return self._any_string(text, node)
                # Rules come in order of rank, so nothing later can outweigh this one.
                value = CANONICALIZERS[kind](text)
                if self._detector.allowed and self._detector.allows(kind, value):
                    return None
                finding = Finding(kind, text, value, node.path)
                self.findings.append(finding)
                return Whole(finding)
        return None

    def _any_string(self, text: str, node: PathNode) -> Leaf | None:
        is_whole = node.label or node.hint == "secret"
        if not is_whole and embedded_json.OPENS_JSON.match(text):
            inner = embedded_json.decode(text)
            if inner is not None:
                edit = self.value(inner, node)
                if not edit:
                    return None
                return Embedded(text, inner, edit, embedded_json.locate(text, inner, edit))
        asks_model = self._names and not (node.exempt or node.label)
        names = self._names(text, node.hint) if self._names and asks_model else ()
        hint = hints.NONE if node.exempt and node.hint not in ("secret", hints.TOKEN) else node.hint
        hits = self._detector.find(text, hint, self._types, node.label, self._known, names)
        return self._parts(text, hits, node)

    def _parts(self, text: str, hits: list[Hit], node: PathNode) -> Leaf | None:
        if self._kept and not node.label:
            hits = outside(text, hits, kept_ranges(text, self._kept))
        parts = []
        for start, end, kind in hits:
            if node.exempt and kind != "secret":
                continue
            value = canonical(kind, text[start:end])
            if not self._detector.allows(kind, value):
                finding = Finding(kind, text[start:end], value, node.path)
                self.findings.append(finding)
                parts.append((start, end, finding))
        return Parts(text, parts) if parts else None
