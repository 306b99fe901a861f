"""One contract, on every backend."""

import asyncio
import random
import time

import pytest

from maf_gateway.audit.reading import links_with
from maf_gateway.errors import Unavailable
from maf_gateway.keys import Keyring
from maf_gateway.stores import batcher
from maf_gateway.stores.fast import START, UNLIMITED, Kind, Quota
from maf_gateway.stores.ledger import Change, Record
from maf_gateway.stores.opening import Locations, open_stores
from tests.support.lab import SECRET, eventually


@pytest.fixture(params=["embedded", "redis", "redis_cluster"])
def fast_at(request, tmp_path):
    if request.param == "embedded":
        return Locations(tmp_path)
    server = request.getfixturevalue(request.param)
    return Locations(tmp_path, (server if request.param == "redis" else server[0]).url)


@pytest.fixture
async def fast(fast_at):
    async with open_stores(fast_at, Keyring(SECRET)) as opened:
        yield opened.fast


@pytest.fixture
async def ledger(stores):
    async with open_stores(stores, Keyring(SECRET)) as opened:
        yield opened.ledger


async def used(fast, key):
    return (await fast.take([Quota(key, Kind.LOOK, UNLIMITED)])).used[0]


@pytest.mark.parametrize("kind", [Kind.LEASE, Kind.COUNT])
async def test_a_quota_admits_exactly_its_limit(fast, kind):
    takes = await asyncio.gather(*(fast.take([Quota("{a}:q", kind, 10, 60)]) for _ in range(300)))
    assert [take.used[0] for take in takes if take.refused is None] == list(range(10))
    assert 50 < takes[-1].waits[0] <= 60


async def test_a_map_is_read_on_from_a_cursor_in_the_order_of_adding(fast):
    names = [f"{n * 7 % 10}" for n in range(10)]
    sizes = [await fast.add("{t}:log", name, b"abc", 27, 60) for name in (*names, names[0])]
    assert sizes == [*range(3, 28, 3), None, 27]
    first = await fast.added_after("{t}:log", START, 4)
    rest = await fast.added_after("{t}:log", first.cursor, 99)
    assert (first.has_more, rest.has_more, rest.restarted) == (True, False, False)
    assert [*first.entries, *rest.entries] == [(name, b"abc") for name in names[:9]]
    assert not (await fast.added_after("{t}:log", rest.cursor, 99)).entries

    await fast.drop("{t}:log")
    assert (await fast.added_after("{t}:log", first.cursor, 99)).restarted
    for name in "xyz":
        await fast.add("{t}:log", name, b"def", 27, 60)
    again = await fast.added_after("{t}:log", first.cursor, 99)
    assert (again.restarted, [name for name, _ in again.entries]) == (True, ["x", "y", "z"])


async def test_fields_that_an_older_replica_puts_are_read_too(fast):
    await fast.put("{t}:mixed", {"old": b"1"}, 60)
    await fast.add("{t}:mixed", "new", b"2", 99, 60)
    first = await fast.added_after("{t}:mixed", START, 99)
    await fast.put("{t}:mixed", {"later": b"3"}, 60)
    assert dict(first.entries) == {"old": b"1", "new": b"2"}
    assert list((await fast.added_after("{t}:mixed", first.cursor, 99)).entries) == [
        ("later", b"3")
    ]


async def test_a_record_that_the_store_rejects_fails_alone(ledger):
    records = [Record(f"r1 c{n}", b"{}") for n in range(20)]
    await ledger.commit(records[0])
    changes = {7: [Change.put("half of a pair: \ud800", b"1")]}
    commits = (ledger.commit(record, changes.get(n, ())) for n, record in enumerate(records))
    outcomes = await asyncio.gather(*commits, return_exceptions=True)
    assert isinstance(outcomes.pop(7), Unavailable)
    assert outcomes == [True] * 19
    assert len([link async for link in links_with(ledger.backend, ["r1"])]) == 20


