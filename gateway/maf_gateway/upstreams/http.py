"""Sends a call to an HTTP tool, once, and says exactly how far it got."""

from __future__ import annotations

import asyncio
import math
import re
from contextlib import aclosing

import aiohttp
from msgspec.structs import replace

from maf_gateway import bodies, media
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Mishap
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.events import read_events
from maf_gateway.upstreams.oauth import AccessTokens
from maf_gateway.upstreams.request import Request

CONNECTIONS_A_TOOL = 512

# A server that closes an idle connection just as a write goes out leaves its outcome unknown.
# Few servers close one this soon.
_IDLE_BEFORE_WRITE_S = 1
_IDLE_S = 15

_CONTENT_TYPE = aiohttp.hdrs.CONTENT_TYPE
_TEXT = "text/plain"
_HEADERS = {
    "Accept": "application/json, text/*;q=0.9, */*;q=0.1",
    "Accept-Encoding": "gzip, deflate",
    "User-Agent": "maf-gateway",
    "Via": "1.1 maf-gateway",
}


class _NotSent(Exception):
    pass


class _CutOff(Exception):
    pass


async def _never_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT or DELETE again after the errors that it recognises as a drop."""
    try:
        return await send(request)
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        raise _NotSent from None
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _CutOff from None


class HttpUpstream:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._tokens = AccessTokens()
        self._sessions: dict[tuple[str, bool, float], aiohttp.ClientSession] = {}

    async def send(self, policy: Policy, tool: Tool, request: Request) -> Answer:
        if (client := request.endpoint.oauth) is None:
            return await self._send(policy, tool, request)
        if (token := await self._tokens.get(client, request.endpoint.tls)) is None:
            return Answer(mishap=Mishap.UNREACHABLE)
        request.headers["Authorization"] = f"Bearer {token}"
        answer = await self._send(policy, tool, request)
        if answer.status == 401:
            self._tokens.forget(token)
        return answer

    async def _send(self, policy: Policy, tool: Tool, request: Request) -> Answer:
        status = 0
        try:
            async with self._session(tool).request(
                request.endpoint.method,
                request.url,
                headers=request.headers,
                data=request.body,
                allow_redirects=False,
                ssl=request.endpoint.tls or True,
            ) as response:
                status, request.reply_headers = response.status, response.headers
                if status // 100 not in (2, 4) and not (request.reads_failures and status >= 500):
                    return Answer(status)
                media_type, charset = media.read_type(response.headers.get(_CONTENT_TYPE, _TEXT))
                if media_type == media.EVENTS and status < 300:
                    return await self._stream(policy, tool, request, response)
                data = await bodies.read_at_most(response.content, tool.max_result_bytes)
        except _NotSent:
            return Answer(mishap=Mishap.UNREACHABLE)
        except bodies.TooLarge:
            return Answer(status, mishap=Mishap.TOO_LARGE)
        except TimeoutError:
            return Answer(mishap=Mishap.TIMEOUT)
        except (_CutOff, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            return Answer(mishap=Mishap.CUT_OFF)
        answer = await bodies.work_on(
            len(data), self._decoder.decode, policy, tool, status, data, media_type, charset
        )
        if status >= 400 and re.fullmatch(
            "[0-9]{1,6}", wait := response.headers.get("Retry-After", "")
        ):
            return replace(answer, retry_after=int(wait))
        return answer

    async def _stream(
        self, policy: Policy, tool: Tool, request: Request, response: aiohttp.ClientResponse
    ) -> Answer:
        kept, status = [], response.status
        # The client's own timeout would not run while a slow reader holds an event up.
        async with (
            asyncio.timeout(tool.timeout_s),
            aclosing(read_events(response.content, tool.max_result_bytes)) as events,
        ):
            async for fields in events:
                size = len(fields["data"])
                event = await bodies.work_on(
                    size, self._decoder.event, policy, tool, status, fields
                )
                if event.mishap:
                    return event
                if request.keeps_events:
                    kept.append(event.body)
                if request.on_event and not await request.on_event(event):
                    break
        return Answer(status, b"[%s]" % b",".join(kept), media_type=media.EVENTS)

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def _session(self, tool: Tool) -> aiohttp.ClientSession:
        """Each tool has its own connections, so that a slow one cannot starve the rest."""
        key = (tool.name, tool.idempotent, tool.timeout_s)
        if (session := self._sessions.get(key)) is None:
            session = self._sessions[key] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=CONNECTIONS_A_TOOL,
                    keepalive_timeout=_IDLE_S if tool.idempotent else _IDLE_BEFORE_WRITE_S,
                ),
                # Connecting gives up first, so that "never sent" is told apart from "no answer".
                timeout=aiohttp.ClientTimeout(
                    total=tool.timeout_s, connect=tool.timeout_s * 0.9, ceil_threshold=math.inf
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers=_HEADERS,
                middlewares=[_never_retry],
            )
        return session
