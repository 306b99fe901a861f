"""Starts the demo's sample tools, and a gateway in a subprocess."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from aiohttp import web

from maf.contracts import Json
from maf.errors import MafError
from maf.yaml_files import read_entries

_GATEWAY = (sys.executable, "-m", "maf_gateway")


@dataclass
class DemoEnvironment:
    policy: Path
    env: dict[str, str]
    url: str = ""
    posted: list[str] = field(default_factory=list)

    async def command(self, *arguments: str) -> str:
        """Run a `maf-gateway` command and return its output."""
        pipe, both = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
        process = await asyncio.create_subprocess_exec(
            *_GATEWAY, *arguments, env=self.env, stdout=pipe, stderr=both
        )
        output = (await process.communicate())[0].decode().strip()
        if process.returncode:
            raise MafError(output)
        return output

    async def sales(self, _: web.Request) -> web.Response:
        return web.json_response(
            {"orders": 42, "revenue": 1834.5, "top_customer": "ines.duarte@example.com"}
        )

    async def channel(self, request: web.Request) -> web.Response:
        self.posted.append((await request.json())["text"])
        return web.json_response({"posted": True})


@asynccontextmanager
async def demo_environment(
    folder: Path, model: Mapping[str, Json] | None
) -> AsyncIterator[DemoEnvironment]:
    # The user's own settings may point at real stores.
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAF_")}
    demo = DemoEnvironment(_write_policy(folder, model), env)
    async with AsyncExitStack() as stack:
        app = web.Application()
        app.add_routes([web.post("/sales", demo.sales), web.post("/channel", demo.channel)])
        await (runner := web.AppRunner(app)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        env |= {
            "MAF_STATE": str(folder / "gateway"),
            "SHOP_URL": f"http://127.0.0.1:{runner.addresses[0][1]}",
        }
        serve = ("serve", "--policy", str(demo.policy), "--port", "0", "--admin-port", "0")
        gateway = await asyncio.create_subprocess_exec(
            *_GATEWAY, *serve, env=env, stderr=asyncio.subprocess.PIPE
        )
        stack.push_async_callback(_stop, gateway)
        assert gateway.stderr
        output: list[str] = []
        while b'"event": "ready"' not in (line := await gateway.stderr.readline()):
            if not line:
                raise MafError(f"The gateway did not start:\n{''.join(output)}")
            output.append(line.decode())
        demo.url, env["MAF_ADMIN_URL"] = json.loads(line)["url"], json.loads(line)["admin_url"]
        yield demo


def _write_policy(folder: Path, model: Mapping[str, Json] | None) -> Path:
    policy: dict[str, list[Json]] = {"models": [model]} if model else {}
    with resources.as_file(resources.files(__package__) / "daily_report.yaml") as file:
        for section, entry, _ in read_entries(file):
            uses = (
                {"model": model["name"], "models": model["name"]}
                if model and section == "agents"
                else {}
            )
            policy.setdefault(section, []).append(entry | uses)
    (folder / "policy.yaml").write_text(json.dumps(policy), encoding="utf-8")
    return folder / "policy.yaml"


async def _stop(gateway: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        gateway.terminate()
    await gateway.communicate()
