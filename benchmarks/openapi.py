"""Imports each OpenAPI document in a folder, and calls every tool through a real gateway.

python -m benchmarks.openapi FOLDER

The values, and the request that should carry them, come from the document and not from the
importer. The vendor's own example bodies are sent too. Every call goes to a mock on loopback.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import re
import secrets
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import aiohttp
from aiohttp import web
from yarl import URL

from benchmarks.openapi_requests import BASE_PATH, CREDENTIAL, FORM, MULTIPART, Exchange, Plan
from benchmarks.openapi_values import Values
from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.policy.importers.openapi.importer import Draft, Imported, import_openapi
from maf_gateway.policy.importers.openapi.reading import read_openapi
from maf_gateway.tokens import Tokens


def _part(part: Any) -> Any:
    if isinstance(part, web.FileField):
        return part.filename, part.file.read()
    return part if isinstance(part, str) else part.decode()


async def _body_of(request: web.Request) -> Any:
    if request.content_type == MULTIPART:
        fields = [(name, _part(part)) for name, part in (await request.post()).items()]
        return sorted(fields, key=lambda pair: pair[0])
    if not (data := await request.read()) or data.startswith(b"\x89PNG"):
        return data
    if request.content_type == FORM:
        return sorted(parse_qsl(data.decode(), keep_blank_values=True), key=lambda pair: pair[0])
    return json.loads(data) if "json" in request.content_type else data.decode()


async def _start_mock(stack: AsyncExitStack, seen: list[Exchange]) -> str:
    async def answer(request: web.Request) -> web.Response:
        if request.path == "/token":
            return web.json_response({"access_token": CREDENTIAL, "token_type": "Bearer"})
        body = await _body_of(request)
        headers = {name.lower(): value for name, value in request.headers.items()}
        headers["content-type"] = request.content_type
        path, query = request.raw_path.partition("?")[0], sorted(request.query.items())
        seen.append(Exchange(request.method, path, query, headers, body or None))
        return web.json_response({})

    runner = web.ServerRunner(web.Server(answer))  # type: ignore[arg-type]
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def _start_gateway(stack: AsyncExitStack, imported: Imported, mock: str) -> tuple[str, str]:
    """Its URL, and the token of an agent that has every tool."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    agent = {"name": "caller", "level": 5, "tools": [t.entry["name"] for t in imported.tools]}
    policy = folder / "policy.yaml"
    policy.write_text(f"{imported.policy}\nagents: [{json.dumps(agent)}]\n", encoding="utf-8")
    secret = secrets.token_hex(32)
    env = {
        name: f"{mock}/token" if re.search(r"_URL(_\d+)?$", name) else CREDENTIAL
        for name in imported.variables()
    } | {"MAF_POLICY": str(policy), "MAF_STATE": str(folder / "state"), "MAF_SECRET": secret}
    gateway = await GatewayProcess.start(folder / "gateway.log", env)
    stack.push_async_callback(gateway.stop)
    return gateway.url, Tokens(Keyring(secret)).for_agent("caller", 3600, None)


async def _send_example(http: aiohttp.ClientSession, tool: Draft, plan: Plan, example: Any) -> str:
    """Sends it under /proxy, as the vendor's client would. Returns the refusal, if any."""
    expected = plan.expected
    path = f"/proxy/{tool.entry['service']}{expected.path.removeprefix(BASE_PATH)}"
    if "%23" in (route := tool.entry["route"]):
        path += route[route.index("%23") :]
    url = URL(f"{path}?{urlencode(expected.query)}", encoded=True)
    headers = expected.headers | {"content-type": str(plan.media_type)}
    headers.pop("authorization", None)
    data = urlencode(plan.form(example)) if plan.media_type == FORM else json.dumps(example)
    async with http.request(expected.method, url, headers=headers, data=data) as reply:
        return "" if reply.status == 200 else await reply.text()


async def measure(
    file: Path, examples: list[tuple[str, str]] | None = None
) -> tuple[Imported, float, list[str]]:
    """The import, its CPU seconds, and each call that did not arrive as the document says.

    `examples` gets the tool and the refusal, or "", for each of the vendor's example bodies.
    """
    seen: list[Exchange] = []
    wrong = []
    async with AsyncExitStack() as stack:
        mock = await _start_mock(stack, seen)
        started = time.process_time()
        imported = import_openapi(file, mock + BASE_PATH, binary_types=["*/*"])
        seconds = time.process_time() - started
        url, token = await _start_gateway(stack, imported, mock)
        http = aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"})
        await stack.enter_async_context(http)
        values = Values(read_openapi(file))
        for tool in imported.tools:
            seen.clear()
            name, plan = tool.entry["name"], Plan(values, tool)
            async with http.post(f"/v1/tools/{name}", json=plan.arguments) as reply:
                answer = await reply.text()
            expected = plan.expected
            for request in seen:
                request.headers = {key: request.headers.get(key, "") for key in expected.headers}
            expected.body = expected.body or None
            if reply.status != 200 or seen != [expected]:
                wrong.append(f"{name}: {reply.status} {answer}; expected {expected}, saw {seen}")
            if examples is not None:
                examples += [
                    (name, await _send_example(http, tool, plan, e)) for e in plan.examples()
                ]
    return imported, seconds, wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = sorted(f for f in folder.glob("*") if f.suffix in (".json", ".yaml", ".yml"))
    if not files:
        parser.error(f"{folder} has no .json, .yaml or .yml file")
    print(
        "| Document | Operations | Tools | Requests matched | Examples passed | Import, CPU s |",
        "|---" * 6 + "|",
        sep="\n",
    )
    operations = tools = 0
    skips: Counter[str] = Counter()
    refusals, failures = [], []
    for file in files:
        examples: list[tuple[str, str]] = []
        imported, seconds, wrong = asyncio.run(measure(file, examples))
        made = len(imported.tools)
        offered = made + len(imported.skipped)
        refused = [f"{file.name}: an example of {name}: {why}" for name, why in examples if why]
        accepted = f"{len(examples) - len(refused)} of {len(examples)}"
        cells = file.name, offered, made, made - len(wrong), accepted, f"{seconds:.1f}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        operations, tools = operations + offered, tools + made
        skips.update(f"{file.name}: {reason}" for _, reason in imported.skipped)
        refusals += refused
        failures += [f"{file.name}: {failure}" for failure in wrong]
    print(f"\n{tools} of {operations} operations became tools: {tools / operations:.1%}")
    print(*(f"Skipped {n} of {why}" for why, n in skips.items()), *refusals, *failures, sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
