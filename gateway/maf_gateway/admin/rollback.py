"""Undoes a task's changes, newest first. Each undo is claimed, so running it again resumes it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection
from datetime import datetime
from functools import partial
from typing import Literal

import msgspec

from maf_gateway import jsondata
from maf_gateway.audit import history
from maf_gateway.audit.record import own_action
from maf_gateway.call import Call, Kind, Outcome
from maf_gateway.claim import undone_key
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.evaluator import metered
from maf_gateway.keys import Unreadable
from maf_gateway.policy.cel.cost import Budget, CostExceeded
from maf_gateway.policy.compile.expressions import EvaluationError
from maf_gateway.principal import Task, User, owner_of
from maf_gateway.state.claims import OpenCalls
from maf_gateway.state.workspaces import Workspaces
from maf_gateway.stores.ledger import Change
from maf_gateway.tokens import Role

_POLL_S = 0.1
_UNDONE_KEPT_S = 30 * 86400

Status = Literal["undone", "to_undo", "cannot_undo", "skipped", "failed", "not_reached"]
_Verdict = tuple[Status, str | None]


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    to: str | None = None
    agent: str | None = None
    user: str | None = None
    """An id, or what the audit has in its place. Empty for the task that has no user."""
    shared: bool = False
    skip: list[str] = []
    dry_run: bool = False


class StepReport(msgspec.Struct):
    call_id: str
    time: datetime
    agent: str | None
    tool: str | None
    status: Status
    reason: str | None


class Report(msgspec.Struct):
    status: Literal["complete", "partial", "stopped", "planned"]
    steps: list[StepReport]


class Rollback:
    def __init__(self, env: Environment) -> None:
        self.env, self.ledger, self.tasks = env, env.ledger, env.tasks
        self.open_calls = OpenCalls(env.ledger, env.stores.keyring)
        self.workspaces = Workspaces(env.ledger, env.stores.keyring)

    async def run(self, call: Call) -> Outcome:
        return await self.env.handler.handle(call, self._roll_back)

    async def compensate(self, call: Call, task: Task) -> Report:
        events = await history.of_task(self.ledger.backend, task.label)
        changed = {self._owner(event) for event in events if event.kind == "intent"}
        if changed and None not in changed:
            raise Refusal(Code.ERR772, "This is an agent's own task. An admin can roll it back.")
        return await self._undo_all(call, task, _Options())

    async def _roll_back(self, call: Call) -> bytes:
        call.record.action = "rollback"
        self.env.handler.identify_operator(call, Role.ADMIN)
        options = await call.body_as(_Options)
        task, event = await self._find_task(call.task_id or "", options)
        call.act_as(call.principal._replace(task=task))
        if not task.shared:
            record = call.record
            record.agent, record.user, record.user_key = event.agent, event.user, event.user_key
        return jsondata.encode(await self._undo_all(call, task, options))

    async def _find_task(self, task_id: str, options: _Options) -> tuple[Task, history.Event]:
        """An id names the task that tokens share, and also one of each owner's own."""
        events = await history.of_task(self.ledger.backend, self.tasks.named(task_id, None).label)
        events = [event for event in events if event.kind == "intent"] or events[:1]
        if options.agent is not None or options.shared:
            wanted = None if options.shared else options.agent
            events = [e for e in events if (None if e.task_shared else e.agent) == wanted]
        if (user := options.user) is not None:
            keys = (self.env.users.key_of(user), user) if user else (None,)
            events = [e for e in events if self._user_key(e) in keys or e.user == user]
        owners = {self._owner(event): _described(event) for event in events}
        if not owners:
            raise Refusal(Code.ERR772, "The audit has no such task.")
        if len(owners) > 1:
            names = ", ".join(sorted(owners.values()))
            detail = f"Several tasks have this id. Give 'agent', 'user' or 'shared': {names}."
            raise Refusal(Code.ERR773, detail)
        return self.tasks.named(task_id, next(iter(owners))), events[0]

    def _owner(self, event: history.Event) -> str | None:
        if event.task_shared or event.agent is None:
            return None
        return owner_of(event.agent, self._user_key(event))

    def _user_key(self, event: history.Event) -> str | None:
        return event.user_key or (event.user and self.env.users.key_of(event.user))

    async def _undo_all(self, call: Call, task: Task, options: _Options) -> Report:
        steps = await self._steps(call, task, options)
        _require_known(options.skip, [step.intent.call_id for step in steps])
        reports, stopped = [], False
        for step in reversed(steps):
            intent = step.intent
            verdict: _Verdict = ("not_reached", None)
            if intent.call_id in options.skip:
                verdict = ("skipped", None)
            elif not stopped:
                verdict = await self._undo(call, task, step, options.dry_run)
                # Undoing an older change before this one could leave the wrong state.
                stopped = verdict[0] == "failed"
            reports.append(
                StepReport(intent.call_id, intent.time, intent.agent, intent.tool, *verdict)
            )
        whole = all(report.status == "undone" for report in reports)
        report = Report("stopped" if stopped else "complete" if whole else "partial", reports)
        if options.dry_run:
            report.status = "planned"
        call.record.arguments, call.record.result = {"to": options.to}, report
        return report

    async def _steps(self, call: Call, task: Task, options: _Options) -> list[history.WriteCall]:
        """The writes after `options.to` that changed something. Waits for any that are running."""
        while True:
            events = await history.of_task(self.ledger.backend, task.label)
            named = partial(self.tasks.named, call.task_id or "")
            events = [event for event in events if named(self._owner(event)) == task]
            ids = [event.call_id for event in events]
            _require_known([options.to] if options.to else [], ids)
            kept = set(ids[: ids.index(options.to) + 1] if options.to else ())
            steps = [
                step
                for call_id, step in history.steps_in(events).items()
                if call_id not in kept and step.effect != "none"
            ]
            if not await self._waited_for(steps, events):
                return steps

    async def _waited_for(
        self, steps: list[history.WriteCall], events: list[history.Event]
    ) -> bool:
        """True if a step has ended since `events` were read, which makes them stale."""
        ended = {event.call_id for event in events if event.kind == "call"}
        for call_id in {step.intent.call_id for step in steps} - ended:
            while await self._state(call_id) == "running":  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
            latest = await history.of_call(self.ledger.backend, call_id)
            if latest and latest.kind == "call":
                return True
        return False

    async def _state(self, call_id: str) -> str | None:
        listed = await self.open_calls.get(call_id)
        return await self.open_calls.state(listed) if listed else None

    async def _undo(
        self, call: Call, task: Task, step: history.WriteCall, dry_run: bool
    ) -> _Verdict:
        verdict = await self._undo_effect(call, step, dry_run)
        restoring = await self.workspaces.restoring(call, task, step.intent.call_id)
        if restoring and dry_run and verdict[0] == "undone":
            return "to_undo", None
        if restoring and not dry_run and verdict[0] != "failed":
            record = own_action(
                call.policy.version, "restore_workspace", undoes=step.intent.call_id
            )
            record.operator, record.agent = call.record.operator, step.intent.agent
            record.user, record.user_key = step.intent.user, step.intent.user_key
            record.parent = call.id
            record.task, record.task_shared = task.label, task.shared
            if not await self.ledger.commit(record.stored(), restoring):
                return "failed", "a later change to the workspace has not been undone"
        if verdict[0] == "undone" and not dry_run:
            until = time.time() + _UNDONE_KEPT_S
            undone = map(undone_key, (step.intent.call_id, *step.skills))
            await self.ledger.commit(None, [Change.put(key, b"1", until) for key in undone])
        return verdict

    async def _undo_effect(self, call: Call, step: history.WriteCall, dry_run: bool) -> _Verdict:
        call_id, tool = step.intent.call_id, call.policy.tools.get(step.intent.tool or "")
        if step.undone or step.within_workspace:
            return "undone", None
        if tool is None or tool.rollback is None:
            return "cannot_undo", "the tool declares no rollback"
        if step.effect == "unsure":
            if await self._state(call_id) == "unknown":
                return "failed", "its outcome is unknown; resolve it, and run the rollback again"
            # Putting a snapshot back does no harm if the change never happened.
            if not (tool.idempotent and tool.rollback.reads("snapshot")):
                return "cannot_undo", "the tool failed, so nobody knows whether it acted"
        try:
            facts = await self.env.journal.facts(call_id)
        except Unreadable as error:
            return "failed", f"what its undo needs is unreadable: {error}"
        if facts is None:
            return "cannot_undo", "it is older than task.rollback_s, or than the tool's rollback"
        if not facts:
            return "cannot_undo", "what its undo needs was erased"
        budget = Budget(call.policy.limits.max_expression_cost)
        try:
            arguments = await metered(budget, tool.rollback.body, facts)
        except CostExceeded as error:
            return "cannot_undo", f"the rollback's arguments exceeded {error}"
        except EvaluationError as error:
            return "cannot_undo", f"the rollback's argument '{error}' cannot be worked out"
        if dry_run:
            return "to_undo", None
        undo = call.inner(Kind.UNDO, tool.rollback.tool, arguments)
        user = msgspec.convert(facts.get("user"), User | None)
        undo.principal = call.principal.on_behalf_of(step.intent.agent or "", user)
        undo.undoes, undo.pii.known = call_id, facts.get("seen", {})
        if not isinstance(result := (await self.env.run(undo)).result, Refusal):
            return "undone", None
        first = result.members.get("first_call_id", undo.id)
        return "failed", f"{result.code.name} ({result.code.title.lower()}) in call {first}"


def _described(event: history.Event) -> str:
    if event.task_shared:
        return "(shared)"
    return f"{event.agent} for {event.user}" if event.user else str(event.agent)


def _require_known(named: Collection[str], ids: Collection[str]) -> None:
    if not set(named) <= set(ids):
        raise Refusal(Code.ERR772, "'to' and 'skip' take the ids of this task's calls.")
