"""What an upstream answered, and what a scan found, as far as the audit kept it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from maf_gateway import jsondata, media
from maf_gateway.api.models.adapters import ADAPTERS
from maf_gateway.api.models.prompt import BasePrompt
from maf_gateway.audit.record import AuditRecord, PiiFinding, Usage
from maf_gateway.bodies import Body
from maf_gateway.call import Call
from maf_gateway.errors import Code, Decision
from maf_gateway.inspection.inspector import Inspector
from maf_gateway.jsondata import Json
from maf_gateway.masking import Masked
from maf_gateway.model_api import Reply, StoredId
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.policy.compile.remotes import MODEL_PREFIX
from maf_gateway.policy.model import CustomCheck
from maf_gateway.policy.tooling.simulation import masked
from maf_gateway.policy.tooling.simulation.evaluator import UNKNOWN_TYPE
from maf_gateway.policy.tooling.simulation.stores import Doubts
from maf_gateway.state.vault import TaskValues
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.custom_checks import CheckClient, Verdict
from maf_gateway.upstreams.echoes import EchoFilter
from maf_pii import Fields

_UNKNOWN_TOKENS = 2**31
_UNKNOWN_FINDING = PiiFinding("", UNKNOWN_TYPE, "")


class Recorded(NamedTuple):
    asked: AuditRecord | None = None
    ran: AuditRecord | None = None
    """The same record if the call was sent then, or else that of its approved repeat."""


def was_answered(record: AuditRecord) -> bool:
    return bool(record.sent or record.tool_status or record.replay_of or record.reason == "connect")


def answer_in(record: AuditRecord | None) -> Answer:
    """A call that never ran is taken to succeed, with a result that nobody knows."""
    if record is None:
        return Answer(200, jsondata.encode(masked.LOST))
    status = record.tool_status or (200 if record.replay_of else 0)
    if not status:
        return Answer(error=TransportError.CUT_OFF if record.sent else TransportError.UNREACHABLE)
    if record.code == Code.ERR724.name:
        return Answer(status, error=TransportError.UNREADABLE)
    result = masked.LOST if masked.is_lost(record.result) else record.result
    events = result if isinstance(result, list) and record.kind == "call" else []
    is_stream = events and all(isinstance(event, dict) and "data" in event for event in events)
    media_type = media.EVENTS if is_stream else media.JSON
    is_final = status in (303, 304) and record.code != Code.ERR762.name
    return Answer(status, jsondata.encode(result), media_type=media_type, is_final=is_final)


@dataclass
class RecordedInspector(Inspector):
    """Reports what was found then, beside what this policy's patterns and labels find."""

    recorded: Callable[[str], Recorded]

    async def values_in_task(self, call: Call, *, fresh: bool) -> TaskValues | None:
        return None

    async def values_to_reveal(self, call: Call, placeholders: list[str]) -> dict[str, str]:
        return {name: name for name in placeholders}

    async def scan_request(
        self, call: Call, body: Body, fields: Fields | None, known: Mapping[str, str], *, ner: bool
    ) -> Masked:
        scan = await super().scan_request(call, body, fields, {}, ner=ner)
        record = self.recorded(call.id).asked
        if record and record.arguments is not msgspec.UNSET:
            return _with(
                scan, (record.in_arguments or []) + [_UNKNOWN_FINDING] * record.lineage_partial
            )
        return _with(scan, [_UNKNOWN_FINDING] * masked.is_hidden(body.value))

    async def scan_result(self, call: Call) -> Masked:
        scan, record = await super().scan_result(call), self.recorded(call.id).ran
        unknown = [_UNKNOWN_FINDING] * masked.is_hidden(call.result.value)
        unlisted = [_UNKNOWN_FINDING] * bool(record and record.lineage_partial)
        return _with(scan, ((record and record.in_result) or unknown) + unlisted)


def _with(scan: Masked, findings: list[PiiFinding]) -> Masked:
    scan.findings = [*(scan.findings or ()), *findings] or None
    return scan


class RecordedChecks(CheckClient):
    """No check is asked. One that is unchanged gives the answer that it gave then."""

    def __init__(self, doubts: Doubts, recorded: Callable[[str], Recorded]) -> None:
        super().__init__()
        self._doubts, self._recorded = doubts, recorded

    async def ask(
        self, check: CustomCheck, question: bytes, call_id: str, proxy: Proxy | None
    ) -> Verdict:
        name, (asked, ran) = check.spec.name, self._recorded(call_id)
        record = ran if check.spec.stage == "tool_result" else asked
        answer = (record.checks or {}).get(name) if record else None
        if answer and answer.version == check.version and answer.decision != "error":
            return Verdict(answer.decision, answer.reason)
        if check.trigger.binds:
            holds: list[Decision] = ["hold"] if check.spec.stage == "tool_call" else []
            self._doubts.add(f"the check '{name}'", "deny", *holds)
        return Verdict("allow")


class RecordedPrompt(BasePrompt):
    """No reference is looked up, since the audit says which were not the agent's."""

    def __init__(self, record: AuditRecord, body: Json) -> None:
        self.endpoint, self._record = record.endpoint or "chat/completions", record
        super().__init__(body)
        self.model = (record.tool or "").removeprefix(MODEL_PREFIX)
        if adapter := ADAPTERS.get(self.endpoint):
            stand_in = {"model": self.model, "messages": [], "input": ""}
            read = adapter(stand_in if masked.is_lost(body) else body)
            self.api, self.offered, self.not_scanned = read.api, read.offered, read.not_scanned
            self.provider_tools, self.unscannable = read.provider_tools, read.unscannable
            self.reply_tokens = read.reply_tokens
        if record.code == Code.ERR772.name:
            self.references = [StoredId("object", "")]

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        return _RecordedReply(self._record, [], [])


@dataclass
class _RecordedReply:
    record: AuditRecord
    messages: list[Json]
    created: list[StoredId]

    def event(self, data: Json) -> bytes:
        return b""

    def finish(self, answer: Answer) -> bytes:
        return b"null"

    def usage(self, prompt_tokens: int) -> Usage:
        unknown = 0 if was_answered(self.record) else _UNKNOWN_TOKENS
        return self.record.usage or Usage(output=self.record.tokens or unknown)

    def tools_called(self) -> Iterable[str]:
        return [self.record.target] if self.record.target else []
