"""Elicitation, cancellation and `connect`, between the official SDKs' clients and servers."""

import asyncio
import itertools
import json
import os
import re
import socket
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from compat import asking, programs, upstream
from tests.support.lab import eventually

SERVERS = programs.ROOT / ".tools/mcp-servers"
EVERYTHING = "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
CONNECT = (sys.executable, "-m", "maf_gateway", "connect")
OWN_CODE = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
CLIENTS = list(itertools.product(["auto", "legacy"], ["http", "connect"]))
# The server has no option for its address, and would listen on all of them.
ON_LOOPBACK = (
    "const { Server } = require('node:net'), { listen } = Server.prototype;"
    "Server.prototype.listen = function (port, done) {"
    "return listen.call(this, Number(port), '127.0.0.1', done); };"
)


async def start(lab, *server, level=5, stateless=True):
    options = "--name", "s", "--agent", "bot", "--level", str(level)
    status, output = await lab.command("import", "mcp", *options, *server)
    assert status == 0, output
    policy, _, _report = output.partition("\nImported s.")
    if not stateless:
        policy = re.sub(r"(?m)^( *)- name: s\n", r"\g<0>\1  stateless: false\n", policy)
    return await lab.start(policy)


def over_stdio(start_s=0):
    return "--file", asking.__file__, "--", "python", "/files/asking.py", str(start_s)


@pytest.fixture(params=["http", "stdio"])
async def server(request, bubblewrap):
    if request.param == "stdio":
        yield over_stdio()
    else:
        async with upstream.serving(asking.new_server()) as url:
            yield (url,)


@asynccontextmanager
async def connected(gateway, mode, way, questions=None, token=None):
    async def answer(context, params):
        questions.append(params.message)
        return ElicitResult(action="accept", content={"name": "Ada"})

    token = token or gateway.token("bot")
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        if way == "http":
            transport = streamable_http_client(f"{gateway.url}/mcp", http_client=http)
        else:
            arguments, env = [*CONNECT[1:], gateway.url], OWN_CODE | {"MAF_TOKEN": token}
            transport = StdioServerParameters(command=CONNECT[0], args=arguments, env=env)
        callback = None if questions is None else answer
        async with Client(transport, mode=mode, elicitation_callback=callback) as client:
            yield client


async def counts(gateway):
    return (await gateway.call("count")).json


@pytest.mark.parametrize("stateless", [True, False])
async def test_every_pairing_asks_writes_once_and_cancels(embedded_lab, server, stateless):
    gateway = await start(embedded_lab, *server, level=2, stateless=stateless)

    async def approve(client, name, arguments):
        held = (await client.call_tool(name, arguments)).structured_content
        await gateway.admin("POST", f"/admin/approvals/{held['approval_id']}/approve")

    for number, (mode, way) in enumerate(CLIENTS, 1):
        async with connected(gateway, mode, way, questions := []) as client:
            await approve(client, "book", {"table": number})
            for _ in range(2):
                booked = await client.call_tool("book", {"table": number})
                assert booked.content[0].text == "Booked for Ada"
            assert [re.sub(r"_\w+", "", text) for text in questions] == ["Who comes with <EMAIL>?"]
            assert "asks for sampling" in (await client.call_tool("recite")).content[0].text

            await approve(client, "wait", {"number": number})
            progress = asyncio.Queue()
            waiting = asyncio.create_task(
                client.call_tool(
                    "wait", {"number": number}, progress_callback=lambda *r, q=progress: q.put(r)
                )
            )
            await asyncio.wait_for(progress.get(), 30)
            assert not (await client.call_tool("count")).is_error
            waiting.cancel()

            async def is_cancelled(times=number):
                return (await counts(gateway))["cancelled"] == times

            await eventually(is_cancelled)
            assert "ERR734" in (await client.call_tool("wait", {"number": number})).content[0].text
    assert await counts(gateway) == dict.fromkeys(["booked", "waiting", "cancelled"], len(CLIENTS))


@pytest.mark.parametrize("first", ["greet", "sign"])
async def test_a_tool_written_for_the_older_revisions_can_ask(embedded_lab, server, first):
    gateway = await start(embedded_lab, *server)
    async with connected(gateway, "auto", "http", []) as client:
        if first == "sign":
            stopped = await client.call_tool("sign", meta={"idempotency-key": "first"})
            assert "stateless: false" in stopped.content[0].text
        assert (await client.call_tool(first)).content[0].text == "Hello, Ada"
    async with connected(gateway, "legacy", "http") as client:
        assert "cannot answer" in (await client.call_tool("greet")).content[0].text


async def test_a_server_that_takes_12_s_to_start_is_imported(embedded_lab, bubblewrap):
    status, output = await embedded_lab.command("import", "mcp", *over_stdio(12))
    assert (status, "name: book" in output) == (0, True), output


async def test_the_sdk_shows_why_connect_has_no_gateway(embedded_lab):
    gateway = await embedded_lab.start("agents: [{name: bot, level: 1}]")
    for token, why in [("wrong", "refused the token"), (None, "cannot be reached")]:
        with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match=why), flatten_subgroups=True):
            async with connected(gateway, "auto", "connect", token=token):
                pass
        await gateway.stop()


@pytest.fixture(params=["http", "stdio"])
async def everything(request, bubblewrap, tmp_path):
    if request.param == "stdio":
        mounted = ("--file", str(SERVERS / "node_modules"), "--memory-mb", "16384")
        yield *mounted, "--", "node", f"/files/{EVERYTHING}"
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (preload := tmp_path / "loopback.cjs").write_text(ON_LOOPBACK)
    command = ("node", "--require", preload, SERVERS / EVERYTHING, "streamableHttp")
    running = asyncio.create_task(programs.run(*command, folder=tmp_path, PORT=str(port)))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        await eventually(is_listening)
        yield (f"http://127.0.0.1:{port}/mcp",)
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_the_everything_server_asks_both_sdks(embedded_lab, everything):
    gateway = await start(embedded_lab, *everything)
    script = programs.ROOT / "compat/clients/with_mcp_sdk.mjs"
    for task, target in enumerate([(f"{gateway.url}/mcp",), (*CONNECT, gateway.url)]):
        env = OWN_CODE | {"MAF_TOKEN": gateway.token("bot", "shared")}
        finished = await programs.run(
            "node", script, SERVERS, *target, folder=embedded_lab.folder, **env
        )
        assert finished.status == 0, finished.errors
        seen = json.loads(finished.output)
        assert "Favorite Integer: 7" in json.dumps(seen["result"])
        assert "enough" in seen["aborted"]
        assert seen["after"]["content"][0]["text"] == "Echo: still here"

        async def has_ended(times=task + 1):
            return len(await gateway.audit(tool="trigger-long-running-operation")) == times

        await eventually(has_ended)
    token = gateway.token("bot", "shared")
    async with connected(gateway, "auto", "http", questions := [], token) as client:
        result = await client.call_tool(
            "trigger-elicitation-request", meta={"idempotency-key": "k"}
        )
    assert (len(questions), "Name: Ada" in result.model_dump_json()) == (1, True)
