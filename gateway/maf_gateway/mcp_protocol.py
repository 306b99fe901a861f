"""The names of `mcp_types`, and what else the MCP endpoint and the MCP client share."""

from __future__ import annotations

import base64
import re
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    from mcp_types import *  # noqa: F403
else:

    def __getattr__(name):
        """Importing `mcp_types` would add a fifth to every start, so its first use does it."""
        if name.startswith("_"):
            raise AttributeError(name)
        return globals().setdefault(name, getattr(import_module("mcp_types"), name))


# These are not the package's lists, which an upgrade would extend to revisions untried here.
STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26")

NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
"""The parameter of each method that the `Mcp-Name` header repeats."""

RESOURCE_NOT_FOUND = -32002
"""The older revisions' error code, which the package no longer names."""

ANSWER_S = 600
"""How long a call waits, in all, for the answers to its tool's questions."""

ELICITATION_MODES = ("form", "url")
QUESTION_KEY = "id"
"""Carries a question's key in `inputRequests` among its params, so that it is scanned too."""
SESSION = "Mcp-Session-Id"

CANCELLED = "notifications/cancelled"
ELICIT = "elicitation/create"
PROGRESS = "notifications/progress"
IMPLEMENTATION: dict[str, Any] = {"name": "maf-gateway", "version": version("maf-core")}

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")


def dump(message: BaseModel) -> dict[str, Any]:
    """Defaults belong to the newest revision, so they are left out. Numbers stay exact."""
    return message.model_dump(by_alias=True, exclude_unset=True)


def to_header(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def from_header(value: str | None) -> str | None:
    if value is None or not (wrapped := _WRAPPED.fullmatch(value)):
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None
