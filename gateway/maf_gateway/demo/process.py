"""A gateway in a process of its own, started as a user would start it."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from maf_gateway.errors import SetupError

COMMAND = (sys.executable, "-m", "maf_gateway")

_START_S = 120


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the user's own MAF_ settings, which may point at real stores."""
    return {k: v for k, v in os.environ.items() if not k.startswith("MAF_")} | dict(extra)


@dataclass(frozen=True)
class GatewayProcess:
    process: asyncio.subprocess.Process
    url: str
    admin_url: str

    @classmethod
    async def start(
        cls, log: Path, env: Mapping[str, str], command: Sequence[str] = COMMAND
    ) -> GatewayProcess:
        """`env` holds the options of `serve`. The ports are free ones unless it names them."""
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *command,
                "serve",
                env=environment({"MAF_PORT": "0", "MAF_ADMIN_PORT": "0", **env}),
                stdout=output,
                stderr=output,
            )
        try:
            async with asyncio.timeout(_START_S):
                while process.returncode is None:
                    if ready := _ready_event(log):
                        return cls(process, ready["url"], ready["admin_url"])
                    await asyncio.sleep(0.01)
        except BaseException:
            process.kill()
            await process.wait()
            raise
        raise SetupError(f"The gateway did not start:\n{_text(log)}")

    async def stop(self, *, kill: bool = False) -> int:
        if self.process.returncode is None:
            (self.process.kill if kill else self.process.terminate)()
        return await self.process.wait()


def _text(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace")


def _ready_event(log: Path) -> dict[str, str] | None:
    whole_lines = _text(log).split("\n")[:-1]
    return next((json.loads(line) for line in whole_lines if '"event": "ready"' in line), None)


async def run_command(*arguments: str, env: Mapping[str, str]) -> tuple[int, str]:
    """Run `maf-gateway`, and return its exit status and all that it printed."""
    process = await asyncio.create_subprocess_exec(
        *COMMAND,
        *arguments,
        env=environment(env),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return await process.wait(), output.decode().strip()
