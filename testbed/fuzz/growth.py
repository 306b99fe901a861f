"""Gives each parser an awkward input at two sizes, and compares the CPU time and memory."""

from __future__ import annotations

import json
import resource
import sys
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvloop

from maf_gateway.errors import SetupError
from maf_gateway.media import EVENTS, FORM, JSON
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.importers.mcp import import_server, write_policy
from maf_gateway.policy.importers.openapi.importer import import_openapi
from testbed.fuzz import samples
from testbed.fuzz.from_upstreams import stream_of
from testbed.fuzz.harness import Harness, OracleError, http_reply, id_in, require

FACTOR = 8
# A quadratic cost grows 64 times. The slack is for noise, and for tables that double.
MOST_GROWTH = 20
_MEMORY_BYTES = 2 * 2**30
_CPU_S = 900

Job = Callable[[Harness, int], Awaitable[object]]


def _emails(count: int) -> list[str]:
    return [f"user{number}@example.com" for number in range(count)]


async def _post(
    harness: Harness, path: str, body: str, headers: dict[str, str], status: int = 200
) -> None:
    """An input that is rejected for another reason would measure nothing."""
    reply = await harness.send(f"POST {path}", body, headers)
    require(reply.status == status, f"status {reply.status}")


def _sent(
    kind: str, body: Callable[[int], str], path: str = "/proxy/shop/notes", status: int = 200
) -> Job:
    def job(harness: Harness, size: int) -> Awaitable[object]:
        harness.answers(http_reply(json.dumps(samples.COMPLETION)))
        return _post(harness, path, body(size), {"Content-Type": kind}, status)

    return job


def _answered(kind: str, body: Callable[[int], str], *, echoes: bool = False) -> Job:
    def job(harness: Harness, size: int) -> Awaitable[object]:
        harness.answers(http_reply(body(size), kind))
        arguments = json.dumps({"to": _emails(size if echoes else 0)})
        return _post(harness, "/proxy/shop/notes", arguments, {"MAF-Task-Id": f"t{time.time()}"})

    return job


