"""Passes MCP messages between standard input and output and a gateway."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp

from maf_gateway import jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.cli.mcp_endpoint import Endpoint, Failed
from maf_gateway.cli.remote import printable
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.mcp.headers import argument_headers, request_headers


async def bridge(endpoint: Endpoint) -> None:
    """Returns once standard input has ended, and each request has its reply."""
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
        asyncio.TaskGroup() as tasks,
    ):
        relay = _Bridge(endpoint, http, tasks)
        async for line in _lines():
            await relay.take(line)
        relay.end_input()


class _Bridge:
    def __init__(
        self, endpoint: Endpoint, http: aiohttp.ClientSession, tasks: asyncio.TaskGroup
    ) -> None:
        self._endpoint, self._http, self._tasks = endpoint, http, tasks
        self._awaited: dict[int | str, asyncio.Task[None] | None] = {}
        """The client's open requests. One that is cancelled by closing it has its task."""
        self._questions: set[int | str] = set()
        self._schemas: dict[str, Json] = {}
        self._has_input = True

    async def take(self, line: bytes) -> None:
        try:
            message = jsondata.decode(line)
        except (RecursionError, ValueError):
            _fail(None, mcp.PARSE_ERROR, "Send one JSON-RPC message on each line.")
            return
        match message:
            case {"method": "initialize", "id": int(number) | str(number)}:
                # What follows needs the session that this opens.
                self._awaited[number] = None
                await self._request(number, message, line)
            case {"method": str(), "id": int(number) | str(number)}:
                task = self._tasks.create_task(self._request(number, message, line))
                self._awaited[number] = task if _revision(message) else None
            case {"method": mcp.CANCELLED, "params": {"requestId": int(number) | str(number)}}:
                if closable := self._awaited.pop(number, None):
                    closable.cancel()
                else:
                    self._tasks.create_task(self._send(line))
            case {"id": int(number) | str(number)}:
                self._questions.discard(number)
                self._tasks.create_task(self._send(line))
            case _:
                self._tasks.create_task(self._send(line))

    def end_input(self) -> None:
        """Nobody is left to answer a question."""
        self._has_input = False
        while self._questions:
            refusal = _error(self._questions.pop(), mcp.CONNECTION_CLOSED, "The client has left.")
            self._tasks.create_task(self._send(jsondata.encode(refusal)))

    async def _request(self, number: int | str, request: Json, line: bytes) -> None:
        try:
            headers = await self._headers(request)
            has_reply = False
            async for message in self._endpoint.post(self._http, line, headers):
                has_reply |= "method" not in message
                self._pass_on(number, request, message)
            if not has_reply:
                raise Failed("The gateway ended the request with no reply. It may have run.")
        except Failed as error:
            if number in self._awaited:
                _fail(number, mcp.INTERNAL_ERROR, str(error))
        finally:
            self._awaited.pop(number, None)

    def _pass_on(self, number: int | str, request: Json, message: Json) -> None:
        match request["method"], message:
            case _, {"method": mcp.CANCELLED, "params": {"requestId": question}}:
                self._questions.discard(question)
            case _, {"method": _, "id": question}:
                self._questions.add(question)
            case _, {"error": {"code": mcp.HEADER_MISMATCH}}:
                self._schemas.clear()
            case "initialize", {"result": {"protocolVersion": str(revision)}}:
                self._endpoint.headers["MCP-Protocol-Version"] = revision
            case "tools/list", _:
                self._note_schemas(message)
        if "method" in message:
            _write(message)
        elif number in self._awaited:
            # The gateway has no id for a request that it could not read.
            _write(message | {"id": number})
        if not self._has_input:
            self.end_input()

    async def _send(self, line: bytes) -> None:
        try:
            async for message in self._endpoint.post(self._http, line, {}):
                _write(message)
        except Failed as error:
            print(printable(str(error)), file=sys.stderr)

    async def _headers(self, request: Json) -> dict[str, str]:
        """The newest revision repeats parts of a request in headers, which stdio does not have."""
        if not (revision := _revision(request)):
            return {}
        method, params = request["method"], request["params"]
        headers = request_headers(revision, method, params)
        if method == "tools/call" and isinstance(name := params.get("name"), str):
            if name not in self._schemas:
                listing = request | {"method": "tools/list", "params": {"_meta": params["_meta"]}}
                own = request_headers(revision, "tools/list", {})
                async for reply in self._endpoint.post(self._http, jsondata.encode(listing), own):
                    self._note_schemas(reply)
            headers |= argument_headers(self._schemas.get(name), params.get("arguments"))
        return headers

    def _note_schemas(self, reply: Json) -> None:
        with suppress(LookupError, TypeError):
            self._schemas |= {
                tool["name"]: tool["inputSchema"] for tool in reply["result"]["tools"]
            }


def _revision(request: Json) -> str | None:
    """None for the older revisions, whose requests do not name theirs."""
    match request:
        case {"params": {"_meta": {mcp.PROTOCOL_VERSION_META_KEY: str(revision)}}}:
            return revision
    return None


async def _lines() -> AsyncIterator[bytes]:
    """A thread reads them, since an event loop cannot watch a plain file."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:
        with suppress(RuntimeError), open(sys.stdin.fileno(), "rb", closefd=False) as stdin:
            try:
                for line in stdin:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield line


def _error(number: int | str | None, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": text}}


def _fail(number: int | str | None, code: int, text: str) -> None:
    """Some clients show the user a server's standard error, and not its replies."""
    print(printable(text), file=sys.stderr)
    _write(_error(number, code, text))


def _write(message: Json) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(jsondata.encode(message) + b"\n")
        sys.stdout.buffer.flush()
