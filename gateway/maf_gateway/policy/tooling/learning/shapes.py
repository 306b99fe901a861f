"""What the recorded values of each argument had in common."""

from __future__ import annotations

import re
from collections import Counter
from decimal import Decimal

from maf_gateway.audit.record import AuditRecord
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.text_types import Field, type_of
from maf_gateway.policy.model import Tool
from maf_gateway.policy.tooling.simulation.masked import is_lost
from maf_pii import PLACEHOLDER

FIELD_NAME = re.compile(r"(?!.*[0-9]{3})[A-Za-z_][A-Za-z_-]{0,39}(?:[0-9]{1,2}[A-Za-z_-]{0,20})?")
"""The only keys from traffic that are ever printed. An id or a token is none of them."""

MOST_CHOICES = 8

_MOST_UNDECLARED = 32
_MOST_SHAPES = 2000
_DEEPEST = 6
_LONGEST_CHOICE = 64
_LARGEST_NUMBER = 10**12
# A placeholder may be percent-encoded or escaped, and a credential is redacted with no tag.
_MASK = re.compile(r"[A-Z]_[0-9a-f]{10}(?:>|%3[Ee]|&gt;|\\u003[Ee])|<SECRET>")
_LEFT_OF_A_NUMBER = re.compile(r"[-+.0-9eE]*")


class Shape:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        """By JSON type. A value that is allowed, but is no evidence, counts as zero."""
        self.is_opaque = False
        """A file is recorded in another form than the schema sees."""
        self.has_masked = self.may_be_masked_number = False
        self.longest = self.most_items = 0
        self.lowest = self.highest = 0.0
        self.choices: Counter[str] | None = Counter()
        self.members: dict[str, Shape] = {}
        self.has_other_members = False
        """Those that are too many or too deep to follow, or whose names cannot be printed."""
        self.items: Shape | None = None

    @property
    def total(self) -> int:
        return self.counts.total()

    def note_text(self, text: str, weight: int) -> None:
        self.longest = max(self.longest, len(text))
        if _MASK.search(text):
            self.has_masked, self.choices = True, None
            # A masked number is recorded as text.
            is_number = _LEFT_OF_A_NUMBER.fullmatch(PLACEHOLDER.sub("", text))
            self.may_be_masked_number |= bool(is_number)
        elif self.choices is not None:
            self.choices[text] += weight
            if len(self.choices) > MOST_CHOICES or len(text) > _LONGEST_CHOICE:
                self.choices = None

    def note_number(self, number: float | Decimal) -> None:
        bounded = float(max(min(number, _LARGEST_NUMBER), -_LARGEST_NUMBER))
        self.lowest, self.highest = min(self.lowest, bounded), max(self.highest, bounded)

    @property
    def has_huge_number(self) -> bool:
        return self.highest >= _LARGEST_NUMBER


class Arguments:
    """Those of one tool's calls."""

    def __init__(self, tool: Tool) -> None:
        self._tool, self._room = tool, _MOST_SHAPES
        self.shape = Shape()
        self.unknown = 0
        """The calls whose arguments were truncated or erased."""

    def note(self, record: AuditRecord, weight: int) -> None:
        if is_known(record, "arguments") and isinstance(record.arguments, dict):
            self.allow(record.arguments, weight)
        else:
            self.unknown += 1

    def allow(self, arguments: dict[str, Json], weight: int = 0) -> None:
        if not arguments.keys().isdisjoint(unchecked := self._tool.preconditions):
            arguments = {name: v for name, v in arguments.items() if name not in unchecked}
        self._add(self.shape, arguments, self._tool.fields, weight, 0)

    def _add(self, shape: Shape, value: Json, field: Field, weight: int, depth: int) -> None:
        shape.counts[kind := type_of(value)] += weight
        if kind == "string":
            shape.note_text(value, weight)
        elif kind == "number":
            shape.note_number(value)
        elif kind not in ("array", "object"):
            return
        elif depth >= _DEEPEST or (depth and kind == "object" and _may_be_file(value)):
            shape.is_opaque = True
        elif kind == "array":
            shape.most_items = max(shape.most_items, len(value))
            shape.items = shape.items or Shape()
            # A long list is one call's evidence.
            for index, item in enumerate(value):
                self._add(shape.items, item, field.items, 0 if index else weight, depth + 1)
        else:
            for name, inner in value.items():
                if member := shape.members.get(name) or self._member(shape, name, field, depth):
                    self._add(member, inner, field[name], weight, depth + 1)

    def _member(self, shape: Shape, name: str, field: Field, depth: int) -> Shape | None:
        """The undeclared keys of an inner object are often data, such as user names."""
        if self._room and (
            name in field.declared
            or (
                not depth
                and FIELD_NAME.fullmatch(name)
                and len(shape.members.keys() - field.declared) < _MOST_UNDECLARED
            )
        ):
            self._room -= 1
            return shape.members.setdefault(name, Shape())
        shape.has_other_members = True
        # A masked key, or one that there is no room for, may be any declared member.
        shape.is_opaque |= name in field.declared or bool(_MASK.search(name))
        return None


def is_known(record: AuditRecord, field: str) -> bool:
    """Whether the record has all of this field, as the gateway wrote it."""
    return not is_lost(getattr(record, field)) and not getattr(record, "erased_by", None)


def _may_be_file(value: dict[str, Json]) -> bool:
    return "filename" in value or "base64" in value or {"content_type", "size"} <= value.keys()
