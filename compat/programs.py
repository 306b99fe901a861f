"""Runs what scripts/install-compat installed."""

import asyncio
import os
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted((ROOT / "examples/frameworks").glob("*.py"))
PYTHON = ROOT / ".tools/compat/bin/python"
CONFORMANCE = ROOT / ".tools/conformance/node_modules/.bin/conformance"

# Little is inherited, so that no key, proxy or tracing setting of the user's takes effect.
_ENVIRONMENT = {
    "PATH": f"{ROOT / '.tools/conformance/node/bin'}{os.pathsep}{os.environ['PATH']}",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
_GIVE_UP_S = 300


class Finished(NamedTuple):
    status: int
    output: str
    errors: str


async def run(*command: str | Path, folder: Path, **env: str) -> Finished:
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env=_ENVIRONMENT | {"HOME": str(folder)} | env,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), _GIVE_UP_S)
    finally:
        if process.returncode is None:
            process.kill()
        status = await process.wait()
    return Finished(status, output.decode(), errors.decode())
