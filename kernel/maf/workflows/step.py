"""The interface that agents and workflows share, which lets them nest."""

from __future__ import annotations

import asyncio
import itertools
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import NamedTuple, Self

from maf.agent.profile import Profile, with_delegates
from maf.agent.runtime import Resources, Runtime
from maf.contracts import Result, Status
from maf.errors import ConfigError, InUse
from maf.settings import TaskLimits, Writes, validated
from maf.traces.recorder import Listener
from maf.workflows.tasks.driver import Driver
from maf.workflows.tasks.job import Job
from maf.workflows.tasks.record import Ruling, Task, Work
from maf.workflows.tasks.registry import Registry

_POLL_S = 0.5


class Endpoints(NamedTuple):
    """The entry and exit nodes of a step in a diagram."""

    first: list[str]
    last: list[str]


class Diagram:
    def __init__(self) -> None:
        self.lines = ["flowchart LR"]
        self._numbers = itertools.count()

    def node(self, label: str, brackets: str = "[]") -> str:
        self.lines.append(
            f"{(name := f'n{next(self._numbers)}')}{brackets[0]}{_quoted(label)}{brackets[1]}"
        )
        return name

    def open(self, label: str) -> None:
        self.lines.append(f"subgraph n{next(self._numbers)}[{_quoted(label)}]")

    def close(self) -> None:
        self.lines.append("end")

    def link(self, sources: list[str], targets: list[str], label: str = "") -> None:
        arrow = f"-->|{_quoted(label)}|" if label else "-->"
        self.lines += (f"{a} {arrow} {b}" for a, b in itertools.product(sources, targets))


def _quoted(label: str) -> str:
    return '"' + re.sub(r"[^\w ,.:-]", lambda found: f"#{ord(found[0])};", label) + '"'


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
        task = message if isinstance(message, Task) else Task(payload=message)
        async with self._runtime as resources:
            await Registry(resources).create(task, self.name)
            return await self._run_task(resources, task.id, wait_s)

    async def resume(self, task_id: str, /, *, wait_s: float = 0) -> Result:
        """Continue after an approval, a ruling or a crash."""
        async with self._runtime as resources:
            return await self._run_task(resources, task_id, wait_s)

    async def status(self, task_id: str, /) -> Status:
        async with self._runtime as resources:
            return (await Registry(resources).require(task_id)).status

    async def rule(self, task_id: str, ruling: Ruling, *, wait_s: float = 0) -> Result:
        async with self._runtime as resources:
            await Registry(resources).rule(task_id, ruling)
            return await self._run_task(resources, task_id, wait_s)

    async def cancel(self, task_id: str, *, compensate: bool = False) -> Result:
        async with self._runtime as resources:
            await Registry(resources).cancel(task_id, compensate=compensate)
            return await self._run_task(resources, task_id, 0)

    def mermaid(self) -> str:
        self._draw(diagram := Diagram())
        return "\n  ".join(diagram.lines)

    def _driver(
        self, resources: Resources, throttle: Callable[[], Awaitable[None]] | None = None
    ) -> Driver:
        agents = with_delegates(self._agents())
        written = {**next(self._agents()).task_limits, **self._own_limits()}
        limits = validated(TaskLimits, written, "limits")
        inner = [([a], a.writes) for a in agents.values() if a.writes is not None]
        inner = [one for one in inner if one[0][0].name != self.name] + [*self._inner_scopes()]
        options = (self._listener, throttle, self._unmask, self._own_scope(), inner)
        return Driver(resources, self.name, self._execute, agents, limits, *options)

    async def _run_task(self, resources: Resources, task_id: str, wait_s: float) -> Result:
        driver, deadline = self._driver(resources), time.monotonic() + wait_s
        while True:
            try:
                record = await driver.drive(task_id)
            except InUse:
                await asyncio.sleep(_POLL_S)
                continue
            if record.has_ended or (left := deadline - time.monotonic()) <= 0:
                return record.result()
            await asyncio.sleep(min(left, record.poll_delay_s))
