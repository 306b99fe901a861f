"""Failovers of PostgreSQL to a synchronous standby, on real servers."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from maf_gateway.audit.verify import verify
from maf_gateway.doctor import diagnose
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.keys import Keyring
from maf_gateway.stores.ledger import Change
from maf_gateway.stores.opening import Locations, open_stores, read_ledger
from testbed import failover, servers
from tests.support.failover import POLICY, one_address, recovers
from tests.support.lab import SECRET, eventually


@pytest.fixture
def pair(postgres):
    with failover.postgres_pair() as started:
        yield started


@pytest.mark.parametrize(
    ("fate", "route"),
    [
        ("killed", "several hosts"),
        ("frozen", "several hosts"),
        ("frozen", "one address"),
        ("read-only", "one address"),
    ],
)
async def test_a_failover_loses_nothing_and_needs_no_restart(shared_lab, tool, pair, fate, route):
    lab, old, url = shared_lab, pair.primary, pair.new_database()
    async with AsyncExitStack() as stack:
        address = await stack.enter_async_context(one_address(old.port))
        if route == "one address":
            url = f"{old.url.rpartition(':')[0]}:{address.port}/{url.rpartition('/')[2]}"
        lab.stores = replace(lab.stores, postgres=url)
        gateways = [await lab.start(POLICY), await lab.start()]
        for gateway in gateways:
            stack.push_async_callback(gateway.stop)
        paid = await gateways[0].call("pay", key="before")
        # Each of the three connections is open on the old primary.
        assert all([await gateway.audit() for gateway in gateways])

        if fate == "read-only":
            old.run("ALTER SYSTEM SET default_transaction_read_only = on")
            old.run("SELECT pg_reload_conf()")
        else:
            old.pause() if fate == "frozen" else old.kill()
        search = asyncio.create_task(gateways[0].admin("GET", "/admin/audit"))
        await asyncio.to_thread(pair.promote)
        address.target = pair.primary.port
        await asyncio.gather(*map(recovers, gateways))
        await asyncio.wait_for(search, 20)

        assert (await gateways[1].call("pay", key="before")).json == paid.json
        after = await gateways[1].call("pay", key="after")
        assert len(tool.at("/pay")) == 2
        assert await gateways[0].audit(call_id=after.id)
        one, other = (gateway.gateway.stores.ledger for gateway in gateways)
        assert await one.is_running(other.replica)
        assert await other.is_running(one.replica)
        assert not (await verify(one.backend, Keyring(SECRET), {})).problems


async def test_a_commit_that_the_standby_did_not_confirm_is_not_durable(pair, tmp_path):
    at = Locations(tmp_path, postgres=pair.new_database() + "?client_min_messages=error")
    async with open_stores(at, Keyring(SECRET)) as stores:
        ledger = stores.ledger
        assert await ledger.commit(None, [Change("a", None, b"1")])
        pair.standby.kill()
        # The first is then visible on the primary. A conflict with it must not confirm it.
        for _ in range(2):
            commit = asyncio.ensure_future(ledger.commit(None, [Change("b", None, b"1")]))
            await eventually(pair.cancel_waiting_commits)
            with pytest.raises(Unavailable, match="the standby did not confirm"):
                await commit
        pair.primary.kill()
        pair.standby.start()
        await asyncio.to_thread(pair.promote)
        assert [await ledger.get("a"), await ledger.get("b")] == [b"1", None]

        # The lock that keeps a second gateway without Redis out went with the old primary.
        await eventually(lambda: ledger.backend.holds("lone gateway"))
        with pytest.raises(SetupError, match="Give both the same --redis"):
            async with open_stores(replace(at, state=tmp_path / "two"), Keyring(SECRET)):
                pass


async def test_a_hung_host_hides_no_other_and_only_readers_use_a_standby(pair, tmp_path):
    name = pair.new_database().rpartition("/")[2]

    def at(*hosts, more=""):
        ports = ",".join(str(host.port) for host in hosts)
        names = ",".join(["127.0.0.1"] * len(hosts))
        login = f"user=maf password={servers.PASSWORD} dbname={name}"
        return Locations(tmp_path, postgres=f"host={names} port={ports} {login} {more}")

    async def start(place):
        async with open_stores(place, Keyring(SECRET)):
            pass

    async def reads_standby(place):
        async with read_ledger(place) as backend:
            return await backend._reader.value("SELECT pg_is_in_recovery()")

    with servers.redis() as hung:
        hung.pause()
        await start(at(hung, pair.standby, pair.primary, more="connect_timeout=0"))
        with pytest.raises(SetupError, match="host 1: no answer in time; host 2: it is read-only"):
            await start(at(hung, pair.standby, more="connect_timeout=1"))
    with pytest.raises(SetupError, match="target_session_attrs must allow the primary"):
        await start(at(pair.standby, more="target_session_attrs=standby"))

    assert await reads_standby(at(pair.standby))
    assert not await reads_standby(at(pair.standby, pair.primary))
    assert await reads_standby(at(pair.primary, pair.standby, more="target_session_attrs=standby"))
    assert not await reads_standby(at(pair.primary, more="target_session_attrs=prefer-standby"))
    with pytest.raises(SetupError, match="it is read-only"):
        await reads_standby(at(pair.standby, more="target_session_attrs=read-write"))


async def test_doctor_warns_of_asynchronous_standbys(pair, tmp_path):
    pair.primary.run("CREATE USER plain PASSWORD 'plain'")
    url = f"postgresql://plain:plain@127.0.0.1:{pair.primary.port}/postgres"

    async def warns():
        findings = await diagnose(None, Locations(tmp_path, postgres=url))
        return any("No standby is synchronous" in finding.text for finding in findings)

    assert not await warns()
    pair.primary.run("ALTER SYSTEM RESET synchronous_standby_names")
    pair.primary.run("SELECT pg_reload_conf()")
    await eventually(warns)
