"""What masking did to each string of a document, in a form that can be stored."""

from typing import Any

import msgspec
from msgspec import structs

from maf_pii.scan.edits import Edit, Embedded, Encoded, Members, Replace, Splice, spliced
from maf_pii.scan.embedded_json import Number
from maf_pii.scan.scanner import Scan


class MaskedText(msgspec.Struct, frozen=True):
    original: str
    masked: str
    splices: list[Splice]

    def __repr__(self) -> str:
        return f"MaskedText({len(self.splices)} splices)"


def scalar_text(value: Any) -> str:
    """Return a string's or a number's text, whichever decoder made it."""
    return value.text if isinstance(value, Number) else "".join(str(value))


def masked_texts(scan: Scan, replace: Replace) -> list[MaskedText]:
    """Return each key and value that `replace` changes, and those inside JSON text and base64."""
    found: dict[tuple[str, str], MaskedText] = {}
    if scan._edit:
        _collect(scan._value, scan._edit, replace, found)
    return list(found.values())


def _without_paths(splice: Splice) -> Splice:
    """A path is shared in memory, but would be stored once for each finding."""
    findings = tuple([structs.replace(finding, path="") for finding in splice.findings])
    return structs.replace(splice, findings=findings)


def _collect(
    value: Any, edit: Edit, replace: Replace, found: dict[tuple[str, str], MaskedText]
) -> None:
    if isinstance(edit, Members):
        for key, member in edit.values.items():
            _collect(value[key], member, replace, found)
        for key, leaf in (edit.keys or {}).items():
            _collect(key, leaf, replace, found)
        return
    splices = list(edit.splices(replace)) if hasattr(edit, "splices") else []
    if not splices:
        return
    original, splices = scalar_text(value), list(map(_without_paths, splices))
    masked = spliced(original, splices) if isinstance(value, str) else edit.apply(value, replace)
    found[original, str(masked)] = MaskedText(original, str(masked), splices)
    if isinstance(edit, Embedded):
        _collect(edit.value, edit.edit, replace, found)
    elif isinstance(edit, Encoded):
        _collect(edit.decoded.text, edit.inner, replace, found)
