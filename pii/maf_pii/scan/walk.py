"""One pass over a JSON value. This is the hot path: a clean field costs two look-ups."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from maf_pii.canonical_forms import CANONICALIZERS, canonical
from maf_pii.encodings import base64_text
from maf_pii.findings import Finding, Hit, ScanError
from maf_pii.normalization import plain
from maf_pii.rules import hints
from maf_pii.rules.network import EMAIL
from maf_pii.rules.prefilter import SHAPE, rules_for
from maf_pii.rules.rule import Rule
from maf_pii.scan import embedded_json, headings
from maf_pii.scan.detector import Detector, field_kind, scannable
from maf_pii.scan.edits import Edit, Leaf, Members, Parts, Whole
from maf_pii.scan.fields import Fields
from maf_pii.scan.formats import kubernetes
from maf_pii.scan.known import Known
from maf_pii.scan.path_nodes import PathCache, PathNode
from maf_pii.scan.repeats import Repeats
from maf_pii.scan.seen import TAIL, Seen
from maf_pii.scan.text import scan_text

# Given a string and its field's hint, returns the names in `scannable(string)`.
Names = Callable[[str, str], Sequence[tuple[int, int]]]

_SHORT = 96
_LINE = 16384
_MAX_SHAPES = 4096
# No built-in rule finds a number with fewer than six digits.
_SMALL = 100_000
_SMALL_FLOAT = float(_SMALL)
_LONG = 10**_SHORT
_HUGE = 10**4000

_HEADING_KEYS = ("columns", "fields", "headers", "header", "column_names")
_NO_RULES: tuple[Rule, ...] = ()
# Random ids and emails have a new shape each time, so they bypass the cache of shapes.
_OPAQUE = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]{0,8}[a-f][0-9a-f]{29,}")
_PLAIN_EMAIL = re.compile(r"[a-z0-9.+]{1,24}@[a-z0-9.]{4,24}")
_EMAIL_RULES = (EMAIL,)
# These need decoding, or a look for masks or a table, before the rules can read them.
_ENCODED = re.compile(rf"[%=\\<*\n\r]|&#?\w+;|\A{embedded_json.OPENS_JSON.pattern}")


def _select_and_cache_rules(text: str, node: PathNode, shape: bytes) -> tuple[Rule, ...]:
    rules = rules_for(plain(text), node.hint) or _NO_RULES
    # A shape keeps its letters, so one that may hold a secret, an email or a name is not kept.
    # Nor is one that might be base64 of text with other digits in it.
    if all(rule.type not in ("secret", "email", "person") for rule in rules) and not (
        b"0" in shape and base64_text.may_be_run_with_other_digits(text)
    ):
        if len(node.rules_by_shape) >= _MAX_SHAPES:
            node.rules_by_shape.clear()
        node.rules_by_shape[shape] = rules
    return rules


def _needs_no_decoding(text: str) -> bool:
    """Return whether the text is one line that normalising and decoding would not change."""
    if not text.isascii() or "\n" in text or "\r" in text or "\\" in text or "%" in text:
        return False
    if "<" in text or "*" in text or "=" in text or "&" in text:
        return False
    if not text[:1].isalnum() and embedded_json.OPENS_JSON.match(text):
        return False
    return not base64_text.may_hold_run(text)


def _is_not_a_name(text: str, node: PathNode) -> bool:
    return node.may_be_name and _needs_no_decoding(text) and not field_kind(text, node.hint)


def _is_clean_line(text: str, hint: str) -> bool:
    return len(text) <= _LINE and _needs_no_decoding(text) and not rules_for(text, hint)


def _column_hints(record: dict[str, Any], rows: list[Any]) -> list[str]:
    """Read the headings of `{"columns": [...], "rows": [[...]]}`, as a SQL tool returns it."""
    for key in _HEADING_KEYS:
        columns = record.get(key)
        if type(columns) is list and len(columns) == len(rows[0]):
            names = [name.get("name") if type(name) is dict else name for name in columns]
            return headings.column_hints([name if type(name) is str else "" for name in names])
    return []


class _HugeInteger:
    """An integer too long for Python to write as text."""

    def apply(self, value: Any, replace: object) -> Decimal:
        return Decimal(value)


class Walk:
    __slots__ = (
        "_builtin_only", "_detector", "_known", "_names", "_paths", "_repeats",
        "_types", "depth", "findings", "kept_parameters", "seen",
    )  # fmt: skip

    def __init__(
        self,
        detector: Detector,
        paths: PathCache,
        fields: Fields,
        known: Known | None,
        names: Names | None,
        repeats: Repeats | None = None,
    ) -> None:
        self._detector = detector
        self._paths = paths
        self._known = known
        self._repeats = repeats
        self._types = detector.default_types if fields.types is None else fields.types
        self._names = names = names if names and "person" in self._types else None
        self._builtin_only = not (known or names or repeats or detector.patterns)
        self.kept_parameters = fields.keep_url_parameters
        self.depth = 0
        self.findings: list[Finding] = []
        self.seen = Seen([], [], [])

    def looks_for(self, kind: str) -> bool:
        return kind in self._types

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
            and (column_hints := headings.guessed_hints(items[0]))
        ):
            return self._rows(items, node, column_hints, first=1)
        edits = {}
        for index, item in enumerate(items):
            if edit := self._record(item, node) if type(item) is dict else self.value(item, node):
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
        seen = self.seen
        seen.records.append(record)
        edit: Edit | None
        for key, value in record.items():
            node = children.get(key) or self._enter(parent, key, keys)
            if node.plain and builtin_only:
                kind = type(value)
                if kind is not str:
                    if kind is int and abs(value) < _SMALL:
                        continue
                    if (
                        value is None
                        or kind is bool
                        or (kind is float and abs(value) < _SMALL_FLOAT)
                    ):
                        continue
                    if kind is int and -_LONG < value < _LONG:
                        value, kind = str(value), str
                if kind is str and len(value) <= _SHORT:
                    try:
                        shape = value.encode().translate(SHAPE)
                    except UnicodeEncodeError:
                        shape = value.encode("utf-8", "replace").translate(SHAPE)
                    rules = node.rules_by_shape.get(shape)
                    if rules is not _NO_RULES and (
                        edit := self._short_string(value, node, shape, rules)
                    ):
                        edits[key] = edit
                    else:
                        seen.clean.append(value)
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
            if type(value) is list:
                if value and type(value[0]) is list and (columns := _column_hints(record, value)):
                    edit = self._rows(value, node.item(), columns, first=0)
                else:
                    edit = self._list(value, node.item())
            elif type(value) is str:
                edit = self.string(value, node)
            elif (
                key in kubernetes.SECTIONS and type(value) is dict and kubernetes.is_secret(record)
            ):
                edit = self._record(value, node.with_hint(kubernetes.SECTIONS[key]))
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
        for_keys = parent.for_keys()
        edit = self.string(text, for_keys)
        # A value that is exempt from masking still stays out of the paths of findings.
        is_exempt = for_keys.exempt and self._detector.find(text, hints.NONE, self._types)
        node = parent.member(text, sensitive=bool(edit or is_exempt))
        if node.is_sensitive:
            if edit:
                keys[key] = edit
        elif (
            self._paths.room > 0
            and len(text) <= hints.MAX_KEY_LENGTH
            and sum(map(str.isdigit, text)) < TAIL
        ):
            self._paths.room -= 1
            parent.children[text] = node
        return node

    def field(self, parent: PathNode, name: str) -> PathNode:
        """Return the node for a name that is syntax, such as a heading. It is not masked here."""
        if node := parent.children.get(name):
            return node
        count = len(self.findings)
        node = self._enter(parent, name, {})
        del self.findings[count:]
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
                edit = self._short_string(text, node, shape, node.rules_by_shape.get(shape))
                if not edit:
                    self.seen.clean.append(text)
                return edit
        elif node.plain and self._builtin_only and _is_clean_line(text, node.hint):
            self.seen.clean.append(text)
            return None
        return scan_text(self, text, node)

    def _builtin_rules_suffice(self, text: str, node: PathNode) -> bool:
        if self._builtin_only:
            return True
        if self._repeats and text in self._repeats.texts:
            return False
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
            elif _ENCODED.search(plain(text)) or any(base64_text.runs(text)):
                return scan_text(self, text, node)
            else:
                rules = _select_and_cache_rules(text, node, shape)
        if rules and (node.exempt or not text.isascii()):
            return scan_text(self, text, node)
        for rule in rules:
            match = rule.pattern.search(text)
            while match:
                hit = rule.hit(match, node.hint)
                if hit is None:
                    match = rule.pattern.search(text, match.start() + 1)
                    continue
                start, end, kind = hit
                if end - start < len(text) or kind not in CANONICALIZERS or kind not in self._types:
                    return scan_text(self, text, node)
                # Rules come in order of rank, so nothing later can outweigh this one.
                value = CANONICALIZERS[kind](text)
                if self._detector.allowed and self._detector.allows(kind, value):
                    return None
                finding = Finding(kind, text, value, node.path)
                self.findings.append(finding)
                return Whole(finding)
        return None

    def hits(self, text: str, node: PathNode) -> list[Hit]:
        asks_model = self._names and not (node.exempt or node.label or node.is_key)
        names = self._names(text, node.hint) if self._names and asks_model else ()
        hint = hints.NONE if node.exempt and node.hint not in ("secret", hints.TOKEN) else node.hint
        hits = self._detector.find(text, hint, self._types, node.label, self._known, names)
        if self._repeats and text in self._repeats.texts:
            own, hits = hits, self._repeats.added_to(text, hits, node)
            self._repeats.texts[text] = set(hits).difference(own)
        elif hits:
            self.seen.searched.append((text, hits))
        else:
            self.seen.clean.append(text)
        return hits

    def parts(self, text: str, hits: list[Hit], node: PathNode) -> Leaf | None:
        repeated = self._repeats.texts.get(text, ()) if self._repeats else ()
        parts = []
        for hit in hits:
            start, end, kind = hit
            if node.exempt and kind != "secret":
                continue
            value = canonical(kind, text[start:end])
            if not self._detector.allows(kind, value):
                finding = Finding(kind, text[start:end], value, node.path, hit in repeated)
                self.findings.append(finding)
                parts.append((start, end, finding))
        return Parts(text, parts) if parts else None
