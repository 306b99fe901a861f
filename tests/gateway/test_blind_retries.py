"""A write with no Idempotency-Key: a retry is never sent again, and a deliberate repeat is."""

import asyncio
import time
from dataclasses import replace

import pytest
from msgspec.structs import replace as replaced

from maf_gateway.claim import Claim
from maf_gateway.clock import Clock
from maf_gateway.state.claims import naming
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.sealed import Sealed
from testbed import servers
from tests.support.lab import eventually

POLICY = """
tools:
  - {name: pay, service: shop, endpoint: $TOOL/pay, permission_level: 4}
  - {name: cancel, service: shop, endpoint: "$TOOL/orders/{id}", method: DELETE,
     permission_level: 4}
agents: [{name: bot, level: 5, tools: [pay, cancel]}]
"""
A, B = {"value": "A"}, {"value": "B"}


@pytest.fixture
def skip(monkeypatch):
    """Moves the clock of every gateway in this process ahead."""
    ahead = []
    monkeypatch.setattr(Clock, "time", lambda _: time.time() + sum(ahead))
    return ahead.append


@pytest.fixture
async def gateway(lab):
    return await lab.start(POLICY)


def sent(tool):
    return "".join(seen.json["value"] for seen in tool.seen)


async def start_hanging(gateway, tool, arguments, **options):
    """Returns once the tool has the call. Later calls are answered at once."""
    before, tool.answers["/pay"] = len(tool.seen), tool.hang
    calling = asyncio.create_task(gateway.call("pay", arguments, **options))
    await eventually(lambda: len(tool.seen) > before)
    del tool.answers["/pay"]
    return calling


async def leave_early(gateway, tool, arguments, **options):
    (await start_hanging(gateway, tool, arguments, **options)).cancel()
    await asyncio.sleep(0.05)
    tool.release.set()
    await eventually(lambda: gateway.audit(kind="call"))


@pytest.mark.parametrize("task", ["one", None])
async def test_another_task_does_not_end_the_retry(gateway, tool, task):
    first = await gateway.call("pay", A, task=task)
    others = [await gateway.call("pay", A, task=other) for other in ("two", "three")]
    await gateway.call("pay", B, task="four")
    for reply, its_task in zip([first, *others], [task, "two", "three"], strict=True):
        again = await gateway.call("pay", A, task=its_task)
        assert (again.replayed, again.json) == (True, reply.json)
    assert sent(tool) == "AAAB"


async def test_a_retry_does_not_wait_for_another_tasks_equal_write(gateway, tool):
    first = await gateway.call("pay", A, task="one")
    tool.answers["/pay"] = tool.drop
    assert (await gateway.call("pay", A, task="two")).code == "ERR734"
    assert (await gateway.call("pay", A, task="one")).json == first.json


@pytest.mark.parametrize("task", ["one", None])
async def test_a_deliberate_repeat_runs(gateway, tool, skip, task):
    for arguments in (A, A, B, B, A):
        await gateway.call("pay", arguments, task=task)
        await gateway.call("pay", {"value": ""}, task="other")
    skip(61)
    await gateway.call("pay", A, task=task)
    assert sent(tool) == "ABAA"


async def test_the_window_counts_from_the_last_retry(gateway, tool, skip):
    for _ in range(5):
        await gateway.call("pay", A)
        skip(50)
    assert sent(tool) == "A"
    skip(11)
    assert not (await gateway.call("pay", A)).replayed


async def test_a_caller_that_left_gets_its_outcome_whatever_came_between(gateway, tool, skip):
    await leave_early(gateway, tool, A, task="t")
    await gateway.call("pay", B, task="t")
    skip(3600)
    assert (await gateway.call("pay", A, task="t")).json == {"late": True}
    for arguments in ({"value": "C"}, A):
        await gateway.call("pay", arguments, task="t")
    assert sent(tool) == "ABCA"


