"""Who is granted which tool, in a form that the ledger keeps for `simulate` to compare with."""

from __future__ import annotations

import zlib
from collections.abc import Container

import msgspec

from maf_gateway.errors import SetupError
from maf_gateway.policy.model import Policy

LEDGER_KEY = "policy/grants"
FORMAT_VERSION = 1

Bits = str
"""A set of tools: a 0 or a 1 for each tool of the table."""


class Coverage(msgspec.Struct):
    agents: list[str]
    tools: Bits


class _Versioned(msgspec.Struct):
    version: int


class GrantTable(_Versioned):
    policy_version: str
    tools: list[str]
    grants: dict[str, Bits]
    """By agent."""
    through: dict[str, dict[str, Bits]]
    """By agent, what each of its patterns and groups selects."""
    rules: dict[str, Coverage]
    """Each rule and custom check that can deny or hold a tool call."""

    def names(self, bits: Bits) -> set[str]:
        return {tool for tool, bit in zip(self.tools, bits, strict=True) if bit == "1"}

    def encode(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self))


def grant_table(policy: Policy) -> GrantTable:
    def bits(names: Container[str]) -> Bits:
        return "".join(["1" if name in names else "0" for name in policy.tools])

    agents = policy.agents.values()
    return GrantTable(
        FORMAT_VERSION,
        policy.version,
        list(policy.tools),
        {agent.name: bits(agent.grants) for agent in agents},
        {a.name: {path: bits(set(names)) for path, names in a.through.items()} for a in agents},
        {
            rule.name: Coverage(
                [agent.name for agent in agents if rule.covers(agent)],
                bits({name for name, tool in policy.tools.items() if rule.covers_tool(tool)}),
            )
            for rule in (*policy.rules, *(check.trigger for check in policy.checks))
            if rule.binds and rule.spec.stage in ("tool_call", "tool_result")
        },
    )


def decode(stored: bytes) -> GrantTable:
    try:
        text = zlib.decompress(stored)
        if msgspec.json.decode(text, type=_Versioned).version == FORMAT_VERSION:
            return msgspec.json.decode(text, type=GrantTable)
    except (zlib.error, msgspec.DecodeError):
        pass
    raise SetupError("The ledger's grants are damaged, or from a newer release. Pass --against.")
