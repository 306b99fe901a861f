"""Starts Redis, Redis Cluster and PostgreSQL on free loopback ports."""

from __future__ import annotations

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

TOOLS = Path(__file__).parent.parent / ".tools" / "servers" / "bin"
PASSWORD = "planted-store-password"

_START_S = 60
_NOBODY = 65534


class Missing(Exception):
    """A program is not installed."""


def program(name: str) -> str:
    folders = [TOOLS, os.environ["PATH"], *Path("/usr/lib/postgresql").glob("*/bin")]
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return found
    raise Missing(name)


def free_port() -> int:
    """Below the range of outgoing ports, which could take it while its server restarts."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def not_root() -> list[str]:
    """PostgreSQL and Gitea refuse root. In a user namespace they can still read root's folders."""
    return ["unshare", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}"] * (os.geteuid() == 0)


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def wait_until(check: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _START_S
    while not check():
        if time.monotonic() > deadline:
            raise RuntimeError(f"Waited in vain for {what}.")
        time.sleep(0.05)


class Server:
    """A process that can be killed and started again on the same port and folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self._process: subprocess.Popen[bytes] | None = None

    def command(self) -> list[str]:
        raise NotImplementedError

    def answers(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        log = self.folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, cwd=self.folder
            )
        deadline = time.monotonic() + _START_S
        while not self.answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)

    def signal(self, number: signal.Signals) -> list[psutil.Process]:
        if self._process is None or self._process.poll() is not None:
            return []
        parent = psutil.Process(self._process.pid)
        parent.suspend()  # It must start no child between the listing and the signal.
        family = [*parent.children(recursive=True), parent]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return family

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def kill(self) -> None:
        family = self.signal(signal.SIGKILL)
        if self._process:
            self._process.wait()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                while member.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)


class Redis(Server):
    password = PASSWORD

    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self._options = options
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"

    def command(self) -> list[str]:
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        login = ["--requirepass", PASSWORD, "--masterauth", PASSWORD]
        prompt_sync = ["--repl-diskless-sync-delay", "0"]
        return [program("redis-server"), *place, *login, *prompt_sync, *self._options]

    def cli(self, *words: str) -> str:
        return _output(program("redis-cli"), "-p", str(self.port), "-a", self.password, *words)

    def answers(self) -> bool:
        return "PONG" in self.cli("ping")

    def follow(self, primary: Redis) -> None:
        self.cli("replicaof", "127.0.0.1", str(primary.port))
        wait_until(self.is_in_sync, "a replica of Redis")

    def is_in_sync(self) -> bool:
        return "master_link_status:up" in self.cli("info", "replication")


class Postgres(Server):
    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self._options = options
        self.url = f"postgresql://maf:{PASSWORD}@127.0.0.1:{self.port}"

    def create(self) -> None:
        (self.folder / "password").write_text(PASSWORD)
        options = ["-U", "maf", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "-N"]
        initdb = [*not_root(), program("initdb"), "-D", "data", "--no-locale", *options]
        subprocess.run(initdb, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def copy(self, primary: Postgres) -> None:
        """Replace the data with the primary's, to start as its standby."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        options = ["-D", "data", "-d", primary.url, "-R", "-N", "-c", "fast", "--no-manifest"]
        backup = [*not_root(), program("pg_basebackup"), *options]
        subprocess.run(backup, cwd=self.folder, check=True)

    def run(self, statement: str) -> str:
        return sql(f"{self.url}/postgres", statement)

    def command(self) -> list[str]:
        place = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [*not_root(), program("postgres"), *place, *self._options]

    def answers(self) -> bool:
        ready = _output(program("pg_isready"), "-h", "127.0.0.1", "-p", str(self.port), "-U", "maf")
        return "accepting" in ready

    def new_database(self) -> str:
        name = f"maf_{secrets.token_hex(6)}"
        self.run(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


def sql(url: str, statement: str) -> str:
    command = [program("psql"), "-XAt", "-v", "ON_ERROR_STOP=1", "-c", statement, url]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@contextmanager
def redis(*options: str) -> Iterator[Redis]:
    with tempfile.TemporaryDirectory(prefix="maf-redis-") as folder, ExitStack() as stack:
        server = Redis(Path(folder), options)
        stack.callback(server.kill)
        server.start()
        yield server


@contextmanager
def postgres(
    *options: str, within: Path | None = None, standby_of: Postgres | None = None
) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=within) as folder, ExitStack() as stack:
        server = Postgres(Path(folder).resolve(), options)
        if standby_of:
            server.copy(standby_of)
        else:
            server.create()
        stack.callback(server.kill)
        server.start()
        yield server


@contextmanager
def redis_cluster(*options: str, replicas: int = 0) -> Iterator[list[Redis]]:
    """Three primaries come first, then their replicas."""
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                redis("--cluster-enabled", "yes", "--cluster-port", str(free_port()), *options)
            )
            for _ in range(3 * (1 + replicas))
        ]
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        shape = ["--cluster-replicas", str(replicas), "--cluster-yes"]
        said = nodes[0].cli("--cluster", "create", *addresses, *shape)
        wait_until(
            lambda: (
                all("cluster_state:ok" in node.cli("cluster", "info") for node in nodes)
                and all(node.is_in_sync() for node in nodes[3:])
            ),
            f"the cluster to form:\n{said}",
        )
        yield nodes
