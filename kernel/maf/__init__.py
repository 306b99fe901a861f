"""A thin kernel that runs agents through the MAF gateway."""

from maf.contracts import (
    AgentEvent,
    Failure,
    MemoryItem,
    MemoryQuery,
    MemoryStore,
    Model,
    ModelReply,
    ModelRequest,
    Result,
    Status,
    ToolCall,
    ToolRequest,
    ToolResult,
    ToolSpec,
    Usage,
)
from maf.errors import ConfigError, MafError, ModelError, SessionError
from maf.memory import Memory, Turn
from maf.workflows.agent import Agent
from maf.workflows.agents_file import load_agents
from maf.workflows.pipeline import Pipeline
from maf.workflows.ring import TokenRing
from maf.workflows.router import Router
from maf.workflows.tasks.record import Ruling, Task
from maf.workflows.workflows_file import load_workflows

__all__ = [
    "Agent",
    "AgentEvent",
    "ConfigError",
    "Failure",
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
    "Result",
    "Router",
    "Ruling",
    "SessionError",
    "Status",
    "Task",
    "TokenRing",
    "ToolCall",
    "ToolRequest",
    "ToolResult",
    "ToolSpec",
    "Turn",
    "Usage",
    "load_agents",
    "load_workflows",
]
