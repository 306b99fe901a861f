"""What every request goes through, whatever it asks: its one audit record and its metrics."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from maf_gateway.admission.tickets import current_ticket
from maf_gateway.audit.record import may_hold_personal_data, user_label
from maf_gateway.audit.spans import Tracer
from maf_gateway.audit.statistics import Statistics
from maf_gateway.audit.strangers import Strangers
from maf_gateway.call import Call, Kind, Outcome
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.logs import log
from maf_gateway.metrics import Metrics
from maf_gateway.policy.model import Policy
from maf_gateway.principal import Principal
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.tokens import Operator, Role, Tokens
from maf_gateway.trace_context import TraceParent
from maf_gateway.webhooks import alerts

Work = Callable[[Call], Awaitable[bytes]]

UNREGISTERED, HAND_OFFS = "(unregistered)", "(hand-offs)"

_LONGEST_NAME = 200
_PLAIN_FIELD = re.compile(r"[A-Za-z0-9_.$-]{0,200}")
_MOST_BREACHES = 10


class RequestHandler:
    def __init__(
        self, stores: Stores, tokens: Tokens, metrics: Metrics, tracer: Tracer | None
    ) -> None:
        self._stores, self._tokens, self._metrics, self._tracer = stores, tokens, metrics, tracer
        self._in_flight = 0
        self.draining = False
        self.strangers, self.statistics = Strangers(stores), Statistics(stores.ledger)
        self.on_refusal: Callable[[Call, Refusal], None] = lambda call, refusal: None
        metrics.in_flight.set_function(lambda: self._in_flight)

    def identify_operator(self, call: Call, *roles: Role, or_confirms: bool = False) -> Operator:
        operator = self._tokens.operator(call.token)
        self.act_as(call, operator)
        operator.require(*roles, or_confirms=or_confirms)
        return operator

    def act_as(self, call: Call, operator: Operator) -> None:
        """One who has no role is an end user, whose id may be personal data."""
        name = operator.name
        if not operator.roles:
            name = user_label(self._stores.fingerprints, call.policy.scanner, name)
        call.act_as(Principal(operator=name))

    async def handle(self, call: Call, work: Work) -> Outcome:
        """Whatever happens in `work`, no result leaves without a durable record."""
        if self._tracer and not call.traceparent:
            call.traceparent = TraceParent.new()
        call.open_record()
        result: bytes | Refusal
        ticket = current_ticket()
        if self.draining or not ticket.is_admitted:
            result = unavailable("the gateway is stopping" if self.draining else "overloaded")
        elif "ledger" in self._stores.down:
            result = unavailable(self._stores.down["ledger"])
        else:
            self._in_flight += 1
            try:
                result = await self._recorded(call, work)
            finally:
                self._in_flight -= 1
                ticket.release_decoding()
        self._report(call, result)
        call.end()
        return Outcome(call, result)

    async def commit_action(self, call: Call, changes: Sequence[Change]) -> bool:
        """Write an operator's action and its record in one step, or neither."""
        record = replace(call.record, decision="allow", duration_ms=call.elapsed_ms)
        call.recorded = await self._stores.ledger.commit(record.stored(), changes)
        return call.recorded

    async def drain(self, seconds: float) -> int:
        """Let calls finish, even those whose clients have left. Return how many did not."""
        self.draining = True
        deadline = time.monotonic() + seconds
        while self._in_flight and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return self._in_flight

    async def _recorded(self, call: Call, work: Work) -> bytes | Refusal:
        result: bytes | Refusal
        try:
            result = await work(call)
        except Exception as error:
            result = _as_refusal(call, error)
        record = call.record
        events: Sequence[Change] = ()
        record.decision = "allow"
        if record.kind == "call":
            record.tool = tool_label(call.policy, call.name)
        if call.kind is Kind.TOOL:
            key, keyed = call.idempotency_key, self._stores.fingerprints
            record.key_fingerprint = key and keyed.of("idempotency key", key)[:16]
        if isinstance(result, Refusal):
            record.decision, record.code = result.code.decision, result.code.name
            record.rule, record.reason, record.alert = result.rule, result.reason, result.alert
            if result.code is Code.ERR722:
                record.invalid = _breaches(call.policy, result.members.get("errors", ()))
            if "tool_body" not in result.members:
                record.delivered = None
            if result.alert:
                events = await alerts.announcing(self._stores.fast, call, result.code)
        record.duration_ms = call.elapsed_ms
        if record.code == Code.ERR701.name and not (record.agent or record.operator):
            call.only_counted = not self.strangers.gets_record(call.api)
        if call.recorded or call.only_counted:
            return result
        try:
            await (call.commit or self._stores.ledger.commit)(record.stored(), events)
        except Exception as error:
            return _as_refusal(call, error)
        return result

    def _report(self, call: Call, result: bytes | Refusal) -> None:
        record, metrics = call.record, self._metrics
        code = "ok" if isinstance(result, bytes) else result.code.name
        if record.kind in ("call", "model"):
            is_known = record.kind == "model" or call.name in call.policy.tools
            tool = (is_known and (record.tool or call.name)) or UNREGISTERED
            metrics.count_call(tool, code, time.monotonic() - call.started)
            self.statistics.note(record, tool)
        elif record.kind == "message":
            self.statistics.note(record, HAND_OFFS)
        if self._tracer and call.traceparent:
            self._tracer.report(record, call.traceparent, code, time.monotonic() - call.started)
        for rule in record.shadow or ():
            metrics.shadow_matches.labels(rule).inc()
        if record.alert:
            metrics.alerts.labels(record.code).inc()
        if isinstance(result, Refusal):
            self.on_refusal(call, result)
        if isinstance(result, Refusal) and not call.only_counted:
            log(
                logging.WARNING if record.alert or result.code is Code.ERR765 else logging.INFO,
                "alert" if record.alert else "refused",
                code=record.code if record.alert else code,
                call_id=call.id,
                agent=record.agent,
                task=record.task,
                tool=record.tool,
                rule=result.rule,
                reason=result.reason,
            )


def tool_label(policy: Policy, name: str) -> str:
    """A name that is not registered is the caller's own text, and may hold anything."""
    if name in policy.tools:
        return name
    try:
        is_plain = len(name) <= _LONGEST_NAME and not may_hold_personal_data(policy.scanner, name)
        return name.encode().decode() if is_plain else "(withheld)"
    except Exception:
        return "(withheld)"


def _breaches(policy: Policy, errors: Sequence[dict[str, str]]) -> list[dict[str, str]] | None:
    """A field's name is the caller's own text. No message quotes a value."""
    shown = []
    for error in errors[:_MOST_BREACHES]:
        name = error["field"]
        is_plain = _PLAIN_FIELD.fullmatch(name) and not may_hold_personal_data(policy.scanner, name)
        shown.append({"field": name if is_plain else "(withheld)", "message": error["message"]})
    return shown or None


def _as_refusal(call: Call, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        # Its traceback would tie the call's frames, and all their data, into a cycle.
        return error.with_traceback(None)
    if isinstance(error, Unavailable):
        return unavailable(str(error))
    log(logging.ERROR, "check_failed", error, call_id=call.id)
    return unavailable(f"a check failed with {type(error).__name__}")
