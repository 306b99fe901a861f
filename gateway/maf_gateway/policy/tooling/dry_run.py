"""Runs a test case through the pipeline, on stores of its own, with stubs for the upstreams."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from maf_gateway import jsondata, pipeline
from maf_gateway.admin.approvals import ApprovalService
from maf_gateway.admin.tasks import TaskService
from maf_gateway.api.models.adapters import ADAPTERS
from maf_gateway.audit.record import AuditRecord
from maf_gateway.bodies import parse_body
from maf_gateway.call import Call, Kind, Outcome, Sender
from maf_gateway.clock import ManualClock
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Decision, Refusal, SetupError
from maf_gateway.evaluator import Evaluator, Scope
from maf_gateway.findings import TraceEntry
from maf_gateway.inspection.finder import Finder
from maf_gateway.jsondata import Json
from maf_gateway.keys import Keyring
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.expressions import EvaluationError, Expression
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.model import CustomCheck, Policy
from maf_gateway.policy.tooling.cases import Case, CaseCall
from maf_gateway.stores import Stores
from maf_gateway.stores.opening import Locations, open_stores
from maf_gateway.tokens import Operator, Role, Tokens, UserClaims
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.custom_checks import CheckClient, Verdict
from maf_gateway.upstreams.request import build_request
from maf_gateway.upstreams.sandbox.command_line import build_command

TOKEN_S = 86400

_TASK = "test"
_NO_RESULT = "; no result was given, so pass --result, or add 'result' or 'results' to the case"


class CallResult(NamedTuple):
    spec: CaseCall
    result: bytes | Refusal
    records: list[AuditRecord]
    """The call's own record is last, after those of a skill's steps and of its holds."""
    trace: list[TraceEntry]

    @property
    def record(self) -> AuditRecord:
        return self.records[-1]


class OfflineGateway:
    """The pipeline with no ports and no upstreams. A subclass says what the tools answer."""

    def __init__(self, policy: Policy, stores: Stores, finder: Finder) -> None:
        self._people: dict[str, Operator] = {}
        self.policy, tokens = policy, Tokens(stores.keyring, self._people.get)
        self.env = Environment(lambda: policy, stores, tokens, finder, self.run, None)
        self.env.upstreams = self
        self.records: list[AuditRecord] = []
        """Of the calls that have ended, so an inner call's comes before its parent's."""

    async def run(self, call: Call, env: Environment) -> Outcome:
        outcome = await pipeline.run(call, env)
        self.records.append(call.record)
        return outcome

    async def authorize(self, call: Call) -> None:
        """No issuer is asked."""

    def sender(self, call: Call) -> Sender:
        if isinstance(runs := call.tool.runs, Endpoint):
            build_request(runs, call.arguments, call.framing, call.uploads)
        elif isinstance(runs, Program):
            build_command(runs, call.arguments)
        return partial(self.answer, call)

    async def answer(self, call: Call) -> Answer:
        raise NotImplementedError

    def call(self, kind: Kind, token: str, body: Json) -> Call:
        read_body = partial(parse_body, jsondata.encode(body), self.policy.limits)
        return Call(kind, "rest", self.policy, token, read_body, trace=[])

    async def decide(self, approval_id: str, person: str | None, *, approve: bool) -> Outcome:
        """As the call's user, for None. Claims are not recorded, so a person has those needed."""
        found = await self.env.approvals.get(approval_id)
        tool = found and self.policy.tools.get(found.approval.tool)
        if person is None and found and (user := found.approval.user):
            operator = Operator(user.id, frozenset(), user_id=user.id, confirms=True)
        else:
            name, listed = person or "", (tool and tool.spec.approvers) or ()
            operator = Operator(name, frozenset([Role.ADMIN]), user_id=f"operator {name}")
            if entry := next((entry for entry in listed if entry.wanted), None):
                operator = replace(operator, issuer=entry.issuer, claims=entry.wanted)
        self._people[token := f"operator {person!r} {approval_id}"] = operator
        call = self.call(Kind.ACTION, token, {})
        return await ApprovalService(self.env).decide(call, approval_id, approve=approve)


@asynccontextmanager
async def temporary_stores(clock: ManualClock) -> AsyncIterator[Stores]:
    with TemporaryDirectory() as folder:
        at, keyring = Locations(Path(folder)), Keyring(secrets.token_hex(16))
        async with open_stores(at, keyring, clock) as stores:
            yield stores


@contextmanager
def finder_for(policy: Policy) -> Iterator[Finder]:
    with closing(Finder()) as finder:
        finder.prepare(policy)
        yield finder


async def run_case(policy: Policy, finder: Finder, case: Case) -> list[CallResult]:
    """Runs each earlier call `times` times, and then the case's own. The clock is frozen."""
    async with temporary_stores(ManualClock()) as stores:
        run = _DryRun(policy, stores, finder)
        await run.open_task(case)
        specs = (*(one for one in case.earlier for _ in range(one.times)), case)
        try:
            return [await run.perform(spec, spec.agent or case.agent) for spec in specs]
        finally:
            await run.env.custom_checks.close()