async def test_a_take_is_all_or_nothing_across_scopes(fast):
    counts = [Quota(f"{{scope{n}}}:count", Kind.COUNT, 100, 60) for n in range(6)]
    narrow = Quota("{narrow}:lease", Kind.LEASE, 1, 60)
    assert (await fast.take([*counts[:3], narrow, *counts[3:]])).refused is None
    refused = await fast.take([*counts[:3], narrow, *counts[3:]])
    assert (refused.refused, list(refused.used)) == (3, [1] * 7)
    assert [await used(fast, count.key) for count in counts] == [1] * 6


async def test_what_is_given_back_is_free_again(fast):
    quotas = [Quota("{a}:lease", Kind.LEASE, 2, 60), Quota("{b}:count", Kind.COUNT, 2, 60)]
    first, _ = await fast.take(quotas), await fast.take(quotas)
    await fast.give_back(first.ticket, quotas)
    assert [(await fast.take(quotas)).refused for _ in range(2)] == [None, 0]


@pytest.mark.parametrize("kind", [Kind.LEASE, Kind.COUNT])
async def test_a_quota_expires(fast, kind):
    quota = Quota("{a}:q", kind, 1, 0.1)
    await fast.take([quota])
    await asyncio.sleep(0.15)
    assert (await fast.take([quota])).refused is None


async def test_a_counter_grows_and_shrinks_by_a_weight(fast):
    heavy = Quota("{a}:tokens", Kind.COUNT, 100, 60, 70)
    assert [(await fast.take([heavy])).refused for _ in range(3)] == [None, None, 0]
    await fast.give_back("", [heavy._replace(weight=50)])
    assert await used(fast, heavy.key) == 90
    await fast.give_back("", [heavy._replace(weight=500)])
    assert await used(fast, heavy.key) == 0


async def test_a_log_keeps_its_tail_and_loses_no_append(fast):
    tails = await asyncio.gather(*(fast.append("{a}:log", b"\0", 30, 60) for _ in range(40)))
    assert sorted(map(len, tails)) == [*range(1, 31), *[30] * 10]
    assert await fast.append("{a}:log", b"\xffz", 3, 60) == b"\0\xffz"
    assert await fast.append("{a}:other", b"", 3, 60) == b""


async def test_a_map_grows_keeps_bytes_and_can_be_dropped(fast):
    await fast.put("{t}:map", {"a": bytes(range(256)), "名": b""}, 60)
    await fast.put("{t}:map", {"b": b"2"}, 60)
    assert await fast.get("{t}:map") == {"a": bytes(range(256)), "名": b"", "b": b"2"}
    assert await fast.get("{t}:map", ["b", "c"]) == {"b": b"2"}
    await fast.drop("{t}:map")
    assert await fast.get("{t}:map") == {}


async def test_an_expired_map_does_not_come_back(fast):
    await fast.put("{t}:map", {"old": b"1"}, 0.05)
    await asyncio.sleep(0.2)
    await fast.put("{t}:map", {"new": b"2"}, 60)
    await fast.sweep()
    assert await fast.get("{t}:map") == {"new": b"2"}


async def test_steps_in_one_batch_get_their_own_results(fast):
    keys = [f"{{task:{n}}}:map" for n in range(200)]
    await asyncio.gather(*(fast.put(key, {"key": key.encode()}, 60) for key in keys))
    assert await asyncio.gather(*map(fast.get, keys)) == [{"key": key.encode()} for key in keys]


async def test_one_of_many_claims_wins_and_only_its_record_is_kept(ledger):
    def claim(n):
        return ledger.commit(Record("claim", b"%d" % n), [Change("k", None, b"%d" % n)])

    won = await asyncio.gather(*map(claim, range(300)))
    assert won.count(True) == 1
    kept = [link.body for _, link in await ledger.backend.search(["claim"], None, 10)]
    assert kept == [await ledger.get("k")] == [b"%d" % won.index(True)]


