"""Hands a call to whatever runs its tool."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from maf_gateway import jsondata
from maf_gateway.call import Call, Task
from maf_gateway.controls import limits
from maf_gateway.errors import Unavailable
from maf_gateway.pipeline.pins import Pins
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.state.claims import ClaimAttempt, outcome_unknown
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.state.tasks import Tasks
from maf_gateway.state.workspaces import Workspaces
from maf_gateway.stores.fast import FastState, Kind, Quota
from maf_gateway.stores.ledger import Ledger
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.request import Request, build_request
from maf_gateway.upstreams.sandbox.command_line import build_command
from maf_gateway.upstreams.sandbox.egress import Egress
from maf_gateway.upstreams.sandbox.local import LocalUpstream
from maf_gateway.upstreams.sandbox.run import Run

Sender = Callable[[ClaimAttempt | None], Awaitable[Answer]]

_TURN_POLL_S = 0.05
_WATCH_S = 0.25


async def send(call: Call, sender: Sender, turn: ClaimAttempt | None) -> Answer:
    await call.keep_step()
    call.record.sent = not call.tool.is_skill
    answer = await sender(turn)
    call.record.sent &= answer.was_sent
    call.record.tool_status = answer.status or None
    if turn:
        turn.answer = answer
    return answer


def require_known_outcome(call: Call, turn: ClaimAttempt | None, answer: Answer) -> Answer:
    if turn and turn.is_unknown(answer, call.tool.idempotent):
        raise outcome_unknown(call.id, alert=True)
    return answer


@dataclass(frozen=True)
class Dispatch:
    http: HttpUpstream
    local: LocalUpstream
    mcp: McpUpstream
    pins: Pins
    workspaces: Workspaces
    switches: KillSwitches
    tasks: Tasks
    policies: PolicyWatcher
    fast: FastState
    ledger: Ledger

    def sender(self, call: Call) -> Sender:
        """Refuses arguments that cannot be sent, before any approval or quota is spent on them."""
        runs = call.tool.runs
        if isinstance(runs, Endpoint):
            return partial(self._request, call, build_request(runs, call.arguments, call.framing))
        if isinstance(runs, McpTool):
            return partial(self._ask_server, call, runs)
        assert isinstance(runs, Program)
        self.local.require_sandbox(call.policy)
        return partial(self._execute, call, runs, build_command(runs, call.arguments))

    def _request(
        self, call: Call, request: Request, turn: ClaimAttempt | None
    ) -> Awaitable[Answer]:
        if turn:
            request.headers["Idempotency-Key"] = turn.upstream_key
        if call.traceparent:
            request.headers["traceparent"] = call.traceparent.child(call.id)
        request.reads_failures, request.on_event = call.framing is not None, call.on_event
        return self.http.send(call.policy, call.tool, request)

    async def _ask_server(self, call: Call, pinned: McpTool, turn: ClaimAttempt | None) -> Answer:
        meta = {"idempotency-key": turn.upstream_key} if turn else {}
        if call.traceparent:
            meta["traceparent"] = call.traceparent.child(call.id)
        answer = await self.mcp.send(
            call.policy, call.tool, pinned, call.arguments, meta, call.on_progress
        )
        if answer.error is TransportError.CHANGED:
            with suppress(Unavailable):
                await self.pins.disable(call.policy, call.tool.name, pinned)
        return answer

    async def _execute(
        self, call: Call, program: Program, command: list[str], _: ClaimAttempt | None
    ) -> Answer:
        tool, call.record.local = call.tool, True
        stdin, egress = jsondata.encode(call.arguments), Egress(tool.name, program.hosts)
        keep = call.task is not None and tool.effect != "read"
        run = Run(program, command, stdin, b"", keep, tool.max_result_bytes, egress)
        try:
            if call.task and keep:
                return await self._change_workspace(call, call.task, run)
            if call.task:
                run.archive = (await self.workspaces.load(call.task)).archive
            return await self._run(call, run, tool.timeout_s)
        except Unavailable:
            # Whether the workspace was saved is then as unknown as a dropped connection's effect.
            return Answer(error=TransportError.CUT_OFF if run.started else TransportError.BUSY)
        finally:
            call.record.hosts = sorted(egress.reached) or None

    def workspace_turn(self, call: Call) -> AbstractAsyncContextManager[None]:
        """One change at a time. The lease makes others wait; the ledger keeps it safe."""
        changes_it = isinstance(call.tool.runs, Program) and call.tool.effect != "read"
        return self._leased(call, call.task) if changes_it and call.task else nullcontext()

    @asynccontextmanager
    async def _leased(self, call: Call, task: Task) -> AsyncIterator[None]:
        lease = [Quota(task.state("workspace"), Kind.LEASE, 1, call.tool.longest_s)]
        deadline = time.monotonic() + call.tool.timeout_s
        while (taken := await self.fast.take(lease)).refused is not None:
            if time.monotonic() >= deadline:
                raise limits.over_concurrency()
            await asyncio.sleep(_TURN_POLL_S)
        try:
            yield
        finally:
            with suppress(Unavailable):
                await self.fast.give_back(taken.ticket, lease)

    async def _change_workspace(self, call: Call, task: Task, run: Run) -> Answer:
        old = await self.workspaces.load(task)
        run.archive = old.archive
        answer = await self._run(call, run, call.tool.timeout_s)
        if answer.status == 200 and run.new_archive not in (None, old.archive):
            saving = self.workspaces.saving(call, task, old, run.new_archive or b"")
            if not await self.ledger.commit(None, saving):
                return Answer(
                    error=TransportError.CUT_OFF if run.egress.reached else TransportError.ABORTED
                )
        return answer

    def _run(self, call: Call, run: Run, wait_s: float) -> Awaitable[Answer]:
        cut_off = partial(self._until_forbidden, call, run.program)
        return self.local.send(call.policy, call.tool, run, wait_s, cut_off)

    async def _until_forbidden(self, call: Call, program: Program) -> None:
        while True:
            await asyncio.sleep(_WATCH_S)
            tool = self.policies.current.tools.get(call.name)
            if not (tool and tool.spec.enabled) or self.switches.is_disabled(call.name):
                return
            if not (isinstance(tool.runs, Program) and tool.runs.hosts >= program.hosts):
                return
            # An undo is the operator's call, and runs for a stopped agent and a closed task.
            if not call.record.undoes and (
                self.switches.get("stopped", call.agent.name)
                or (call.task and await self.tasks.was_closed(call.task))
            ):
                return