async def test_a_caller_that_was_told_to_retry_has_not_moved_on(gateway, tool):
    first = await start_hanging(gateway, tool, A, task="t")
    waiting = await gateway.call("pay", A, task="t", headers={"Prefer": "wait=0"})
    tool.release.set()
    await first
    tool.answers["/pay"] = tool.status(500)
    assert (waiting.code, (await gateway.call("pay", B, task="t")).code) == ("ERR733", "ERR762")
    for arguments in ({"value": "C"}, A, B):
        await gateway.call("pay", arguments, task="t")
    assert sent(tool) == "ABC"


async def test_workers_with_no_task_do_not_end_each_others_retries(gateway, tool):
    first = await start_hanging(gateway, tool, A)
    await gateway.call("pay", B)
    tool.release.set()
    await first
    for arguments in ({"value": "C"}, A, B):
        await gateway.call("pay", arguments)
    assert sent(tool) == "ABC"


async def test_a_resolved_write_is_replayed_and_can_then_be_repeated(gateway, tool, skip):
    tool.answers["/pay"] = tool.drop
    unknown = await gateway.call("pay", A, task="t")
    del tool.answers["/pay"]
    await gateway.call("pay", B, task="t")
    skip(3600)
    await gateway.resolve(unknown.id, "happened")
    for arguments in (A, {"value": "C"}, A):
        await gateway.call("pay", arguments, task="t")
    assert sent(tool) == "ABCA"


@pytest.mark.parametrize("store", ["redis", "postgres"])
async def test_an_outage_does_not_count(embedded_lab, shared_stores, tool, skip, store):
    with getattr(servers, store)() as server:
        url = server.url if store == "redis" else server.new_database()
        embedded_lab.stores = replace(shared_stores, **{store: url})
        one, two = await embedded_lab.start(POLICY), await embedded_lab.start()
        for arguments, task in ((A, "retried"), (B, "silent")):
            await one.call("pay", arguments, task=task)
        server.kill()
        await eventually(lambda: not (one.gateway.ready or two.gateway.ready))
        for _ in range(40):
            skip(2)
            assert (await one.call("pay", A, task="retried")).code == "ERR765"
        await asyncio.to_thread(server.start)
        await eventually(two.is_ready)
        for arguments, task in ((A, "retried"), (B, "silent")):
            assert (await two.call("pay", arguments, task=task)).replayed
        await eventually(one.is_ready)
        await one.stop()
        skip(61)
        await two.call("pay", A, task="retried")
        await two.stop()
    assert sent(tool) == "ABA"


async def test_refusals_on_one_replica_extend_the_window_on_another(shared_lab, tool, skip):
    one, two = await shared_lab.start(POLICY), await shared_lab.start()
    await two.call("pay", A)
    await two.call("cancel", {"id": 1})
    one.gateway.handler.draining = True
    for _ in range(5):
        skip(30)
        assert (await one.call("pay", A)).code == "ERR765"
        await two.gateway.env.interruptions.beat()
    await one.gateway.env.interruptions.beat()
    assert (await two.call("pay", A)).replayed
    assert not (await two.call("cancel", {"id": 1})).replayed


async def test_workers_in_their_own_tasks_on_two_replicas(shared_lab, tool):
    pair = [await shared_lab.start(POLICY), await shared_lab.start()]

    async def work(task):
        for arguments in (A, B, A):
            tries = [gateway.call("pay", arguments, task=task) for gateway in pair]
            replies = [
                *await asyncio.gather(*tries),
                await pair[0].call("pay", arguments, task=task),
            ]
            assert sorted(reply.replayed for reply in replies) == [False, True, True]
            assert len({reply.body for reply in replies}) == 1

    await asyncio.gather(*(work(f"task-{number}") for number in range(6)))
    assert sorted(sent(tool)) == sorted("ABA" * 6)


