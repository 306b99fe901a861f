"""Replicated stores that can fail over: Redis under Sentinel, and PostgreSQL with a standby."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from testbed import servers
from testbed.servers import PASSWORD, Postgres, Redis, wait_until

SERVICE = "maf"
SENTINEL_PASSWORD = "planted-sentinel-password"


class Sentinel(Redis):
    password = SENTINEL_PASSWORD

    def monitor(self, primary_port: int, quorum: int) -> None:
        (self.folder / "sentinel.conf").write_text(
            f"requirepass {self.password}\n"
            f"sentinel monitor {SERVICE} 127.0.0.1 {primary_port} {quorum}\n"
            f"sentinel auth-pass {SERVICE} {PASSWORD}\n"
            f"sentinel down-after-milliseconds {SERVICE} 1000\n"
            f"sentinel failover-timeout {SERVICE} 2000\n"
        )

    def command(self) -> list[str]:
        place = ["--bind", "127.0.0.1", "--port", str(self.port)]
        config = ["sentinel.conf", "--sentinel"]
        return [servers.program("redis-server"), *config, *place, *self._options]

    def state(self, *subject: str) -> dict[str, str]:
        lines = self.cli("sentinel", *subject, SERVICE).splitlines()
        return dict(zip(lines[::2], lines[1::2], strict=False))


@contextmanager
def sentinel(primary_port: int, *options: str, quorum: int = 1) -> Iterator[Sentinel]:
    with tempfile.TemporaryDirectory(prefix="maf-sentinel-") as folder, ExitStack() as stack:
        server = Sentinel(Path(folder), options)
        server.monitor(primary_port, quorum)
        stack.callback(server.kill)
        server.start()
        yield server


@dataclass
class RedisPair:
    nodes: Sequence[Redis]
    sentinel: Sentinel

    def url(self, *other_sentinels: int) -> str:
        hosts = ",".join(f"127.0.0.1:{port}" for port in (*other_sentinels, self.sentinel.port))
        login = f"sentinel_password={SENTINEL_PASSWORD}"
        return f"redis+sentinel://:{PASSWORD}@{hosts}/{SERVICE}?{login}"

    @property
    def primary(self) -> Redis:
        port = self.sentinel.cli("sentinel", "get-master-addr-by-name", SERVICE).split()[1]
        return next(node for node in self.nodes if node.port == int(port))

    def await_promotion(self, old: Redis) -> None:
        wait_until(lambda: self.primary is not old, "Sentinel to promote the replica")

    def repair(self) -> None:
        """Make the other node a replica, which Sentinel would do only after several seconds."""
        wait_until(lambda: self.sentinel.state("master")["flags"] == "master", "a failover to end")
        primary = self.primary
        next(node for node in self.nodes if node is not primary).follow(primary)
        wait_until(lambda: self.sentinel.state("replicas").get("flags") == "slave", "a replica")


@contextmanager
def redis_pair() -> Iterator[RedisPair]:
    with servers.redis() as primary, servers.redis() as replica:
        replica.follow(primary)
        with sentinel(primary.port) as monitor:
            pair = RedisPair([primary, replica], monitor)
            pair.repair()
            yield pair


@dataclass
class PostgresPair:
    primary: Postgres
    standby: Postgres

    def new_database(self) -> str:
        """The URL lists the standby first."""
        name = self.primary.new_database().rpartition("/")[2]
        return f"{self.standby.url},127.0.0.1:{self.primary.port}/{name}"

    def promote(self) -> None:
        """Until `replace_standby`, the new primary commits alone."""
        self.primary, self.standby = self.standby, self.primary
        self._wait_for_standbys("")
        self.primary.run("SELECT pg_promote()")

    def replace_standby(self) -> None:
        self.standby.kill()
        self.standby.copy(self.primary)
        self.standby.start()
        self.synchronize()

    def synchronize(self) -> None:
        streaming = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"
        wait_until(lambda: self.primary.run(streaming), "the standby to stream")
        self._wait_for_standbys("*")
        wait_until(lambda: self.primary.run(f"{streaming} AND sync_state = 'sync'"), "sync")
        written = self.primary.run("SELECT pg_current_wal_flush_lsn()")
        caught_up = f"{streaming} AND flush_lsn >= '{written}'"
        wait_until(lambda: self.primary.run(caught_up), "the standby to catch up")

    def cancel_waiting_commits(self) -> int:
        """Each then succeeds, with a warning, on the primary alone."""
        waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        return int(self.primary.run(f"SELECT count(pg_cancel_backend(pid)) {waiting}"))

    def _wait_for_standbys(self, names: str) -> None:
        self.primary.run(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self.primary.run("SELECT pg_reload_conf()")


@contextmanager
def postgres_pair() -> Iterator[PostgresPair]:
    # A killed process loses nothing that it has written, so fsync would only slow the run.
    # A standby that is killed after a vacuum can fail to start, over a page of its visibility map.
    options = ["--fsync=off", "--autovacuum=off", "--wal_keep_size=256MB"]
    options += ["--max_wal_size=128MB", "--wal_retrieve_retry_interval=100ms"]
    with (
        servers.postgres(*options) as primary,
        servers.postgres(*options, standby_of=primary) as standby,
    ):
        pair = PostgresPair(primary, standby)
        pair.synchronize()
        yield pair
