"""A tool's event stream, in which each event passes the result checks by itself."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from maf_gateway import bodies, jsondata
from maf_gateway.admission.scheduler import TimeSlice
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.audit.record import PiiFinding, excerpt
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Refusal, Unavailable
from maf_gateway.upstreams.answer import Answer

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Relay:
    def __init__(self, call: Call, env: Environment, check: Callable[[], Awaitable[None]]) -> None:
        """`check` takes the call's `answer` through the result checks, to its `output`."""
        self._call, self._env, self._check = call, env, check
        self._shown = bytearray()
        self._hidden = bytearray()
        self._findings: dict[PiiFinding, None] = {}
        self._events = 0

    async def on_event(self, event: Answer) -> bool:
        """A write is read to its end even after a failure, so that its outcome is known."""
        is_read = self._call.tool.effect == "read"
        if self._call.stream_error is None:
            try:
                return await self._pass_on(event) or not is_read
            except (Refusal, Unavailable) as failure:
                self._call.stream_error = failure
        return not is_read

    async def finish(self, answer: Answer) -> None:
        """Passes a stream that did not come through `on_event`, such as a replayed one."""
        call = self._call
        if not self._events:
            ticket = current_ticket()
            time_slice = TimeSlice(ticket.scheduler, ticket.owner)
            for event in await bodies.work_on(len(answer.body), _split, answer.body):
                await ticket.reserve_to_decode(len(event), has_effect=call.tool.effect != "read")
                await self._pass_on(Answer(answer.status, bytes(event)))
                ticket.release_decoding()
                await time_slice.yield_if_over()
        if self._hidden:
            call.record.result = excerpt(
                b"[%s]" % self._hidden[1:], call.policy.audit.max_body_bytes
            )
        call.record.in_result = None if call.sink else list(self._findings) or None
        call.answer, call.output = answer, b"[%s]" % self._shown[1:]

    async def _pass_on(self, event: Answer) -> bool:
        call, record = self._call, self._call.record
        self._events += 1
        call.answer = event
        await self._check()
        call.pii.in_request = {}  # The first event put them in the vault.
        if record.result is not UNSET and len(self._hidden) <= call.policy.audit.max_body_bytes:
            self._hidden += b"," + jsondata.encode(record.result)
        new = [seen for seen in record.in_result or () if seen not in self._findings]
        if len(new) > (room := call.policy.audit.max_findings - len(self._findings)):
            new, record.lineage_partial = new[:room], True
        self._findings.update(dict.fromkeys(new))
        record.in_result = None
        if call.sink is None:
            self._shown += b"," + call.output
            return True
        # Nothing leaves without a durable record, and no personal value without its lineage.
        if new or self._events == 1:
            part = replace(
                record, kind="stream", decision="allow", in_arguments=None, in_result=new or None
            )
            await self._env.ledger.commit(part.stored())
        self._env.revocations.require_live(call.token_refs)
        return await call.sink(call.output)
