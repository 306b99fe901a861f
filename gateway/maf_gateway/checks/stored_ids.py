"""What a provider stores belongs to the agent that made it, and to the user whom it was for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.model_api import NOT_THE_AGENTS, StoredId
from maf_gateway.state.stored_ids import FORMAT_VERSION, Stored
from maf_gateway.stores.ledger import Change, Record

MAX_IDS = 2000
MAX_VALUES = 10_000


async def own_references(call: Call, env: Environment) -> None:
    """Each stored response, conversation or item that the request names is the agent's own."""
    prompt, agent = call.prompt, call.owner
    call.commit = partial(_commit, call, env)
    if not (ids := [*prompt.references, *prompt.mentions]):
        return
    if len(ids) > MAX_IDS:
        raise Refusal(Code.ERR723, f"The request names over {MAX_IDS} stored items.")
    for index, stored in enumerate(await env.stored_ids.find(agent, ids)):
        if stored and stored.agent == agent:
            call.pii.in_history |= stored.values
            prompt.aliases = stored.aliases | prompt.aliases
            # A request that continues a thread need not repeat its tools.
            prompt.offered = prompt.offered or stored.offered
        elif stored or index < len(prompt.references):
            raise not_found()


async def model_of(call: Call, env: Environment, reference: StoredId) -> str:
    [stored] = await env.stored_ids.find(call.owner, [reference])
    if stored is None:
        raise not_found()
    return stored.model


async def issued_signatures(call: Call, env: Environment, ids: Sequence[StoredId]) -> set[StoredId]:
    """Those that came from this provider, which has therefore seen what they sign."""
    ids, models = ids[:MAX_IDS], call.policy.models
    found = await env.stored_ids.find(call.owner, ids)
    return {
        signature
        for signature, stored in zip(ids, found, strict=True)
        if stored and stored.model in models
        if models[stored.model].tool.upstream == call.tool.upstream
    }


def not_found() -> Refusal:
    detail = "You have no such response, conversation or item. It may have expired."
    return Refusal(Code.ERR772, detail, reason=NOT_THE_AGENTS)


async def _commit(call: Call, env: Environment, record: Record, also: Sequence[Change]) -> None:
    """An id is the agent's before the reply that gives it has ended."""
    prompt, changes = call.prompt, list(also)
    if call.record.sent:
        kept = [] if call.record.code else call.reply.created[:MAX_IDS]
        # A conversation may have taken the request in, whatever became of the reply.
        kept += [prompt.extends] if prompt.extends else []
        changes += _keeping(call, env, kept) if kept else ()
        if prompt.deletes and not call.record.code:
            changes.append(env.stored_ids.forgetting(call.owner, prompt.deletes))
    await env.ledger.commit(record, changes)


def _keeping(call: Call, env: Environment, ids: Sequence[StoredId]) -> list[Change]:
    newest = dict(islice(reversed(call.pii.at_provider.items()), MAX_VALUES))
    owner = Stored(FORMAT_VERSION, call.owner, call.name)
    tools = {"aliases": call.prompt.aliases, "offered": sorted(call.prompt.offered)}
    whole = replace(owner, values=newest, **tools)
    seconds = call.policy.models[call.name].spec.stored_ttl_s
    return [
        env.stored_ids.keeping(one, whole if one.kind == "object" else owner, seconds)
        for one in dict.fromkeys(ids)
    ]
