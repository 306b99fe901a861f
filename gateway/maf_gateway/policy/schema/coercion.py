"""The kinds of value in a policy, each with the ways that people write it."""

from __future__ import annotations

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

_T = TypeVar("_T")

GROUP = "group:"


def fold(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def level(value: Any) -> int:
    if match := re.fullmatch(r"[Ll]?([1-5])(\.0)?", str(value).strip()):
        return int(match[1])
    raise ValueError("write a level from 1 to 5, or from L1 to L5")


def _name(value: str) -> str:
    if "*" in value or value.startswith(GROUP):
        raise ValueError("a name has no * or colon, and this key takes no pattern or group")
    if not re.fullmatch(r"\w[\w.-]{0,127}", value):
        raise ValueError("a name has 1 to 128 letters, digits or any of _ . -")
    return value


def group_reference(value: Any) -> Any:
    """With a space after its colon, YAML reads `group: name` as a mapping."""
    is_reference = isinstance(value, dict) and list(value) == ["group"]
    return f"{GROUP}{value['group']}" if is_reference else value


def selector(value: str) -> str:
    """A name, a pattern, or a reference to a group."""
    if not re.fullmatch(rf"{GROUP}\w[\w.-]{{0,127}}|[\w*][\w.*-]{{0,127}}", value):
        raise ValueError(
            "a name has 1 to 128 letters, digits or any of _ . -; a pattern also has *, "
            "and a group is written as group:NAME"
        )
    return value


def _identifier(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", value):
        raise ValueError("an id has up to 64 ASCII letters, digits or _, and starts with no digit")
    return value


def _media_range(value: str) -> str:
    if not re.fullmatch(r"\*/\*|[\w.+-]+/(\*|[\w!#$&^.+-]+)", value):
        raise ValueError("write a media type, such as image/png, image/* or '*/*'")
    return value


def _argument_list(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('no shell splits a command; write a list, such as [wc, -w, "{path}"]')
    return value


def not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


def expression(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def placement(value: Any) -> Any:
    return {"in": value} if isinstance(value, str) else value


def approver(value: Any) -> Any:
    if isinstance(value, str) and (group := re.fullmatch(r"\s*group:\s*(\S.*?)\s*", value, re.I)):
        return {"group": group[1]}
    return value if isinstance(value, dict | None) else {"name": value}


def field_path(value: Any) -> Any:
    return value if isinstance(value, dict) else {"path": value}


def defaults(value: Any) -> Any:
    return {} if value is None else value


def keyed(value: Any) -> Any:
    """A name, or a list of names, is shorthand for those entries with their defaults."""
    entries: dict[Any, Any] = {}
    for entry in listed(value):
        more = {entry: None} if isinstance(entry, str) else entry
        if not isinstance(more, dict):
            return value
        if twice := [name for name in more if entries.get(name, more[name]) != more[name]]:
            raise ValueError(f"'{twice[0]}' is listed twice")
        entries |= more
    return entries


def _verbatim(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError("put it in quotes, since YAML drops a number's + and its leading zeros")
    return value


def off(value: Any) -> Any:
    return "off" if value is False else fold(value)


Folded = Annotated[_T, BeforeValidator(fold)]
Many = Annotated[list[_T], BeforeValidator(listed)]
Some = Annotated[list[_T], BeforeValidator(listed), Field(min_length=1)]
Level = Annotated[int, BeforeValidator(level)]
Name = Annotated[str, AfterValidator(_name)]
Selector = Annotated[str, AfterValidator(selector), BeforeValidator(group_reference)]
Count = Annotated[int, BeforeValidator(not_boolean), Field(ge=1, le=10**12)]
Positive = Annotated[float, BeforeValidator(not_boolean), Field(gt=0, le=10**9)]
Command = Annotated[list[str], BeforeValidator(_argument_list), Field(min_length=1)]
Timeout = Annotated[Count, Field(le=3_600_000)]
Share = Annotated[float, BeforeValidator(not_boolean), Field(ge=0, le=1)]
Cel = Annotated[str, BeforeValidator(expression), Field(max_length=4096)]
Identifier = Annotated[str, AfterValidator(_identifier)]
NotNegative = Annotated[float, BeforeValidator(not_boolean), Field(ge=0)]
MediaRange = Annotated[str, AfterValidator(_media_range), BeforeValidator(fold)]
Verbatim = Annotated[str, BeforeValidator(_verbatim)]
