"""One run of a local tool. Time and output are limited from here, out of the tool's reach."""

from __future__ import annotations

import asyncio
import os
import re
import socket
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from maf_gateway import jsondata
from maf_gateway.bodies import TooLarge
from maf_gateway.policy.programs import Program
from maf_gateway.upstreams.sandbox.egress import Egress
from maf_gateway.upstreams.sandbox.jail import INSIDE, WORKSPACE, Jail

_OPEN_FILES = 256
_CHUNK = 2**18
_STATUS = re.compile(rb"(-?[0-9]{1,3})\n")
_ENV = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin:/usr/bin:/bin"]),
    "HOME": WORKSPACE,
    "LANG": "C.UTF-8",
}


@dataclass(repr=False)
class Run:
    """Cancelling `execute` kills the sandbox. The fields then tell how far it got."""

    program: Program
    command: list[str]
    stdin: bytes
    archive: bytes
    keep: bool
    max_output: int
    egress: Egress

    started: bool = False
    status: int | None = None
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    new_archive: bytes | None = None
    """None if the workspace could not be packed within its limit."""

    @property
    def _workspace_bytes(self) -> int:
        return self.program.limits.workspace_mb * 2**20

    async def execute(self, jail: Jail) -> None:
        """Raises TooLarge when the tool prints past its limit."""
        job = self._job(jail)
        async with AsyncExitStack() as stack:
            control, theirs = map(stack.enter_context, socket.socketpair())
            control.setblocking(False)
            supervisor = (f"{INSIDE}/supervise.py", str(theirs.fileno()))
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(
                *jail.command(self.program.files, self._workspace_bytes, *supervisor),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                pass_fds=[theirs.fileno()],
                env={},
            )
            stack.push_async_callback(_end, process)
            theirs.close()
            assert process.stdin and process.stdout and process.stderr  # noqa: PT018
            process.stdin.write(self.stdin)
            process.stdin.close()
            try:
                async with asyncio.TaskGroup() as readers:
                    readers.create_task(self._collect(process.stdout, self.stdout))
                    readers.create_task(self._collect(process.stderr, self.stderr))
                    with suppress(ConnectionError):
                        await self._converse(control, job, stack, process)
            except* TooLarge:
                raise TooLarge from None

    def _job(self, jail: Jail) -> bytes:
        limits = self.program.limits
        most = {
            "RLIMIT_AS": limits.memory_mb * 2**20,
            "RLIMIT_NPROC": limits.processes + jail.own_processes,
            "RLIMIT_FSIZE": self._workspace_bytes,
            "RLIMIT_NOFILE": _OPEN_FILES,
            "RLIMIT_CORE": 0,
        }
        # The soft limit's signal says why the tool died; the hard one cannot be caught.
        cpu = {"RLIMIT_CPU": (limits.cpu_s, limits.cpu_s + 1)}
        job = {
            "command": self.command,
            "env": _ENV | {name: value.render() for name, value in self.program.env.items()},
            "sources": self.program.sources,
            "limits": {name: (limit, limit) for name, limit in most.items()} | cpu,
            "proxy": bool(self.program.hosts),
            "has_workspace": bool(self.archive),
            "keep": self.keep,
        }
        return jsondata.encode(job) + b"\n" + self.archive

    async def _converse(
        self,
        control: socket.socket,
        job: bytes,
        stack: AsyncExitStack,
        process: asyncio.subprocess.Process,
    ) -> None:
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(control, job)
        control.shutdown(socket.SHUT_WR)
        await _readable(control)
        ready, listeners, _, _ = socket.recv_fds(control, 1, 1)
        self.started = bool(ready)
        for listener in listeners:
            await stack.enter_async_context(self.egress.serving(socket.socket(fileno=listener)))

        # A tar adds a header to each file, and spells out the holes in a sparse one.
        report, most = bytearray(), 2 * self._workspace_bytes
        while len(report) <= most and (data := await loop.sock_recv(control, _CHUNK)):
            report += data
        if status := _STATUS.match(report):
            self.status = int(status[1])
        if len(report) > most:
            process.kill()
        elif status and await process.wait() == 0:
            self.new_archive = bytes(report[status.end() :])

    async def _collect(self, stream: asyncio.StreamReader, into: bytearray) -> None:
        while data := await stream.read(_CHUNK):
            into += data
            if len(into) > self.max_output:
                raise TooLarge


async def _readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock)


async def _end(process: asyncio.subprocess.Process) -> None:
    """Every process in the sandbox dies with bubblewrap."""
    with suppress(ProcessLookupError):
        process.kill()
    # A pipe that nobody reads would keep the wait from ending.
    for stream in filter(None, (process.stdout, process.stderr)):
        await stream.read()
    await process.wait()
