"""The results and errors of a scan."""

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
# These are found where a field name or a label names them, and only if a scan asks for them.
OPTIONAL_TYPES: tuple[str, ...] = ("date_of_birth", "bank_account")

# Start, end and type. It is a plain tuple because building a `Span` is slower.
Hit = tuple[int, int, str]

_TYPE_NAME = re.compile(r"(?=.{1,48}\Z)[a-z][a-z0-9]*(?:_[a-z0-9]+)*")


class Span(NamedTuple):
    """The position of a value in a text, in code points. `end` is exclusive."""

    start: int
    end: int
    type: str


class Finding(msgspec.Struct, frozen=True, gc=False):
    """One sensitive value in a JSON document."""

    type: str
    text: str
    canonical: str
    path: str
    is_repeat: bool = False
    """It is masked only because the same value was found elsewhere in the document."""

    def __repr__(self) -> str:
        # A repr reaches logs and tracebacks, so it leaves the value out.
        return f"Finding(type={self.type!r}, path={self.path!r})"


class ScanError(Exception):
    """The scan could not be completed. The message never holds scanned text."""


class Overloaded(ScanError):
    """Too many scans are waiting for the name model."""


class ModelMissing(Exception):
    """A configured name model cannot be loaded, or the extra that runs it is not installed."""


def check_type_name(name: str) -> None:
    if not _TYPE_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is not a type name: use lower snake case of up to 48 characters, "
            "such as 'employee_id'"
        )
