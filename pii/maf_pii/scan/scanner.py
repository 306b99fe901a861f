"""The scanner, and the result of a scan."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, cast

import msgspec

from maf_pii.findings import Finding, ScanError, Span
from maf_pii.rules.custom import Pattern
from maf_pii.scan.detector import Detector
from maf_pii.scan.edits import Edit, Leaf, Replace
from maf_pii.scan.fields import Fields
from maf_pii.scan.known import Known
from maf_pii.scan.path_nodes import PathCache
from maf_pii.scan.repeats import find_repeats
from maf_pii.scan.walk import Names, Walk

_NO_FIELDS = Fields()
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Scan:
    """The findings in one JSON value. The value must not change while the scan is in use."""

    __slots__ = ("_edit", "_value", "findings")

    def __init__(self, value: Any, edit: Edit | None, findings: Sequence[Finding]) -> None:
        self._value = value
        self._edit = edit
        self.findings = findings

    def mask(self, replace: Replace, *, encode: Callable[[Any], bytes] = _encode) -> bytes:
        """Return the value as compact JSON, each finding replaced unless `replace` gives None."""
        masked = self._edit.apply(self._value, replace) if self._edit else self._value
        try:
            return encode(masked)
        except UnicodeEncodeError:
            pass
        # Raised outside the handler, because the original error holds the text.
        raise ScanError("the value holds a lone surrogate, which UTF-8 cannot express")


class NameModel(Protocol):
    def scan_all(
        self,
        scanner: "Scanner",
        values: Sequence[Any],
        *,
        fields: Fields | None = None,
        known: Known | None = None,
    ) -> list[Scan]: ...


class Scanner:
    """Finds personal data and secrets. One instance may be shared between threads."""

    __slots__ = ("_detector", "_paths")

    def __init__(self, patterns: Iterable[Pattern] = (), allow: Iterable[str] = ()) -> None:
        if isinstance(allow, str):
            raise ValueError("allow takes a list of values, not one string")
        self._detector = Detector(patterns, allow)
        self._paths = PathCache()

    def spans(self, text: str, *, ner: NameModel | None = None) -> list[Span]:
        """Return the findings in a text, in order. Text that is JSON is scanned as JSON."""
        return spans_of(self.scan(text, ner=ner))

    def scan(
        self,
        value: Any,
        *,
        fields: Fields | None = None,
        known: Known | None = None,
        ner: NameModel | None = None,
    ) -> Scan:
        """Scan a decoded JSON value. With `ner`, this blocks while the model runs."""
        if ner is not None:
            return ner.scan_all(self, [value], fields=fields, known=known)[0]
        return scan_with(self, value, fields, known, None)


def scan_with(
    scanner: Scanner,
    value: Any,
    fields: Fields | None,
    known: Known | None,
    names: Names | None,
    earlier: Sequence[Finding] = (),
) -> Scan:
    """`earlier` are the findings in another part of the document, whose repeats are masked too."""
    fields = fields or _NO_FIELDS
    # A key that was clean in another scan may be one of this scan's known values.
    paths = PathCache() if known else scanner._paths
    walk = Walk(scanner._detector, paths, fields, known, names)
    try:
        edit = walk.value(value, paths.get(fields))
        found = [*earlier, *walk.findings] if earlier else walk.findings
        if found and (repeats := find_repeats(found, walk.seen)):
            # A key that is cached as clean may be one of the repeats.
            paths = PathCache()
            walk = Walk(scanner._detector, paths, fields, known, names, repeats)
            edit = walk.value(value, paths.get(fields))
        return Scan(value, edit, walk.findings)
    except ScanError:
        raise
    except RecursionError:
        reason = "the value is nested too deeply"
    except Exception as error:
        reason = f"the scan failed with {type(error).__name__}"
    # Raised outside the handler, so that it is not chained to an error that may quote the text.
    raise ScanError(reason)


def spans_of(scan: Scan) -> list[Span]:
    """Return the positions of the findings, given the scan of a string."""
    return [Span(*hit) for hit in cast(Leaf, scan._edit).hits()] if scan._edit else []


def masked_text(scan: Scan, replace: Replace) -> str:
    """Return the scanned string, masked. If it is JSON, it keeps its layout."""
    return cast(str, scan._edit.apply(scan._value, replace) if scan._edit else scan._value)
