"""A tool's question for the user is checked like its result, and the answer like its arguments."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice

from msgspec import UNSET

from maf_gateway import bodies, jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.audit.record import excerpt
from maf_gateway.bodies import Body
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.mcp.exchange import Unanswered

MAX_QUESTION_BYTES = 256 * 1024

_Checks = Callable[[Call], Awaitable[None]]

_SHOWN = ("mode", "message", "requestedSchema", "url", mcp.QUESTION_KEY)
# A question is no more the tool's result than an error is, so schemas for the result skip it.
_AS_AN_ERROR = 422
_WATCH_S = 0.5


async def task_still_open(call: Call, env: Environment) -> None:
    """The task was not closed while the user was answering."""
    await env.tasks.require_open(call)


async def no_new_hold(call: Call, env: Environment) -> None:
    """An answer cannot wait for approval, so one that needs more than its call did is denied."""
    assert call.continues
    approved = {hold.rule for hold in call.continues.holds}
    for hold in call.holds:
        if hold.rule not in approved:
            raise Refusal(Code.ERR703, "This answer would need an approval.", rule=hold.rule)


class Elicitation:
    def __init__(self, call: Call, env: Environment, result: _Checks, answer: _Checks) -> None:
        self._call, self._env = call, env
        self._check_result, self._check_answer = result, answer

    async def ask(self, params: Json) -> Json:
        question = {key: params[key] for key in _SHOWN if params.get(key) is not None}
        shown = await self._shown(question)
        if shown.get("url") != question.get("url"):
            raise Unanswered("The tool asks the user to open a URL that holds masked data.")
        match await self._until_answered(shown):
            case {"action": "accept", "content": dict(content)}:
                real = _restored(content, question, shown)
                await self._admit("accept", content)
                return {"action": "accept", "content": real}
            case {"action": "accept" | "decline" | "cancel" as action}:
                await self._admit(action, {})
                return {"action": action}
        raise Unanswered("The client gave no valid answer to the tool's question.")

    async def _shown(self, question: Json) -> Json:
        body, part = jsondata.encode(question), self._call.part("elicitation")
        if len(body) > MAX_QUESTION_BYTES:
            raise Unanswered(f"The tool's question is over {MAX_QUESTION_BYTES} bytes.")
        part.answer = Answer(_AS_AN_ERROR, body, value=question)
        part.record.in_arguments = part.record.restored = None
        await self._judge(part, self._check_result(part), "question")
        self._call.pii.known = self._call.pii.known | part.pii.in_result
        return jsondata.decode(part.output)

    async def _until_answered(self, question: Json) -> Json:
        """A gateway that is stopping cannot wait for a person."""
        assert self._call.ask
        asking = asyncio.ensure_future(self._call.ask(dict(question)))
        try:
            while not (await asyncio.wait([asking], timeout=_WATCH_S))[0]:
                if self._env.handler.draining:
                    raise Unanswered("The gateway stopped before the user had answered.")
            return asking.result()
        finally:
            if asking.cancel():
                await asyncio.wait([asking])

    async def _admit(self, action: str, content: dict[str, Json]) -> None:
        """A rule sees the answer's fields among the call's arguments, which it may rely on."""
        call, policy = self._call, self._env.policy()
        arguments = content | {k: v for k, v in call.arguments.items() if k not in content}
        size = (await call.body()).size + len(jsondata.encode(content))
        part = call.part(f"elicitation_{action}", Body(arguments, size))
        part.policy, part.arguments = policy, arguments
        part.record.arguments, part.record.policy_version = UNSET, policy.version

        async def check() -> None:
            try:
                await self._check_answer(part)
            finally:
                if part.record.arguments is not UNSET:
                    own = await bodies.work_on(size, _first, part.scan.hidden, len(content))
                    part.record.arguments = excerpt(own, policy.audit.max_body_bytes)

        await self._judge(part, check(), "answer")
        call.pii.known = call.pii.known | part.pii.known
        call.pii.in_request = call.pii.in_request | part.pii.in_request

    async def _judge(self, part: Call, checking: Awaitable[None], noun: str) -> None:
        """Nothing passes without a durable record. After a refusal, the call ends with it."""
        record = part.record
        try:
            try:
                await checking
            except Refusal as refusal:
                code, record.rule = refusal.code, refusal.rule
                record.decision, record.code, record.delivered = code.decision, code.name, None
                if code is Code.ERR703:
                    refusal.detail = (
                        f"Policy does not allow the {noun} in this tool's elicitation, although "
                        "the call did run. Do not try to work around it."
                    )
                raise
            finally:
                await asyncio.shield(self._env.ledger.commit(record.stored()))
        except Exception as error:
            self._call.stream_error = error
            cause = "refused" if isinstance(error, Refusal) else "cannot check or record"
            raise Unanswered(f"The gateway {cause} the {noun}.") from None


def _first(members: bytes, count: int) -> bytes:
    """By position, since a key may be masked too."""
    return jsondata.encode(dict(islice(jsondata.decode(members).items(), count)))


def _restored(content: dict[str, Json], question: Json, shown: Json) -> dict[str, Json]:
    """A masked choice or default goes back to the tool as the value that the tool offered."""
    originals: dict[str, list[Json]] = {}
    for masked, original in _pairs(shown, question):
        if original not in (known := originals.setdefault(masked, [])):
            known.append(original)

    def restore(value: Json) -> Json:
        if isinstance(value, list):
            return list(map(restore, value))
        found = originals.get(value, [value]) if isinstance(value, str) else [value]
        if len(found) > 1:
            raise Unanswered("The answer is a mask that stands for several of the tool's values.")
        return found[0]

    return {restore(key): restore(value) for key, value in content.items()}


def _pairs(shown: Json, original: Json) -> Iterator[tuple[str, Json]]:
    """Each text that masking has changed, with what it was."""
    if isinstance(shown, dict) and isinstance(original, dict):
        shown, original = [*shown, *shown.values()], [*original, *original.values()]
    if isinstance(shown, list) and isinstance(original, list) and len(shown) == len(original):
        for one, other in zip(shown, original, strict=True):
            yield from _pairs(one, other)
    elif isinstance(shown, str) and shown != original:
        yield shown, original
