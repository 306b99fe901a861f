"""What a scan returns, and how it fails."""

import re
from typing import NamedTuple

import msgspec

TYPES: tuple[str, ...] = (
    "person",
    "email",
    "phone",
    "id_card",
    "credit_card",
    "iban",
    "ip_address",
    "address",
    "secret",
)

# Start, end and type: a `Span` without the cost of building one.
Hit = tuple[int, int, str]

_TYPE_NAME = re.compile(r"(?=.{1,48}\Z)[a-z][a-z0-9]*(?:_[a-z0-9]+)*")


class Span(NamedTuple):
    """Where a value lies in a text, in code points, `end` exclusive."""

    start: int
    end: int
    type: str


class Finding(msgspec.Struct, frozen=True, gc=False):
    """One sensitive value in a JSON document."""

    type: str
    text: str
    canonical: str
    path: str

    def __repr__(self) -> str:
        # A repr reaches logs and tracebacks, so it leaves the value out.
        return f"Finding(type={self.type!r}, path={self.path!r})"


class ScanError(Exception):
    """The scan could not be completed. The message never holds scanned text."""


class Overloaded(ScanError):
    """Too many scans are waiting for the name model."""


class ModelMissing(Exception):
    """spaCy or a configured model is not installed."""


def check_type_name(name: str) -> None:
    if not _TYPE_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is not a type name: use lower snake case of up to 48 characters, "
            "such as 'employee_id'"
        )