def _repeated(unit: str) -> Job:
    return _answered("text/plain", lambda size: unit * (size // len(unit)))


def _streamed(delta: Callable[[int], Any]) -> Job:
    def job(harness: Harness, size: int) -> Awaitable[object]:
        chunks = samples.chunks_of([delta(number) for number in range(size)])
        harness.answers(http_reply(stream_of(chunks), EVENTS))
        request = samples.PROMPT | {"stream": True, "user": "ana@example.com"}
        return _post(harness, "/v1/chat/completions", json.dumps(request), {})

    return job


def _file(read: Callable[[Path], object], text: Callable[[int], str]) -> Job:
    async def job(harness: Harness, size: int) -> None:
        (file := harness.folder / "grown.yaml").write_text(text(size))
        with suppress(SetupError):
            read(file)

    return job


def _tools(count: int, **keys: Any) -> list[dict[str, Any]]:
    base = {"endpoint": "https://a.example", "permission_level": 1}
    return [{"name": f"tool_{number}", **base, **keys} for number in range(count)]


def _wide(count: int) -> dict[str, Any]:
    return {"type": "object", "properties": {f"p{number}": {} for number in range(count)}}


def _misnamed(count: int) -> str:
    agent = {"name": "a", "level": 1, "tools": [f"tools_{number}" for number in range(count)]}
    return json.dumps({"tools": _tools(count), "agents": [agent]})


def _operations(count: int) -> str:
    paths = {f"/a{number}": {"get": {"operationId": "same"}} for number in range(count)}
    return json.dumps({"openapi": "3.1.0", "paths": paths})


async def _listed(harness: Harness, count: int) -> None:
    tools = [{"name": "a" + "." * number} for number in range(count)]
    result = {"supportedVersions": ["2026-07-28"], "tools": tools}
    harness.answer = lambda request: http_reply(
        json.dumps({"id": id_in(request), "result": result})
    )
    write_policy([await import_server({"name": "crm", "url": f"{harness.url}/import"})])


_policy = partial(_file, partial(load_policy, resolve=False))
_openapi = partial(_file, partial(import_openapi, base_url="https://a.example"))
_UNITS = (
    "a.",
    "1 ",
    "a@",
    "%41",
    "\\",
    '"[',
    "<A",
    "Mr ",
    "a=",
    "a,b\n",
    "张",
    "1-",
    "a:",
    "*",
    "\u0301",
)

JOBS: dict[str, tuple[int, Job]] = {
    "form: many names": (1000, _sent(FORM, lambda n: "&".join(f"a{i}=1" for i in range(n)))),
    "form: one name": (8000, _sent(FORM, lambda n: "a=1&" * n)),
    "request: Content-Type": (
        900,
        lambda harness, n: _sent(f"{JSON}{';' * n}{time.time()}", lambda _: "{}")(harness, n),
    ),
    "schema: recursion": (
        7,
        _sent(JSON, lambda n: '{"of":' * n + "1" + "}" * n, "/proxy/shop/search", status=422),
    ),
    "schema: many breaches": (
        20_000,
        _sent(JSON, lambda n: json.dumps({"words": [1] * n}), "/proxy/shop/search", status=422),
    ),
    "mcp: _meta": (
        2000,
        _sent(
            JSON,
            lambda n: json.dumps(
                samples.mcp_call("note", {})
                | {"params": {"name": "note", "_meta": {f"{i}/task-id": "t" for i in range(n)}}}
            ),
            "/mcp",
        ),
    ),
    "prompt: many values": (
        200,
        _sent(
            JSON,
            lambda n: json.dumps(
                {"model": "hosted", "messages": [{"content": e} for e in _emails(n)]}
            ),
            "/v1/chat/completions",
        ),
    ),
    "reply: known values": (300, _answered(JSON, lambda n: json.dumps(_emails(n)), echoes=True)),
    "reply: long key": (500, _answered(JSON, lambda n: json.dumps({"k" * n * 8: _emails(n)}))),
    "reply: long key, many": (
        300,
        _answered(
            JSON, lambda n: json.dumps({"k" * n * 8: {f"a{e[:-12]}": e for e in _emails(n)}})
        ),
    ),
    **{f"reply: {unit!a}": (10_000, _repeated(unit)) for unit in _UNITS},
    "events: many": (300, _answered(EVENTS, lambda n: "data: a\n\n" * n)),
    "events: many lines": (5000, _answered(EVENTS, lambda n: "data: a\n" * n + "\n")),
    "events: known values": (50, _answered(EVENTS, lambda n: "data: a\n\n" * n, echoes=True)),
    "completion: text": (300, _streamed(lambda _: {"content": "<A"})),
    "completion: calls": (
        300,
        _streamed(lambda n: {"tool_calls": [samples.TOOL_CALL | {"index": n}]}),
    ),
    "policy: tools": (50, _policy(lambda n: json.dumps({"tools": _tools(n)}))),
    "policy: errors": (50, _policy(lambda n: json.dumps({"tools": _tools(n, headers={" ": ""})}))),
    "policy: unknown names": (40, _policy(_misnamed)),
    "policy: wide schema": (
        500,
        _policy(lambda n: json.dumps({"tools": _tools(1, input_schema=_wide(n))})),
    ),
    "policy: aliased text": (
        250,
        _policy(lambda n: f"workflows: [&a {'x' * n * 10}, {'*a, ' * n}]"),
    ),
    "openapi: operations": (30, _openapi(_operations)),
    "mcp import: tools": (20, _listed),
}


async def _cost(harness: Harness, job: Job, size: int) -> tuple[float, int]:
    """Tracing slows a run, so memory is taken from a second one."""
    started = time.process_time()
    await job(harness, size)
    seconds = time.process_time() - started
    tracemalloc.start()
    try:
        await job(harness, size)
        return seconds, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def main(prefixes: tuple[str, ...]) -> bool:
    is_sound = True
    with TemporaryDirectory() as scratch:
        async with Harness(Path(scratch), hang_s=None).serving() as harness:
            for name, (size, job) in JOBS.items():
                if not name.startswith(prefixes):
                    continue
                try:
                    await job(harness, 1)
                    small, large = [await _cost(harness, job, n) for n in (size, size * FACTOR)]
                    cpu, memory = (b / a for a, b in zip(small, large, strict=True))
                    said = f"CPU x{cpu:.1f} ({large[0]:.2f} s), memory x{memory:.1f}"
                    holds = max(cpu, memory) <= MOST_GROWTH
                except OracleError as error:
                    said, holds = str(error), False
                print(f"{name:26}{said}{'' if holds else '  FAILED'}", flush=True)
                is_sound &= holds
    return is_sound


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_S, _CPU_S))
    sys.exit(not uvloop.run(main(tuple(sys.argv[1:]) or ("",))))
