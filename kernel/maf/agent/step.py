"""The interface that agents and workflows share, which lets them nest."""

from __future__ import annotations

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from maf.agent.profile import Profile
from maf.agent.runtime import Resources, Runtime
from maf.contracts import Listener, Result, Status
from maf.errors import ConfigError
from maf.settings import Writes

if TYPE_CHECKING:
    from maf.workflows.diagram import Diagram, Endpoints
    from maf.workflows.tasks.job import Job
    from maf.workflows.tasks.record import Ruling, Task, Work
    from maf.workflows.tasks.registry import Registry


class Step(ABC):
    name: str
    _runtime: Runtime
    _listener: Listener | None = None
    _unmask = False

    def __init__(self, name: str) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,127}", name)):
            raise ConfigError("name: it has 1 to 128 letters, digits or any of _ . -")
        self.name = name

    @abstractmethod
    async def _execute(self, job: Job, step_id: str, work: Work) -> Work: ...

    @abstractmethod
    def _agents(self) -> Iterator[Profile]: ...

    @abstractmethod
    def _task_types(self) -> list[str]: ...

    @abstractmethod
    def _draw(self, diagram: Diagram) -> Endpoints: ...

    @abstractmethod
    def _own_scope(self) -> Writes | None: ...

    def _needs(self) -> list[str]:
        return [need for agent in self._agents() for need in agent.needs]

    def _inner_scopes(self) -> Iterator[tuple[list[Profile], Writes]]:
        """The scopes of the workflows within this step, each with its agents."""
        return iter(())

    def _own_limits(self) -> Mapping[str, float]:
        return {}

    async def __aenter__(self) -> Self:
        """Keep connections and stores open between runs."""
        await self._runtime.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runtime.__aexit__()

    async def run(self, message: Task | str, *, wait_s: float = 0) -> Result:
        """Run a task. Waits `wait_s` for a person before it returns WAITING_USER."""
        from maf.workflows.tasks.record import Task

        task = message if isinstance(message, Task) else Task(payload=message)
        return await self._run_task(task.id, wait_s, lambda tasks: tasks.create(task, self.name))

    def run_sync(self, message: Task | str, **options: Any) -> Result:
        """`run`, for a script that has no event loop."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(self.run(message, **options))
        raise ConfigError("An event loop is running here, so use 'await run(…)' and not run_sync.")

    async def resume(self, task_id: str, /, *, wait_s: float = 0) -> Result:
        """Continue after an approval, a ruling or a crash."""
        return await self._run_task(task_id, wait_s)

    async def retry(self, task_id: str, /, *, wait_s: float = 0) -> Result:
        """Continue a failed task, from the step that failed."""
        return await self._run_task(task_id, wait_s, lambda tasks: tasks.retry(task_id))

    async def status(self, task_id: str, /) -> Status:
        async with self._runtime as resources:
            return (await _registry(resources).require(task_id)).status

    async def rule(self, task_id: str, ruling: Ruling, *, wait_s: float = 0) -> Result:
        return await self._run_task(task_id, wait_s, lambda tasks: tasks.rule(task_id, ruling))

    async def cancel(self, task_id: str, *, compensate: bool = False) -> Result:
        return await self._run_task(
            task_id, 0, lambda tasks: tasks.cancel(task_id, compensate=compensate)
        )

    def mermaid(self) -> str:
        from maf.workflows.diagram import Diagram

        self._draw(diagram := Diagram())
        return "\n  ".join(diagram.lines)

    async def _run_task(
        self,
        task_id: str,
        wait_s: float,
        first: Callable[[Registry], Awaitable[object]] | None = None,
    ) -> Result:
        from maf.workflows.running import run_task

        async with self._runtime as resources:
            if first:
                await first(_registry(resources))
            return await run_task(self, resources, task_id, wait_s)


def _registry(resources: Resources) -> Registry:
    from maf.workflows.tasks.registry import Registry

    return Registry(resources)
