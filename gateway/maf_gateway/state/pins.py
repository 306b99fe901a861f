"""Disables an MCP tool that its server has changed or removed."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass

from maf_gateway.audit.record import own_action
from maf_gateway.logs import log
from maf_gateway.metrics import Metrics
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.model import Policy
from maf_gateway.state import kill_switches
from maf_gateway.stores.ledger import Ledger
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.webhooks import outbox

_CHANGED = "its server has changed it; import it again"
_MISSING = "its server does not list it at present"


@dataclass(frozen=True)
class Pins:
    ledger: Ledger
    switches: kill_switches.KillSwitches
    mcp: McpUpstream
    metrics: Metrics

    async def disable(
        self, policy: Policy, tool: str, pinned: McpTool, replaces: bytes | None = None
    ) -> None:
        reason = _MISSING if self.mcp.is_missing(policy, pinned) else _CHANGED
        record = own_action(policy.version, "disable", tool=tool, reason=reason, alert=True)
        switch = kill_switches.setting("disabled", tool, "gateway", reason, pinned.pins)
        switch = switch._replace(expected=replaces, blind=False)
        events = outbox.announcing(policy, "tool.changed", tool=tool, server=pinned.server)
        if await self.ledger.commit(record.stored(), [switch, *events]):
            log(logging.WARNING, "alert", kind="tool_changed", tool=tool)
            self.metrics.alerts.labels("tool_changed").inc()
        await self.switches.refresh()

    async def check(self, policy: Policy) -> None:
        """A call checks its own tool. This notices a change to one that nobody calls."""
        await self.mcp.retire_unused(policy)
        await asyncio.gather(*(self._check_server(policy, name) for name in policy.mcp_servers))

    async def _check_server(self, policy: Policy, server: str) -> None:
        """What was only missing is enabled when it is back unchanged. A change needs a person."""
        if policy.user_endpoint(policy.mcp_servers[server]):
            return  # It lists its tools to users alone, and each user's session checks the pins.
        asked: set[str] = set()
        for name, tool in policy.tools.items():
            if not (isinstance(pinned := tool.runs, McpTool) and pinned.server == server):
                continue
            switch = self.switches.get("disabled", name)
            is_awaited = switch is not None and switch.pin is not None and switch.reason == _MISSING
            if switch and switch.pin in (None, pinned.pins) and not is_awaited:
                continue
            as_seen = self.switches.unchanged("disabled", name)
            fresh = bool(switch) and pinned.kind not in asked
            if (matches := await self.mcp.matches_pin(policy, pinned, fresh=fresh)) is None:
                return
            if fresh:
                asked.add(pinned.kind)
            if matches and switch:
                reason = "its server lists it again" if is_awaited else "it is pinned anew"
                record = own_action(policy.version, "enable", tool=name, reason=reason)
                await self.ledger.commit(record.stored(), [as_seen._replace(value=None)])
                await self.switches.refresh()
            elif not matches and (
                not switch or (is_awaited and not self.mcp.is_missing(policy, pinned))
            ):
                await self.disable(policy, name, pinned, as_seen.expected)
