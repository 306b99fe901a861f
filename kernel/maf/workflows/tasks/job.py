"""One walk over a task's shape: what its steps share."""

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
from maf.stores.state import Slot
from maf.workflows.tasks import past_rulings as precedents
from maf.workflows.tasks.join import Envelope, Metadata
from maf.workflows.tasks.record import Orders, Record, Ruling, Work

MOST_HAND_OFFS = 2
LEASE_S = 8


class Job:
    def __init__(
        self,
        record: Record,
        slot: Slot[Record],
        orders: Orders,
        scope: Scope,
        limits: TaskLimits,
        agents: Mapping[str, Profile],
    ) -> None:
        self.record = record
        self.scope = scope
        self.limits = limits
        self.agents = agents
        self._slot = slot
        self._orders = orders
        self._since = time.monotonic()
        self._agents_at_work = 0
        self._in_tools: Counter[str] = Counter()
        self._listener, scope.listener = scope.listener, self._hear
        scope.on_hand_off, scope.sessions = self._count_hand_off, record.sessions
        scope.max_hops, scope.max_iterations = limits.max_hops, limits.max_iterations

    @property
    def left_s(self) -> float:
        return self.limits.global_timeout_s - self.record.spent_s - (time.monotonic() - self._since)

    async def save(self, *, release: bool = False) -> None:
        now = time.monotonic()
        self.record.spent_s += now - self._since
        self._since = now
        self.record.held_until = 0 if release else time.time() + LEASE_S
        await self._slot.save(self.record)

    async def once(self, place: str, step: Callable[[], Awaitable[Work]]) -> Work:
        if place not in self.record.done:
            self.record.done[place] = await step()
            await self.save()
        return self.record.done[place]

    def envelope(
        self, place: str, number: int, source: str, target: str, task_type: str, payload: Json
    ) -> Envelope[Json]:
        metadata = Metadata(self.record.trace_id, self.limits.max_hops, int(self.left_s * 1000))
        return Envelope(f"{place}#{number}", source, target, task_type, payload, number, metadata)

    async def ask(self, place: str, kind: str, subject: str, text: str, facts: Json) -> Ruling:
        """A person's ruling on this very question. Raises Suspended until there is one."""
        question_id = self.scope.resources.keys.name(self.record.task.id, place, kind)[:12]
        if (ruling := self._orders.rulings.get(question_id)) is None:
            question = {
                "question_id": question_id,
                "kind": kind,
                "subject": subject,
                "question": text,
                "facts": facts,
            }
            raise Suspended(
                [question | {"precedents": await precedents.like(self.scope.resources, question)}]
            )
        if ruling.decision == "stop":
            raise Halt("STOPPED", f"{ruling.by or 'A person'} stopped it. {ruling.note}".strip())
        return ruling

    @contextmanager
    def agent_at_work(self, name: str) -> Iterator[None]:
        self._agents_at_work += 1
        self._show_status()
        try:
            yield
        finally:
            self._agents_at_work -= 1
            self._in_tools.pop(name, None)
            self._show_status()

    def _hear(self, event: AgentEvent) -> None:
        if event.event_type == "state.change":
            change = (event.payload["new"] == "EXECUTING") - (event.payload["old"] == "EXECUTING")
            self._in_tools[event.agent_id] += change
            self._show_status()
        if self._listener:
            self._listener(event)

    def _show_status(self) -> None:
        busy = Status.WAITING_TOOL if +self._in_tools else Status.WAITING_AGENT
        if self.record.status is Status.RUNNING and self._agents_at_work:
            self.record.move(Status.WAITING_AGENT)
        self.record.move(busy if self._agents_at_work else Status.RUNNING)

    async def _count_hand_off(self, place: str, path: Path, message: str | None) -> None:
        agent, times = path[-1], path.count(path[-1])
        if message is not None:
            places = self.record.handed.setdefault(
                self.scope.resources.keys.name(agent, message), []
            )
            if place not in places:
                places.append(place)
            times = max(times, places.index(place) + 1)
        if times > MOST_HAND_OFFS:
            text = f"{agent} has been handed this task {times} times. Should it go on?"
            await self.ask(place, "handed_back", agent, text, {"path": list(path)})
