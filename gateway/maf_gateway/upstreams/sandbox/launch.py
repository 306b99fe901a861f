"""Starts a program in the sandbox. Leaving kills it, with all that it started."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from maf_gateway import jsondata
from maf_gateway.policy.compile.programs import Program
from maf_gateway.upstreams.sandbox.egress import Egress
from maf_gateway.upstreams.sandbox.jail import INSIDE, WORKSPACE, Jail

_OPEN_FILES = 256
_ENV = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin:/usr/bin:/bin"]),
    "HOME": WORKSPACE,
    "LANG": "C.UTF-8",
}


class Sandbox(NamedTuple):
    process: asyncio.subprocess.Process
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    control: socket.socket


@asynccontextmanager
async def launch(
    jail: Jail,
    program: Program,
    command: list[str],
    egress: Egress,
    *,
    archive: bytes = b"",
    keep: bool = False,
    limit: int = 2**16,
) -> AsyncIterator[Sandbox]:
    """Raises OSError if it does not start. `limit` is the longest line that can be read."""
    job = _job(jail, program, command) | {"has_workspace": bool(archive), "keep": keep}
    async with AsyncExitStack() as stack:
        control, theirs = map(stack.enter_context, socket.socketpair())
        control.setblocking(False)
        supervisor = (f"{INSIDE}/supervise.py", str(theirs.fileno()))
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *jail.command(program.files, program.workspace_bytes, *supervisor),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            pass_fds=[theirs.fileno()],
            env={},
            limit=limit,
        )
        stack.push_async_callback(_end, process)
        theirs.close()
        await asyncio.get_running_loop().sock_sendall(
            control, jsondata.encode(job) + b"\n" + archive
        )
        control.shutdown(socket.SHUT_WR)
        await _readable(control)
        ready, listeners, _, _ = socket.recv_fds(control, 1, 1)
        if not (ready and process.stdin and process.stdout and process.stderr):
            raise ConnectionError
        for listener in listeners:
            await stack.enter_async_context(egress.serving(socket.socket(fileno=listener)))
        yield Sandbox(process, process.stdin, process.stdout, process.stderr, control)


def _job(jail: Jail, program: Program, command: list[str]) -> dict[str, object]:
    limits = program.limits
    most = {
        "RLIMIT_AS": limits.memory_mb * 2**20,
        "RLIMIT_NPROC": limits.processes + jail.own_processes,
        "RLIMIT_FSIZE": program.workspace_bytes,
        "RLIMIT_NOFILE": _OPEN_FILES,
        "RLIMIT_CORE": 0,
    }
    # The soft limit's signal says why the tool died; the hard one cannot be caught.
    cpu = {"RLIMIT_CPU": (limits.cpu_s, limits.cpu_s + 1)}
    return {
        "command": command,
        "env": _ENV | {name: value.render() for name, value in program.env.items()},
        "sources": program.sources,
        "script": program.script.content if program.script else None,
        "limits": {name: (limit, limit) for name, limit in most.items()} | cpu,
        "proxy": bool(program.hosts),
    }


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
    if process.stdin:
        process.stdin.close()
    # A pipe that nobody reads would keep the wait from ending.
    for stream in filter(None, (process.stdout, process.stderr)):
        await stream.read()
    await process.wait()
