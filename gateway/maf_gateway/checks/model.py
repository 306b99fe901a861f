"""The checks that are particular to a model call. The call's adapter knows the API's format."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from maf_gateway import bodies, jsondata
from maf_gateway.call import Call
from maf_gateway.checks.answer import rejected
from maf_gateway.checks.task import invented_tool
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable, unusable_result
from maf_gateway.handler import tool_label
from maf_gateway.model_api import MALFORMED, Prompt
from maf_gateway.policy.model import CLEARED_FOR_PII
from maf_gateway.upstreams.answer import Answer


async def model_granted(call: Call, env: Environment) -> None:
    """The agent is granted the model."""
    name = await call.read_name() if call.read_name and call.has_large_unread_body else None
    name, agent = name or (await _prompt_of(call)).model, call.agent
    if model := call.policy.models.get(name):
        call.name, call.tool, call.record.tool = name, model.tool, model.tool.name
    at = ("agents", agent.name, "models")
    if (grant := agent.model_grants.get(name)) is None:
        detail = "This model is not granted to you. /v1/models lists yours."
        raise Refusal(Code.ERR702, detail, at=at)
    call.grant = grant
    call.note(f"{agent.name} has {name}", *at)


async def prompt(call: Call, env: Environment) -> None:
    """The request is in the API's format, and is all text unless the model is `cleared_for_pii`."""
    parsed = await _prompt_of(call)
    assert parsed.model == call.name
    if not (call.policy.models[call.name].spec.cleared_for_pii or parsed.is_all_text):
        detail = "Images, audio and files cannot be scanned for this model."
        raise Refusal(Code.ERR721, detail, at=("models", call.name, "cleared_for_pii"))


async def _prompt_of(call: Call) -> Prompt:
    if not hasattr(call, "prompt"):
        assert call.read_prompt
        call.arguments, size = await call.body()
        call.prompt = await bodies.work_on(size, call.read_prompt, call.arguments)
    return call.prompt


async def mask_prompt(call: Call, env: Environment) -> None:
    """The prompt is masked, unless the model is `cleared_for_pii`."""
    model, scan = call.policy.models[call.name].spec, call.scan
    cleared, at = model.cleared_for_pii, ("models", call.name, "cleared_for_pii")
    call.record.prompt = "clear" if cleared else "masked"
    call.note(f"{call.name} gets personal data {call.record.prompt}", *at)
    shown = await bodies.work_on(scan.size, scan.for_level, CLEARED_FOR_PII if cleared else 1)
    name = model.provider_model or model.name
    masked = await bodies.work_on(scan.size, jsondata.decode, shown)
    call.arguments = call.prompt.for_provider(masked, name)
    call.reply = call.prompt.reply({} if cleared else scan.values, env.echoes.of(call.policy))
    call.on_event = _Stream(call, env).on_event


async def model_reply(call: Call, env: Environment) -> None:
    """The reply is in the API's format. The prompt's placeholders in it get their values back."""
    assert call.answer
    if call.answer.status >= 400:
        raise rejected(call.tool, call.answer, msgspec.Raw(call.answer.body))
    try:
        call.output = jsondata.encode(call.reply.finish(call.answer))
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
        self._call, self._ledger, self._began = call, env.ledger, False

    async def on_event(self, event: Answer) -> bool:
        call = self._call
        try:
            if (chunk := call.reply.event(event.value["data"])) is None:
                return True
            if not self._began:
                self._began = True
                opening = replace(call.record, kind="stream", decision="allow", in_arguments=None)
                await self._ledger.commit(opening.stored())
        except MALFORMED:
            call.stream_error = _malformed()
        except Unavailable as error:
            call.stream_error = error
        else:
            return call.sink is not None and await call.sink(jsondata.encode(chunk))
        return False


def _malformed() -> Refusal:
    return unusable_result("is not in the format of this model API", has_effect=False)
