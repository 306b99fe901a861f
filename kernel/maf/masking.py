"""Masks personal data in traces and memory, which are stored unencrypted.

It uses only the rules of `maf_pii`, so that the kernel never loads spaCy.
"""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from functools import cache

from maf import jsontext
from maf.contracts import Json
from maf.stores.keys import Keys
from maf_pii import PLACEHOLDER, Finding, Known, Scan, ScanError, Scanner

WITHHELD = "(withheld: it cannot be scanned)"

_scanner = cache(Scanner)


class Masker:
    """Replaces personal values with placeholders, and remembers them for later texts."""

    def __init__(self, keys: Keys, found: list[tuple[str, str]] | None = None) -> None:
        self._keys = keys
        self._found = [] if found is None else found
        self._seen = set(self._found)
        self._known = Known(self._found)

    @property
    def values_seen(self) -> int:
        return len(self._found)

    def value(self, value: Json) -> Json:
        try:
            masked = self._masked(scan := _scanner().scan(value))
            if not (self._known or scan.findings):
                return masked
            # A scan for known values is much slower, so it runs only if one may remain.
            left = _unmasked_texts([value], [masked], [])
            if self._known and self._known.may_be_in(left):
                masked = self._masked(scan := _scanner().scan(value, known=self._known))
            if self._add_new_values(scan) and self._known.may_be_in(left):
                masked = self._masked(_scanner().scan(value, known=self._known))
        except ScanError:
            return WITHHELD
        return masked

    def _add_new_values(self, scan: Scan) -> bool:
        new = {(finding.type, finding.text) for finding in scan.findings} - self._seen
        self._seen |= new
        self._found += new
        self._known.add(new)
        return bool(new)

    def _masked(self, scan: Scan) -> Json:
        return jsontext.loads(scan.mask(self._placeholder))

    def _placeholder(self, finding: Finding) -> str:
        return f"<{finding.type.upper()}_{self._keys.digest(finding.type, finding.canonical)[:10]}>"


def _unmasked_texts(values: Iterable[Json], masks: Iterable[Json], texts: list[str]) -> list[str]:
    """Collect the original text of each key, string and number that is not fully masked."""
    for value, masked in zip(values, masks, strict=True):
        kind = type(masked)
        if kind is str:
            if not (masked[:1] == "<" and PLACEHOLDER.fullmatch(masked)):
                texts += [value] if isinstance(value, str) else _digits(value)
        elif kind is dict:
            texts += value
            _unmasked_texts(value.values(), masked.values(), texts)
        elif kind is list:
            _unmasked_texts(value, masked, texts)
        elif masked is not None and kind is not bool:
            texts += _digits(value)
    return texts


def _digits(number: float | Decimal) -> list[str]:
    return [repr(number), f"{number:.0f}"] if isinstance(number, float) else [str(Decimal(number))]
