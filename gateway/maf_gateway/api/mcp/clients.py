"""What a request says about the MCP client that sent it. The gateway stores none of this."""

from __future__ import annotations

import secrets
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from maf_gateway import mcp_protocol as mcp
from maf_gateway.jsondata import Json


class Client(NamedTuple):
    owner: tuple[str, str | None, str | None]
    """The token's agent, the task that the token is bound to, and the end user."""
    token: str | None
    user_token: str | None
    session: str | None

    def request_key(self, number: int | str) -> Hashable:
        """Clients choose their own ids, so an id alone names nobody's request."""
        return self.owner, self.session or self.token, number


def new_session(capabilities: Json) -> str:
    """The id carries what the client can do, so that any replica knows it. It grants nothing."""
    return ".".join([secrets.token_urlsafe(18), *_modes_in(capabilities)])


def elicitation_modes(meta: Json, headers: Mapping[str, str]) -> tuple[str, ...]:
    if mcp.CLIENT_CAPABILITIES_META_KEY in meta:
        return _modes_in(meta[mcp.CLIENT_CAPABILITIES_META_KEY])
    declared = headers.get(mcp.SESSION, "").split(".")[1:]
    return tuple(mode for mode in mcp.ELICITATION_MODES if mode in declared)


def _modes_in(capabilities: Json) -> tuple[str, ...]:
    match capabilities:
        case {"elicitation": dict(modes)}:
            return tuple(mode for mode in mcp.ELICITATION_MODES if mode in modes) or ("form",)
    return ()
