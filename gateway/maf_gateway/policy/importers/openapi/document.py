"""An OpenAPI document: following its references, and bounding the work that they cause."""

from __future__ import annotations

from urllib.parse import unquote

from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.writing import printable_line

MAX_OPERATION_VALUES = 50_000
MAX_EXPANDED_VALUES = 3_000_000
CHARACTERS_A_VALUE = 16

IMPORT_A_PART = "Import a part, with --tag or --operation."

_LONGEST_PROSE = 1000
_LONGEST_QUOTE = 120


class Unsupported(Exception):
    """Why an operation cannot become a tool."""


class Document:
    def __init__(self, root: dict[str, Json]) -> None:
        self.root = root
        self.is_3_0 = str(root.get("openapi")).startswith("3.0")
        self.notes: dict[str, None] = {}
        """Where the current operation's tool differs from the document."""
        self.shown_as_null: set[int] = set()
        """The id of each schema for which an example of the current operation has null."""
        self.refuses_binary = False
        """The current operation has binary data, and its tool allows none."""
        self._spent = self._spent_on_operation = 0

    def start_operation(self) -> None:
        self.notes, self.shown_as_null, self._spent_on_operation = {}, set(), 0

    def note(self, difference: str) -> None:
        self.notes[difference] = None

    def spend(self, values: int) -> None:
        """References let a few lines cause any amount of work, so each visit is counted."""
        self._spent += values
        self._spent_on_operation += values
        if self._spent > MAX_EXPANDED_VALUES:
            raise SetupError(
                f"References expand to over {MAX_EXPANDED_VALUES:,} values. {IMPORT_A_PART}"
            )
        if self._spent_on_operation > MAX_OPERATION_VALUES:
            raise Unsupported(f"it expands to more than {MAX_OPERATION_VALUES:,} values")

    def mapping(self, value: Json, what: str) -> dict[str, Json]:
        if not isinstance(value, dict | None):
            raise Unsupported(f"{what} is not an object")
        self.spend(1 + len(value or ()))
        return value or {}

    def sequence(self, value: Json, what: str) -> list[Json]:
        if not isinstance(value, list | None):
            raise Unsupported(f"{what} is not a list")
        self.spend(1 + len(value or ()))
        return value or []

    def text(self, value: Json, what: str) -> str:
        if not isinstance(value, str | int) or isinstance(value, bool):
            raise Unsupported(f"{what} is missing, or is not text")
        self.spend(1 + len(str(value)) // CHARACTERS_A_VALUE)
        return str(value)

    def target(self, reference: Json) -> Json:
        reference = self.text(reference, "a $ref")
        if not reference.startswith("#"):
            raise Unsupported(
                f"the $ref {quoted(reference)} is outside the document, and nothing is fetched; "
                "bundle it into one file"
            )
        if reference == "#":
            return self.root
        if not reference.startswith("#/"):
            raise Unsupported(f"the $ref {quoted(reference)} is not a path that starts with #/")
        found: Json = self.root
        for written in unquote(reference[2:]).split("/"):
            step = written.replace("~1", "/").replace("~0", "~")
            try:
                found = found[int(step) if isinstance(found, list) else step]
            except (LookupError, TypeError, ValueError):
                raise Unsupported(f"the $ref {quoted(reference)} points at nothing") from None
        return found

    def resolved(self, value: Json, what: str) -> dict[str, Json]:
        """The object, or the one that it refers to, with the keys beside each $ref on top."""
        found = self.mapping(value, what)
        seen = set()
        while "$ref" in found:
            target = self.mapping(self.target(found["$ref"]), what)
            if id(target) in seen:
                raise Unsupported(f"{what} is a $ref to itself")
            seen.add(id(target))
            self.spend(len(found))
            found = target | {key: inner for key, inner in found.items() if key != "$ref"}
        return found


def measure(value: Json) -> tuple[int, int]:
    """How many values it counts as, with its keys and long texts, and how deep it nests."""
    level, values, depth = [value], 0, 0
    while level:
        below: list[Json] = []
        for item in level:
            if isinstance(item, dict):
                below += [*item, *item.values()]
            elif isinstance(item, list):
                below += item
            elif isinstance(item, str):
                values += len(item) // CHARACTERS_A_VALUE
        level, values, depth = below, values + len(level), depth + 1
    return values, depth


def count_values(value: Json) -> int:
    """As the policy loader counts them: without keys, and whatever the length of a text."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count_values, inner))


def prose(value: Json) -> str:
    """A description on one line, with no hidden characters and nothing like a credential."""
    if not isinstance(value, str):
        return ""
    text = " ".join(printable_line(value[: 2 * _LONGEST_PROSE]).split()).replace("${", "$ {")
    return text if len(text) <= _LONGEST_PROSE else text[: _LONGEST_PROSE - 1] + "…"


def quoted(text: str) -> str:
    return f"'{prose(text[:_LONGEST_QUOTE])}'"
