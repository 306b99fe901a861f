"""Takes recorded calls through the pipeline again, under another policy and the audit's clock."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from maf_gateway.admin import approved_runs
from maf_gateway.admin.approvals import ApprovalService
from maf_gateway.admin.kill_switches import KillSwitchService
from maf_gateway.audit.record import AuditRecord
from maf_gateway.call import APPROVED_RUN_API, INNER_APIS, Call, Kind, Outcome, Sender
from maf_gateway.checks.task import close_task
from maf_gateway.clock import ManualClock
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Decision, Refusal
from maf_gateway.inspection.finder import Finder
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy
from maf_gateway.policy.schema.spec import Encoding
from maf_gateway.policy.tooling.dry_run import TOKEN_S, OfflineGateway, temporary_stores
from maf_gateway.policy.tooling.simulation import masked
from maf_gateway.policy.tooling.simulation.approvals import UnsureApprovals
from maf_gateway.policy.tooling.simulation.breaker import UnsureBreaker
from maf_gateway.policy.tooling.simulation.evaluator import MaskedEvaluator
from maf_gateway.policy.tooling.simulation.placeholders import (
    RecordedPlaceholders,
    RecordedRoundTrips,
)
from maf_gateway.policy.tooling.simulation.recorded import (
    Recorded,
    RecordedChecks,
    RecordedInspector,
    RecordedPrompt,
    answer_in,
    was_answered,
)
from maf_gateway.policy.tooling.simulation.stores import BoundedFastState, Doubts, MemoryLedger
from maf_gateway.policy.tooling.simulation.traffic import Traffic, admitted
from maf_gateway.policy.tooling.simulation.trust import RecordedTrust
from maf_gateway.principal import Task, owner_of
from maf_gateway.state.approvals import Approval
from maf_gateway.state.kill_switches import setting
from maf_gateway.stores import Stores
from maf_gateway.tokens import Role, UserClaims
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.request import Framing

MALFORMED = {code.name for code in (Code.ERR721, Code.ERR723, Code.ERR732, Code.ERR753)}
"""The audit does not keep what was wrong with these, so they are taken to be refused again."""

_ENCODINGS: dict[str | None, Encoding] = {"form": "form", "multipart": "multipart"}
_KINDS = {"call": Kind.TOOL, "model": Kind.MODEL, "message": Kind.HANDOFF}
_CALLS_A_SWEEP = 10_000


class Ruling(NamedTuple):
    decision: Decision
    cause: str
    sure: bool
    code: str | None


class Simulator(OfflineGateway):
    def __init__(
        self, policy: Policy, low: Stores, high: Stores, clock: ManualClock, traffic: Traffic
    ) -> None:
        doubts = self.doubts = Doubts()
        self.ledger = MemoryLedger(low, doubts)
        self._fast = BoundedFastState(low.fast, high.fast, doubts)
        # Names are not looked for again: the audit has those that were found.
        policy = replace(policy, ner_models={})
        super().__init__(policy, replace(low, ledger=self.ledger, fast=self._fast), Finder())
        env = self.env
        env.evaluator = MaskedEvaluator(doubts)
        env.inspector = RecordedInspector(Finder(), env.vault, low.fingerprints, self._recorded)
        env.trusted_values = RecordedTrust(env.stores, doubts, self._recorded)
        env.round_trips = RecordedRoundTrips(low, doubts, self._recorded)
        env.placeholders = RecordedPlaceholders(low, doubts, self._recorded)
        env.custom_checks = RecordedChecks(doubts, self._recorded)
        env.breaker = self._breaker = UnsureBreaker(env, doubts)
        env.approvals = self._approvals = UnsureApprovals(env, doubts)
        env.users.verify = _as_recorded
        self._clock, self._traffic, self._calls = clock, traffic, 0
        self._token = lru_cache(4096)(env.tokens.for_agent)
        self._matched: dict[str, Recorded] = {}
        self.approvals: dict[str, str] = {}
        """For each recorded approval, the one that the simulation asked for in its place."""
        self._to_run: dict[str, AuditRecord] = {}
        """The held calls that this policy runs after approval, and the recorded one did not."""

    async def reset(self, record: AuditRecord) -> None:
        """Forgets the ledger and the record's agent, and moves on to the record's time."""
        self._clock.now = admitted(record)
        self.doubts.clear()
        self.ledger.entries.clear()
        self._breaker.restore(record.agent or "")
        await self.env.kill_switches.refresh()

    async def act(self, record: AuditRecord) -> None:
        """Repeats what an operator or orchestrator did, where it bears on later calls."""
        env, agent = self.env, record.agent or ""
        self._clock.now = admitted(record)
        self.doubts.clear()
        if record.action in ("approve", "reject") and record.approval_id in self.approvals:
            asked, person = self.approvals[record.approval_id], record.operator or ""
            # On the agents' port, it is an orchestrator that passes on the user's answer.
            by_user = person == record.user or record.door == "rest"
            await self.decide(
                asked, None if by_user else person, approve=record.action == "approve"
            )
            if await self.queued(record) and (held := self._to_run.pop(asked, None)):
                await self.judge(_as_run(held, record))
        elif record.action == "withdraw" and record.approval_id in self.approvals:
            call = self._call_by_agent(Kind.ACTION, record, {})
            await ApprovalService(env).withdraw(call, self.approvals[record.approval_id])
        elif record.action == "open_task" and (task := self.task_of(record)):
            opening = record.arguments
            request = opening if masked.is_lost(opening) else opening.get("request")
            await env.trusted_values.note_request(self.policy, task, request)
            if record.writes is not None:
                await env.scopes.state(task, record.writes)
        elif record.action == "narrow_scope" and (task := self.task_of(record)):
            with suppress(Refusal):
                await env.scopes.narrow(task, agent, record.writes or ())
        elif record.action == "widen_scope" and (task := self.task_of(record)):
            # The task may have opened before the oldest record.
            with suppress(Refusal):
                await env.scopes.widen(task, record.writes or ())
        elif record.action == "close_task" and (task := self.task_of(record)):
            await close_task(env, task)
        elif record.action == "restore":
            self._breaker.restore(agent)
            call = self.call(Kind.ACTION, env.tokens.for_operator("-", Role.ADMIN, TOKEN_S), {})
            await KillSwitchService(env).run(call, "agents", agent, "restore")
        elif record.action == "demote" and not record.concerns:
            # Its autonomy lapsed. The breaker works out every other demotion afresh.
            await self.ledger.commit(None, [setting("demoted", agent, "gateway")])
            await env.kill_switches.refresh()

    async def queued(self, record: AuditRecord) -> Approval | None:
        """The simulation's approval in place of the record's, if its call waits to be run."""
        return await approved_runs.queued(
            self.env, self.approvals.get(record.approval_id or "", "")
        )

    async def judge(self, record: AuditRecord) -> Ruling:
        """A call that waited for its approval then, and would again, counts as held."""
        self._clock.now, waited = admitted(record), None
        self.doubts.clear()
        ends_at = record.time.timestamp() + (record.duration_ms or 0) / 1000
        await self._fast.begin_call(self._clock.now, ends_at)
        while True:
            self.records, call = [], await self._call_for(record)
            self._matched = {call.id: self._with_run(record)}
            self._breaker.begin(call, record.agent or "")
            outcome = await self.run(call, self.env)
            ruling = self._ruling(call, outcome.result)
            await self._conclude(outcome)
            if not (ruling.code == Code.ERR751.name and await self._approved_then(record)):
                break
            waited = ruling
        if not ruling.sure and "hold" in (ruling.decision, *self.doubts):
            await self._approvals.may_be_pending(self.policy, call.owner)
        self.ledger.end_call()
        await self._fast.end_call()
        self._calls += 1
        if self._calls % _CALLS_A_SWEEP == 0:
            self.ledger.sweep()
            while await self._fast.sweep():
                pass
        return (
            waited._replace(sure=ruling.sure) if waited and ruling.decision == "allow" else ruling
        )

    def task_of(self, record: AuditRecord) -> Task | None:
        user = _user_in(record)
        user_key = self.env.users.key_of(user.id) if user else None
        owner = None if record.task_shared else owner_of(record.agent or "", user_key)
        return self.env.tasks.named(_task_id(record.task), owner) if record.task else None

    async def run(self, call: Call, env: Environment) -> Outcome:
        if call.parent:
            await self._match(call, call.parent)
        return await super().run(call, env)

    def sender(self, call: Call) -> Sender:
        if not masked.is_hidden(call.arguments):
            return super().sender(call)
        if (asked := self._recorded(call.id).asked) and asked.code == Code.ERR722.name:
            self.doubts.add("the input schema", "deny")
        return partial(self.answer, call)

    async def answer(self, call: Call) -> Answer:
        self._fast.sending()
        ran = self._recorded(call.id).ran
        if ran is None and (call.kind is Kind.MODEL or call.tool.name in self._traffic.failing):
            self.doubts.add(f"what '{call.name}' would answer", "allow")
        return answer_in(ran)

    async def _conclude(self, outcome: Outcome) -> None:
        """A run also ends once a repeat has made its call, since the gateway would replay that."""
        call = outcome.call
        if call.stored_caller:
            await approved_runs.conclude(self.env, call.stored_caller.approval_id, outcome)
        elif call.shared_claim and call.answer:
            await approved_runs.conclude(self.env, call.shared_claim.approval_id, outcome)

    def _recorded(self, call_id: str) -> Recorded:
        return self._matched.get(call_id) or Recorded()

    def _with_run(self, record: AuditRecord) -> Recorded:
        if was_answered(record) or not record.approval_id:
            return Recorded(record, record if was_answered(record) else None)
        return Recorded(record, self._traffic.approved_run(record.approval_id))

    async def _match(self, call: Call, parent: Call) -> None:
        """Finds the record of a step, a snapshot or a lookup that had these very arguments."""
        asked, ran = self._recorded(parent.id)
        taken = {found.asked.call_id for found in self._matched.values() if found.asked}
        wanted = INNER_APIS[call.kind], call.name, (await call.body()).value
        for inner in self._traffic.within(outer.call_id) if (outer := ran or asked) else ():
            if (inner.door, inner.tool, inner.arguments) == wanted and inner.call_id not in taken:
                self._matched[call.id] = self._with_run(inner)
                if outer is asked:
                    self._clock.now = max(self._clock.now, admitted(inner))
                return

    async def _approved_then(self, record: AuditRecord) -> bool:
        """Lets the people who decided on the recorded call decide on the one that is now held."""
        held = next(part for part in self.records if part.code == Code.ERR751.name)
        assert held.approval_id
        # This is no recorded run, but one that the policy adds, so nobody decided on its holds.
        run_by_gateway = self._traffic.run_by_gateway
        if record.door == APPROVED_RUN_API and record.approval_id not in run_by_gateway:
            return False
        for part in self._traffic.nested(record):
            if part.approval_id and part.code == Code.ERR751.name:
                self.approvals[part.approval_id] = held.approval_id
                is_run = self.policy.tools[record.tool or ""].runs_after_approval
                if is_run and part.approval_id not in run_by_gateway:
                    self._to_run[held.approval_id] = record
        asked = self._recorded(held.call_id).asked
        # A call that waited for its approval ended after it was given.
        waited = asked and asked.approval_id not in self.approvals
        people = (asked and waited and asked.approvers) or ()
        names = (None if name == record.user else name for name in people)
        decided = [await self.decide(held.approval_id, name, approve=True) for name in names]
        return any(isinstance(outcome.result, bytes) for outcome in decided)

    def _call_by_agent(self, kind: Kind, record: AuditRecord, body: Json) -> Call:
        task_id = record.task and _task_id(record.task)
        user = _user_in(record)
        bound = (task_id, user) if record.task_shared else ()
        call = self.call(kind, self._token(record.agent, 365 * TOKEN_S, *bound), body)
        call.user_token = user.id if user else None
        call.task_id = task_id
        return call

    async def _call_for(self, record: AuditRecord) -> Call:
        if record.door == APPROVED_RUN_API and (approval := await self.queued(record)):
            return await approved_runs.call_for(self.env, approval)
        kind = _KINDS[record.kind]
        body = masked.LOST if masked.is_lost(record.arguments) else record.arguments
        if kind is Kind.HANDOFF and body is masked.LOST:
            body = {"target": record.target, "payload": body}
        if kind is Kind.TOOL and isinstance(body, dict):
            body = masked.with_files(body)
        call = self._call_by_agent(kind, record, body)
        call.name = record.tool or ""
        # An older record does not say whether its call had a key. Each is then a new call.
        key = record.key_fingerprint
        call.idempotency_key = record.call_id if key is msgspec.UNSET else key
        if record.door == "proxy":
            call.framing = Framing(_ENCODINGS.get(record.encoding))
        call.read_prompt = partial(RecordedPrompt, record)
        call.malformed = "It was malformed." if record.code in MALFORMED else None
        return call

    def _ruling(self, call: Call, result: bytes | Refusal) -> Ruling:
        refused = next((record for record in self.records if record.code), call.record)
        decision = result.code.decision if isinstance(result, Refusal) else "allow"
        others = {other: cause for other, cause in self.doubts.items() if other != decision}
        # Deny beats hold, within the checks of one request.
        if refused is call.record and call.attempt is None and decision == "deny" and not call.sent:
            others.pop("hold", None)
        if others:
            return Ruling(decision, next(iter(others.values())), False, call.record.code)
        return Ruling(
            decision, "" if decision == "allow" else cause_of(refused), True, call.record.code
        )


def cause_of(record: AuditRecord) -> str:
    if record.rule:
        return f"the {'check' if record.rule in (record.checks or ()) else 'rule'} '{record.rule}'"
    return record.reason or (Code[record.code].title.lower() if record.code else "an approval")


def _as_run(held: AuditRecord, approving: AuditRecord) -> AuditRecord:
    """The held call, as the gateway would have made it at the moment of its approval."""
    return msgspec.structs.replace(
        held,
        door=APPROVED_RUN_API,
        approval_id=approving.approval_id,
        time=approving.time,
        admitted_ms=None,
        duration_ms=None,
    )


def _task_id(label: str) -> str:
    """A label may be a placeholder, which is no valid id."""
    return hashlib.blake2s(label.encode()).hexdigest()


@asynccontextmanager
async def simulating(policy: Policy) -> AsyncIterator[tuple[Simulator, Traffic]]:
    clock = ManualClock()
    async with temporary_stores(clock) as low, temporary_stores(clock) as high:
        with closing(Traffic()) as traffic:
            yield Simulator(policy, low, high, clock, traffic), traffic


@lru_cache(maxsize=4096)
def _stated(user_id: str) -> UserClaims:
    return UserClaims(user_id, {})


def _user_in(record: AuditRecord) -> UserClaims | None:
    """The stand-in for a personal id looks like a placeholder, and so counts as personal too."""
    if record.user is None:
        return None
    return _stated(f"<{record.user_key}>" if record.user_key else record.user)


async def _as_recorded(user_id: str) -> UserClaims:
    return _stated(user_id)
