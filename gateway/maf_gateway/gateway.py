"""Puts a live gateway together from its parts."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from maf_gateway import pipeline
from maf_gateway.admin.approvals import ApprovalService
from maf_gateway.admin.approved_runs import RunQueue
from maf_gateway.admin.confirmations import ConfirmationService
from maf_gateway.admin.erasure.service import ErasureService
from maf_gateway.admin.kill_switches import KillSwitchService
from maf_gateway.admin.revocations import RevocationService
from maf_gateway.admin.rollback import Rollback
from maf_gateway.admin.scopes import ScopeService
from maf_gateway.admin.tasks import TaskService
from maf_gateway.admin.unknown_outcomes import UnknownOutcomes
from maf_gateway.admin.unmasking import UnmaskService
from maf_gateway.admission.tickets import Admission, Ticket
from maf_gateway.audit.spans import open_tracer
from maf_gateway.background import BackgroundJobs
from maf_gateway.call import Call
from maf_gateway.checks.authenticate import agent_named, authenticate, stated_user
from maf_gateway.dispatch import Dispatcher
from maf_gateway.environment import Environment
from maf_gateway.errors import Refusal, Unavailable
from maf_gateway.identity.issuers import Issuers
from maf_gateway.inspection.finder import Finder
from maf_gateway.keys import load_keyring
from maf_gateway.policy.model import Agent, Policy
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.state.claims.interruptions import BEAT_S
from maf_gateway.state.pins import Pins
from maf_gateway.stores.opening import Locations, open_stores
from maf_gateway.tokens import Tokens
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.mcp.user_sessions import UserSessions
from maf_gateway.upstreams.sandbox.local import LocalUpstream
from maf_gateway.webhooks.sender import WebhookSender

_SWITCHES_S = 0.25
_OUTBOX_S = 0.25
_RUNS_S = 0.25
_REMOTES_S = 1
_CREDENTIALS_S = 1
_ERASURES_S = 0.5
_STATISTICS_S = 2
_UNKNOWN_S = 5


class Gateway:
    def __init__(
        self, env: Environment, policies: PolicyWatcher, issuers: Issuers, pins: Pins
    ) -> None:
        self.env, self.policies, self.issuers, self.run = env, policies, issuers, env.run
        self.stores, self.tokens, self.metrics = env.stores, env.tokens, env.metrics
        self.handler, self.admission = env.handler, Admission()
        self._sized_for: Policy | None = None
        self.approvals, self.kill_switches = ApprovalService(env), KillSwitchService(env)
        self.tasks, self.rollback = TaskService(env), Rollback(env)
        self.revocations = RevocationService(env, issuers)
        self.erasure, self.scopes = ErasureService(env), ScopeService(env)
        self.unmasking, self.confirmations = UnmaskService(env), ConfirmationService(env)
        self.unknown_outcomes = UnknownOutcomes(env)
        self.run_queue = RunQueue(env, self._admit_agent)
        self.webhook_sender = WebhookSender(env.ledger, env.metrics)

        env.metrics.ready.set_function(lambda: self.ready)
        env.metrics.policy_stale.set_function(lambda: policies.error is not None)
        env.metrics.memory.set_function(lambda: self.admission.memory_in_use)
        jobs = self.background = BackgroundJobs(env.stores, policies)
        jobs.every(_SWITCHES_S, self.read_switches)
        jobs.every(BEAT_S, env.interruptions.beat)
        jobs.every(_OUTBOX_S, lambda: self.webhook_sender.deliver(policies.current))
        jobs.every(_RUNS_S, self.run_queue.start_due)
        jobs.every(_REMOTES_S, issuers.refresh)
        jobs.every(_CREDENTIALS_S, lambda: asyncio.to_thread(env.echoes.watch, policies.current))
        jobs.every(_REMOTES_S, lambda: pins.check(policies.current))
        jobs.every(_SWITCHES_S, lambda: env.approvals.void_changed(policies.current))
        jobs.every(_REMOTES_S, lambda: env.handler.strangers.record_counts(policies.current))
        jobs.every(_STATISTICS_S, env.handler.statistics.flush)
        jobs.every(_ERASURES_S, self.erasure.forget_erased)
        jobs.every(_UNKNOWN_S, lambda: self.unknown_outcomes.announce(policies.current))

    @property
    def ready(self) -> bool:
        return not (self.handler.draining or self.stores.down)

    def admit(self, token: str | None) -> Ticket:
        """A request with no valid token takes no slot: it is refused before it can wait."""
        admission = self.admission
        try:
            if (name := self.tokens.agent(token).name) in self.policies.current.agents:
                return self._admit_agent(name)
        except (Refusal, Unavailable):
            with suppress(Refusal, Unavailable):
                if (operator := self.tokens.operator(token)).roles:
                    name = f"/{operator.name}"
                    return Ticket(name, admission.scheduler, admission.orchestrators_calls)
        return Ticket("", admission.scheduler)

    def _admit_agent(self, name: str) -> Ticket:
        admission, policy = self.admission, self.policies.current
        if policy is not self._sized_for:
            self._sized_for, calls = policy, policy.limits.max_calls_in_flight
            admission.resize(calls, policy.memory_bytes, is_shared=policy.is_shared)
        return Ticket(name, admission.scheduler, admission.calls, admission)

    def agent_of(self, policy: Policy, token: str | None) -> Agent:
        return agent_named(self.env, policy, self.tokens.agent(token).name)

    async def caller_of(self, call: Call) -> tuple[str, str | None, str | None]:
        """The agent, the task that its token is bound to, and the user's id."""
        claims = self.tokens.agent(call.token)
        user = await stated_user(call, self.env, claims)
        return claims.name, claims.task, user.id if user else None

    async def refuse(self, call: Call, refusal: Refusal) -> None:
        """Record a request that an API could not make a call of."""

        async def work(_: Call) -> bytes:
            await authenticate(call, self.env)
            raise refusal

        await self.handler.handle(call, work)

    async def read_switches(self) -> None:
        await asyncio.gather(self.env.kill_switches.refresh(), self.env.revocations.refresh())
        await self.env.breaker.check_lapses(self.policies.current)


