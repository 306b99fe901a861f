"""What the ledger keeps for `after_approval: run`: the held request, the queue and the result."""

from __future__ import annotations

import msgspec

from maf_gateway import bodies, jsondata
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.state.approvals import Approval, no_such_approval
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed
from maf_gateway.trace_context import TraceParent
from maf_gateway.upstreams.request import Framing

QUEUE = "run-queue/"


class HeldRequest(msgspec.Struct, frozen=True):
    """As the agent sent it, with its placeholders and without its token."""

    body: bytes
    idempotency_key: str | None
    framing: Framing | None
    traceparent: TraceParent | None


class RunResult(msgspec.Struct, frozen=True):
    """The reply that the agent would have got."""

    level: int
    """The level that it is masked for."""
    body: bytes
    """The result, or the members of the error."""
    detail: str = ""
    disposition: str = ""
    http: bytes | None = None
    """An HTTP tool's status and reply headers."""

    @classmethod
    def of(cls, result: bytes | Refusal, level: int, http: Json = None) -> RunResult:
        if isinstance(result, Refusal):
            return cls(level, jsondata.encode(result.members), result.detail, result.disposition)
        return cls(level, result, http=http and jsondata.encode(http))

    def as_refusal(self, code: Code) -> Refusal:
        refusal = Refusal(code, self.detail, disposition=self.disposition)
        refusal.members = msgspec.json.decode(self.body, type=dict[str, msgspec.Raw])
        return refusal


class QueueEntry(msgspec.Struct, frozen=True):
    approval_id: str
    kept_until: float
    attempts: int = 0


def key_at(due: float) -> str:
    """Keys sort by when they are due."""
    return f"{QUEUE}{int(due * 1000):015}/"


def scheduling(entry: QueueEntry, due: float) -> Change:
    return Change.put(key_at(due) + entry.approval_id, msgspec.json.encode(entry), entry.kept_until)


class ApprovedRuns:
    def __init__(self, stores: Stores) -> None:
        self._requests = Sealed(stores.ledger, stores.keyring, HeldRequest)
        self._results = Sealed(stores.ledger, stores.keyring, RunResult)

    async def holding(self, approval: Approval, call: Call) -> Change:
        body = await call.body()
        data = await bodies.work_on(body.size, jsondata.encode, body.value)
        request = HeldRequest(data, call.idempotency_key, call.framing, call.traceparent)
        return self._requests.put(f"run-request/{approval.id}", request, approval.kept_until)

    async def request(self, approval_id: str) -> HeldRequest:
        if request := await self._requests.get(f"run-request/{approval_id}"):
            return request
        raise no_such_approval()

    def ending(self, approval: Approval, result: RunResult) -> list[Change]:
        return [
            Change.put(f"run-request/{approval.id}", None),
            self._results.put(f"run-result/{approval.id}", result, approval.kept_until),
        ]

    async def result(self, approval_id: str) -> RunResult | None:
        return await self._results.get(f"run-result/{approval_id}")
