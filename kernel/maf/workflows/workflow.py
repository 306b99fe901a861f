"""The base class of `Pipeline`, `Router` and `TokenRing`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from maf.agent.profile import Profile, with_delegates
from maf.agent.runtime import Runtime
from maf.agent.step import Step
from maf.contracts import Json, Listener
from maf.errors import ConfigError
from maf.settings import TaskLimits, Writes, scope_of, validated
from maf.workflows.agents_file import load_agents, look_up

Member = Step | str


class Options(TypedDict, total=False):
    task_type: str | Sequence[str]
    limits: Mapping[str, float]
    agents: str | Path | Mapping[str, Step]
    gateway_url: str | None
    token: str | None
    state_store: str | None
    trace_store: str | None
    on_event: Listener
    unmask: bool
    writes: str | Sequence[str]


class Workflow(Step):
    """A step made of members, which are agents, other workflows, or the names of agents."""

    def __init__(self, name: str, members: Sequence[Member], options: Options) -> None:
        super().__init__(name)
        if isinstance(members, str) or not members:
            raise ConfigError(f"{name}: give it a list of at least one step")
        for key in options.keys() - Options.__annotations__.keys():
            raise ConfigError(f"{name}: unknown argument '{key}'")
        validated(TaskLimits, options.get("limits", {}), "limits")
        self._given, self._options, self._listener = list(members), options, options.get("on_event")
        self._unmask = options.get("unmask", False)
        self._writes = scope_of(options.get("writes"))

    @cached_property
    def _members(self) -> list[Step]:
        return [
            m if isinstance(m, Step) else look_up(self._known, m, f"{self.name}: ")
            for m in self._given
        ]

    @cached_property
    def _known(self) -> Mapping[str, Step]:
        agents = self._options.get("agents")
        return agents if isinstance(agents, Mapping) else load_agents(agents)

    @cached_property
    def _runtime(self) -> Runtime:  # type: ignore[override]
        """The first member's runtime, with this workflow's options applied over it."""
        keys = ("gateway_url", "token", "state_store", "trace_store")
        given: Json = {key: value for key in keys if (value := self._options.get(key))}
        return replace(self._members[0]._runtime, **given)

    def _agents(self) -> Iterator[Profile]:
        for member in self._members:
            yield from member._agents()

    def _task_types(self) -> list[str]:
        if not (own := self._options.get("task_type")):
            return self._members[0]._task_types()
        return [own] if isinstance(own, str) else list(own)

    def _needs(self) -> list[str]:
        return [need for member in self._members for need in member._needs()]

    def _own_scope(self) -> Writes | None:
        return self._writes

    def _inner_scopes(self) -> Iterator[tuple[list[Profile], Writes]]:
        for member in self._members:
            if isinstance(member, Workflow) and member._writes is not None:
                yield list(with_delegates(member._agents()).values()), member._writes
            yield from member._inner_scopes()

    def _own_limits(self) -> Mapping[str, float]:
        return self._options.get("limits", {})
