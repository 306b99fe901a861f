"""The keys of an agent, and of a group of agents."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from maf_gateway.policy.schema.coercion import (
    Count,
    Folded,
    Level,
    Many,
    Name,
    Positive,
    Selector,
    Share,
)
from maf_gateway.policy.schema.spec.base import Spec


class AutonomySpec(Spec):
    bad_in_a_row: Annotated[Count, Field(le=1000)] = 8
    evaluations: Annotated[Count, Field(le=1000)] = 8
    window: Annotated[Count, Field(le=1000)] = 20
    min_calls: Count = 10
    min_success_rate: Share = 0.7
    max_refusal_rate: Share = 0.25
    max_tool_error_rate: Share = 0.25
    lapses_after_days: Positive | None = None


class UserBudgets(Spec):
    max_calls_per_day: Count | None = None
    max_tokens_per_day: Count | None = None
    max_cost_per_day: Positive | None = None
    max_cost_per_month: Positive | None = None


class AgentSettings(Spec):
    """What an agent may set for itself, or a group for its members."""

    name: Name
    description: str = ""
    level: Level | None = None
    tools: Many[Selector] = []
    domains: Many[Folded[Name]] = []
    models: Many[str] = []
    max_calls_per_task: Count | None = None
    max_tokens_per_task: Count | None = None
    max_tokens_per_day: Count | None = None
    max_cost_per_day: Positive | None = None
    max_cost_per_month: Positive | None = None
    provider_tools: Many[Folded[Name]] = []
    require_task_token: bool = False
    require_user: bool = False
    per_user: UserBudgets = UserBudgets()
    autonomy: AutonomySpec = AutonomySpec()


class _WithKernelKeys(AgentSettings):
    """The kernel may share the file."""

    model: Any = None
    system_prompt: Any = None
    needs: Any = None
    max_iterations: Any = None
    state_store: Any = None
    task_type: Any = None
    timeout_s: Any = None
    output: Any = None
    delegates: Any = None
    memory: Any = None
    budget: Any = None
    on_failure: Any = None
    trace_store: Any = None
    shares: Any = None
    min_confidence: Any = None
    writes: Any = None
    required_tools: Any = None
    sub_agents: Any = None
    unmask: Any = None


class AgentGroupSpec(_WithKernelKeys):
    agents: Many[Selector] = []
    defines: Many[Name] = []
    except_: Annotated[Many[Selector], Field(alias="except")] = []

    @property
    def members(self) -> list[str]:
        return self.agents


class AgentEntry(_WithKernelKeys):
    groups: Many[Name] = []


class AgentSpec(AgentEntry):
    """An agent's entry, together with what its groups give it."""

    level: Level
