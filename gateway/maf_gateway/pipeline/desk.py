"""What every request goes through, whatever it asks: who sent it, and its one audit record."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec.structs import replace

from maf_gateway.audit.record import Kind
from maf_gateway.audit.spans import Tracer
from maf_gateway.call import Call, Outcome
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.logs import log
from maf_gateway.metrics import Metrics
from maf_gateway.pipeline.alerts import Alerts
from maf_gateway.policy.model import Agent, Policy
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.state.tasks import Tasks
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.tokens import Operator, Role, Tokens
from maf_gateway.trace_context import TraceParent

_HOLDS = (Code.ERR751, Code.ERR754)
# These tell how the tool fared, after the gateway had allowed the call.
_ALLOWED = (Code.ERR724, Code.ERR734, Code.ERR761, Code.ERR762, Code.ERR763)
_LONGEST_NAME = 200
_CROWD = 8


class RequestHandler:
    def __init__(
        self,
        tokens: Tokens,
        tasks: Tasks,
        switches: KillSwitches,
        alerts: Alerts,
        ledger: Ledger,
        metrics: Metrics,
        tracer: Tracer | None,
        down: Mapping[str, str],
    ) -> None:
        """`down` is kept up to date with each store that fails its check, and the cause."""
        self._down = down
        self._tokens = tokens
        self._tasks = tasks
        self._switches = switches
        self._alerts = alerts
        self._ledger = ledger
        self._metrics = metrics
        self._tracer = tracer
        self._in_flight = 0
        self.draining = False
        metrics.in_flight.set_function(lambda: self._in_flight)

    def agent_of(self, policy: Policy, token: str | None) -> tuple[Agent, str | None]:
        """The token's agent, and the task that the token is bound to."""
        name, task = self._tokens.agent(token)
        if (agent := policy.agents.get(name)) is None:
            raise Refusal(Code.ERR701, "The token's agent is not in the policy.", reason=name)
        return self._switches.standing(agent), task

    def identify_agent(self, call: Call) -> None:
        record = call.record
        call.agent, bound_to = self.agent_of(call.policy, call.token)
        record.agent, record.level = call.agent.name, call.agent.level
        call.join(self._tasks.of_call(call, bound_to))
        self._switches.require_not_stopped(call.agent.name)
        if call.malformed:
            raise Refusal(Code.ERR721, call.malformed)
        for cause in self._down.values():
            raise Unavailable(cause)

    def identify_operator(self, call: Call, *roles: Role) -> Operator:
        operator = self._tokens.operator(call.token)
        call.record.operator = operator.name
        operator.require(*roles)
        return operator

    async def handle(
        self, call: Call, kind: Kind, steps: Callable[[Call], Awaitable[bytes]]
    ) -> Outcome:
        """Run the steps. Whatever happens in them, no result leaves without a durable record."""
        if self._tracer and not call.traceparent:
            call.traceparent = TraceParent.new()
        call.open_record(kind)
        result: bytes | Refusal
        if self.draining or self._in_flight >= call.policy.limits.max_calls_in_flight:
            result = unavailable("the gateway is stopping" if self.draining else "overloaded")
        elif "ledger" in self._down:
            result = unavailable(self._down["ledger"])
        else:
            self._in_flight += 1
            call.crowded = self._in_flight > _CROWD
            try:
                result = await self._recorded(call, steps)
            finally:
                self._in_flight -= 1
        self._report(call, result)
        call.end()
        return Outcome(call, result)

    async def refuse(self, call: Call, refusal: Refusal) -> None:
        """Record a request that a door could not make a call of."""

        async def steps(_: Call) -> bytes:
            self.identify_agent(call)
            raise refusal

        await self.handle(call, "call", steps)

    async def commit_action(self, call: Call, changes: Sequence[Change]) -> bool:
        """Write an operator's action and its record in one step, or neither."""
        duration_ms = round((time.monotonic() - call.started) * 1000, 3)
        record = replace(call.record, decision="allow", duration_ms=duration_ms)
        call.recorded = await self._ledger.commit(record.stored(), changes)
        return call.recorded

    async def drain(self, seconds: float) -> int:
        """Let calls finish, even those whose clients have left. Return how many did not."""
        self.draining = True
        deadline = time.monotonic() + seconds
        while self._in_flight and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return self._in_flight

    async def _recorded(
        self, call: Call, steps: Callable[[Call], Awaitable[bytes]]
    ) -> bytes | Refusal:
        result: bytes | Refusal
        try:
            result = await steps(call)
        except Exception as error:
            result = _as_refusal(call, error)
        record = call.record
        record.decision = "allow"
        if record.kind == "call":
            record.tool = tool_label(call)
        if isinstance(result, Refusal):
            code = result.code
            record.decision = "hold" if code in _HOLDS else "allow" if code in _ALLOWED else "deny"
            record.code, record.alert = code.name, result.alert
            record.rule, record.reason = result.rule, result.reason
            if "tool_body" not in result.members:
                record.delivered = None
            if result.alert:
                call.changes += await self._alerts.announcing(call, code)
        record.duration_ms = round((time.monotonic() - call.started) * 1000, 3)
        if call.recorded:
            return result
        try:
            await (call.commit or self._ledger.commit)(record.stored(), call.changes)
        except Exception as error:
            return _as_refusal(call, error)
        return result

    def _report(self, call: Call, result: bytes | Refusal) -> None:
        record, metrics = call.record, self._metrics
        code = "ok" if isinstance(result, bytes) else result.code.name
        if record.kind == "call":
            tool = call.name if call.name in call.policy.tools else "(unregistered)"
            metrics.count_call(tool, code, time.monotonic() - call.started)
        elif record.kind == "model":
            metrics.count_call(
                record.tool or "(unregistered)", code, time.monotonic() - call.started
            )
        if self._tracer and call.traceparent:
            self._tracer.report(record, call.traceparent, code, time.monotonic() - call.started)
        for rule in record.shadow or ():
            metrics.shadow_matches.labels(rule).inc()
        if record.alert:
            metrics.alerts.labels(record.code).inc()
        if isinstance(result, Refusal):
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


def tool_label(call: Call) -> str:
    """A name that is not registered is the caller's own text, and may hold anything."""
    if call.name in call.policy.tools:
        return call.name
    try:
        is_plain = len(call.name) <= _LONGEST_NAME and not call.policy.scanner.spans(call.name)
        return call.name.encode().decode() if is_plain else "(withheld)"
    except Exception:
        return "(withheld)"


def _as_refusal(call: Call, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        # Its traceback would tie the call's frames, and all their data, into a cycle.
        return error.with_traceback(None)
    if isinstance(error, Unavailable):
        return unavailable(str(error))
    log(logging.ERROR, "check_failed", error, call_id=call.id)
    return unavailable(f"a check failed with {type(error).__name__}")