@asynccontextmanager
async def assemble(
    policy: Path, at: Locations, secrets: Sequence[Path], collector: str | None
) -> AsyncIterator[Gateway]:
    """`secrets` are further files that no local tool may see."""
    async with AsyncExitStack() as stack:
        finder, decoder = Finder(), Decoder()
        http, local = HttpUpstream(decoder), LocalUpstream(decoder, at.state, [policy, *secrets])
        stack.callback(finder.close)
        stack.push_async_callback(http.close)
        mcp = McpUpstream(http, local, decoder)
        stack.push_async_callback(mcp.close)
        user_sessions = UserSessions(lambda: McpUpstream(http, local, decoder))
        stack.push_async_callback(user_sessions.close)

        def prepare(loaded: Policy) -> None:
            for part in (finder, decoder, local):
                part.prepare(loaded)

        policies, tracer = PolicyWatcher(policy, prepare), None
        if collector:
            tracer = open_tracer(collector, lambda: policies.current.outbound_proxy)
            stack.push_async_callback(asyncio.to_thread, tracer.close)
        keyring = load_keyring(at.state, create=True)
        stores = await stack.enter_async_context(open_stores(at, keyring))
        issuers = Issuers(policies, keyring)
        tokens = Tokens(keyring, issuers.identify)
        env = Environment(lambda: policies.current, stores, tokens, finder, pipeline.run, tracer)
        env.echoes, env.users.verify = decoder.echoes, issuers.user
        pins = Pins(env.ledger, env.kill_switches, mcp, env.metrics)
        env.upstreams = Dispatcher(env, http, local, mcp, pins, user_sessions, decoder)
        stack.push_async_callback(env.custom_checks.close)
        gateway = Gateway(env, policies, issuers, pins)
        gateway.background.every(_REMOTES_S, lambda: user_sessions.retire_unused(policies.current))
        stack.push_async_callback(gateway.webhook_sender.close)
        stack.callback(gateway.admission.scheduler.close)
        stack.push_async_callback(gateway.run_queue.close)
        yield gateway
