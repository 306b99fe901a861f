"""The checks that are particular to a model call. The call's adapter knows the API's format."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from maf_gateway import bodies, jsondata
from maf_gateway.call import Call
from maf_gateway.checks import answer, stored_ids
from maf_gateway.checks.task import invented_tool
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable, unusable_result
from maf_gateway.handler import tool_label
from maf_gateway.model_api import MALFORMED, Prompt, ProviderError
from maf_gateway.policy.model import CLEARED_FOR_PII
from maf_gateway.upstreams.answer import Answer

_ROUTES = {"openai": "/v1", "anthropic": "/anthropic"}


async def model_granted(call: Call, env: Environment) -> None:
    """The agent is granted the model."""
    name = await call.read_name() if call.read_name and call.has_large_unread_body else None
    name, agent = name or await _model_of(call, env), call.agent
    if model := call.policy.models.get(name):
        call.name, call.tool, call.record.tool = name, model.tool, model.tool.name
    at = ("agents", agent.name, "models")
    if (grant := agent.model_grants.get(name)) is None:
        detail = "This model is not granted to you. /v1/models lists yours."
        raise Refusal(Code.ERR702, detail, at=at)
    call.grant = grant
    call.note(f"{agent.name} has {name}", *at)


async def _model_of(call: Call, env: Environment) -> str:
    parsed = await _prompt_of(call)
    if parsed.model is not None:
        return parsed.model
    if parsed.references:
        return await stored_ids.model_of(call, env, parsed.references[0])
    models = call.policy.models
    return next((n for n in call.agent.model_grants if models[n].spec.api == parsed.api), "")


async def prompt(call: Call, env: Environment) -> None:
    """The request is in the API's format, and is all text unless the model is `cleared_for_pii`."""
    parsed, model = await _prompt_of(call), call.policy.models[call.name].spec
    assert parsed.model in (None, call.name)
    if parsed.api != model.api:
        detail = f"This model has the {model.api} API. Its base URL ends in {_ROUTES[model.api]}."
        raise Refusal(Code.ERR721, detail, at=("models", call.name, "api"))
    if parsed.unscannable and not model.cleared_for_pii:
        detail = f"{parsed.unscannable} cannot be scanned for this model. Send text."
        raise Refusal(Code.ERR721, detail, at=("models", call.name, "cleared_for_pii"))


async def _prompt_of(call: Call) -> Prompt:
    if not hasattr(call, "prompt"):
        assert call.read_prompt
        call.arguments, size = await call.body()
        call.prompt = await bodies.work_on(size, call.read_prompt, call.arguments)
        call.record.endpoint = call.prompt.endpoint
    return call.prompt


async def provider_tools(call: Call, env: Environment) -> None:
    """The agent is granted each tool that would run at the provider, out of the gateway's sight."""
    for name in call.prompt.provider_tools:
        if name not in call.agent.spec.provider_tools:
            at, label = ("agents", call.agent.name, "provider_tools"), tool_label(call.policy, name)
            detail = f"The provider's own tool '{label}' is not granted to you. Leave it out."
            raise Refusal(Code.ERR702, detail, reason=f"the provider's tool {label}", at=at)


async def mask_prompt(call: Call, env: Environment) -> None:
    """The prompt is masked, unless the model is `cleared_for_pii`."""
    model, scan, pii = call.policy.models[call.name].spec, call.scan, call.pii
    cleared, at = model.cleared_for_pii, ("models", call.name, "cleared_for_pii")
    call.record.prompt = "clear" if cleared else "masked"
    call.note(f"{call.name} gets personal data {call.record.prompt}", *at)
    masked, broken = call.arguments, []
    if scan.findings:
        shown = await bodies.work_on(scan.size, scan.for_level, CLEARED_FOR_PII if cleared else 1)
        masked = await bodies.work_on(scan.size, jsondata.decode, shown)
        broken = await bodies.work_on(scan.size, call.prompt.signatures_broken_in, masked)
    issued = await stored_ids.issued_signatures(call, env, broken) if broken else ()
    name = model.provider_model or model.name
    call.arguments = await bodies.work_on(scan.size, call.prompt.for_provider, masked, name, issued)
    pii.at_provider = pii.in_history if cleared else pii.in_history | scan.values
    call.reply = call.prompt.reply(pii.at_provider, env.echoes.of(call.policy))
    stream = _Stream(call, env)
    call.on_stream, call.on_event = stream.begin, stream.on_event


async def model_reply(call: Call, env: Environment) -> None:
    """The reply is in the API's format. The prompt's placeholders in it get their values back."""
    assert call.answer
    if call.answer.status >= 400:
        raise answer.own_error(call.tool, call.answer, msgspec.Raw(call.answer.body))
    try:
        call.output = await bodies.work_on(len(call.answer.body), call.reply.finish, call.answer)
    except MALFORMED:
        raise _malformed() from None
    call.result = bodies.Body(call.reply.messages, len(jsondata.encode(call.reply.messages)))


async def invented_tools(call: Call, env: Environment) -> None:
    """Each tool that the model calls is registered, or was offered in the request."""
    for name in call.reply.tools_called():
        if name not in call.policy.tools and name not in call.prompt.offered:
            call.record.target = tool_label(call.policy, name)
            raise await invented_tool(call, env)


class _Stream:
    """Passes events on as they come. What stops the stream is raised once the send has ended."""

    def __init__(self, call: Call, env: Environment) -> None:
        self._call, self._ledger, self._revocations = call, env.ledger, env.revocations

    async def begin(self) -> bool:
        call = self._call
        if not (call.prompt.streams and call.sink):
            call.stream_error = _malformed()
            return False
        opening = replace(call.record, kind="stream", decision="allow", in_arguments=None)
        try:
            await self._ledger.commit(opening.stored())
        except Unavailable as error:
            call.stream_error = error
            return False
        return await call.sink(b"")

    async def on_event(self, event: Answer) -> bool:
        call = self._call
        try:
            self._revocations.require_live(call.token_refs)
            events = call.reply.event(event.value["data"])
        except Refusal as refusal:
            call.stream_error = refusal
        except ProviderError as error:
            detail = "The provider ended its reply with an error."
            call.stream_error = Refusal(Code.ERR762, detail, tool_body=error.event)
        except MALFORMED:
            call.stream_error = _malformed()
        else:
            return not events or (call.sink is not None and await call.sink(events))
        return False


def _malformed() -> Refusal:
    return unusable_result("is not in the format of this model API", has_effect=False)
