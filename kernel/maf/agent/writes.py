"""Tells the gateway which writes a task may make, as stated or as derived from the request."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from maf import jsontext
from maf.agent.completion import complete
from maf.agent.output import strip_code_fence
from maf.agent.profile import Profile
from maf.agent.scope import Scope
from maf.contracts import Json, ModelRequest, Usage
from maf.errors import Halt
from maf.settings import DERIVE, Writes

_PROMPT = (
    "An assistant is about to work on a user's request. The tools below change things. Choose "
    "each one that the latest request plainly needs, and no other. Earlier requests, if any, "
    "show what it refers to. If the request leaves the actions to a text that you cannot see, "
    'choose none. Answer with JSON alone, as in {"writes": ["tool_name"]}.'
)


async def set_scopes(
    scope: Scope,
    agents: Sequence[Profile],
    stated: Writes | None,
    inner: Sequence[tuple[Sequence[Profile], Writes]],
    requests: Sequence[Json],
) -> Usage:
    """`stated` is for the whole task. Each of `inner` narrows it for some of the agents."""
    usage, own = Usage(), dict[Profile, set[str]]()

    async def resolved(group: Sequence[Profile], writes: Writes) -> Sequence[str]:
        nonlocal usage
        if writes != DERIVE:
            return writes
        derived, cost = await _derive(scope, group, requests)
        usage += cost
        return derived

    if stated is not None:
        if await scope.own_client(agents[0].token).is_agent():
            inner = [(agents, stated), *inner]
        else:
            await scope.state_writes(agents[0], await resolved(agents, stated))
    for group, writes in inner:
        entries = await resolved(group, writes)
        for agent in group:
            names = (tool["name"] for tool in await (await scope.client_for(agent)).tools())
            chosen = {name for name in names if any(fnmatchcase(name, one) for one in entries)}
            own[agent] = own.get(agent, chosen) & chosen
    for agent, chosen in own.items():
        try:
            await (await scope.client_for(agent)).narrow(sorted(chosen))
        except Halt as halt:
            # An earlier message's scope stands, since an agent's token cannot widen it.
            if halt.failure.code != "ERR771":
                raise
    return usage


async def _derive(
    scope: Scope, agents: Sequence[Profile], requests: Sequence[Json]
) -> tuple[list[str], Usage]:
    """The model sees no result, memory or earlier answer. A reply that is unusable allows none."""
    tools = {
        tool["name"]: tool["description"]
        for agent in agents
        for tool in await (await scope.client_for(agent)).tools()
        if tool["effect"] != "read" and agent.shows(tool["name"])
    }
    if not tools:
        return [], Usage()
    messages = [{"role": "system", "content": f"{_PROMPT}\n\n{jsontext.dumps(tools)}"}]
    messages.append({"role": "user", "content": "\n\n".join(map(jsontext.as_text, requests))})
    reply, chosen = await complete(agents[0], scope, ModelRequest(messages)), set[str]()
    with suppress(KeyError, TypeError, ValueError):
        answer = jsontext.loads(strip_code_fence(reply.text or ""))
        chosen = set(answer if isinstance(answer, list) else answer["writes"])
    return [name for name in tools if name in chosen], reply.usage
