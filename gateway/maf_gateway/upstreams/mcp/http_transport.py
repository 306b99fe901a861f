"""MCP's streamable HTTP transport."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from contextvars import Context

from yarl import URL

from maf_gateway import mcp_protocol as mcp
from maf_gateway import media
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.transport import Transport
from maf_gateway.upstreams.on_behalf_of import OnBehalfOf
from maf_gateway.upstreams.request import Framing, Request, build_request

_VERSION = "MCP-Protocol-Version"
_MAX_POSTS = 1024
_LONGEST_PATH = 200
_CLOSING_S = 2
_LISTENING_S = 3600
_SHORTEST_LISTENING_S = 1
_MAY_PASS = (401, 409, 429, 502, 503, 504)


class HttpTransport(Transport):
    def __init__(
        self,
        http: HttpUpstream,
        decoder: Decoder,
        policy: Policy,
        server: str,
        user: Callable[[], OnBehalfOf | None],
    ) -> None:
        self._user = user
        self._http, self._decoder, self._policy, self._server = http, decoder, policy, server
        self._session: dict[str, str] = {}
        """The headers that every later request carries."""
        self._posts: set[asyncio.Task[object]] = set()
        self._listener: asyncio.Task[object] | None = None
        self.is_open = True

    async def send(
        self,
        policy: Policy,
        tool: Tool,
        message: Json,
        headers: Mapping[str, str],
        extra_s: float = 0,
    ) -> Answer:
        self._policy, number, replies = policy, message.get("id"), []

        async def until_reply(event: Answer) -> bool:
            value = event.value["data"]
            if isinstance(value, dict) and "method" not in value and value.get("id") == number:
                # The event's body comes along for its size, which sends large work to a thread.
                replies.append(Answer(200, event.body, value=value, has_echo=event.has_echo))
            else:
                await self.on_message(value, number)
            return not replies

        request = self._request("POST", message)
        request.on_event, request.extra_s = until_reply, extra_s
        request.headers.update(headers)
        answer = await self._http.send(policy, tool, request)
        reply_headers = request.reply_headers or {}
        if mcp.SESSION in self._session and await self._has_expired(answer):
            self.is_open = False
            return Answer(error=TransportError.UNREACHABLE, cause="its session has expired")
        location = reply_headers.get("Location", "")
        if answer.status // 100 == 3 and location and location.isprintable():
            target = self._decoder.clean(policy, 0, location).value
            return Answer(answer.status, cause=_redirect(policy, request, target))
        if message["method"] == "initialize" and (session := reply_headers.get(mcp.SESSION)):
            if not (session.isascii() and session.isprintable()):
                return Answer(answer.status, error=TransportError.UNREADABLE)
            self._session[mcp.SESSION] = session
        if answer.media_type == media.EVENTS:
            return replies[0] if replies else Answer(error=TransportError.CUT_OFF)
        return answer

    def post(self, message: Json) -> None:
        if self.is_open and len(self._posts) < _MAX_POSTS:
            task = _in_background(self._send_own("POST", message))
            self._posts.add(task)
            task.add_done_callback(self._posts.discard)

    async def begin(self, policy: Policy, server: Tool, version: str, ready: Json) -> None:
        self._session[_VERSION] = version
        await self.send(policy, server, ready, {})
        if mcp.SESSION in self._session:
            self._listener = _in_background(self._listen())

    async def close(self) -> None:
        was_open, self.is_open = self.is_open, False
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_S):
                if self._posts:
                    await asyncio.wait(self._posts)
                if was_open and mcp.SESSION in self._session:
                    await self._send_own("DELETE")
        if tasks := [*self._posts, *filter(None, [self._listener])]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _has_expired(self, answer: Answer) -> bool:
        """If so, the server did not run the request.

        Many servers say 400 in place of 404. A ping tells that apart from a bad request.
        """
        if answer.status != 400:
            return answer.status == 404
        ping = {"jsonrpc": "2.0", "id": "session-check", "method": "ping"}
        return (await self._send_own("POST", ping)).status in (400, 404)

    async def _listen(self) -> None:
        """A server may send its pings and questions here, and drop them if nobody listens."""

        async def take(event: Answer) -> bool:
            await self.on_message(event.value["data"], None)
            return True

        while self.is_open:
            pause = asyncio.get_running_loop().time() + _SHORTEST_LISTENING_S
            with suppress(Unavailable):
                request = self._request("GET")
                request.on_event, request.extra_s = take, _LISTENING_S
                answer = await self._http.send(self._policy, self._tool, request)
                is_stream = answer.media_type == media.EVENTS
                if not (answer.error or is_stream or answer.status in _MAY_PASS):
                    return
            await asyncio.sleep(pause - asyncio.get_running_loop().time())

    @property
    def _tool(self) -> Tool:
        return self._policy.mcp_servers[self._server]

    async def _send_own(self, method: str, message: Json = None) -> Answer:
        try:
            return await self._http.send(self._policy, self._tool, self._request(method, message))
        except Unavailable:
            return Answer(error=TransportError.UNREACHABLE)

    def _request(self, method: str, message: Json = None) -> Request:
        endpoint = self._tool.runs
        assert isinstance(endpoint, Endpoint)
        if method == "POST":
            request = build_request(endpoint, message)
        else:
            request = build_request(dataclasses.replace(endpoint, method=method), {}, Framing(None))
        accept = media.EVENTS if method == "GET" else f"{media.JSON}, {media.EVENTS}"
        request.headers.update({"Accept": accept, **self._session})
        request.keeps_events, request.names_resource = False, True
        request.on_behalf_of = self._user()
        return request


def _in_background(work: Coroutine[object, object, object]) -> asyncio.Task[object]:
    """It is on no call's account, and so outlasts the call."""
    return asyncio.create_task(work, context=Context())


def _redirect(policy: Policy, request: Request, location: str) -> str | None:
    """It is not followed, since the gateway's credentials are for the URL that policy gives."""
    with suppress(ValueError):
        target = request.url.join(URL(location))
        path = "/..." if policy.scanner.spans(target.path) else target.raw_path[:_LONGEST_PATH]
        return f"it redirects to {target.origin()}{path}"
    return None
