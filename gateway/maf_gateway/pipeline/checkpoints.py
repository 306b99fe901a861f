"""The three places where data is scanned, judged by the rules and masked: call, result, message."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from maf_gateway import bodies, jsondata
from maf_gateway.audit.record import excerpt
from maf_gateway.call import Body, Call
from maf_gateway.controls import answers, reveal, rules
from maf_gateway.controls.finder import Finder
from maf_gateway.controls.masking import Masked
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.model import CLEARED_FOR_PII, Agent, Rule
from maf_gateway.state.vault import Vault, type_of
from maf_gateway.upstreams.answer import Answer
from maf_pii import Fields, Known, ScanError


@dataclass(frozen=True)
class Inspector:
    finder: Finder
    vault: Vault
    fingerprints: Fingerprints

    async def reveal(self, call: Call) -> None:
        tool, arguments = call.tool, call.arguments
        if not tool.reveal:
            return
        size, most = (await call.body()).size, call.policy.limits.max_request_bytes
        if placeholders := await bodies.work_on(size, reveal.placeholders_in, tool, arguments):
            seen = await self._seen_in_task(call)
            values = {name: seen[name] for name in placeholders if name in seen}
            call.arguments = await bodies.work_on(
                size, reveal.reveal, tool, arguments, values, most
            )
            call.revealed = values

    async def check_arguments(self, call: Call) -> None:
        tool = call.tool
        # A write is traced against all that the task has seen; a read stays at one trip.
        seen = await self._seen_in_task(call) if tool.effect != "read" else call.revealed
        if call.parent:
            seen = call.seen | seen
        body = Body(
            call.arguments, (await call.body()).size + sum(map(len, call.revealed.values()))
        )
        masked = await self._scan_request(call, body, tool.argument_fields, seen, tool.pii == "ner")
        sightings = masked.sightings
        types = reveal.types_not_allowed(tool, call.arguments, sightings) if sightings else ()
        scope = {"agent": call.agent.facts, "tool": tool.facts, "args": call.arguments}
        call.held_by = _judge(call, call.grant.call_rules, scope, types, "call")
        # The tool may echo a value where nothing else would give it away.
        call.seen = seen | masked.values

    async def note_refused_arguments(self, call: Call) -> None:
        """Record the arguments of a call that was refused before they were scanned."""
        if call.record.arguments is msgspec.UNSET:
            with suppress(Refusal, Unavailable):
                tool = call.policy.tools.get(call.name)
                fields = tool.argument_fields if tool else None
                ner = tool is None or tool.pii == "ner"
                seen = await self._seen_in_task(call)
                await self._scan_request(call, await call.body(), fields, seen, ner)

    async def check_result(self, call: Call, answer: Answer) -> bytes:
        tool, size = call.tool, len(answer.body)
        result = answer.value
        if result is msgspec.UNSET:
            result = await bodies.work_on(size, jsondata.decode, answer.body)
        checks = call.grant.result_rules
        if answer.status < 400 and not answer.resolved:
            await bodies.work_on(size, answers.require_output_schema, tool, result)
        else:
            checks = call.grant.failure_rules

        masked = None
        if tool.pii != "off" or any(rule.spec.condition.data_contains for rule in checks):
            masked = await self._scan_result(call, Body(result, size))
        if checks:
            scope = {"agent": call.agent.facts, "tool": tool.facts, "args": call.arguments}
            subject = "result" if tool.effect == "read" else "result, although the call did run"
            _judge(
                call, checks, scope | {"result": result}, masked.types if masked else (), subject
            )

        if masked is None or tool.pii == "off":
            call.record.delivered = "clear"
            shown = answer.body
        else:
            shown = await self._deliver(call, masked, call.agent, size)
        if answer.status >= 500:
            raise answers.failed(tool, answer.status, tool_body=msgspec.Raw(shown))
        if answer.status >= 400:
            raise answers.rejected(answer.status, msgspec.Raw(shown))
        return shown

    async def check_message(self, call: Call, target: Agent, message: Body) -> bytes:
        masked = await self._scan_request(call, message, None, await self._seen_in_task(call), True)
        checks = call.agent.rules_for_message_to(target.name)
        payload = message.value["payload"]
        scope = {"agent": call.agent.facts, "target": target.facts, "payload": payload}
        _judge(call, checks, scope, masked.types, "message")
        return await self._deliver(call, masked, target, message.size)

    async def check_prompt(self, call: Call, prompt: Body, fields: Fields) -> Masked:
        return await self._scan_request(call, prompt, fields, await self._seen_in_task(call), True)

    async def note_completion(self, call: Call, completion: Json, seen: Mapping[str, str]) -> None:
        call.seen = {**(call.task_values or {}), **seen}
        await self._scan_result(call, Body(completion, len(jsondata.encode(completion))))

    async def note_own_arguments(self, call: Call) -> None:
        """For a call that the gateway makes itself, which no rule judges."""
        tool, body = call.tool, await call.body()
        masked = await self._scan_request(
            call, body, tool.argument_fields, call.seen, tool.pii == "ner"
        )
        call.seen = call.seen | masked.values

    async def note_own_result(self, call: Call, answer: Answer) -> None:
        if call.tool.pii != "off":
            value = await bodies.work_on(len(answer.body), jsondata.decode, answer.body)
            await self._scan_result(call, Body(value, len(answer.body)))

    async def note_opening(self, call: Call, opening: Json) -> None:
        await self._scan_request(call, Body(opening, (await call.body()).size), None, {}, True)

    async def mask_note(self, call: Call, text: str, seen: Mapping[str, str], level: int) -> str:
        """Record what an operator wrote, and return it as an agent of `level` may read it."""
        masked = await self._scan_request(call, Body({"reason": text}, len(text)), None, seen, True)
        return str(jsondata.decode(masked.for_level(level))["reason"])

    async def _scan_result(self, call: Call, result: Body) -> Masked:
        tool = call.tool
        try:
            masked = await self._scan(
                call, result, tool.result_fields, call.seen, tool.pii == "ner"
            )
        except ScanError as error:
            raise answers.unusable(tool, f"cannot be scanned: {error}") from None
        call.record.result = excerpt(masked.hidden, call.policy.audit.max_body_bytes)
        call.record.in_result = masked.sightings
        call.found.update(masked.values)
        return masked

    async def _deliver(self, call: Call, masked: Masked, recipient: Agent, size: int) -> bytes:
        if call.task and (values := call.to_remember | masked.values):
            await self.vault.keep(call.task, values, call.policy.task.ttl_s)
        call.record.delivered = "clear" if recipient.level >= CLEARED_FOR_PII else "masked"
        return await bodies.work_on(size, masked.for_level, recipient.level)

    async def _seen_in_task(self, call: Call) -> dict[str, str]:
        if call.task_values is None:
            call.task_values = await self.vault.values(call.task) if call.task else {}
        return call.task_values

    async def _scan_request(
        self, call: Call, body: Body, fields: Fields | None, seen: Mapping[str, str], ner: bool
    ) -> Masked:
        try:
            masked = await self._scan(call, body, fields, seen, ner)
        except ScanError as error:
            raise Refusal(Code.ERR723, f"The request cannot be scanned: {error}.") from None
        call.record.arguments = excerpt(masked.hidden, call.policy.audit.max_body_bytes)
        call.record.in_arguments = masked.sightings
        call.to_remember = masked.values
        return masked

    async def _scan(
        self, call: Call, body: Body, fields: Fields | None, seen: Mapping[str, str], ner: bool
    ) -> Masked:
        if seen and not (call.known and call.known[0] is seen):
            pairs = ((type_of(placeholder), text) for placeholder, text in seen.items())
            call.known = seen, await bodies.work_on(len(seen) * 256, Known, pairs)
        known = call.known[1] if seen and call.known else None
        await call.keep_step()
        scan = await self.finder.scan(call.policy, body, fields, known, ner=ner)
        if scan.findings:
            await call.keep_step()
        return await bodies.work_on(body.size, Masked, scan, call, self.fingerprints)


def _judge(
    call: Call,
    checks: Sequence[Rule],
    scope: Mapping[str, Any],
    types: Collection[str],
    subject: str,
) -> str | None:
    """Raise a denial, or return the rule that holds the call, if one does."""
    if not checks:
        return None
    verdict = rules.decide(checks, scope, types, subject)
    if verdict.matched:
        # Each event of a stream is judged, and may match the same rules.
        call.record.matched = list(dict.fromkeys((call.record.matched or []) + verdict.matched))
    if verdict.shadow:
        call.record.shadow = (call.record.shadow or {}) | verdict.shadow
    if verdict.denial:
        raise verdict.denial
    call.record.rule = call.record.rule or verdict.allowed_by
    return verdict.held_by