async def test_a_restart_does_not_count(lab, gateway, tool, skip):
    await gateway.call("pay", A, task="t")
    for _ in range(2):
        await gateway.stop()
        skip(900)
        gateway = await lab.start()
    assert (await gateway.call("pay", A, task="t")).replayed
    skip(61)
    assert not (await gateway.call("pay", A, task="t")).replayed


async def test_on_off_on_works_across_a_restart(lab, gateway, tool):
    await gateway.call("pay", A, task="t")
    await gateway.stop()
    gateway = await lab.start()
    for arguments in (B, A):
        await gateway.call("pay", arguments, task="t")
    assert sent(tool) == "ABA"


@pytest.mark.parametrize("key", ["k", None])
async def test_a_request_is_the_same_however_it_is_spelled(gateway, tool, key):
    tool.answers["/pay"] = tool.drop
    spellings = [
        b'{"n":100,"z":[0,0.5],"big":100000000000000000000000,"long":0.1234567890123456789}',
        b'{"z":[-0,0.50],"n":100.0,"big":1e23,"long":0.123456789012345678900}',
        b'{"n":1e2,"z":[-0.0,5E-1],"big":100000000000000000000000.0,"long":1234567890123456789e-19}',
    ]
    for body in spellings:
        assert (await gateway.call("pay", body, key=key)).code == "ERR734"
        json = {"Content-Type": "application/json"}
        assert (await gateway.post("/proxy/shop/pay", body, key=key, headers=json)).code == "ERR734"
        meta = b',"_meta":{"idempotency-key":"k"}' if key else b""
        rpc = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay","arguments":'
        assert "ERR734" in (await gateway.post("/mcp", rpc + body + meta + b"}}", key=key)).text
    assert len(tool.seen) == 1


@pytest.mark.parametrize("key", ["k", None])
async def test_a_url_holds_text_and_numbers_alike(gateway, tool, key):
    await gateway.call("cancel", {"id": 7, "force": True, "tags": ["a"]}, key=key)
    url, keyed = f"{gateway.url}/proxy/shop/orders/7?force=true&tags=a", {"Idempotency-Key": "k"}
    again = await gateway.send("DELETE", url, gateway.token("bot"), None, keyed if key else {})
    assert (again.status, again.replayed, len(tool.seen)) == (200, True, 1)


async def test_values_that_differ_stay_apart(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    values = ["9007199254740992", "9007199254740993.0", "1e23", "99999999999999991611392", "0.1"]
    values += ["0.10000000000000000001", "1", '"1"', '"1.0"', "true", "[1]", "1e-300", "0"]
    for value in values:
        assert not (await gateway.call("pay", f'{{"n":{value}}}'.encode())).replayed
    for version in ("1.1", "1.10", "01.1"):
        assert not (await gateway.call("cancel", {"id": version})).replayed


@pytest.mark.parametrize("key", ["k", None])
async def test_the_first_releases_claims_are_honoured(gateway, tool, monkeypatch, key):
    """It took the arguments as they were spelled, and noted no delivery."""
    with monkeypatch.context() as release:
        release.setattr(naming, "_canonical", lambda _, spelled: spelled)
        await gateway.call("pay", b'{"n":1.0}', key=key and "done", task="t")
        tool.answers["/pay"] = tool.drop
        await gateway.call("pay", b'{"n":2.0}', key=key, task="t")
    stores = gateway.gateway.stores
    claims, changes = Sealed(stores.ledger, stores.keyring, Claim), []
    async for name, sealed in stores.ledger.scan("claim/"):
        old = replaced(claims.open(name, sealed), delivery=None)
        changes.append(claims.put(name, old, time.time() + 60))
    changes += [Change.put(name, None) async for name, _ in stores.ledger.scan("latest/")]
    await stores.ledger.commit(None, changes)

    assert (await gateway.call("pay", b'{"n":1.0}', key=key and "done", task="t")).replayed
    assert (await gateway.call("pay", b'{"n":2.0}', key=key, task="t")).code == "ERR734"
    assert len(tool.seen) == 2
