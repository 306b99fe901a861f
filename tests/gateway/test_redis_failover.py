"""Failovers of Redis, Sentinel's URLs, and ACLs, on real servers."""

import asyncio
import re
import socket
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import trustme

from maf_gateway.doctor import diagnose
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.stores import redis_health, redis_url
from maf_gateway.stores.fast import Kind, Quota
from maf_gateway.stores.opening import Locations
from maf_gateway.stores.redis_link import RedisLink, Script
from maf_gateway.stores.shared import open_redis
from testbed import failover, servers
from testbed.servers import PASSWORD
from tests.support.failover import POLICY, one_address, recovers
from tests.support.lab import eventually

COUNT = Script(b"return redis.call('INCR', KEYS[1])")
OPERATIONS = Path(__file__).parents[2] / "docs" / "operations.md"


@pytest.fixture
def start(embedded_lab, redis):
    @asynccontextmanager
    async def running(url):
        embedded_lab.stores = replace(embedded_lab.stores, redis=url)
        gateway = await embedded_lab.start(POLICY)
        try:
            await recovers(gateway)
            yield gateway
        finally:
            await gateway.stop()

    return running


@asynccontextmanager
async def linked(url):
    link = await RedisLink.open(url)
    try:
        yield link
    finally:
        await link.close()


def documented_acl(name):
    return re.search(rf"^# {name}.*\n(.*(?:\n  .*)*)", OPERATIONS.read_text(), re.M)[1].split()


async def findings(url, folder):
    found = await diagnose(None, Locations(folder, url))
    return [f"{f[0]} {f.text}" for f in found if f.part == "fast state"][1:]


@pytest.mark.parametrize("fate", ["demoted", "cut off", "loading", "frozen", "killed"])
async def test_a_failover_behind_one_address(start, fate):
    with servers.redis("--enable-debug-command", "yes") as old, servers.redis() as new:
        async with (
            one_address(old.port) as address,
            start(f"redis://:{PASSWORD}@127.0.0.1:{address.port}") as gateway,
        ):
            address.target = new.port
            if fate == "demoted":
                old.follow(new)
            elif fate == "cut off":
                old.cli("config", "set", "replica-serve-stale-data", "no")
                old.cli("replicaof", "127.0.0.1", str(servers.free_port()))
            elif fate == "loading":
                new.cli("eval", "for n = 1, 20000 do redis.call('SET', n, n) end", "0")
                slowly = ["key-load-delay", "1000", "loading-process-events-interval-bytes", "1024"]
                old.cli("config", "set", *slowly)
                old.cli("replicaof", "127.0.0.1", str(new.port))
                await eventually(lambda: "LOADING" in old.cli("get", "x"))
            else:
                old.pause() if fate == "frozen" else old.kill()
            await recovers(gateway)
            assert "{task:" in new.cli("keys", "maf:*")


@pytest.mark.usefixtures("redis")
def test_a_name_that_moves_is_followed_although_the_old_server_still_answers(monkeypatch):
    """On asyncio's own loop, since uvloop does not resolve names through `socket`."""
    resolve, now = socket.getaddrinfo, {}
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _host, _port, *more: resolve("127.0.0.1", now["port"], *more)
    )

    async def follow(old, new):
        now["port"] = old.port
        async with linked(f"redis://:{PASSWORD}@localhost:{old.port}") as link:
            now["port"] = new.port

            async def arrives():
                await link.run(COUNT, [[1, "n"]])
                return new.cli("get", "n").strip()

            await eventually(arrives)

    with servers.redis() as old, servers.redis() as new:
        asyncio.run(follow(old, new))


@pytest.mark.usefixtures("redis")
async def test_a_command_that_timed_out_is_not_sent_again():
    with servers.redis() as server:
        async with linked(f"{server.url}?retry_on_timeout=true&max_connections=9") as link:
            assert await link.run(COUNT, [[1, "n"]]) == [1]
            server.pause()
            with pytest.raises(Unavailable, match="no answer in time"):
                await link.run(COUNT, [[1, "n"]])
            server.resume()
            await eventually(lambda: server.cli("get", "n") == "2\n")
            # Nor does a connection that the server closed while idle fail a call.
            assert await link.run(COUNT, [[1, "n"]]) == [3]
            server.cli("client", "kill", "type", "normal")
            await asyncio.sleep(0.05)
            assert await link.run(COUNT, [[1, "n"]]) == [4]


