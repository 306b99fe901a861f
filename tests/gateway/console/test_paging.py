"""Paging, time ranges and sessions, on one gateway and on two replicas with PostgreSQL."""

import asyncio
import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from maf_gateway.audit import search
from maf_gateway.audit.record import own_action
from tests.gateway.console.conftest import calls_in, cards_in
from tests.support.lab import eventually


@pytest.fixture
async def replicas(lab, policy):
    first = await lab.start(policy)
    return [first, await lab.start()] if lab.stores.postgres else [first]


async def all_pages(ana, replicas, path):
    """Each page comes from another replica, on one session."""
    page, found = await ana.get(path), []
    for ana.gateway in itertools.cycle(replicas):
        found += calls_in(page)
        if not (page := await ana.follow(page, "Older")):
            break
    return found


async def test_each_of_450_calls_is_listed_once(replicas, console_client):
    async def some(worker):
        gateway = replicas[worker % len(replicas)]
        calls = [
            ("pay", {"amount": 1, "n": [worker, n]}) if n % 3 else ("get_customer", {})
            for n in range(50)
        ]
        return [(await gateway.call(*call)).id for call in calls]

    made = [one for ids in await asyncio.gather(*map(some, range(9))) for one in ids]
    ana = await console_client(replicas[0])
    assert sorted(await all_pages(ana, replicas, "calls?agent=bot")) == sorted(made)


async def test_a_range_has_exactly_the_calls_that_began_in_it(
    replicas, console_client, monkeypatch
):
    monkeypatch.setattr(search, "MAX_READ", 60)
    dice, start, records = random.Random(3), datetime(2020, 1, 1, tzinfo=UTC), []
    for _ in range(400):
        record = own_action("1", "demote", agent="old")
        record.time = start + timedelta(seconds=dice.uniform(0, 600))
        record.duration_ms = dice.choice([2, 2, 900, 8000, 45_000, 900_000])
        records.append(record)
    for record in sorted(records, key=lambda r: r.time.timestamp() + r.duration_ms / 1000):
        await dice.choice(replicas).gateway.stores.ledger.commit(record.stored())
    ana = await console_client(replicas[0])
    for first, last in ((-5, 1), (0, 300), (297, 303), (100, 590), (595, 9000)):
        since, until = (start + timedelta(seconds=seconds) for seconds in (first, last))
        path = f"calls?since={since:%Y-%m-%dT%H:%M:%S}&until={until:%Y-%m-%dT%H:%M:%S}"
        wanted = [record.call_id for record in records if since <= record.time < until]
        assert sorted(await all_pages(ana, replicas, path)) == sorted(wanted)


async def test_a_slow_call_is_found_by_when_it_began(replicas, console_client, tool):
    tool.answers["/pay"] = tool.hang
    slow = asyncio.create_task(replicas[0].call("pay", {"amount": 1}))
    await eventually(lambda: tool.at("/pay"))
    until = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"
    await replicas[-1].call("get_customer")
    tool.release.set()
    wanted, ana = [(await slow).id], await console_client(replicas[-1])
    assert calls_in(await ana.get(f"calls?until={until}")) == wanted


async def test_the_total_stays_true_when_a_later_page_is_decided(replicas, console_client):
    for number in range(20):
        await replicas[0].call("wire", {"n": number}, agent="clerk")
    for number in range(10):
        await replicas[-1].call("pay", {"amount": 500 + number}, agent="clerk")
    ana = await console_client(replicas[0])
    first = await ana.get("approvals")
    ana.gateway = replicas[-1]
    second = await ana.follow(first, "Next page")
    assert len({*cards_in(first), *cards_in(second)}) == 30
    for name in cards_in(second):
        await ana.post(f"approvals/{name}/reject")
    again = await ana.follow(first, "Next page")
    assert ("20 waiting" in again.words, "Nothing waits" in again.words) == (True, False)


async def test_counts_and_a_sign_out_reach_every_replica(replicas, console_client):
    ana = await console_client(replicas[0])
    for gateway in replicas:
        await gateway.call("invented")

    async def has_all():
        return f"Alerts {len(replicas)}" in (await ana.get("overview")).words

    await eventually(has_all)
    ana.gateway = replicas[-1]
    await ana.post("sign-out")
    ana.gateway = replicas[0]
    assert (await ana.get("alive")).status == 401
