"""The HTTP client for the gateway. It acts on each error's disposition and enforces no policy."""

from __future__ import annotations

import asyncio
import base64
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import quote

import aiohttp
from yarl import URL

from maf import jsontext
from maf.agent import backoff
from maf.contracts import Json, ToolRequest, ToolResult
from maf.errors import Halt
from maf.settings import OnFailure

UNREACHABLE = "GATEWAY_UNREACHABLE"
MAX_WAIT_S = 60
MAX_REQUEST_BYTES = 16 * 1024

RunHere = Callable[[Json, str], Awaitable[tuple[str, bytes]]]
"""Runs a tool on the admitted arguments and an idempotency key, and gives its outcome and JSON."""

_SHOWN_TO_MODEL = ("code", "detail", "errors", "missing", "tool_status", "tool_body", "http")
_POLL_S = 0.5
_RECHECK_S = 3

# After these errors a write may still be in progress. They are never shown to the model, which
# might repeat the write under a new idempotency key.
_UNKNOWN_OUTCOME = (UNREACHABLE, "ERR733", "ERR765")


def unverified_claims(token: str) -> Mapping[str, Json]:
    """Decode a JWT's claims without checking its signature, which is the gateway's job."""
    with suppress(IndexError, TypeError, ValueError):
        return dict(jsontext.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}


def halt_for(problem: Mapping[str, Json]) -> Halt:
    code, transient = problem["code"], problem.get("disposition") == "retry"
    resumable = code in ("ERR701", "ERR704")
    return Halt(code, str(problem.get("detail", "")), resumable=resumable, transient=transient)


def for_model(problem: Mapping[str, Json], *more: str) -> Json:
    return {"error": {key: problem[key] for key in (*_SHOWN_TO_MODEL, *more) if key in problem}}


def _opened(envelope: Json) -> Json:
    """The bare result, unless a status or a header tells of more to do.

    They come first, since the end of a long result is cut off.
    """
    http = envelope["http"] or {"status": 200}
    names = (name.lower().replace("-", "") for name in http.get("headers", ()))
    has_more = "links" in http or any("ratelimit" not in name for name in names)
    if has_more or http["status"] not in (200, 201, 204):
        return {"http": http, "result": envelope["result"]}
    return envelope["result"]


