"""Notes what trusted sources say in a task, and holds or denies an argument that none has said."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from maf_gateway import bodies, jsondata, media
from maf_gateway.audit.origins import Origin, Sought, find_origins, unseen
from maf_gateway.call import Call, Task
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import REQUEST, Whole
from maf_gateway.state import trust
from maf_gateway.stores.ledger import Ledger
from maf_gateway.upstreams.answer import Answer
from maf_pii import canonical

MAX_REQUEST_BYTES = 16 * 1024
MAX_ORIGINS = 20

# Taking text apart into phrases costs many times what scanning it does.
_PHRASE_WORK = 16
_LONGEST_PERSONAL_VALUE = 512


@dataclass(frozen=True)
class Provenance:
    vouchers: trust.TrustedValues
    ledger: Ledger

    async def note_request(self, call: Call, task: Task, request: Json) -> None:
        policy = call.policy
        if policy.trusts_requests:
            size = len(jsondata.encode(request))
            named = await bodies.work_on(
                size * _PHRASE_WORK, trust.named_in, request, policy.scanner
            )
            await self.vouchers.keep(task, REQUEST, named, policy.task.ttl_s)

    async def note_result(self, call: Call, answer: Answer) -> None:
        succeeded = answer.status // 100 == 2 and answer.media_type != media.EVENTS
        if call.task and succeeded and not call.from_other_task:
            size = len(answer.body) + (await call.body()).size * _PHRASE_WORK
            values = await bodies.work_on(size, _vouched_by, call, answer)
            await self.vouchers.keep(call.task, call.name, values, call.policy.task.ttl_s)

    async def check(self, call: Call) -> None:
        """Raises a denial. A value that a person must see is left in `call.untrusted`."""
        size = (await call.body()).size
        doubts = await bodies.work_on(size, trust.doubts, call.tool, call.arguments)
        if not (doubts and (doubts := await self.vouchers.unvouched(call.task, doubts))):
            return
        call.untrusted = {doubt.at: doubt.value for doubt in doubts}
        call.record.untrusted = list(dict.fromkeys(doubt.argument.name for doubt in doubts))
        if denied := next((doubt for doubt in doubts if doubt.argument.denies), None):
            detail = (
                f"'{denied.at}' must come from the user or from a trusted source, and this value "
                "does not. Do not try to work around it."
            )
            raise Refusal(Code.ERR703, detail, reason=reason_for([denied.argument.name]))

    async def origins(self, call: Call) -> list[Origin]:
        """Past MAX_ORIGINS, the last entry stands for the rest."""
        shown = list(call.untrusted.items())[:MAX_ORIGINS]
        if not (shown and call.task):
            found = [unseen(at) for at, _ in shown]
        else:
            sought = [Sought(at, value.text, self._spellings(call, value)) for at, value in shown]
            owner = None if call.task.shared else call.agent.name
            found = await find_origins(self.ledger.backend, call.task.label, owner, sought)
        if more := len(call.untrusted) - len(shown):
            found.append(Origin(f"{more} more", "not looked up"))
        return found

    def _spellings(self, call: Call, value: Whole) -> set[str]:
        types = call.policy.pii_types if len(value.text) <= _LONGEST_PERSONAL_VALUE else ()
        return {self.vouchers.fingerprint(Whole(t, canonical(t, value.text))) for t in types}


def reason_for(arguments: list[str]) -> str:
    return f"no trusted source gave {', '.join(map(repr, arguments))}"


def _vouched_by(call: Call, answer: Answer) -> set[Whole]:
    result = jsondata.decode(answer.body) if answer.value is msgspec.UNSET else answer.value
    return trust.vouched_by(call.tool, call.arguments, result)
