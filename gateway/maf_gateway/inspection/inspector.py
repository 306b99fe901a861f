"""Scans what a call carries, records it masked, and masks it for its recipient."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from maf_gateway import bodies, jsondata
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.audit.record import excerpt
from maf_gateway.bodies import Body
from maf_gateway.call import Call, Kind
from maf_gateway.errors import Code, Refusal, unusable_result
from maf_gateway.inspection import files
from maf_gateway.inspection.conversations import Conversations
from maf_gateway.inspection.finder import Finder
from maf_gateway.jsondata import Json
from maf_gateway.keys import Fingerprints
from maf_gateway.masking import Masked
from maf_gateway.policy.model import CLEARED_FOR_PII, Agent
from maf_gateway.state.vault import TaskValues, Vault, type_of
from maf_pii import Fields, Known, ScanError

_MOST_VALUES_OF_A_STREAM = 2**17
_FEW_FINDINGS = 100
_BYTES_A_FINDING = 800


@dataclass
class Inspector:
    finder: Finder
    vault: Vault
    fingerprints: Fingerprints

    def __post_init__(self) -> None:
        self._conversations = Conversations(self.finder)

    async def values_in_task(self, call: Call, *, fresh: bool) -> TaskValues | None:
        """No call keeps these while it waits, or the vault's cache could not bound them."""
        return await self.vault.values(call.task, fresh=fresh) if call.task else None

    async def values_to_reveal(self, call: Call, placeholders: list[str]) -> dict[str, str]:
        in_task = await self.values_in_task(call, fresh=True)
        values = in_task.values if in_task else {}
        return {name: values[name] for name in placeholders if name in values}

    async def scan_request(
        self, call: Call, body: Body, fields: Fields | None, known: Mapping[str, str], *, ner: bool
    ) -> Masked:
        try:
            masked = await self._scan(call, body, fields, known, ner, fresh=True)
        except ScanError as error:
            raise Refusal(Code.ERR723, f"The request cannot be scanned: {error}.") from None
        call.record.arguments = excerpt(masked.hidden, call.policy.audit.max_body_bytes)
        call.record.in_arguments, call.pii.in_request = masked.findings, masked.values
        call.record.lineage_partial |= bool(masked.unlisted)
        return masked

    async def scan_result(self, call: Call) -> Masked:
        tool, pii, ner = call.tool, call.pii, call.tool.pii == "ner"
        result = call.result
        if call.answer and (layout := call.answer.layout) and layout.binary:
            result = await bodies.work_on(result.size, files.for_scan, result, layout.binary)
        try:
            masked = await self._scan(call, result, tool.result_fields, pii.known, ner)
        except ScanError as error:
            cause = f"cannot be scanned: {error}"
            raise unusable_result(cause, has_effect=tool.effect != "read") from None
        call.record.result = excerpt(masked.hidden, call.policy.audit.max_body_bytes)
        call.record.in_result = masked.findings
        call.record.lineage_partial |= bool(masked.unlisted)
        if len(pii.in_result) < _MOST_VALUES_OF_A_STREAM:
            pii.in_result.update(masked.values)
        return masked

    async def scan_headers(
        self, call: Call, body: Body, fields: Fields | None, *, has_prose: bool
    ) -> Masked:
        """Counters and dates are spared the name model, and a search for the body's values."""
        tool, pii, record = call.tool, call.pii, call.record
        known = pii.known | pii.in_result if has_prose and pii.in_result else pii.known
        try:
            masked = await self._scan(call, body, fields, known, has_prose and tool.pii == "ner")
        except ScanError as error:
            cause = f"has headers that cannot be scanned: {error}"
            raise unusable_result(cause, has_effect=tool.effect != "read") from None
        record.reply_headers = excerpt(masked.hidden, call.policy.audit.max_body_bytes)
        if masked.findings:
            found = [replace(one, field=f"headers.{one.field}") for one in masked.findings]
            record.in_result = [*(record.in_result or ()), *found]
            record.lineage_partial |= bool(masked.unlisted)
            pii.in_result.update(masked.values)
        return masked

    async def deliver(self, call: Call, masked: Masked, recipient: Agent) -> bytes:
        """The task's vault gets the values, so that their placeholders can be revealed later."""
        if call.task and (values := call.pii.in_request | masked.values):
            kept = await self.vault.keep(call.task, values, call.policy.task.ttl_s)
            call.record.lineage_partial |= not kept
        how = call.record.delivered = "clear" if recipient.level >= CLEARED_FOR_PII else "masked"
        call.note(f"{recipient.name} gets personal data {how}", "agents", recipient.name, "level")
        return await bodies.work_on(masked.size, masked.for_level, recipient.level)

    async def mask_note(self, call: Call, text: str, known: Mapping[str, str], level: int) -> str:
        """Record what an operator wrote, and return it as an agent of `level` may read it."""
        note = Body({"reason": text}, len(text))
        masked = await self.scan_request(call, note, None, known, ner=True)
        return str(jsondata.decode(masked.for_level(level))["reason"])

    async def mask_text(self, call: Call, text: str) -> str:
        """Masks what a third party wrote about a call, which may quote any of its values."""
        return str(await self.mask_value(call, text, {}))

    async def mask_value(self, call: Call, value: Json, known: Mapping[str, str]) -> Json:
        known = {**call.pii.known, **call.pii.in_result, **known}
        try:
            body = Body(value, len(jsondata.encode(value)))
            return jsondata.decode((await self._scan(call, body, None, known, True)).hidden)
        except (ScanError, UnicodeError):
            return "(withheld)"

    async def _scan(
        self,
        call: Call,
        body: Body,
        fields: Fields | None,
        known: Mapping[str, str],
        ner: bool,
        *,
        fresh: bool = False,
    ) -> Masked:
        pii, policy = call.pii, call.policy
        if known and not (pii.index and pii.index[0] is known):
            pairs = ((type_of(placeholder), text) for placeholder, text in known.items())
            pii.index = known, await bodies.work_on(len(known) * 256, Known, pairs)
        index, traced = pii.index[1] if known and pii.index else None, known
        if pii.traces_task and (in_task := await self.values_in_task(call, fresh=fresh)):
            index, traced = in_task.index | index if index else in_task.index, in_task.values
        scope = call.placeholder_scope
        # A refused prompt is scanned for the audit with no `fields`, and is not remembered.
        if fresh and fields and call.kind is Kind.MODEL:
            owner = f"{call.owner}/{scope}/{call.prompt.endpoint}/{call.name}"
            scan = await self._conversations.scan(policy, body, fields, index, owner)
        else:
            scan = await self.finder.scan(policy, body, fields or policy.fields, index, ner=ner)
        if fresh and len(scan.findings) > _FEW_FINDINGS:
            # A request's findings stay in memory for as long as its call waits.
            await current_ticket().reserve(len(scan.findings) * _BYTES_A_FINDING, seconds=0)
        return await bodies.work_on(
            body.size, Masked, scan, body.size, scope, policy, self.fingerprints, traced
        )