async def test_a_stale_write_spoils_no_other_in_its_batch(ledger):
    await ledger.commit(None, [Change.put("a", b"1"), Change.put("b", b"1")])
    outcomes = await asyncio.gather(
        ledger.commit(None, [Change("a", b"0", b"x"), Change.put("c", b"x")]),
        ledger.commit(None, [Change("a", b"1", b"2")]),
        ledger.commit(None, [Change("a", b"2", b"3"), Change.check("b", b"1")]),
        ledger.commit(None, [Change.put("d", b"x"), Change.check("b", None)]),
        ledger.commit(None, [Change("b", b"1", None)]),
    )
    assert outcomes == [False, True, True, False, True]
    assert await ledger.backend.get(list("abcd")) == {"a": b"3"}


async def test_expired_entries_do_not_exist_and_are_swept(ledger):
    past = time.time() - 1
    await ledger.commit(None, [Change.put(f"x/{n}", b"1", past) for n in range(3)])
    assert await ledger.get("x/0") is None
    assert await ledger.commit(None, [Change("x/0", None, b"2")])
    assert [entry async for entry in ledger.scan("x/")] == [("x/0", b"2")]
    assert [await ledger.backend.sweep() for _ in range(2)] == [2, 0]


async def test_a_scan_pages_in_key_order_within_its_prefix(ledger):
    keys = [f"p/{n:04}" for n in range(1100)]
    await asyncio.gather(*(ledger.commit(None, [Change.put(k, b"1")]) for k in [*keys, "p0", "o"]))
    assert [key async for key, _ in ledger.scan("p/")] == keys


async def test_a_search_finds_rare_and_common_terms_newest_first(ledger):
    def record(n):
        return Record(f"all m{n % 2} n{n}", f'"记录 {n}"'.encode())

    await asyncio.gather(*(ledger.commit(record(n)) for n in range(6000)))

    async def found(terms, before=None):
        return await ledger.backend.search(terms, before, 2)

    page = await found(["all", "m0"])
    assert [link.body for _, link in page] == [record(5998).body, record(5996).body]
    assert (await found(["m0"], page[-1][0]))[0][1].body == record(5994).body
    assert [link.body for _, link in await found(["n3", "m1"])] == [record(3).body]
    assert (await found([]))[0][1].seq == 6000
    assert await found(["n3", "m0"]) == []


async def test_a_full_queue_refuses_and_then_recovers(ledger):
    waiting = [ledger.get("k") for _ in range(batcher.MAX_WAITING)]
    with pytest.raises(Unavailable, match="full"):
        ledger.get("k")
    await asyncio.gather(*waiting)
    assert await ledger.get("k") is None


async def test_replicas_race_for_a_key_and_see_each_other_go(shared_stores):
    async with open_stores(shared_stores, Keyring(SECRET)) as one:
        async with open_stores(shared_stores, Keyring(SECRET)) as two:
            ledgers = (one.ledger, two.ledger)
            claims = [
                ledger.commit(None, [Change(f"k{n}", None, b"1")])
                for n in range(200)
                for ledger in ledgers
            ]
            assert sum(await asyncio.gather(*claims)) == 200
            assert await one.ledger.is_running(two.ledger.replica)

        async def is_gone():
            return not await one.ledger.is_running(two.ledger.replica)

        await eventually(is_gone)


async def test_a_search_misses_nothing_as_records_come_and_are_pruned(ledger):
    dice, kept, written = random.Random(3), [], 0
    for count, pruned in ((100, 0), (200, 50), (1, 251), (130, 0), (7, 129), (300, 1)):
        padding = (" vf" * dice.choice([0] * 99 + [2000]) for _ in range(count))
        new = [(f"c{written + n}{p} v{dice.randrange(3)}", b"{}") for n, p in enumerate(padding)]
        await asyncio.gather(*(ledger.commit(Record(*record)) for record in new))
        written, kept = written + count, (kept + new)[pruned:]
        (chain,) = await ledger.backend.chains()
        await ledger.backend.prune(chain, written - len(kept))
        found = [link.terms async for link in links_with(ledger.backend, ["v1"])]
        assert found == [terms for terms, _ in reversed(kept) if terms.endswith(" v1")]