@pytest.mark.parametrize("frozen", [False, True], ids=["killed", "frozen"])
async def test_a_cluster_replaces_the_primary_that_the_url_names(start, frozen):
    with servers.redis_cluster("--cluster-node-timeout", "1000", replicas=1) as nodes:
        async with start(nodes[0].url) as gateway:
            nodes[0].pause() if frozen else nodes[0].kill()
            await recovers(gateway)


@pytest.mark.usefixtures("redis")
async def test_a_slot_that_moves_is_followed_and_nothing_runs_twice():
    with servers.redis_cluster() as nodes:
        source, target = nodes[:2]
        key = "maf:{b}"
        slot = source.cli("cluster", "keyslot", key).strip()
        ids = [node.cli("cluster", "myid").strip() for node in nodes]
        for node in nodes:
            acl = documented_acl("The gateway") + documented_acl("On a cluster")
            node.cli(*acl)
        async with linked(f"redis://maf:PASSWORD@127.0.0.1:{source.port}") as link:
            count = Script(b"return redis.call('INCRBY', KEYS[1], 1)")
            target.cli("cluster", "setslot", slot, "importing", ids[0])
            source.cli("cluster", "setslot", slot, "migrating", ids[1])
            assert await link.run(count, [[1, key], [1, "maf:{a}"], [1, key]]) == [1, 1, 2]
            for node in (target, source):
                node.cli("cluster", "setslot", slot, "node", ids[1])
            assert await link.run(count, [[1, key]]) == [3]


async def test_sentinel_replaces_a_frozen_primary_and_then_a_killed_one(start):
    with (
        failover.redis_pair() as pair,
        failover.sentinel(pair.primary.port, quorum=9) as hung,
        failover.sentinel(servers.free_port(), quorum=9) as out_of_date,
    ):
        first, second = pair.nodes
        hung.pause()
        async with start(pair.url(hung.port, servers.free_port())) as gateway:
            first.pause()
            await recovers(gateway)
            first.resume()
            await asyncio.to_thread(pair.repair)
            async with linked(pair.url(out_of_date.port)) as link:
                await link.ask("SET", "here", 1)
            assert second.cli("get", "here") == "1\n"

            second.kill()
            await recovers(gateway)
            pair.sentinel.kill()
            await asyncio.sleep(2.5)
            assert (await gateway.call("pay")).code == "ok"


@pytest.mark.usefixtures("redis")
async def test_a_planned_failover_is_followed_although_the_old_primary_still_answers():
    with failover.redis_pair() as pair:
        async with linked(pair.url()) as link:
            new = pair.nodes[1]
            assert "OK" in pair.sentinel.cli("sentinel", "failover", failover.SERVICE)
            pair.await_promotion(pair.nodes[0])

            async def arrives():
                await link.run(COUNT, [[1, "n"]])
                return new.cli("get", "n").strip()

            await eventually(arrives)


@pytest.mark.usefixtures("redis")
async def test_sentinel_with_tls_a_database_and_users_of_its_own(tmp_path):
    ca, pem = trustme.CA(), tmp_path / "server.pem"
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = ["--tls-cert-file", str(pem), "--tls-key-file", str(pem), "--tls-auth-clients", "no"]
    tls += ["--tls-ca-cert-file", str(tmp_path / "ca.pem"), "--tls-replication", "yes"]
    data_port, port = servers.free_port(), servers.free_port()
    with (
        servers.redis("--tls-port", str(data_port), *tls) as server,
        failover.sentinel(data_port, "--tls-port", str(port), *tls) as sentinel,
    ):
        server.cli(*documented_acl("The gateway"), *documented_acl("For a database"))
        sentinel.cli(*documented_acl("On each Sentinel"))
        place = f"rediss+sentinel://maf:PASSWORD@127.0.0.1:{port}"
        login = "sentinel_username=maf&sentinel_password=SENTINEL_PASSWORD"
        trust = f"ssl_ca_certs={tmp_path}/ca.pem"
        url = f"{place}/maf/3?{login}&{trust}"
        assert await findings(url, tmp_path) == ["ok Redis answers, through Sentinel."]
        async with linked(url) as link:
            await link.ask("SET", "maf:x", 1)
        assert server.cli("-n", "3", "get", "maf:x") == "1\n"
        for wrong, said in [
            (f"{place}/maf?{login}", "no Sentinel named a primary"),
            (f"{place}/other?{login}&{trust}", "the service's name is unknown"),
            (f"{place}/maf?{login}x&{trust}", "the user or password was refused"),
        ]:
            with pytest.raises(SetupError, match=said) as raised:
                await RedisLink.open(wrong)
            assert "PASSWORD" not in str(raised.value)


