"""Disables an MCP tool that its server has changed, until policy pins it anew."""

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

_REASON = "its server has changed or removed it; import it again"


@dataclass(frozen=True)
class Pins:
    ledger: Ledger
    switches: kill_switches.KillSwitches
    mcp: McpUpstream
    metrics: Metrics

    async def disable(self, policy: Policy, tool: str, pinned: McpTool) -> None:
        record = own_action(policy.version, "disable", tool=tool, reason=_REASON, alert=True)
        switch = kill_switches.setting("disabled", tool, "gateway", _REASON, pinned.pins)
        events = outbox.announcing(policy, "tool.changed", tool=tool, server=pinned.server)
        if await self.ledger.commit(record.stored(), [switch._replace(blind=False), *events]):
            log(logging.WARNING, "alert", kind="tool_changed", tool=tool)
            self.metrics.alerts.labels("tool_changed").inc()
        await self.switches.refresh()

    async def check(self, policy: Policy) -> None:
        """A call checks its own tool. This notices a change to one that nobody calls."""
        await self.mcp.retire_unused(policy)
        await asyncio.gather(*(self._check_server(policy, name) for name in policy.mcp_servers))

    async def _check_server(self, policy: Policy, server: str) -> None:
        for name, tool in policy.tools.items():
            if not (isinstance(pinned := tool.runs, McpTool) and pinned.server == server):
                continue
            switch = self.switches.get("disabled", name)
            if switch and switch.pin in (None, pinned.pins):
                continue
            as_seen = self.switches.unchanged("disabled", name)
            if (matches := await self.mcp.matches_pin(policy, pinned, fresh=bool(switch))) is None:
                return
            if matches and switch:
                record = own_action(policy.version, "enable", tool=name, reason="it is pinned anew")
                await self.ledger.commit(record.stored(), [as_seen._replace(value=None)])
                await self.switches.refresh()
            elif not (matches or switch):
                await self.disable(policy, name, pinned)
