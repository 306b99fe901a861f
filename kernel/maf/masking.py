"""Masks what the kernel keeps in plain: traces and memory. Rules alone, so that spaCy stays out."""

from __future__ import annotations

from functools import cache

from maf import jsontext
from maf.contracts import Json
from maf.keys import Keys
from maf_pii import Finding, Known, ScanError, Scanner

_scanner = cache(Scanner)


class Masker:
    """A value that it has found once is masked wherever it comes again."""

    def __init__(self, keys: Keys, found: list[tuple[str, str]] | None = None) -> None:
        self._keys = keys
        self.found = [] if found is None else found
        self._known = Known(self.found) if self.found else None

    def json(self, value: Json) -> bytes:
        try:
            scan = _scanner().scan(value, known=self._known)
        except ScanError:
            return b'"(withheld: it cannot be scanned)"'
        if new := {(f.type, f.text) for f in scan.findings}.difference(self.found):
            self.found += new
            self._known = Known(self.found)
            scan = _scanner().scan(value, known=self._known)
        return scan.mask(self._placeholder)

    def value(self, value: Json) -> Json:
        return jsontext.loads(self.json(value))

    def _placeholder(self, finding: Finding) -> str:
        return f"<{finding.type.upper()}_{self._keys.name(finding.type, finding.canonical)[:10]}>"
