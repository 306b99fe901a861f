"""One run of a local tool. Time and output are limited from here, out of the tool's reach."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field

from maf_gateway.bodies import TooLarge
from maf_gateway.policy.compile.programs import Program
from maf_gateway.upstreams.sandbox.egress import Egress
from maf_gateway.upstreams.sandbox.jail import Jail
from maf_gateway.upstreams.sandbox.launch import Sandbox, launch

_CHUNK = 2**18
_STATUS = re.compile(rb"(-?[0-9]{1,3})\n")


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

    async def execute(self, jail: Jail) -> None:
        """Raises TooLarge when the tool prints past its limit."""
        async with launch(
            jail, self.program, self.command, self.egress, archive=self.archive, keep=self.keep
        ) as sandbox:
            self.started = True
            sandbox.stdin.write(self.stdin)
            sandbox.stdin.close()
            too_large = False
            try:
                async with asyncio.TaskGroup() as readers:
                    readers.create_task(self._collect(sandbox.stdout, self.stdout))
                    readers.create_task(self._collect(sandbox.stderr, self.stderr))
                    with suppress(ConnectionError):
                        await self._take_report(sandbox)
            except* TooLarge:
                too_large = True  # Python before 3.11.4 would wrap what is raised in here.
            if too_large:
                raise TooLarge

    async def _take_report(self, sandbox: Sandbox) -> None:
        # A tar adds a header to each file, and spells out the holes in a sparse one.
        loop, report, most = (
            asyncio.get_running_loop(),
            bytearray(),
            2 * self.program.workspace_bytes,
        )
        while len(report) <= most and (data := await loop.sock_recv(sandbox.control, _CHUNK)):
            report += data
        if status := _STATUS.match(report):
            self.status = int(status[1])
        if len(report) > most:
            sandbox.process.kill()
        elif status and await sandbox.process.wait() == 0:
            self.new_archive = bytes(report[status.end() :])

    async def _collect(self, stream: asyncio.StreamReader, into: bytearray) -> None:
        while data := await stream.read(_CHUNK):
            into += data
            if len(into) > self.max_output:
                raise TooLarge
