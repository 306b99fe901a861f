"""A thin kernel that runs agents through the MAF gateway."""

from maf.agent import Agent
from maf.agents_file import load_agents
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
from maf.shapes import Pipeline, Router, TokenRing
from maf.tasks.record import Ruling, Task
from maf.workflows_file import load_workflows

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
