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
from maf_gateway.upstreams.sandbox.grants import INSIDE, STATE
from maf_gateway.upstreams.sandbox.jail import WORKSPACE, Jail
from maf_gateway.upstreams.sandbox.mounts import Mounts, mounts_for

PATH = os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin:/usr/bin:/bin"])

_OPEN_FILES = 256
_OPEN_FILES_OF_A_SERVER = 1024
_ENV = {"PATH": PATH, "HOME": WORKSPACE, "LANG": "C.UTF-8"}
# The sandbox has no /etc/passwd to name its user, and Node.js takes a proxy only when told to.
_ENV_OF_A_SERVER = {"HOME": STATE, "USER": "maf", "NODE_USE_ENV_PROXY": "1"}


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
    granted = Mounts()
    if program.host_paths:
        granted = await asyncio.to_thread(mounts_for, program.host_paths, jail.grants)
    job = _job(jail, program, command)
    job |= {"has_workspace": bool(archive), "keep": keep, "inodes": granted.inodes}
    async with AsyncExitStack() as stack:
        control, theirs = map(stack.enter_context, socket.socketpair())
        control.setblocking(False)
        supervisor = (f"{INSIDE}/supervise.py", str(theirs.fileno()))
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *jail.command(program.files, granted, program.workspace_bytes, *supervisor),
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
    env, cwd = _ENV, WORKSPACE
    if paths := program.host_paths:
        env, cwd = _ENV | _ENV_OF_A_SERVER, str(paths.cwd or STATE)
        # Node.js reserves gigabytes of addresses that it never uses.
        most["RLIMIT_DATA"] = most.pop("RLIMIT_AS")
        most["RLIMIT_NOFILE"] = _OPEN_FILES_OF_A_SERVER
        # This limit would cut a large file of the user's short.
        del most["RLIMIT_FSIZE"]
    references = program.references
    # The soft limit's signal says why the tool died; the hard one cannot be caught.
    cpu = {"RLIMIT_CPU": (limits.cpu_s, limits.cpu_s + 1)}
    return {
        "command": [
            references[at].render() if at in references else item for at, item in enumerate(command)
        ],
        "cwd": cwd,
        "env": env | {name: value.render() for name, value in program.env.items()},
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
