"""Kill switches and demotions: stopped agents, and disabled tools and models.

They live in the ledger. Each replica polls them for reads, and a write checks them in its claim.
"""

from __future__ import annotations

import asyncio
from datetime import datetime
from typing import Literal

import msgspec

from maf_gateway.audit.record import now
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal, tool_disabled
from maf_gateway.policy.model import Agent
from maf_gateway.stores.ledger import Change, Ledger

Kind = Literal["stopped", "disabled", "demoted", "reviewed"]
"""`reviewed` tells when an agent's autonomy was given or last restored."""

_PREFIX = "switch/"


class Switch(msgspec.Struct, frozen=True):
    by: str
    time: datetime
    reason: str | None = None
    pin: str | None = None
    """Set where the gateway disabled a tool that no longer matched this pin."""


def _key(kind: Kind, name: str) -> str:
    return f"{_PREFIX}{kind}/{name}"


def setting(
    kind: Kind, name: str, by: str, reason: str | None = None, pin: str | None = None
) -> Change:
    return Change.put(_key(kind, name), msgspec.json.encode(Switch(by, now(), reason, pin)))


def clearing(kind: Kind, name: str) -> Change:
    return Change.put(_key(kind, name), None)


class KillSwitches:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._stored: dict[str, bytes] = {}
        self._refreshing = asyncio.Lock()

    async def refresh(self) -> None:
        # Without the lock, a slow scan could overwrite a newer one.
        async with self._refreshing:
            self._stored = {key: value async for key, value in self._ledger.scan(_PREFIX)}

    def get(self, kind: Kind, name: str) -> Switch | None:
        stored = self._stored.get(_key(kind, name))
        return None if stored is None else msgspec.json.decode(stored, type=Switch)

    def unchanged(self, kind: Kind, name: str) -> Change:
        """Fails a commit if the switch is no longer as this replica last saw it."""
        return Change.check(_key(kind, name), self._stored.get(_key(kind, name)))

    def at_present_level(self, agent: Agent) -> Agent:
        if agent.when_demoted and _key("demoted", agent.name) in self._stored:
            return agent.when_demoted
        return agent

    def require_not_stopped(self, agent: str) -> None:
        if _key("stopped", agent) in self._stored:
            raise Refusal(Code.ERR704, "An operator has stopped you. Make no more calls.")

    def is_disabled(self, tool: str) -> bool:
        return _key("disabled", tool) in self._stored

    def require_enabled(self, tool: str) -> None:
        if self.is_disabled(tool):
            raise tool_disabled("by an operator")

    @staticmethod
    def gates(call: Call) -> list[Change]:
        agent = call.agent
        keys = [_key("stopped", agent.name), _key("disabled", call.tool.name)]
        if agent.when_demoted:
            keys.append(_key("demoted", agent.name))
        return [Change.check(key, None) for key in keys]
