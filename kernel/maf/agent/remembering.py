"""A run's use of its agent's memory. This loads only for an agent that has one."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace

from maf.agent.completion import complete
from maf.agent.context import estimate_tokens, without_placeholders
from maf.agent.output import strip_code_fence
from maf.agent.profile import Profile
from maf.agent.scope import Scope
from maf.agent.session import Run
from maf.contracts import Json, MemoryItem, MemoryQuery, MemoryStore, ModelRequest, ToolResult
from maf.errors import ConfigError, Halt, ModelError
from maf.masking import Masker
from maf.memory import facts
from maf.memory.opening import open_tier
from maf.memory.shared import SharedDatabase
from maf.memory.tiers import TIERS, Tier, Turn, keep_facts
from maf.settings import ModelSettings
from maf.stores.sqlite import Transactions

_LATEST = MemoryQuery("", 50)
_TOKENS_A_LINE = 2


@dataclass(frozen=True)
class Remembering:
    profile: Profile
    scope: Scope
    masker: Masker
    user: str | None
    session_id: str

    def store(self, tier: Tier = "long_term") -> MemoryStore:
        """Without a user it is scoped to the session, so it is never shared."""
        memory, resources = self.profile.memory, self.scope.resources
        if memory is None or tier not in TIERS:
            raise ConfigError(
                f"This needs an agent with memory, and one of the tiers {', '.join(TIERS)}."
            )
        is_users = self.user is not None and tier != "working"
        owner = ("user", str(self.user)) if is_users else ("session", self.session_id)
        name = resources.keys.digest(tier, self.profile.name, *owner)

        def database() -> Transactions:
            if memory.shared:
                return SharedDatabase(lambda: resources.stored(bytes, "memory", name))
            return resources.memory_file

        is_model = isinstance(memory.embeddings, ModelSettings)
        embed = self._embed if is_model else memory.embeddings
        return open_tier(memory, tier, name, self.masker, database, embed)

    async def recall(self, run: Run) -> Sequence[MemoryItem]:
        memory = self.profile.memory
        assert memory
        related = MemoryQuery(run.message, memory.top_k)
        try:
            items = [
                item
                for tier in TIERS
                for item in await self.store(tier).read(related if tier == "long_term" else _LATEST)
            ]
        except ModelError as error:
            raise Halt(
                "MODEL_ERROR", str(error), resumable=True, transient=error.retryable
            ) from None
        if "top_k" in memory.model_fields_set:
            return items
        # A question rarely has a preference's own words, so the budget is filled with other facts.
        room, keys = self.profile.budget.memory - sum(map(_size, items)), {i.key for i in items}
        for item in await self.store().read(_LATEST):
            if item.key not in keys and (room := room - _size(item)) >= 0:
                items.append(item)
        return items

    async def consolidate(self, run: Run) -> Sequence[MemoryItem]:
        assert self.profile.memory
        if (consolidate := self.profile.memory.consolidate) is keep_facts:
            return await self._extract(run)
        found = consolidate(Turn(run.id, run.message, run.answer or "")) if consolidate else ()
        items = list(await found if inspect.isawaitable(found) else found)
        for item in items:
            await self.store(item.metadata.get("tier", "long_term")).write(item)
        return items

    async def use_tool(self, run: Run, name: str, arguments: Json) -> ToolResult:
        has_read_more = run.attached or run.succeeded.keys() - {facts.REMEMBER, facts.FORGET}
        if not run.from_user:
            return facts.refused("Only a user's own message can change memory.")
        if name == facts.REMEMBER:
            return await facts.remember(self.store(), run.message, arguments.get("quote"))
        if has_read_more:
            return facts.refused("Nothing is forgotten after a result or a document was read.")
        try:
            return await facts.forget(self.store(), arguments.get("fact"))
        except ModelError as error:
            return facts.refused(str(error))

    async def _extract(self, run: Run) -> Sequence[MemoryItem]:
        """The answer is already there, so a model that fails now must not fail the run."""

        async def ask(request: ModelRequest) -> str:
            # The listed facts come from other tasks.
            messages = [
                m | {"content": without_placeholders(m["content"])} for m in request.messages
            ]
            reply = await complete(self.profile, self.scope, replace(request, messages=messages))
            run.usage += reply.usage
            return strip_code_fence(reply.text or "")

        if not run.from_user or run.succeeded.get(facts.FORGET):
            return []
        try:
            return await facts.update(self.store(), run.message, ask)
        except ModelError:
            return []

    async def _embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        assert self.profile.memory
        model = self.profile.memory.embeddings
        client = None if model.base_url else await self.scope.client_for(self.profile)
        return await self.scope.resources.providers.embed(model, client, texts)


def _size(item: MemoryItem) -> int:
    return estimate_tokens(item.content) + _TOKENS_A_LINE
