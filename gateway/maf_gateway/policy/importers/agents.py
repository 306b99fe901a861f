"""The agent that an import can add, so that its tools can be called at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.writing import safe_name


class NewAgent(NamedTuple):
    name: str
    level: int

    def section(self, tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
        if safe_name(self.name, ()) != self.name:
            raise SetupError("--agent takes up to 64 ASCII letters, digits, _ or -.")
        granted = [tool["name"] for tool in tools if self.level > 1 or tool["permission_level"] < 4]
        return {"agents": [{"name": self.name, "level": self.level, "tools": granted}]}


def who_is_granted(agent: NewAgent | None) -> str:
    if agent is None:
        return "No agent is granted any of these tools yet."
    what = "the tools that only read" if agent.level == 1 else "every tool"
    held = " Its writes wait for a person's approval." * (1 < agent.level < 5)
    return f"The L{agent.level} agent '{agent.name}' is granted {what}.{held}"
