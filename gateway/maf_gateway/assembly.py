"""Puts a gateway together from its parts."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from maf_gateway.controls.claims import Claims
from maf_gateway.controls.finder import Finder
from maf_gateway.controls.tasks import Tasks
from maf_gateway.controls.vault import Vault
from maf_gateway.keys import load_keyring
from maf_gateway.metrics import Metrics
from maf_gateway.pipeline.checkpoints import Checkpoints
from maf_gateway.pipeline.desk import Desk
from maf_gateway.pipeline.messages import Messages
from maf_gateway.pipeline.task_control import TaskControl
from maf_gateway.pipeline.tool_calls import ToolCalls
from maf_gateway.policy.model import Policy
from maf_gateway.policy.watch import PolicyWatcher
from maf_gateway.stores.opening import Locations, Stores, open_stores
from maf_gateway.tokens import Tokens
from maf_gateway.upkeep import Upkeep
from maf_gateway.upstreams.http import HttpUpstream


@dataclass(frozen=True)
class Gateway:
    policies: PolicyWatcher
    stores: Stores
    tokens: Tokens
    metrics: Metrics
    upkeep: Upkeep
    desk: Desk
    tool_calls: ToolCalls
    messages: Messages
    task_control: TaskControl

    @property
    def ready(self) -> bool:
        return not (self.desk.draining or self.upkeep.down)


@asynccontextmanager
async def assemble(policy: Path, at: Locations) -> AsyncIterator[Gateway]:
    async with AsyncExitStack() as stack:
        finder, upstream = Finder(), HttpUpstream()
        stack.callback(finder.close)
        stack.push_async_callback(upstream.close)

        def prepare(loaded: Policy) -> None:
            finder.prepare(loaded)
            upstream.prepare(loaded)

        policies = PolicyWatcher(policy, prepare)
        keyring = load_keyring(at.state, create=True)
        stores = await stack.enter_async_context(open_stores(at, keyring))
        ledger, fast, fingerprints = stores.ledger, stores.fast, stores.fingerprints

        tokens, metrics = Tokens(keyring), Metrics()
        tasks, vault = Tasks(fast, ledger, fingerprints), Vault(fast, keyring)
        claims = Claims(ledger, keyring, fingerprints)
        upkeep = Upkeep(stores, policies)
        desk = Desk(tokens, tasks, ledger, metrics, upkeep.down)
        checkpoints = Checkpoints(finder, vault, fingerprints)
        task_control = TaskControl(desk, tokens, tasks, vault)
        gateway = Gateway(
            policies,
            stores,
            tokens,
            metrics,
            upkeep,
            desk,
            ToolCalls(desk, tasks, task_control, checkpoints, claims, fast, upstream),
            Messages(desk, tasks, checkpoints),
            task_control,
        )
        metrics.ready.set_function(lambda: gateway.ready)
        metrics.policy_stale.set_function(lambda: policies.error is not None)
        yield gateway