class _StubEvaluator(Evaluator):
    """A case that gives no result says nothing of its shape: it is null, or else has no fields."""

    result_given = True

    def broken_keyword(self, schema: Schema, result: Json, size: int) -> str | None:
        is_given = self.result_given or result is not None
        return super().broken_keyword(schema, result, size) if is_given else None

    def evaluate(self, expression: Expression, scope: Scope, budget: Budget) -> Any:
        try:
            return expression.evaluate(scope, budget)
        except EvaluationError:
            if self.result_given or scope.get("result", {}) is not None:
                raise
        try:
            return expression.evaluate({**scope, "result": {}}, budget)
        except EvaluationError as error:
            hint = _NO_RESULT if "result" in expression.variables else ""
            raise EvaluationError(f"{error}{hint}") from None


class _StubChecks(CheckClient):
    """A check is really asked, unless the case gives its answer."""

    answers: Mapping[str, Decision]

    async def ask(
        self, check: CustomCheck, question: bytes, call_id: str, proxy: Proxy | None
    ) -> Verdict:
        if decision := self.answers.get(check.spec.name):
            return Verdict(decision)
        return await super().ask(check, question, call_id, proxy)


class _DryRun(OfflineGateway):
    def __init__(self, policy: Policy, stores: Stores, finder: Finder) -> None:
        super().__init__(policy, stores, finder)
        self.env.evaluator = self._evaluator = _StubEvaluator()
        self._answers: dict[str, Json] = {}
        self._prompt = b""
        self._user: UserClaims | None = None
        self.env.custom_checks = self._checks = _StubChecks()

    async def answer(self, call: Call) -> Answer:
        if call.kind is Kind.MODEL:
            self._prompt = jsondata.encode(call.arguments)
            return Answer(200, value={"choices": [], "content": []})
        self._evaluator.result_given = call.name in self._answers
        return Answer(200, jsondata.encode(self._answers.get(call.name)))

    async def open_task(self, case: Case) -> None:
        opening = {"agents": [*self.policy.agents][:1], "task_id": _TASK, "request": case.request}
        opening["writes"] = case.writes
        if case.user:
            opening["user"], self._user = dict(case.user), UserClaims(**dict(case.user))
        token = self.env.tokens.for_operator("orchestrator", Role.ORCHESTRATOR, TOKEN_S)
        opened = await TaskService(self.env).open_task(self.call(Kind.ACTION, token, opening))
        _require_done(opened, f"open '{case.name}'")

    async def perform(self, spec: CaseCall, agent: str) -> CallResult:
        self.records, self._answers, self._checks.answers = [], spec.answers(), spec.checks
        token = self.env.tokens.for_agent(agent, TOKEN_S, _TASK, self._user)
        # With a key of its own, a call that equals an earlier one is not a retry of it.
        key = secrets.token_hex(8)
        while True:
            call = self._call_for(spec, token)
            call.idempotency_key = key
            result = (await self.env.run(call)).result
            if not (spec.approved and isinstance(result, Refusal) and result.code is Code.ERR751):
                if call.shared_claim and call.answer:
                    await self.env.ledger.commit(None, [self.env.approvals.forgetting_run(call)])
                # What matters about a model call is what the model was shown.
                result = self._prompt if spec.model and isinstance(result, bytes) else result
                return CallResult(spec, result, self.records, call.trace or [])
            await self._approve(result.members["approval_id"])

    def _call_for(self, spec: CaseCall, token: str) -> Call:
        if spec.target is not None:
            return self.call(Kind.HANDOFF, token, {"target": spec.target, "payload": spec.payload})
        if spec.model is not None:
            request = {"model": spec.model, "messages": [{"role": "user", "content": spec.prompt}]}
            call = self.call(Kind.MODEL, token, request | spec.arguments)
            model = self.policy.models.get(spec.model)
            is_messages = model and model.spec.api == "anthropic"
            call.read_prompt = ADAPTERS["v1/messages" if is_messages else "chat/completions"]
        else:
            call = self.call(Kind.TOOL, token, spec.arguments)
            call.name = spec.tool or ""
        return call

    async def _approve(self, approval_id: str) -> None:
        approval = (await self.env.approvals.require(approval_id)).approval
        tool, user = self.policy.tools[approval.tool].spec, approval.user
        people: list[str | None] = [None] if user and tool.self_approval == "confirm" else []
        listed, own = tool.approvers or (), user and tool.self_approval != "by_role" and user.id
        people += [one.name for one in listed if (one.name or "").strip() and one.name != own]
        people += [f"approver {n + 1}" for n in range(tool.approvals_required)]
        for name in people[: tool.approvals_required]:
            decided = await self.decide(approval_id, name, approve=True)
            _require_done(decided, f"approve a call of {tool.name}")


def _require_done(outcome: Outcome, what: str) -> None:
    if isinstance(outcome.result, Refusal):
        raise SetupError(f"Cannot {what}: {outcome.result.detail}")
