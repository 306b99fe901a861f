"""The kill switches: stop or restore an agent, and disable or enable a tool or a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from maf_gateway import jsondata
from maf_gateway.admin.approvals import Note
from maf_gateway.call import Call, Outcome
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Agent, Policy, Tool
from maf_gateway.state import circuit
from maf_gateway.state.kill_switches import clearing, setting
from maf_gateway.tokens import Role

Verb = Literal["stop", "restore", "disable", "enable"]


@dataclass(frozen=True)
class KillSwitchService:
    env: Environment

    def tools_of(self, agent: Agent) -> list[Tool]:
        """The enabled tools that the agent is granted."""
        self.env.kill_switches.require_not_stopped(agent.name)
        return [grant.tool for grant in agent.grants.values() if self._is_on(grant.tool)]

    async def agents(self, policy: Policy) -> list[dict[str, Any]]:
        return [await self.env.breaker.state_of(agent) for agent in policy.agents.values()]

    def models_of(self, agent: Agent) -> list[str]:
        return [name for name, grant in agent.model_grants.items() if self._is_on(grant.tool)]

    def states(self, tools: Mapping[str, Tool]) -> list[dict[str, Any]]:
        return [self.state_of(tool) | {"name": name} for name, tool in tools.items()]

    async def run(self, call: Call, section: str, name: str, verb: Verb) -> Outcome:
        """`section` is agents, tools or models."""
        return await self.env.handler.handle(call, partial(self._switch, section, name, verb))

    async def _switch(self, section: str, asked: str, verb: Verb, call: Call) -> bytes:
        call.record.action, policy = verb, call.policy
        by = self.env.handler.identify_operator(call, Role.ADMIN).name
        sections: dict[str, Mapping[str, Agent | Tool]] = {
            "agents": policy.agents,
            "tools": policy.tools,
            "models": policy.model_tools,
        }
        if (found := sections[section].get(asked)) is None:
            raise Refusal(Code.ERR772, f"The policy has no such {section[:-1]}.")
        name = found.name
        setattr(call.record, "agent" if isinstance(found, Agent) else "tool", name)
        if reason := (await call.body_as(Note)).reason:
            reason = await self.env.inspector.mask_note(call, reason, {}, level=1)
        changes = {
            "stop": [setting("stopped", name, by, reason)],
            "restore": [
                clearing("stopped", name),
                clearing("demoted", name),
                setting("reviewed", name, by, reason),
            ],
            "disable": [setting("disabled", name, by, reason)],
            "enable": [clearing("disabled", name)],
        }
        await self.env.handler.commit_action(call, changes[verb])
        await self.env.kill_switches.refresh()
        if isinstance(found, Agent):
            return jsondata.encode(self.env.breaker.status_of(found))
        return jsondata.encode(self.state_of(found) | {"name": asked})

    def _is_on(self, tool: Tool) -> bool:
        return tool.spec.enabled and not self.env.kill_switches.is_disabled(tool.name)

    def state_of(self, tool: Tool) -> dict[str, Any]:
        disabled = self.env.kill_switches.get("disabled", tool.name)
        return {"name": tool.name, "enabled": self._is_on(tool), "disabled": disabled}

    async def circuit_of(self, tool: Tool) -> dict[str, Any]:
        """Reads the circuit's state without changing it."""
        seen = await self.env.fast.take([circuit.gate(tool), circuit.failures(tool)])
        is_open, failures = seen.used
        state = "open" if is_open else "half-open" if circuit.probe(tool, failures) else "closed"
        return {"state": state, "failures": failures, "wait_s": seen.waits[0]}
