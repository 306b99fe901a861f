"""The gateway's client. It follows each refusal's disposition, and decides nothing itself."""

from __future__ import annotations

import asyncio
import base64
import os
import time
from collections.abc import Mapping, Sequence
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
LONGEST_WAIT_S = 60
MAX_REQUEST_BYTES = 16 * 1024

_POLL_S = 0.5
_RECHECK_S = 3

# After these a write may be under way. Told of them, a model might send it again, with a new key.
_IN_DOUBT = (UNREACHABLE, "ERR733", "ERR765")


def claims_of(token: str) -> Mapping[str, Json]:
    """Unverified: the gateway verifies. This tells which task a token is bound to."""
    with suppress(IndexError, TypeError, ValueError):
        return dict(jsontext.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}


def halt_for(problem: Mapping[str, Json]) -> Halt:
    resumable = problem.get("disposition") == "retry" or problem["code"] in ("ERR701", "ERR704")
    return Halt(problem["code"], str(problem.get("detail", "")), resumable=resumable)


@dataclass(frozen=True, repr=False)
class GatewayClient:
    http: aiohttp.ClientSession
    url: str
    token: str
    task_id: str | None = None
    trace_id: str | None = None
    patience: OnFailure = field(default_factory=OnFailure)

    def headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.token}"}
        if self.task_id:
            headers["MAF-Task-Id"] = self.task_id
        if self.trace_id:
            headers["traceparent"] = f"00-{self.trace_id}-{os.urandom(8).hex()}-01"
        return headers

    async def tools(self) -> list[Json]:
        return list((await self._require("GET", "tools"))["tools"])

    async def call(self, request: ToolRequest, key: str) -> ToolResult:
        """Raises Halt where the task must stop."""
        headers = {"Idempotency-Key": key}
        name = quote(request.tool_name or " ", safe="", errors="replace")
        path = f"tools/{name.replace('.', '%2E')}"
        value, problem = await self._send("POST", path, jsontext.encode(request.arguments), headers)
        if problem is None:
            return ToolResult("ok", value)
        disposition = problem.get("disposition")
        if disposition not in ("correct", "retry", "wait") or problem["code"] in _IN_DOUBT:
            raise halt_for(problem)
        return ToolResult("held" if disposition == "wait" else "error", error=problem)

    async def hand_off(self, message: Mapping[str, Json]) -> Json:
        """The message, as its target may see it."""
        return await self._require("POST", "messages", message)

    async def is_pending(self, approval_id: str, wait_s: float = 0) -> bool:
        path, prefer = f"approvals/{quote(approval_id, safe='')}", {"Prefer": f"wait={int(wait_s)}"}
        value, problem = await self._send("GET", path, None, prefer)
        return (
            value["status"] == "pending"
            if problem is None
            else problem.get("disposition") == "retry"
        )

    async def until_decided(self, approval_ids: Sequence[str], wait_s: float) -> None:
        """With no approval to ask after, it waits a while, and the caller tries again."""
        deadline = time.monotonic() + (wait_s if approval_ids else min(wait_s, _RECHECK_S))
        while (left := deadline - time.monotonic()) > 0:
            each_s = min(left, LONGEST_WAIT_S) if len(approval_ids) == 1 else 0
            if not all([await self.is_pending(name, each_s) for name in approval_ids]):
                return
            await asyncio.sleep(min(left, _POLL_S))

    async def is_agent(self) -> bool:
        if (audience := claims_of(self.token).get("aud")) in ("maf:agent", "maf:operator"):
            return bool(audience == "maf:agent")
        _, problem = await self._send("GET", "tools", None, {})
        return problem is None or problem["code"] != "ERR701"

    async def as_agent(self, name: str, request: Json) -> GatewayClient:
        """With an orchestrator's token: a client for one agent in this task.

        The gateway trusts the values in `request`. Cutting a long one could make a new value.
        """
        opening: dict[str, Json] = {"agents": [name], "task_id": self.task_id}
        if request is not None and len(jsontext.encode(request)) <= MAX_REQUEST_BYTES:
            opening["request"] = request
        opened = await self._require("POST", "tasks", opening)
        return replace(self, token=opened["tokens"][name])

    async def close_task(self, *, compensate: bool = False) -> Json:
        path = f"tasks/{quote(self.task_id or '', safe='')}/close"
        return await self._require("POST", path, {"compensate": compensate})

    async def _require(self, method: str, path: str, body: Json = None) -> Json:
        value, problem = await self._send(method, path, body and jsontext.encode(body), {})
        if problem:
            raise halt_for(problem)
        return value

    async def _send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str]
    ) -> tuple[Json, dict[str, Json] | None]:
        url, tries = URL(f"{self.url}/v1/{path}", encoded=True), 0
        while True:
            asked_s, replayed = 0.0, False
            try:
                async with self.http.request(
                    method, url, data=body, headers=self.headers() | headers, allow_redirects=False
                ) as response:
                    value = jsontext.loads(await response.read())
                if response.status == 200:
                    return value, None
                problem = {"code": value["code"], **value}
                asked_s = backoff.seconds_in(response.headers.get("Retry-After"))
                replayed = "Idempotent-Replayed" in response.headers
            except (aiohttp.ClientError, KeyError, OSError, TypeError, ValueError) as error:
                detail = f"No gateway answers at {url.origin()} ({type(error).__name__})."
                problem = {"code": UNREACHABLE, "disposition": "retry", "detail": detail}
            hopeless = replayed or asked_s > backoff.LONGEST_S or tries >= self.patience.retries
            if problem.get("disposition") != "retry" or hopeless:
                return None, problem
            await backoff.pause(self.patience.backoff_s, tries, asked_s)
            tries += 1
