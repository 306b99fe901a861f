"""Plays a case through a real gateway, on stores of its own, with stand-ins for the tools."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from maf_gateway import jsondata
from maf_gateway.audit.record import AuditRecord
from maf_gateway.call import Call, Outcome, parse_body
from maf_gateway.controls.finder import Finder
from maf_gateway.errors import Code, Refusal, SetupError
from maf_gateway.gateway import Gateway
from maf_gateway.jsondata import Json
from maf_gateway.keys import Keyring
from maf_gateway.pipeline.dispatch import Dispatch, Sender
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.model import Tool
from maf_gateway.policy.tooling.cases import Act, Case
from maf_gateway.policy.tooling.source_map import SourceMap
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.state.claims import ClaimAttempt
from maf_gateway.stores.opening import Locations, open_stores
from maf_gateway.tokens import Role
from maf_gateway.trace_context import TraceParent
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.request import build_request
from maf_gateway.upstreams.sandbox.command_line import build_command
from maf_gateway.upstreams.sandbox.local import LocalUpstream

_TASK = "dry_run"
_TOKEN_S = 3600


class Played(NamedTuple):
    act: Act
    result: bytes | Refusal
    records: list[AuditRecord]
    """The act's own is the last. Before it are those of a skill's steps, and of its holds."""

    @property
    def record(self) -> AuditRecord:
        return self.records[-1]


def require_sendable(tool: Tool, arguments: Json) -> None:
    if isinstance(tool.runs, Endpoint):
        build_request(tool.runs, arguments)
    elif isinstance(tool.runs, Program):
        build_command(tool.runs, arguments)


@dataclass(frozen=True)
class _StandIns(Dispatch):
    answers: Mapping[str, Json] = field(kw_only=True)

    def sender(self, call: Call) -> Sender:
        require_sendable(call.tool, call.arguments)
        return partial(self._answer, call.name)

    async def _answer(self, tool: str, _: ClaimAttempt | None) -> Answer:
        if tool in self.answers:
            return Answer(200, jsondata.encode(self.answers[tool]))
        return Answer(200, resolved=True)


@dataclass(frozen=True)
class _Listener:
    records: list[AuditRecord]

    def report(self, record: AuditRecord, trace: TraceParent, code: str, seconds: float) -> None:
        self.records.append(record)

    def close(self) -> None:
        self.records.clear()


@dataclass(frozen=True)
class DryRun:
    policies: PolicyWatcher
    finder: Finder
    upstreams: tuple[HttpUpstream, LocalUpstream, McpUpstream]

    async def play(self, case: Case) -> list[Played]:
        """Every earlier act, as often as it says, and then the case's own."""
        records, answers = list[AuditRecord](), dict[str, Json]()
        with TemporaryDirectory() as folder:
            opening = open_stores(Locations(Path(folder)), Keyring(secrets.token_hex(16)))
            async with opening as stores:
                stand_ins = partial(_StandIns, answers=answers)
                gateway = Gateway(
                    self.policies,
                    stores,
                    self.finder,
                    self.upstreams,
                    _Listener(records),
                    stand_ins,
                )
                scene = _Scene(gateway, records)
                await scene.open_task(case)
                played = []
                for act in (*(one for one in case.earlier for _ in range(one.times)), case):
                    records.clear()
                    answers.clear()
                    answers.update(act.answers())
                    result = await scene.perform(act, act.agent or case.agent)
                    played.append(Played(act, result, list(records)))
                return played


@dataclass(frozen=True)
class _Scene:
    gateway: Gateway
    records: list[AuditRecord]

    async def open_task(self, case: Case) -> None:
        agents = list(self.gateway.policies.current.agents)[:1]
        opening = {"agents": agents, "task_id": _TASK, "request": case.request}
        call = self._call(self._operator("orchestrator", Role.ORCHESTRATOR), opening)
        _require_done(await self.gateway.task_control.open_task(call), f"open '{case.name}'")

    async def perform(self, act: Act, agent: str) -> bytes | Refusal:
        token = self.gateway.tokens.for_agent(agent, _TOKEN_S, _TASK)
        if act.tool is None:
            message = self._call(token, {"target": act.target, "payload": act.payload})
            return (await self.gateway.messages.run(message)).result
        # With a key of its own, an act that equals an earlier one is no retry of it.
        key = secrets.token_hex(8)
        while True:
            call = self._call(token, act.arguments)
            call.name, call.idempotency_key = act.tool, key
            result = (await self.gateway.tool_calls.run(call)).result
            if not (act.approved and isinstance(result, Refusal) and result.code is Code.ERR751):
                return result
            await self._approve(result.members["approval_id"])

    async def _approve(self, approval_id: str) -> None:
        held = next(record for record in self.records if record.approval_id == approval_id)
        tool = self.gateway.policies.current.tools[str(held.tool)].spec
        names = tool.approvers or [f"approver {n + 1}" for n in range(tool.approvals_required)]
        for name in names[: tool.approvals_required]:
            call = self._call(self._operator(name, Role.APPROVER), {})
            decided = await self.gateway.decisions.decide(call, approval_id, approve=True)
            _require_done(decided, f"approve a call of {tool.name}")

    def _operator(self, name: str, role: Role) -> str:
        return self.gateway.tokens.for_operator(name, role, _TOKEN_S)

    def _call(self, token: str, body: Json) -> Call:
        policy = self.gateway.policies.current
        return Call(
            "rest", policy, token, partial(parse_body, jsondata.encode(body), policy.limits)
        )


def _require_done(outcome: Outcome, what: str) -> None:
    if isinstance(outcome.result, Refusal):
        raise SetupError(f"Cannot {what}: {outcome.result.detail}")


@asynccontextmanager
async def dry_running(written: SourceMap) -> AsyncIterator[DryRun]:
    async with AsyncExitStack() as stack:
        finder, decoder = Finder(), Decoder()
        stack.callback(finder.close)
        http, local = HttpUpstream(decoder), LocalUpstream(decoder, [])
        stack.push_async_callback(http.close)
        policies = PolicyWatcher(written.path, finder.prepare, lambda _: written.policy)
        yield DryRun(policies, finder, (http, local, McpUpstream(http, local, decoder)))
