"""Several gateways on Redis and PostgreSQL, and what they do when a store fails."""

import asyncio
import signal
from collections import Counter
from dataclasses import replace

import pytest
import trustme

from maf_gateway.errors import SetupError
from maf_gateway.keys import Keyring
from maf_gateway.stores.opening import Locations, open_stores
from testbed import servers
from tests.support.lab import SECRET, eventually

POLICY = """
tools:
  - {name: rated, endpoint: $TOOL/rated, permission_level: 1, rate_limit: {calls_per_minute: 10}}
  - {name: read, endpoint: $TOOL/read, permission_level: 1}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
agents: [{name: bot, level: 5, tools: [rated, read, pay]}]
task: {max_calls: 1000}
"""


@pytest.mark.parametrize("kind", ["redis", "redis_cluster"])
async def test_two_processes_act_as_one(shared_lab, tool, redis_cluster, kind):
    lab = shared_lab
    if kind == "redis_cluster":
        lab.stores = replace(lab.stores, redis=redis_cluster[0].url)
    lab.write(POLICY)
    pair = await asyncio.gather(lab.spawn(), lab.spawn())

    replies = await asyncio.gather(*(g.call("rated", task="t") for g in pair * 50))
    assert Counter(reply.code for reply in replies) == {"ok": 10, "ERR741": 90}
    replies = await asyncio.gather(*(g.call("pay", key="k") for g in pair * 50))
    assert {(reply.code, reply.body) for reply in replies} == {("ok", replies[0].body)}
    assert (len(tool.at("/rated")), len(tool.at("/pay"))) == (10, 1)
    await pair[0].call("invented", task="t")
    assert (await pair[1].call("read", task="t")).code == "ERR712"

    assert "Records: 203, chains: 2" in (await lab.command("audit", "verify"))[1]
    chain = servers.sql(lab.stores.postgres, "SELECT max(chain) FROM maf_audit")
    for gateway in pair:
        await gateway.stop()
    servers.sql(lab.stores.postgres, f"DELETE FROM maf_audit WHERE chain = '{chain}'")
    servers.sql(lab.stores.postgres, f"DELETE FROM maf_entries WHERE key LIKE '%{chain}'")
    status, said = await lab.command("audit", "verify")
    assert (status, chain in said) == (1, True)


async def test_replicas_that_start_together_migrate_once(shared_stores):
    async def start():
        async with open_stores(shared_stores, Keyring(SECRET)) as opened:
            return opened.fingerprints.of("same")

    assert len(set(await asyncio.gather(*(start() for _ in range(6))))) == 1


@pytest.mark.parametrize(("lacking", "advice"), [("redis", "--redis"), ("postgres", "--postgres")])
async def test_one_shared_store_does_not_make_replicas(shared_stores, tmp_path, lacking, advice):
    at = replace(shared_stores, **{lacking: None})
    async with open_stores(at, Keyring(SECRET)):
        with pytest.raises(SetupError, match=f"Give both the same {advice}"):
            async with open_stores(replace(at, state=tmp_path / "two"), Keyring(SECRET)):
                pass


@pytest.mark.parametrize(
    "url",
    [
        "{kind}://maf:{password}x@127.0.0.1:{port}",
        "{kind}://maf:{password}@127.0.0.1:1",
        "{kind}://maf:{password}",
        "{kind}://maf:{password}/x@127.0.0.1:1",
        "http://maf:{password}@127.0.0.1:1",
    ],
)
@pytest.mark.parametrize("kind", ["redis", "postgres"])
async def test_a_wrong_url_is_explained_without_its_password(request, tmp_path, kind, url):
    port = request.getfixturevalue(kind).port
    at = Locations(tmp_path, **{kind: url.format(kind=kind, password=servers.PASSWORD, port=port)})
    with pytest.raises(SetupError, match=f"--{kind}") as raised:
        async with open_stores(at, Keyring(SECRET)):
            pass
    assert servers.PASSWORD not in str(raised.value)


