"""A task's scope: the writes that it may make. It is in the ledger, or losing it would widen it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Literal

import msgspec
from msgspec.structs import replace

from maf_gateway.errors import Code, Refusal
from maf_gateway.principal import Task
from maf_gateway.state.tasks import CLOSED_FOR_S
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change


class Scope(msgspec.Struct, frozen=True):
    version: Literal[1] = 1
    stated: frozenset[str] | None = None
    """By an orchestrator."""
    own: dict[str, frozenset[str]] = {}
    """By each agent's own token. A hijacked agent has that too, so these never allow a call."""


_NONE = Scope()
_decode = msgspec.json.Decoder(Scope).decode


class Scopes:
    def __init__(self, stores: Stores) -> None:
        self._ledger, self._clock = stores.ledger, stores.clock

    async def of(self, task: Task | None) -> Scope:
        stored = await self._ledger.get(_key(task)) if task else None
        return _decode(stored) if stored else _NONE

    async def state(self, task: Task, writes: Collection[str]) -> None:
        await self._change(task, lambda scope: replace(scope, stated=frozenset(writes)))

    async def narrow(self, task: Task, agent: str, writes: Collection[str]) -> None:
        def narrowed(scope: Scope) -> Scope:
            if agent in scope.own and not scope.own[agent].issuperset(writes):
                detail = "An agent cannot widen its task's scope. A person or an orchestrator can."
                raise Refusal(Code.ERR771, detail)
            return replace(scope, own=scope.own | {agent: frozenset(writes)})

        await self._change(task, narrowed)

    async def widen(self, task: Task, writes: Collection[str]) -> None:
        def widened(scope: Scope) -> Scope:
            if scope == _NONE:
                raise Refusal(Code.ERR772, "There is no task with that id that has a scope.")
            stated = None if scope.stated is None else scope.stated.union(writes)
            own = {agent: tools.union(writes) for agent, tools in scope.own.items()}
            return Scope(stated=stated, own=own)

        await self._change(task, widened)

    async def _change(self, task: Task, changed: Callable[[Scope], Scope]) -> None:
        while True:
            stored = await self._ledger.get(_key(task))
            value = msgspec.json.encode(changed(_decode(stored) if stored else _NONE))
            change = Change(_key(task), stored, value, self._clock.time() + CLOSED_FOR_S)
            if await self._ledger.commit(None, [change]):
                return


def _key(task: Task) -> str:
    return f"task-scope/{task.key}"
