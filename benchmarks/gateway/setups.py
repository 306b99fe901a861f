"""What is compared, and how much load each gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Setup:
    name: str
    title: str
    kind: Literal["bare", "gateway", "peer"] = "gateway"
    api: Literal["rest", "mcp", "proxy"] = "rest"
    uvloop: bool = False
    """For a bare proxy. The gateway always runs on uvloop."""
    in_task: bool = True
    keyed: bool = False
    for_user: bool = False
    ner: bool = False
    shared: bool = False
    tools: int = 0
    """The size of a generated policy, in tools and in rules. With 0, policy.yaml is used."""
    spread: bool = True
    kilobytes: int = 1
    connections: int = 200
    share: float = 1
    """Of a round's calls, so that a slow setup takes no longer than the others."""
    commit: str | None = None
    """The git commit whose gateway runs, in place of the working tree's."""

    @property
    def label(self) -> str:
        return f"{self.name} at {self.commit}" if self.commit else self.name

    def part_of(self, calls: int) -> int:
        return max(round(calls * self.share), 2)


BARE = Setup("bare", "bare aiohttp proxy", "bare")
TASK = Setup("task", "read in a task")
USER = Setup("user", "read in a task, with a user's token", for_user=True)
SHARED = Setup("shared", "read in a task, Redis and PostgreSQL", shared=True)
FEW = Setup("tools-10", "10 tools and rules", tools=10)
MANY = Setup("tools-1000", "1,000 tools and rules", tools=1000)
MANY_ONE = Setup("tools-1000-one", "1,000 tools and rules, one called", tools=1000, spread=False)
KB_10 = Setup("10kb", "10 KB result", kilobytes=10, share=0.2)
KB_100 = Setup("100kb", "100 KB result", kilobytes=100, connections=2, share=0.02)
MB_1 = Setup("1mb", "1 MB result", kilobytes=1000, connections=2, share=0.002)

SETUPS = (
    BARE,
    Setup("bare-uvloop", "bare proxy on uvloop", "bare", uvloop=True),
    Setup("read", "read, no task", in_task=False),
    TASK,
    Setup("bare-32", "bare aiohttp proxy, 32 connections", "bare", connections=32),
    Setup(
        "bare-uvloop-32",
        "bare proxy on uvloop, 32 connections",
        "bare",
        uvloop=True,
        connections=32,
    ),
    Setup("task-32", "read in a task, 32 connections", connections=32),
    Setup("shared-32", "shared stores, 32 connections", shared=True, connections=32),
    Setup("mcp", "read in a task, through /mcp", api="mcp"),
    Setup("proxy", "read in a task, through /proxy", api="proxy"),
    Setup("write", "keyed write in a task", keyed=True),
    SHARED,
    Setup("shared-write", "keyed write, Redis and PostgreSQL", keyed=True, shared=True),
    Setup("ner", "read in a task, NER on", ner=True),
    Setup("litellm", "LiteLLM pass-through", "peer", connections=16, share=0.1),
    Setup("contextforge", "ContextForge", "peer", connections=8, share=0.05),
    USER,
    FEW,
    MANY,
    MANY_ONE,
    KB_10,
    KB_100,
    MB_1,
)


def bare_for(setup: Setup, *, uvloop: bool) -> Setup:
    """The bare proxy with as many connections, or else the one with the usual number."""
    bare = [other for other in SETUPS if other.kind == "bare" and other.uvloop == uvloop]
    return next((other for other in bare if other.connections == setup.connections), bare[0])


# Each setup that adds a user, tools or bytes, and the one that it is measured against.
GROWTH = ((USER, TASK), (MANY, FEW), (MANY_ONE, FEW), (KB_10, TASK), (MB_1, KB_100))
