"""Takes a scan of an object apart by its members and their items, and puts one together again."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from maf_pii.findings import Finding
from maf_pii.scan.edits import Edit, Members
from maf_pii.scan.scanner import Scan

# A member's key, and the index of an item if the member is a list.
Place = tuple[str, int | None]


class Part(NamedTuple):
    """The scan of one place. It holds for any equal value at that path."""

    edit: Edit | None
    findings: list[Finding]


def value_at(document: dict[str, Any], place: Place) -> Any:
    key, index = place
    return document[key] if index is None else document[key][index]


def without(document: dict[str, Any], places: Mapping[Place, Part]) -> dict[str, Any]:
    """Return a copy that has null at each of these places."""
    rest = {key: list(value) if type(value) is list else value for key, value in document.items()}
    for key, index in places:
        if index is None:
            rest[key] = None
        else:
            rest[key][index] = None
    return rest


def part_at(scan: Scan, place: Place) -> Part:
    edit = scan._edit
    for step in place:
        if edit and step is not None:
            edit = cast(Members, edit).values.get(step)
    findings: list[Finding] = []
    if edit:
        edit.apply(value_at(scan._value, place), findings.append)
    return Part(edit, findings)


def joined(document: dict[str, Any], rest: Scan, parts: Mapping[Place, Part]) -> Scan:
    """`rest` is the scan of the document `without` the parts, and is used up."""
    root, findings = cast(Members, rest._edit or Members({})), []
    for (key, index), part in parts.items():
        if part.edit and index is None:
            root.values[key] = part.edit
        elif part.edit:
            cast(Members, root.values.setdefault(key, Members({}))).values[index] = part.edit
        findings += part.findings
    return Scan(document, root, [*findings, *rest.findings])