def test_a_sentinel_url_is_read():
    url = redis_url.parse("redis+sentinel://u:p%40w@a,[::1]:7,b:8/my%20set/2?sentinel_password=s")
    assert url.addresses == [("a", 26379), ("::1", 7), ("b", 8)]
    assert (url.service, url.sentinel_options) == ("my set", {"password": "s"})
    assert url.options == {"username": "u", "password": "p@w", "db": 2}


@pytest.mark.parametrize(
    "rest", ["@a:1", "@a,/set", "@a:x/set", "@a/set/db", "/x@a/set", "?x@a/set", "@a/set?typo=1"]
)
def test_a_wrong_sentinel_url_is_explained_without_its_password(rest):
    with pytest.raises(SetupError, match="redis\\+sentinel://USER") as raised:
        redis_url.parse(f"redis+sentinel://user:{PASSWORD}{rest}")
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("acl", ["smallest", "-@dangerous", "-@admin -info"])
@pytest.mark.parametrize("kind", ["redis", "redis_cluster"])
async def test_every_step_runs_under_an_acl(request, tmp_path, kind, acl):
    is_cluster = kind == "redis_cluster"
    nodes = request.getfixturevalue(kind) if is_cluster else [request.getfixturevalue(kind)]
    rules = documented_acl("The gateway") + documented_acl("On a cluster") * is_cluster
    if acl != "smallest":
        rules = [*rules[: rules.index("~maf:*") + 1], "+@all", *acl.split()]
    for node in nodes:
        node.cli("acl", "deluser", "maf")
        node.cli("script", "flush")
        assert node.cli(*rules) == "OK\n"
    url = f"redis://maf:PASSWORD@127.0.0.1:{nodes[0].port}"
    assert await findings(url, tmp_path) == [f"ok Redis{' Cluster' * is_cluster} answers."]

    quotas = [Quota(f"{{{kind.name}}}:q", kind, 9, 60) for kind in Kind]
    async with open_redis(url, f"acl{len(acl)}", alone=False) as fast:
        for _ in range(2):
            taken = await fast.take(quotas)
        await fast.give_back(taken.ticket, quotas)
        await fast.put("{h}", {"a": b"1"}, 60)
        assert await fast.get("{h}") == await fast.get("{h}", ["a"]) == {"a": b"1"}
        assert await fast.append("{s}", b"xy", 1, 60) == b"y"
        await fast.replace("{h}", "a", {"b": b"2"})
        assert await fast.get("{h}") == {"b": b"2"}
        assert {key async for key in fast.keys("{*}:q")} == {"{LEASE}:q", "{COUNT}:q"}
        await fast.drop("{h}")


def test_the_documented_acl_lists_just_what_is_needed():
    allowed = [rule[1:] for rule in documented_acl("The gateway") if rule.startswith("+")]
    assert sorted(allowed) == redis_health.needed_commands()


@pytest.mark.usefixtures("redis")
async def test_doctor_names_what_an_acl_lacks_and_notices_a_replica(tmp_path):
    with servers.redis("--maxmemory", "99mb", "--maxmemory-policy", "allkeys-lru") as server:
        assert "noeviction" in (await findings(server.url, tmp_path))[-1]
        url = f"redis://maf:PASSWORD@127.0.0.1:{server.port}"
        server.cli(*documented_acl("The gateway"), "-zadd", "-time")
        assert (await findings(url, tmp_path))[-1] == "FAIL Its ACL must also allow: +time +zadd"
        async with open_redis(url, "d", alone=True) as fast:
            with pytest.raises(Unavailable, match="its ACL does not allow time"):
                await fast.drop("{h}")
        server.cli("replicaof", "127.0.0.1", str(servers.free_port()))
        assert "FAIL It is a replica" in (await findings(url, tmp_path))[1]
        server.cli("acl", "setuser", "maf", "resetkeys", "~other:*")
        assert "does not allow the keys maf:*" in (await findings(url, tmp_path))[-1]
