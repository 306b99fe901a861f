"""A step that is one prompt, filled in from the task's data."""

from __future__ import annotations

from functools import cached_property
from typing import Unpack

from maf.agent.agent import Agent
from maf.agent.profile import Profile
from maf.errors import ConfigError
from maf.workflows.diagram import Diagram, Endpoints
from maf.workflows.tasks.agent_step import FIELD, WHOLE_INPUT, run_agent_step
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Work
from maf.workflows.workflow import Options, Workflow


class Prompt(Workflow):
    """`agent` lends its model and its standing at the gateway, and none of its tools."""

    def __init__(
        self, name: str, template: str, *, agent: Agent | str, **options: Unpack[Options]
    ) -> None:
        super().__init__(name, [agent], options)
        self._template = template

    @cached_property
    def _profile(self) -> Profile:
        if not isinstance(agent := self._members[0], Agent):
            raise ConfigError(f"{self.name}: 'agent' must be an agent, and not a workflow")
        return agent._profile.confined(self.name, (), needs=self._needs())

    def _needs(self) -> list[str]:
        return [
            name for name in dict.fromkeys(FIELD.findall(self._template)) if name != WHOLE_INPUT
        ]

    async def _execute(self, job: Job, step_id: str, work: Work) -> Work:
        return await job.once(
            step_id, lambda: run_agent_step(self._profile, job, step_id, work, self._template)
        )

    def _draw(self, diagram: Diagram) -> Endpoints:
        return diagram.step(self.name)
