"""Puts a gateway together from its parts."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from maf_gateway.admin.approvals import ApprovalService
from maf_gateway.admin.kill_switches import KillSwitchService
from maf_gateway.admin.rollback import Rollback
from maf_gateway.admin.tasks import TaskService
from maf_gateway.admin.unknown_outcomes import UnknownOutcomes
from maf_gateway.audit.spans import Tracer, open_tracer
from maf_gateway.background import BackgroundJobs
from maf_gateway.controls.finder import Finder
from maf_gateway.identity.issuers import Issuers
from maf_gateway.keys import load_keyring
from maf_gateway.metrics import Metrics
from maf_gateway.pipeline.alerts import Alerts
from maf_gateway.pipeline.checkpoints import Inspector
from maf_gateway.pipeline.desk import RequestHandler
from maf_gateway.pipeline.dispatch import Dispatch
from maf_gateway.pipeline.errands import Errands
from maf_gateway.pipeline.holds import Holds
from maf_gateway.pipeline.messages import Messages
from maf_gateway.pipeline.model_calls import ModelCalls
from maf_gateway.pipeline.once import Once
from maf_gateway.pipeline.oversight import AutonomyBreaker
from maf_gateway.pipeline.pins import Pins
from maf_gateway.pipeline.provenance import Provenance
from maf_gateway.pipeline.tool_calls import ToolCalls
from maf_gateway.policy.model import Policy
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.state.approvals import Approvals
from maf_gateway.state.claims import Claims, OpenCalls
from maf_gateway.state.impact_totals import ImpactTotals
from maf_gateway.state.journal import Journal
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.state.tasks import Tasks
from maf_gateway.state.trust import TrustedValues
from maf_gateway.state.vault import Vault
from maf_gateway.state.workspaces import Workspaces
from maf_gateway.stores.opening import Locations, Stores, open_stores
from maf_gateway.tokens import Tokens
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.sandbox.local import LocalUpstream
from maf_gateway.webhooks.sender import WebhookSender

_SWITCHES_S = 0.25
_OUTBOX_S = 0.25
_REMOTES_S = 1
_UNKNOWN_S = 5


class Gateway:
    def __init__(
        self,
        policies: PolicyWatcher,
        stores: Stores,
        finder: Finder,
        upstreams: tuple[HttpUpstream, LocalUpstream, McpUpstream],
        tracer: Tracer | None,
        dispatcher: Callable[..., Dispatch] = Dispatch,
    ) -> None:
        self.policies, self.stores = policies, stores
        ledger, fast = stores.ledger, stores.fast
        keyring, fingerprints = stores.keyring, stores.fingerprints
        http, local, mcp = upstreams
        self.issuers = Issuers(policies)
        tokens = self.tokens = Tokens(keyring, self.issuers.vouch)
        metrics = self.metrics = Metrics()
        self.background = BackgroundJobs(stores, policies)
        self.webhook_sender = WebhookSender(ledger, metrics)

        tasks, vault = Tasks(fast, ledger, fingerprints), Vault(fast, keyring)
        claims, open_calls = Claims(ledger, keyring, fingerprints), OpenCalls(ledger, keyring)
        approvals, impact_totals = (
            Approvals(ledger, keyring, fingerprints),
            ImpactTotals(ledger, fingerprints),
        )
        journal, workspaces = Journal(ledger, keyring), Workspaces(ledger, keyring)
        switches = self._switches = KillSwitches(ledger)

        handler = RequestHandler(
            tokens, tasks, switches, Alerts(fast), ledger, metrics, tracer, self.background.down
        )
        checkpoints = Inspector(finder, vault, fingerprints)
        breaker = self._oversight = AutonomyBreaker(ledger, fast, switches, metrics)
        provenance = Provenance(TrustedValues(fast, fingerprints), ledger)
        holds = Holds(handler, ledger, approvals, impact_totals, tasks, provenance, tokens, metrics)
        pins = Pins(ledger, switches, mcp, metrics)
        dispatch = dispatcher(
            http, local, mcp, pins, workspaces, switches, tasks, policies, fast, ledger
        )
        errands = Errands(handler, checkpoints, claims, switches, dispatch)
        once = Once(ledger, fast, tasks, claims, holds, errands, journal, dispatch)

        self.handler = handler
        self.rollback = Rollback(handler, ledger, tasks, open_calls, journal, workspaces, errands)
        control = self.task_control = TaskService(
            handler, tokens, tasks, vault, checkpoints, provenance, self.rollback
        )
        self.tool_calls = ToolCalls(
            handler,
            ledger,
            policies,
            tasks,
            control,
            switches,
            checkpoints,
            provenance,
            holds,
            dispatch,
            once,
            breaker,
        )
        self.model_calls = ModelCalls(
            handler, ledger, fast, checkpoints, control, breaker, http, metrics
        )
        self.messages = Messages(handler, tasks, checkpoints)
        self.decisions = ApprovalService(handler, approvals, holds, checkpoints, tokens, metrics)
        self.interventions = KillSwitchService(handler, switches, breaker, checkpoints, fast)
        self.unknown_outcomes = UnknownOutcomes(handler, ledger, open_calls, checkpoints, metrics)

        metrics.ready.set_function(lambda: self.ready)
        metrics.policy_stale.set_function(lambda: policies.error is not None)
        self.background.every(_SWITCHES_S, self.read_switches)
        self.background.every(_OUTBOX_S, lambda: self.webhook_sender.deliver(policies.current))
        self.background.every(_REMOTES_S, self.issuers.refresh)
        self.background.every(_REMOTES_S, lambda: pins.check(policies.current))
        self.background.every(_SWITCHES_S, lambda: approvals.void_changed(policies.current))
        self.background.every(_UNKNOWN_S, lambda: self.unknown_outcomes.announce(policies.current))

    @property
    def ready(self) -> bool:
        return not (self.handler.draining or self.background.down)

    async def read_switches(self) -> None:
        await self._switches.refresh()
        await self._oversight.check_lapses(self.policies.current)


@asynccontextmanager
async def assemble(
    policy: Path, at: Locations, secrets: Sequence[Path], collector: str | None
) -> AsyncIterator[Gateway]:
    """`secrets` are further files that no local tool may see."""
    async with AsyncExitStack() as stack:
        finder, decoder = Finder(), Decoder()
        http, local = HttpUpstream(decoder), LocalUpstream(decoder, [policy, at.state, *secrets])
        stack.callback(finder.close)
        stack.push_async_callback(http.close)
        mcp = McpUpstream(http, local, decoder)
        stack.push_async_callback(mcp.close)
        if tracer := open_tracer(collector) if collector else None:
            stack.push_async_callback(asyncio.to_thread, tracer.close)

        def prepare(loaded: Policy) -> None:
            for part in (finder, decoder, local):
                part.prepare(loaded)

        policies = PolicyWatcher(policy, prepare)
        keyring = load_keyring(at.state, create=True)
        stores = await stack.enter_async_context(open_stores(at, keyring))
        gateway = Gateway(policies, stores, finder, (http, local, mcp), tracer)
        stack.push_async_callback(gateway.webhook_sender.close)
        yield gateway
