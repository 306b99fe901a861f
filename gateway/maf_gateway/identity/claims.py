"""Reads and matches the claims of another issuer's token."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def has_unverified_email(claims: Mapping[str, Any]) -> bool:
    return str(claims.get("email_verified")).lower() == "false"


def name_in(claims: Mapping[str, Any], claim: str) -> str | None:
    name = _plain(claims.get(claim))
    is_unverified = claim == "email" and has_unverified_email(claims)
    return name if isinstance(name, str) and not is_unverified else None


def matches(required: Mapping[str, Sequence[str | bool]], claims: Mapping[str, Any]) -> bool:
    for name, wanted in required.items():
        found = _claim(claims, name)
        values = found if isinstance(found, list) else [found]
        if not any(type(v) is type(w) and v == w for v in map(_plain, values) for w in wanted):
            return False
    return True


def _plain(value: object) -> object:
    return str(value) if type(value) is int else value


def _claim(claims: Any, name: str) -> Any:
    """A dot steps into an object, unless it is part of a name, as in `kubernetes.io.namespace`."""
    if not isinstance(claims, dict):
        return None
    if name in claims:
        return claims[name]
    head = next((key for key in claims if name.startswith(f"{key}.")), None)
    return None if head is None else _claim(claims[head], name[len(head) + 1 :])