@dataclass(frozen=True, repr=False)
class GatewayClient:
    http: aiohttp.ClientSession
    url: str
    token: str
    task_id: str | None = None
    trace_id: str | None = None
    on_failure: OnFailure = field(default_factory=OnFailure)
    user_token: str | None = None

    def headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.token}"}
        if self.task_id:
            headers["MAF-Task-Id"] = self.task_id
        if self.user_token:
            headers["MAF-User-Token"] = self.user_token
        if self.trace_id:
            headers["traceparent"] = f"00-{self.trace_id}-{os.urandom(8).hex()}-01"
        return headers

    async def tools(self) -> list[Json]:
        return list((await self._require("GET", "tools"))["tools"])

    async def call(
        self, request: ToolRequest, key: str | None, run: RunHere | None = None
    ) -> ToolResult:
        """Call a tool with an idempotency key. Raises Halt if the task must stop."""
        headers = {"Prefer": "envelope"} | ({"Idempotency-Key": key} if key else {})
        name = quote(request.tool_name or " ", safe="", errors="replace")
        path = f"{'client-tools' if run else 'tools'}/{name.replace('.', '%2E')}"
        body = jsontext.encode(request.arguments)
        value, problem = await self._send("POST", path, body, headers, run)
        if problem is None:
            return ToolResult("ok", value)
        disposition = problem.get("disposition")
        if disposition not in ("correct", "retry", "wait") or problem["code"] in _UNKNOWN_OUTCOME:
            raise halt_for(problem)
        return ToolResult("held" if disposition == "wait" else "error", error=problem)

    async def hand_off(self, message: Mapping[str, Json]) -> Json:
        """Send a message to another agent, and return it as masked for that agent."""
        return await self._require("POST", "messages", message)

    async def is_pending(self, approval_id: str, wait_s: float = 0) -> bool:
        path, prefer = f"approvals/{quote(approval_id, safe='')}", {"Prefer": f"wait={int(wait_s)}"}
        value, problem = await self._send("GET", path, None, prefer)
        return (
            value["status"] == "pending"
            if problem is None
            else problem.get("disposition") == "retry"
        )

    async def withdraw(self, approval_id: str) -> None:
        await self._require("POST", f"approvals/{quote(approval_id, safe='')}/withdraw")

    async def until_decided(self, approval_ids: Sequence[str], wait_s: float) -> None:
        """Wait until one of the approvals is decided, for at most `wait_s`.

        With no approval ids there is nothing to poll, so this sleeps briefly and the caller
        retries.
        """
        deadline = time.monotonic() + (wait_s if approval_ids else min(wait_s, _RECHECK_S))
        while (left := deadline - time.monotonic()) > 0:
            each_s = min(left, MAX_WAIT_S) if len(approval_ids) == 1 else 0
            if not all([await self.is_pending(name, each_s) for name in approval_ids]):
                return
            await asyncio.sleep(min(left, _POLL_S))

    async def is_agent(self) -> bool:
        if (audience := unverified_claims(self.token).get("aud")) in ("maf:agent", "maf:operator"):
            return bool(audience == "maf:agent")
        _, problem = await self._send("GET", "tools", None, {})
        return problem is None or problem["code"] != "ERR701"

    async def as_agent(
        self, name: str, request: Json, user: Json, writes: Sequence[str] | None = None
    ) -> GatewayClient:
        """Exchange an orchestrator's token for a client that acts as one agent in this task.

        The gateway trusts the values in `request`. An oversized request is omitted, because
        truncating it could create a value that the user never wrote.
        """
        body: dict[str, Json] = {"agents": [name], "task_id": self.task_id}
        if request is not None and len(jsontext.encode(request)) <= MAX_REQUEST_BYTES:
            body["request"] = request
        if user:
            body["user"] = user
        if writes is not None:
            body["writes"] = writes
        opened = await self._require("POST", "tasks", body)
        return replace(self, token=opened["tokens"][name])

    async def narrow(self, writes: Sequence[str]) -> None:
        await self._require("POST", "tasks", {"task_id": self.task_id, "writes": writes})

    async def close_task(self, *, compensate: bool = False) -> Json:
        path = f"tasks/{quote(self.task_id or '', safe='')}/close"
        return await self._require("POST", path, {"compensate": compensate})

    async def unmask(self, value: Json) -> Json:
        """Return the value with this task's personal data in place of its placeholders."""
        path = f"tasks/{quote(self.task_id or '', safe='')}/unmask"
        return (await self._require("POST", path, {"value": value}))["value"]

    async def _require(self, method: str, path: str, body: Json = None) -> Json:
        value, problem = await self._send(method, path, body and jsontext.encode(body), {})
        if problem:
            raise halt_for(problem)
        return value

    async def _send(
        self,
        method: str,
        path: str,
        body: bytes | None,
        headers: dict[str, str],
        run: RunHere | None = None,
    ) -> tuple[Json, dict[str, Json] | None]:
        url, tries = URL(f"{self.url}/v1/{path}", encoded=True), 0
        while True:
            retry_after_s, replayed = 0.0, False
            try:
                async with self.http.request(
                    method, url, data=body, headers=self.headers() | headers, allow_redirects=False
                ) as response:
                    if run and response.content_type == "text/event-stream":
                        is_ok, value = await self._run_here(response, run)
                    else:
                        is_ok, value = response.status == 200, jsontext.loads(await response.read())
                if is_ok:
                    is_enveloped = response.headers.get("Preference-Applied") == "envelope"
                    return _opened(value) if is_enveloped else value, None
                problem = {"code": value["code"], **value}
                retry_after_s = backoff.parse_retry_after(response.headers.get("Retry-After"))
                replayed = "Idempotent-Replayed" in response.headers
            except (aiohttp.ClientError, KeyError, OSError, TypeError, ValueError) as error:
                detail = f"No gateway answers at {url.origin()} ({type(error).__name__})."
                problem = {"code": UNREACHABLE, "disposition": "retry", "detail": detail}
            give_up = (
                replayed or retry_after_s > backoff.MAX_DELAY_S or tries >= self.on_failure.retries
            )
            if problem.get("disposition") != "retry" or give_up:
                return None, problem
            await backoff.pause(self.on_failure.backoff_s, tries, retry_after_s)
            tries += 1

    async def _run_here(self, response: aiohttp.ClientResponse, run: RunHere) -> tuple[bool, Json]:
        async for name, data in _events(response):
            if name != b"run":
                return name == b"result", data
            outcome, result = await run(data["arguments"], data["idempotency_key"])
            token = {"MAF-Result-Token": data["result_token"]}
            # If the report is lost, the stream ends with the gateway's word on the call.
            await self._send("POST", f"client-results/{outcome}", result, token)
        raise aiohttp.ClientPayloadError


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[bytes, Json]]:
    """aiohttp's own reader refuses a long line."""
    line, name = bytearray(), b""
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            field, _, value = bytes(line + end).partition(b": ")
            line.clear()
            if field == b"event":
                name = value
            elif field == b"data":
                yield name, jsontext.loads(value)
        line += rest
