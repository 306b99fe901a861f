"""What the noisy agent sends. Each of its connections repeats one request until the time is up."""

from __future__ import annotations

import asyncio
import gzip
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from benchmarks import load
from benchmarks.noisy_neighbour.noise_tool import MIB, emails, empty_objects

_CODE = re.compile(rb"ERR7\d\d")
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_KEY = b"#" * 12
_MCP_CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":%s}}'


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    connections: int
    request: bytes
    repeats: bool = True
    reads: bool = True
    first: bytes | None = None
    """Sent once, before the others."""
    stopped: bool = False
    shared: bool = False
    sandboxed: bool = False
    """The second agent calls a local tool too."""
    seconds: float = 1
    """A multiple of the usual time, for a call that must have the time to end."""


def scenarios(token: str) -> Iterator[Scenario]:
    def call(tool: str, body: bytes = b"{}", **headers: str) -> bytes:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        path = tool if tool.startswith("/") else f"/v1/tools/{tool}"
        return load.post(path, {"Authorization": f"Bearer {token}", **named}, body)

    objects, key = empty_objects(MIB - 200), _KEY.decode()
    half = call("small", b" " * 200_000)[:-100_000]
    yield Scenario("half-sent", "2,050 half-sent bodies", 2050, half, repeats=False)
    waiting = call("second", Prefer="wait=120", MAF_Task_Id="t")
    yield Scenario("waiting", "2,050 calls with `Prefer: wait`", 2050, waiting, repeats=False)
    yield Scenario("hung", "2,050 calls to a hung tool", 2050, call("hung"), repeats=False)
    yield Scenario("sandboxes", "40 calls for sandboxes", 40, call("sleep"), sandboxed=True)
    yield Scenario("ungranted", "50 × 1 MiB, not granted", 50, call("withheld", objects))
    through_mcp = call("/mcp", _MCP_CALL % (b"withheld", objects))
    yield Scenario("ungranted-mcp", "the same through `/mcp`", 50, through_mcp)
    yield Scenario("stopped", "the same from a stopped agent", 50, through_mcp, stopped=True)
    yield Scenario("granted", "50 × 1 MiB, granted", 50, call("small", objects))
    yield Scenario("rows", "8 results of 7 MiB: rows", 8, call("rows"))
    yield Scenario("objects", "8 results of 7 MiB: empty objects", 8, call("objects"))
    yield Scenario("unread", "45 unread replies of 8 MiB", 45, call("blob"), reads=False)
    bomb = gzip.compress(bytes(800 * MIB))
    unsigned = load.post("/v1/tools/small", {"Content-Encoding": "gzip"}, bomb)
    yield Scenario("gzip", "815 KB of gzip with no token", 4, unsigned)
    items = b'{"items":[%s]}' % b",".join([b'{"p":1}'] * 4000)
    yield Scenario("filter", "a `filter` condition on 32 KB", 4, call("filtered", items))
    yield Scenario("events", "6 MiB of small events", 1, call("events"))
    nested = b"[%s]" % b",".join(emails(60_000))
    for level in range(8):
        nested = b'{"%s%d":%s}' % (b"k" * 60, level, nested)
    yield Scenario("refused-emails", "refused bodies with 60,000 emails", 2, call("strict", nested))
    export = call("export", Idempotency_Key=key, MAF_Task_Id=key)
    title = "a write returns 640,000 emails, on PostgreSQL"
    yield Scenario("export", title, 1, export, shared=True, seconds=3)
    save = call("save", b'{"note":"done"}', Idempotency_Key=key, MAF_Task_Id="full")
    fill = call("contacts", MAF_Task_Id="full")
    yield Scenario("vault", "writes in a task with 80,000 placeholders", 1, save, first=fill)
    yield Scenario("no-token", "200 connections with no token", 200, load.post("/mcp", {}, b"{}"))
    yield Scenario("flood", "200 connections of small reads", 200, call("small"))


async def make_noise(scenario: Scenario, port: int, answers: Counter[str]) -> None:
    """Runs until it is cancelled, and counts the answers by their codes."""
    keys = (b"%012d" % number for number in itertools.count())

    async def client(request: bytes, *, repeats: bool, stays: bool = True) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                while True:
                    writer.write(
                        request.replace(_KEY, next(keys)) if len(request) < 999 else request
                    )
                    if not scenario.reads:
                        break
                    answers[await _code_of_reply(reader)] += 1
                    if not repeats:
                        break
            if stays:
                await asyncio.Future()
        finally:
            writer.transport.abort()

    if scenario.first:
        await client(scenario.first, repeats=False, stays=False)
    async with asyncio.TaskGroup() as clients:
        for _ in range(scenario.connections):
            clients.create_task(client(scenario.request, repeats=scenario.repeats))


async def _code_of_reply(reader: asyncio.StreamReader) -> str:
    length = _LENGTH.search(await reader.readuntil(b"\r\n\r\n"))
    code = _CODE.search(await reader.readexactly(int(length[1]) if length else 0), 0, 1000)
    return code[0].decode() if code else "ok"
