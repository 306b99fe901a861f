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
from collections.abc import Iterator, Sequence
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


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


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

    def kill(self) -> None:
        family = self.signal(signal.SIGKILL)
        if self._process:
            self._process.wait()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                while member.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)


class Redis(Server):
    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self._options = options
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"

    def command(self) -> list[str]:
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return [program("redis-server"), *place, "--requirepass", PASSWORD, *self._options]

    def cli(self, *words: str) -> str:
        return _output(program("redis-cli"), "-p", str(self.port), "-a", PASSWORD, *words)

    def answers(self) -> bool:
        return "PONG" in self.cli("ping")


class Postgres(Server):
    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self._options = options
        self.url = f"postgresql://maf:{PASSWORD}@127.0.0.1:{self.port}"
        (folder / "password").write_text(PASSWORD)
        options = ["-U", "maf", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "-N"]
        initdb = [*self._not_root(), program("initdb"), "-D", "data", "--no-locale", *options]
        subprocess.run(initdb, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    @staticmethod
    def _not_root() -> list[str]:
        """PostgreSQL refuses root. In a user namespace it can still read root's folders."""
        return ["unshare", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}"] * (os.geteuid() == 0)

    def command(self) -> list[str]:
        place = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [*self._not_root(), program("postgres"), *place, *self._options]

    def answers(self) -> bool:
        ready = _output(program("pg_isready"), "-h", "127.0.0.1", "-p", str(self.port), "-U", "maf")
        return "accepting" in ready

    def new_database(self) -> str:
        name = f"maf_{secrets.token_hex(6)}"
        sql(f"{self.url}/postgres", f"CREATE DATABASE {name}")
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
def postgres(*options: str, within: Path | None = None) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=within) as folder, ExitStack() as stack:
        server = Postgres(Path(folder).resolve(), options)
        stack.callback(server.kill)
        server.start()
        yield server


@contextmanager
def redis_cluster() -> Iterator[list[Redis]]:
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                redis("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
            )
            for _ in range(3)
        ]
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        said = nodes[0].cli("--cluster", "create", *addresses, "--cluster-yes")
        deadline = time.monotonic() + _START_S
        while not all("cluster_state:ok" in node.cli("cluster", "info") for node in nodes):
            if time.monotonic() > deadline:
                raise RuntimeError(f"The cluster did not form:\n{said}")
            time.sleep(0.05)
        yield nodes
