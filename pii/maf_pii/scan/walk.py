"""One pass over a JSON value. This is the hot path: a clean field costs two look-ups."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from maf_pii.canonical_forms import SPELLINGS, canonical
from maf_pii.findings import Finding, Hit, ScanError
from maf_pii.normalization import plain
from maf_pii.rules import hints
from maf_pii.rules.network import EMAIL
from maf_pii.rules.prefilter import SHAPE, rules_for
from maf_pii.rules.rule import Rule
from maf_pii.scan import embedded_json as embedded
from maf_pii.scan import tables
from maf_pii.scan.detector import Detector, field_kind, readable
from maf_pii.scan.edits import Edit, Embedded, Leaf, Members, Parts, Whole
from maf_pii.scan.fields import Fields
from maf_pii.scan.known import Known
from maf_pii.scan.path_nodes import Site

# Given a string and its field's hint, returns the names in `readable(string)`.
Names = Callable[[str, str], Sequence[tuple[int, int]]]

_SHORT = 96
_LINE = 16384
_MOST_SHAPES = 4096
_MOST_SITES = 8192
_MOST_ROOTS = 1024
# No built-in rule finds a number with fewer than six digits.
_SMALL = 100_000
_LONG = 10**_SHORT
_HUGE = 10**4000

_HEADING_KEYS = ("columns", "fields", "headers", "header", "column_names")
_NO_RULES: tuple[Rule, ...] = ()
# Two kinds of value have a new shape each time, and are told at a glance instead.
_OPAQUE = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]{0,8}[a-f][0-9a-f]{29,}")
_PLAIN_EMAIL = re.compile(r"[a-z0-9.+]{1,24}@[a-z0-9.]{4,24}")
_EMAIL_RULES = (EMAIL,)
# These need decoding, or a look for masks or a table, before the rules can read them.
_ENCODED = re.compile(rf"[%\\<*\n\r]|\A{embedded.OPENS_JSON.pattern}")


class Roots:
    """The sites that a scanner remembers. When it has too many, it forgets them all."""

    def __init__(self) -> None:
        self._roots: dict[Fields | None, Site] = {}
        self.room = _MOST_SITES

    def get(self, fields: Fields | None) -> Site:
        root = self._roots.get(fields)
        if root is None or self.room <= 0:
            if self.room <= 0 or len(self._roots) >= _MOST_ROOTS:
                self._roots = {}
                self.room = _MOST_SITES
            root = self._roots[fields] = Site(fields.paths if fields else ())
        return root


def _learn(text: str, site: Site, shape: bytes) -> tuple[Rule, ...]:
    rules = rules_for(plain(text), site.hint) or _NO_RULES
    # A shape keeps its letters, so one that may hold a secret, an email or a name is not kept.
    if all(rule.type not in ("secret", "email", "person") for rule in rules):
        if len(site.rules_by_shape) >= _MOST_SHAPES:
            site.rules_by_shape.clear()
        site.rules_by_shape[shape] = rules
    return rules


def _reads_as_written(text: str) -> bool:
    """Say whether folding and decoding would leave the text as it is, on one line."""
    if not text.isascii() or "\n" in text or "\r" in text or "\\" in text or "%" in text:
        return False
    return not ("<" in text or "*" in text or embedded.OPENS_JSON.match(text))


def _names_nobody(text: str, site: Site) -> bool:
    return site.naming and _reads_as_written(text) and not field_kind(text, site.hint)


def _is_clean_line(text: str, hint: str) -> bool:
    return len(text) <= _LINE and _reads_as_written(text) and not rules_for(text, hint)


def _column_hints(record: dict[str, Any], rows: list[Any]) -> list[str]:
    """Read the headings of `{"columns": [...], "rows": [[...]]}`, as a SQL tool returns it."""
    if rows and type(rows[0]) is list:
        for key in _HEADING_KEYS:
            columns = record.get(key)
            if type(columns) is list and len(columns) == len(rows[0]):
                names = [name.get("name") if type(name) is dict else name for name in columns]
                return tables.column_hints([name if type(name) is str else "" for name in names])
    return []


class _Verbatim:
    """An integer too long for Python to write as text."""

    def apply(self, value: Any, replace: object) -> Decimal:
        return Decimal(value)


class Walk:
    __slots__ = ("_detector", "_known", "_names", "_roots", "_rules_alone", "findings")

    def __init__(
        self, detector: Detector, roots: Roots, known: Known | None, names: Names | None
    ) -> None:
        self._detector = detector
        self._roots = roots
        self._known = known
        self._names = names
        self._rules_alone = not (known or names or detector.patterns)
        self.findings: list[Finding] = []

    def value(self, value: Any, site: Site) -> Edit | None:
        if isinstance(value, dict):
            return self._record(value, site)
        if isinstance(value, str):
            return self.string(value, site)
        if isinstance(value, list):
            return self._list(value, site.item())
        if value is None or isinstance(value, bool):
            return None
        return self._number(value, site)

    def _list(self, items: list[Any], site: Site) -> Edit | None:
        if len(items) > 1 and type(items[0]) is list and (said := tables.guessed_hints(items[0])):
            return self._rows(items, site, said, first=1)
        edits = {}
        for index, item in enumerate(items):
            if edit := self.value(item, site):
                edits[index] = edit
        return Members(edits) if edits else None

    def _rows(self, rows: list[Any], site: Site, said: list[str], first: int) -> Edit | None:
        """Scan a table whose rows are lists. Those before `first` are its headings."""
        cell = site.item()
        columns = [cell.hinted(hint) if hint else cell for hint in said]
        edits: dict[int, Edit] = {}
        for index, row in enumerate(rows):
            if index >= first and type(row) is list and len(row) == len(columns):
                found = {at: e for at, e in enumerate(map(self.value, row, columns)) if e}
                if found:
                    edits[index] = Members(found)
            elif edit := self.value(row, site):
                edits[index] = edit
        return Members(edits) if edits else None

    def _record(self, record: dict[str, Any], parent: Site) -> Edit | None:
        edits: dict[str, Edit] = {}
        keys: dict[str, Leaf] = {}
        children = parent.children
        rules_alone = self._rules_alone
        edit: Edit | None
        for key, value in record.items():
            site = children.get(key) or self._enter(parent, key, keys)
            if site.plain and rules_alone:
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
                    rules = site.rules_by_shape.get(shape)
                    if rules is not _NO_RULES and (edit := self._short(value, site, shape, rules)):
                        edits[key] = edit
                    continue
            elif site.naming and rules_alone and type(value) is int and -_SMALL < value < _SMALL:
                continue
            elif site.unsettled:
                site = site.within(record)
            if type(value) is list and (said := _column_hints(record, value)):
                edit = self._rows(value, site.item(), said, first=0)
            else:
                edit = self.value(value, site)
            if edit:
                edits[key] = edit
        return Members(edits, keys) if edits or keys else None

    def _enter(self, parent: Site, key: str, keys: dict[str, Leaf]) -> Site:
        """Scan a key that has no site yet."""
        if not isinstance(key, str):
            raise ScanError("an object has a key that is not a string")
        text = "".join(key) if type(key) is not str else key
        hits = self._detector.find(text, hints.NONE, known=self._known)
        site = parent.member(text, sensitive=bool(hits))
        if hits:
            if edit := self._parts(text, hits, site):
                keys[key] = edit
        elif self._roots.room > 0 and len(text) <= hints.LONGEST_KEY:
            self._roots.room -= 1
            parent.children[text] = site
        return site

    def _number(self, number: object, site: Site) -> Edit | None:
        if isinstance(number, embedded.Number):
            text = number.text
        elif isinstance(number, int) and not -_HUGE < number < _HUGE:
            if not site.label:
                return _Verbatim()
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
        return self.string(text, site)

    def string(self, text: str, site: Site) -> Leaf | None:
        if len(text) <= _SHORT:
            if (site.plain or _names_nobody(text, site)) and self._needs_rules_alone(text, site):
                shape = text.encode("utf-8", "replace").translate(SHAPE)
                return self._short(text, site, shape, site.rules_by_shape.get(shape))
        elif site.plain and self._rules_alone and _is_clean_line(text, site.hint):
            return None
        return self._any_string(text, site)

    def _needs_rules_alone(self, text: str, site: Site) -> bool:
        if self._rules_alone:
            return True
        if self._known or (self._names and not site.exempt and self._names(text, site.hint)):
            return False
        detector = self._detector
        return not (detector.patterns and detector.matches_pattern(readable(text).text))

    def _short(
        self, text: str, site: Site, shape: bytes, rules: tuple[Rule, ...] | None
    ) -> Leaf | None:
        """Settle the common cases: a clean string, and one that is a single value."""
        if rules is None:
            if "@" in text and _PLAIN_EMAIL.fullmatch(text):
                rules = _EMAIL_RULES
            elif _OPAQUE.fullmatch(text):
                return None
            elif _ENCODED.search(plain(text)):
                return self._any_string(text, site)
            else:
                rules = _learn(text, site, shape)
        if rules and (site.exempt or not text.isascii()):
            return self._any_string(text, site)
        for rule in rules:
            match = rule.pattern.search(text)
            while match:
                hit = rule.hit(match, site.hint)
                if hit is None:
                    match = rule.pattern.search(text, match.start() + 1)
                    continue
                start, end, kind = hit
                if end - start < len(text) or kind not in SPELLINGS:
                    return self._any_string(text, site)
                # Rules come in order of rank, so nothing later can outweigh this one.
                value = SPELLINGS[kind](text)
                if self._detector.allowed and self._detector.allows(kind, value):
                    return None
                finding = Finding(kind, text, value, site.path)
                self.findings.append(finding)
                return Whole(finding)
        return None

    def _any_string(self, text: str, site: Site) -> Leaf | None:
        is_whole = site.label or site.hint == "secret"
        if not is_whole and embedded.OPENS_JSON.match(text):
            inner = embedded.decode(text)
            if inner is not None:
                edit = self.value(inner, site)
                return Embedded(text, embedded.locate(text, inner, edit)) if edit else None
        asks_model = self._names and not (site.exempt or site.label)
        names = self._names(text, site.hint) if self._names and asks_model else ()
        hint = hints.NONE if site.exempt and site.hint not in ("secret", hints.TOKEN) else site.hint
        return self._parts(
            text, self._detector.find(text, hint, site.label, self._known, names), site
        )

    def _parts(self, text: str, hits: list[Hit], site: Site) -> Leaf | None:
        parts = []
        for start, end, kind in hits:
            if site.exempt and kind != "secret":
                continue
            value = canonical(kind, text[start:end])
            if not self._detector.allows(kind, value):
                finding = Finding(kind, text[start:end], value, site.path)
                self.findings.append(finding)
                parts.append((start, end, finding))
        return Parts(text, parts) if parts else None
