"""Runs the traffic and the faults together, then compares the effects with the audit."""

from __future__ import annotations

import asyncio
import itertools
import random
import secrets
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import aiohttp

from maf_gateway.audit import reading
from maf_gateway.audit.verify import verify
from maf_gateway.demo.process import COMMAND
from maf_gateway.keys import Keyring
from maf_gateway.stores.opening import Locations, read_ledger
from maf_gateway.tokens import Role, Tokens
from testbed import failover
from testbed.chaos.bank import Bank
from testbed.chaos.clients import WRITES_A_TASK, Clients
from testbed.chaos.deployment import FAULTS, Deployment
from testbed.chaos.follower import Follower, record_id

CLIENTS = 32

_MOST_WRITES_A_FAULT = 1500
_TOKEN_S = 86400

_CLAIMLESS = (sys.executable, str(Path(__file__).with_name("claimless.py")))


class Report(NamedTuple):
    traffic: Mapping[str, int]
    faults: Mapping[str, int]
    feed: Mapping[str, int]
    violations: Mapping[str, int]


async def run_chaos(
    writes: int, seed: int, *, claim: bool = True, faults: Sequence[str] = FAULTS
) -> Report:
    """Writes go on until there were `writes` of them, and a round of faults has ended.

    The seed fixes the order of faults and the choices made; timing still varies.
    """
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="maf-chaos-")))
        redis = stack.enter_context(failover.redis_pair())
        postgres = stack.enter_context(failover.postgres_pair())
        bank, secret, ledger = Bank(seed), secrets.token_hex(32), postgres.new_database()
        env = {
            "MAF_POLICY": str(Path(__file__).with_name("policy.yaml")),
            "MAF_STATE": str(folder),
            "MAF_SECRET": secret,
            "MAF_REDIS": redis.url(),
            "MAF_POSTGRES": ledger,
            "BANK_URL": await stack.enter_async_context(bank.serving()),
        }
        deployment = Deployment(folder, COMMAND if claim else _CLAIMLESS, env, redis, postgres)
        stack.push_async_callback(deployment.stop)
        await deployment.start()
        http = await stack.enter_async_context(aiohttp.ClientSession())
        clients = Clients(deployment, http, Tokens(Keyring(secret)), random.Random(seed), bank)
        auditor = clients.tokens.for_operator("auditor", Role.AUDITOR, _TOKEN_S)
        follower = Follower(deployment, http, auditor, random.Random(seed))
        async with asyncio.TaskGroup() as group:
            following = group.create_task(follower.follow())
            injected = await _traffic(deployment, clients, writes, random.Random(seed), faults)
            following.cancel()
        runs = await clients.run_outcomes()
        clients.outcomes.update(f"runs_{outcome}" for outcome in runs.values())
        await deployment.stop()
        # A gateway can write records until it stops, so an idle one serves the rest of the feed.
        await deployment.restart_one()
        await follower.catch_up()
        await deployment.stop()
        violations = await _violations(
            Locations(folder, postgres=ledger), Keyring(secret), bank, clients, follower
        )
        return Report(
            {"writes": clients.writes, "effects": bank.effects.total(), **clients.outcomes},
            {**injected, "dropped_connections": bank.drops},
            follower.counts,
            violations | _misreported(runs, bank),
        )


async def _traffic(
    deployment: Deployment, clients: Clients, writes: int, rng: random.Random, faults: Sequence[str]
) -> Counter[str]:
    """Faults are spaced by writes, so each meets a deployment that has recovered from the last."""
    tasks, going = itertools.count(), True
    injected = Counter[str]()
    gap = min(writes // len(faults) + 1, _MOST_WRITES_A_FAULT)

    async def client() -> None:
        while going:
            await clients.work_on(next(tasks))

    async def await_writes() -> None:
        enough = clients.writes + gap
        while clients.writes < enough:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async with asyncio.TaskGroup() as group:
        for _ in range(CLIENTS):
            group.create_task(client())
        while clients.writes < writes:
            for fault in rng.sample(faults, len(faults)):
                await await_writes()
                await getattr(deployment, fault)()
                injected[fault] += 1
        going = False
    return injected


def _misreported(runs: Mapping[int, str], bank: Bank) -> dict[str, int]:
    """A run takes effect if it is reported to have succeeded, and does not if it failed."""
    found = Counter((outcome, ("transfer", n) in bank.effects) for n, outcome in runs.items())
    return {
        "runs_never_ended": found["queued", False] + found["queued", True],
        "runs_succeeded_without_effect": found["succeeded", False],
        "runs_failed_with_effect": found["failed", True],
    }


async def _violations(
    at: Locations, keyring: Keyring, bank: Bank, clients: Clients, follower: Follower
) -> dict[str, int]:
    recorded, intended, stored = set(), set(), []
    async with read_ledger(at) as backend:
        async for link in reading.links_with(backend, []):
            record = reading.shown(link)
            stored.append(record_id(record))
            if record["kind"] == "intent":
                intended.add((record["tool"], record["arguments"]["n"]))
            elif record["kind"] == "call":
                recorded.add(record["call_id"])
        report = await verify(backend, keyring, {})
    done, undos = defaultdict(set), defaultdict(list)
    for tool, number in bank.effects:
        done[tool].add(number)
        if tool == "refund":
            undos[number // WRITES_A_TASK].append(number)
    return {
        "effects_twice": sum(count > 1 for count in bank.effects.values()),
        "acknowledged_without_effect": len(set(clients.acknowledged.values()) - set(bank.effects)),
        "acknowledged_not_in_audit": len(clients.acknowledged.keys() - recorded),
        "effects_without_intent": len(bank.effects.keys() - intended),
        "effects_without_approval": len((done["wire"] | done["transfer"]) - clients.approved),
        "undone_without_effect": len(done["refund"] - done["pay"]),
        "rolled_back_but_not_undone": len(clients.rolled_back & done["pay"] - done["refund"]),
        "undone_out_of_order": sum(
            order != sorted(order, reverse=True) for order in undos.values()
        ),
        "chain_problems": len(report.problems),
        **follower.violations(stored[::-1]),
    }
