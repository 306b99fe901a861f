"""The state that the steps share during one attempt at a task."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager

from maf.agent.profile import Profile
from maf.agent.scope import Path, Scope
from maf.contracts import AgentEvent, Json, Status
from maf.errors import Halt, Suspended
from maf.settings import TaskLimits
from maf.stores.state import StoredValue
from maf.workflows.tasks import past_rulings
from maf.workflows.tasks.join import Envelope, Metadata
from maf.workflows.tasks.record import Commands, Record, Ruling, Work

MAX_HAND_OFFS = 2
LEASE_S = 8


class Job:
    def __init__(
        self,
        record: Record,
        stored: StoredValue[Record],
        commands: Commands,
        scope: Scope,
        limits: TaskLimits,
        agents: Mapping[str, Profile],
    ) -> None:
        self.record = record
        self.scope = scope
        self.limits = limits
        self.agents = agents
        self._stored = stored
        self._commands = commands
        self._since = time.monotonic()
        self._running_agents = 0
        self._in_tools: Counter[str] = Counter()
        self._listener, scope.listener = scope.listener, self._on_event
        scope.on_hand_off, scope.sessions = self._count_hand_off, record.sessions
        scope.max_hops, scope.max_iterations = limits.max_hops, limits.max_iterations

    @property
    def left_s(self) -> float:
        return self.limits.global_timeout_s - self.record.spent_s - (time.monotonic() - self._since)

    async def save(self, *, release: bool = False) -> None:
        now = time.monotonic()
        self.record.spent_s += now - self._since
        self._since = now
        self.record.lease_until = 0 if release else time.time() + LEASE_S
        await self._stored.save(self.record)

    def refund_time(self, spent_s: float) -> None:
        self.record.spent_s, self._since = spent_s, time.monotonic()

    async def once(self, step_id: str, step: Callable[[], Awaitable[Work]]) -> Work:
        """Run a step and save its result, or return the result that an earlier attempt saved."""
        if step_id not in self.record.done:
            self.record.done[step_id], self.record.outage = await step(), None
            await self.save()
        return self.record.done[step_id]

    def envelope(
        self, step_id: str, number: int, source: str, target: str, task_type: str, payload: Json
    ) -> Envelope[Json]:
        metadata = Metadata(self.record.trace_id, self.limits.max_hops, int(self.left_s * 1000))
        return Envelope(f"{step_id}#{number}", source, target, task_type, payload, number, metadata)

    async def ask(self, step_id: str, kind: str, subject: str, text: str, facts: Json) -> Ruling:
        """Return a person's ruling on this question. Raises Suspended until there is one."""
        question_id = self.scope.resources.keys.digest(self.record.task.id, step_id, kind)[:12]
        if (ruling := self._commands.rulings.get(question_id)) is None:
            question = {
                "question_id": question_id,
                "kind": kind,
                "subject": subject,
                "question": text,
                "facts": facts,
            }
            raise Suspended(
                [
                    question
                    | {
                        "precedents": await past_rulings.most_similar(
                            self.scope.resources, question
                        )
                    }
                ]
            )
        if ruling.decision == "stop":
            raise Halt("STOPPED", f"{ruling.by or 'A person'} stopped it. {ruling.note}".strip())
        return ruling

    @contextmanager
    def agent_running(self, name: str) -> Iterator[None]:
        self._running_agents += 1
        self._update_status()
        try:
            yield
        finally:
            self._running_agents -= 1
            self._in_tools.pop(name, None)
            self._update_status()

    def _on_event(self, event: AgentEvent) -> None:
        if event.event_type == "state.change":
            change = (event.payload["new"] == "EXECUTING") - (event.payload["old"] == "EXECUTING")
            self._in_tools[event.agent_id] += change
            self._update_status()
        if self._listener:
            self._listener(event)

    def _update_status(self) -> None:
        busy = Status.WAITING_TOOL if +self._in_tools else Status.WAITING_AGENT
        if self.record.status is Status.RUNNING and self._running_agents:
            self.record.transition_to(Status.WAITING_AGENT)
        self.record.transition_to(busy if self._running_agents else Status.RUNNING)

    async def _count_hand_off(self, step_id: str, path: Path, message: str | None) -> None:
        agent, times = path[-1], path.count(path[-1])
        if message is not None:
            places = self.record.handed.setdefault(
                self.scope.resources.keys.digest(agent, message), []
            )
            if step_id not in places:
                places.append(step_id)
            times = max(times, places.index(step_id) + 1)
        if times > MAX_HAND_OFFS:
            text = f"{agent} has been handed this task {times} times. Should it go on?"
            await self.ask(step_id, "handed_back", agent, text, {"path": list(path)})
