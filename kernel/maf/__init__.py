"""A thin kernel that runs agents through the MAF gateway. Each part loads when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

from maf.contracts import (
    AgentEvent,
    Document,
    Failure,
    MemoryItem,
    MemoryQuery,
    MemoryStore,
    Model,
    ModelReply,
    ModelRequest,
    Result,
    Status,
    StreamEvent,
    ToolCall,
    ToolContext,
    ToolRequest,
    ToolResult,
    ToolSpec,
    Usage,
)
from maf.errors import ConfigError, GatewayError, MafError, ModelError, SessionError, ToolError

if TYPE_CHECKING:
    from maf.agent.agent import Agent
    from maf.guard import acting_as, tool
    from maf.memory import Memory, Turn
    from maf.workflows.agents_file import load_agents
    from maf.workflows.pipeline import Pipeline
    from maf.workflows.prompt import Prompt
    from maf.workflows.ring import TokenRing
    from maf.workflows.router import Router
    from maf.workflows.tasks.record import Ruling, Task
    from maf.workflows.workflows_file import load_workflows

__all__ = [
    "Agent",
    "AgentEvent",
    "ConfigError",
    "Document",
    "Failure",
    "GatewayError",
    "MafError",
    "Memory",
    "MemoryItem",
    "MemoryQuery",
    "MemoryStore",
    "Model",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "Pipeline",
    "Prompt",
    "Result",
    "Router",
    "Ruling",
    "SessionError",
    "Status",
    "StreamEvent",
    "Task",
    "TokenRing",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolRequest",
    "ToolResult",
    "ToolSpec",
    "Turn",
    "Usage",
    "acting_as",
    "load_agents",
    "load_workflows",
    "tool",
]

_MODULES = {
    "Agent": "maf.agent.agent",
    "acting_as": "maf.guard",
    "tool": "maf.guard",
    "Memory": "maf.memory",
    "Turn": "maf.memory",
    "load_agents": "maf.workflows.agents_file",
    "Pipeline": "maf.workflows.pipeline",
    "Prompt": "maf.workflows.prompt",
    "TokenRing": "maf.workflows.ring",
    "Router": "maf.workflows.router",
    "Ruling": "maf.workflows.tasks.record",
    "Task": "maf.workflows.tasks.record",
    "load_workflows": "maf.workflows.workflows_file",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'maf' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
