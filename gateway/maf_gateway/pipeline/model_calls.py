"""The life of a call to a model."""

from __future__ import annotations

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from maf_gateway import bodies, jsondata, media
from maf_gateway.admin.tasks import TaskService
from maf_gateway.call import Call, Outcome
from maf_gateway.controls import answers, budgets
from maf_gateway.controls.chat import NOT_SCANNED, Prompt, Reply, read_prompt
from maf_gateway.controls.chat.prompt import BYTES_A_TOKEN
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.metrics import Metrics
from maf_gateway.pipeline.admission import Admission
from maf_gateway.pipeline.checkpoints import Inspector
from maf_gateway.pipeline.desk import RequestHandler, tool_label
from maf_gateway.pipeline.oversight import AutonomyBreaker
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.model import AUTONOMOUS, CLEARED_FOR_PII, Model
from maf_gateway.stores.fast import FastState
from maf_gateway.stores.ledger import Ledger
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.request import Request, build_request

_MALFORMED = (AttributeError, LookupError, TypeError)
_SLOT_POLL_S = 0.1


@dataclass(frozen=True)
class ModelCalls:
    handler: RequestHandler
    ledger: Ledger
    fast: FastState
    checkpoints: Inspector
    task_control: TaskService
    breaker: AutonomyBreaker
    http: HttpUpstream
    metrics: Metrics

    async def run(self, call: Call) -> Outcome:
        """For a stream, the result is the list of chunks that are still to be sent."""
        return await self.handler.handle(call, "model", self._guard)

    async def _guard(self, call: Call) -> bytes:
        self.handler.identify_agent(call)
        body = await call.body()
        prompt = read_prompt(body.value)
        model = _require_grant(call, prompt)
        request, originals = await self._masked_request(call, model, prompt)
        reply = Reply(originals)
        stream = _Stream(self.ledger, call, reply)
        request.on_event, request.keeps_events = stream.on_event, False

        prompt_tokens = body.size // BYTES_A_TOKEN
        reserved = await budgets.reserve(self.fast, call, prompt_tokens + prompt.reply_tokens)
        try:
            answer = await self._paced(call, model, request)
            result = await self._read(call, prompt, answer, stream)
        finally:
            used = reply.tokens
            if used is None and call.record.sent and (call.record.tool_status or 0) < 300:
                used = prompt_tokens + reply.characters // BYTES_A_TOKEN
            call.record.tokens = used
            self.metrics.tokens.labels(model.spec.name, call.agent.name).inc(used or 0)
            with suppress(Unavailable):
                await budgets.settle(self.fast, reserved, used or 0)
        await self.checkpoints.note_completion(call, reply.messages, call.to_remember)
        await self._require_real_tools(call, prompt, reply)
        return jsondata.encode(result)

    async def _masked_request(
        self, call: Call, model: Model, prompt: Prompt
    ) -> tuple[Request, dict[str, str]]:
        body, cleared = await call.body(), model.spec.cleared_for_pii
        if not (cleared or prompt.is_all_text):
            raise Refusal(Code.ERR721, "Images, audio and files cannot be scanned for this model.")
        masked = await self.checkpoints.check_prompt(call, body, NOT_SCANNED)
        call.record.prompt = "clear" if cleared else "masked"
        shown = await bodies.work_on(body.size, masked.for_level, CLEARED_FOR_PII if cleared else 1)
        sent = jsondata.decode(shown) | {"model": model.spec.provider_model or model.spec.name}
        for message, original in zip(
            sent.get("messages", ()), body.value["messages"], strict=False
        ):
            # Providers allow no placeholder in a speaker's name.
            if message.get("name") != original.get("name"):
                message.pop("name", None)
        if prompt.streams:
            sent["stream_options"] = (sent.get("stream_options") or {}) | {"include_usage": True}
        assert isinstance(model.tool.runs, Endpoint)
        request = build_request(model.tool.runs, sent)
        if call.traceparent:
            request.headers["traceparent"] = call.traceparent.child(call.id)
        return request, {} if cleared else masked.values

    async def _paced(self, call: Call, model: Model, request: Request) -> Answer:
        """Waits for room under the limits, as long as the model's `max_wait_s` allows."""
        while True:
            try:
                async with Admission(self.fast, call) as admission:
                    call.record.sent = True
                    answer = admission.answer = await self.http.send(
                        call.policy, call.tool, request
                    )
                    call.record.sent, call.record.tool_status = (
                        answer.was_sent,
                        answer.status or None,
                    )
                    return answer
            except Refusal as refusal:
                pause = (
                    _SLOT_POLL_S if refusal.reason == "concurrency" else refusal.retry_after or 0
                )
                late = time.monotonic() + pause > call.started + model.spec.max_wait_s
                if refusal.code is not Code.ERR741 or late or self.handler.draining:
                    raise
            await asyncio.sleep(pause + random.random() * _SLOT_POLL_S)

    async def _read(self, call: Call, prompt: Prompt, answer: Answer, stream: _Stream) -> Json:
        call.answer = answer
        answers.require_usable(call.tool, answer)
        if answer.status >= 400:
            raise answers.rejected(answer.status, msgspec.Raw(answer.body))
        if stream.failure:
            raise stream.failure
        try:
            if (answer.media_type == media.EVENTS) != prompt.streams:
                raise TypeError
            if prompt.streams:
                return stream.reply.last_chunks(with_usage=prompt.wants_usage)
            return stream.reply.whole(answer.value)
        except _MALFORMED:
            raise _not_a_completion(call) from None

    async def _require_real_tools(self, call: Call, prompt: Prompt, reply: Reply) -> None:
        for name in reply.tools_called():
            if name not in call.policy.tools and name not in prompt.offered:
                call.name = name
                call.record.target = tool_label(call)
                if call.agent.level == AUTONOMOUS:
                    await self.breaker.note(call, Code.ERR711)
                raise await self.task_control.stop_for_invented_tool(call)


@dataclass
class _Stream:
    ledger: Ledger
    call: Call
    reply: Reply
    failure: Refusal | Unavailable | None = None
    _began: bool = field(default=False, init=False)

    async def on_event(self, event: Answer) -> bool:
        if (data := event.value["data"]) == "[DONE]":
            self.reply.is_done = True
            return True
        try:
            if (chunk := self.reply.chunk(data)) is None:
                return True
            if not self._began:
                self._began = True
                opening = replace(
                    self.call.record, kind="stream", decision="allow", in_arguments=None
                )
                await self.ledger.commit(opening.stored())
        except _MALFORMED:
            self.failure = _not_a_completion(self.call)
        except Unavailable as error:
            self.failure = error
        else:
            return self.call.sink is not None and await self.call.sink(jsondata.encode(chunk))
        return False


def _require_grant(call: Call, prompt: Prompt) -> Model:
    if (model := call.policy.models.get(prompt.model)) is not None:
        call.record.tool = model.tool.name
    if model is None or prompt.model not in call.agent.model_grants:
        raise Refusal(Code.ERR702, "This model is not granted to you. /v1/models lists yours.")
    call.grant, call.tool = call.agent.model_grants[prompt.model], model.tool
    return model


def _not_a_completion(call: Call) -> Refusal:
    return answers.unusable(call.tool, "is not a chat completion")