@pytest.mark.usefixtures("postgres", "redis")
async def test_tls_to_both_stores_goes_in_the_urls(embedded_lab, tmp_path):
    ca, pem, port = trustme.CA(), tmp_path / "server.pem", servers.free_port()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    pem.chmod(0o600)
    files = ["--tls-cert-file", str(pem), "--tls-key-file", str(pem), "--tls-auth-clients", "no"]
    with (
        servers.redis("--tls-port", str(port), *files) as _,
        servers.postgres("--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}") as pg,
    ):
        redis = f"rediss://:{servers.PASSWORD}@127.0.0.1:{port}"
        postgres = f"{pg.new_database()}?sslmode=verify-full&sslrootcert={tmp_path}/ca.pem"
        embedded_lab.stores = Locations(tmp_path, redis, postgres)
        with pytest.raises(SetupError, match="Redis"):
            await embedded_lab.start(POLICY)
        embedded_lab.stores = Locations(
            tmp_path, f"{redis}?ssl_ca_certs={tmp_path}/ca.pem", postgres
        )
        gateway = await embedded_lab.start()
        assert (await gateway.call("pay")).code == "ok"
        await gateway.stop()


async def test_a_read_makes_one_trip_to_redis_and_every_key_expires(shared_lab):
    with servers.redis() as redis:
        shared_lab.stores = replace(shared_lab.stores, redis=redis.url)
        gateway = await shared_lab.start(POLICY)
        link = gateway.gateway.stores.fast._link
        trips, run = [], link.run
        link.run = lambda script, calls: trips.append(calls) or run(script, calls)
        await gateway.codes(5, "rated", task="t")
        assert sum("{tool:" in str(trip) or "{task:" in str(trip) for trip in trips) == 5
        lasting = [key for key in redis.cli("keys", "*").split() if redis.cli("ttl", key) == "-1\n"]
        assert lasting == ["maf:format"]
        await gateway.stop()
        redis.cli("set", "maf:format", "99")
        with pytest.raises(SetupError, match="has format 99"):
            await shared_lab.start()


@pytest.mark.usefixtures("postgres", "redis")
@pytest.mark.parametrize("frozen", [False, True], ids=["killed", "frozen"])
@pytest.mark.parametrize("failing", ["redis", "postgres"])
async def test_a_failed_store_refuses_calls_and_recovers(shared_lab, tool, failing, frozen):
    lab = shared_lab
    with getattr(servers, failing)() as server:
        url = server.new_database() if failing == "postgres" else server.url
        lab.stores = replace(lab.stores, **{failing: url})
        gateway = await lab.spawn(POLICY)
        paid = await gateway.call("pay", key="before")
        await gateway.call("invented", task="closed")
        server.signal(signal.SIGSTOP) if frozen else server.kill()

        assert (await gateway.call("pay", key="during")).code == "ERR765"
        await eventually(lambda: "store_down" in gateway.log.read_text())
        assert not await gateway.is_ready()
        assert (await gateway.call("read")).code == "ERR765"
        assert len(tool.seen) == 1

        server.signal(signal.SIGCONT) if frozen else server.start()
        await eventually(gateway.is_ready)
        assert (await gateway.call("pay", key="before")).json == paid.json
        assert (await gateway.call("pay", {"n": 1}, task="closed")).code == "ERR712"
        assert (await gateway.call("pay", key="during")).code == "ok"
        assert (await lab.command("audit", "verify"))[0] == 0
        assert servers.PASSWORD not in gateway.log.read_text()


@pytest.mark.usefixtures("redis_cluster")
async def test_a_cluster_node_that_restarts_is_used_again(shared_lab):
    with servers.redis_cluster() as nodes:
        shared_lab.stores = replace(shared_lab.stores, redis=nodes[0].url)
        gateway = await shared_lab.start(POLICY)

        async def codes():
            return {(await gateway.call("read", task=f"t{n}")).code for n in range(20)}

        async def all_run():
            return await codes() == {"ok"}

        assert await all_run()
        nodes[1].kill()
        assert "ERR765" in await codes()
        nodes[1].start()
        await eventually(all_run)
        await gateway.stop()
