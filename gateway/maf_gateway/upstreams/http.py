"""Sends a call to an HTTP tool, once, and says exactly how far it got."""

from __future__ import annotations

import math
from weakref import WeakKeyDictionary

import aiohttp

from maf_gateway import bodies, jsondata
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Mishap
from maf_gateway.upstreams.echoes import EchoFilter
from maf_gateway.upstreams.request import Request

CONNECTIONS_A_TOOL = 512

# A server that closes an idle connection just as a write goes out leaves its outcome unknown.
# Few servers close one this soon.
_IDLE_BEFORE_WRITE_S = 1
_IDLE_S = 15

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
    def __init__(self) -> None:
        self._sessions: dict[tuple[str, bool, float], aiohttp.ClientSession] = {}
        self._echoes: WeakKeyDictionary[Policy, EchoFilter] = WeakKeyDictionary()

    def prepare(self, policy: Policy) -> None:
        credentials = (c for tool in policy.tools.values() for c in tool.endpoint.credentials)
        self._echoes[policy] = EchoFilter(credentials)

    async def send(self, policy: Policy, tool: Tool, request: Request) -> Answer:
        status = 0
        try:
            async with self._session(tool).request(
                tool.endpoint.method,
                request.url,
                headers=request.headers,
                data=request.body,
                allow_redirects=False,
                ssl=tool.endpoint.tls or True,
            ) as response:
                status = response.status
                if status // 100 not in (2, 4):
                    return Answer(status)
                data = await bodies.read_at_most(response.content, tool.max_result_bytes)
        except _NotSent:
            return Answer(mishap=Mishap.UNREACHABLE)
        except bodies.TooLarge:
            return Answer(status, mishap=Mishap.TOO_LARGE)
        except TimeoutError:
            return Answer(mishap=Mishap.TIMEOUT)
        except (_CutOff, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            return Answer(mishap=Mishap.CUT_OFF)
        return await bodies.work_on(len(data), self._decode, policy, tool, response, data)

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def _decode(
        self, policy: Policy, tool: Tool, response: aiohttp.ClientResponse, data: bytes
    ) -> Answer:
        if not data:
            return Answer(response.status)
        try:
            text = data.decode(response.charset or "utf-8").removeprefix("\ufeff")
            if response.content_type.endswith(("/json", "+json")):
                value = jsondata.parse(text.encode(), policy.limits.max_depth)
            elif "\0" in text:
                return Answer(response.status, mishap=Mishap.UNREADABLE)
            else:
                value = text
            value, body = self._echoes[policy].clean(value, tool.endpoint.credentials)
        except jsondata.TooDeep:
            return Answer(response.status, mishap=Mishap.TOO_DEEP)
        except (LookupError, ValueError):
            return Answer(response.status, mishap=Mishap.UNREADABLE)
        return Answer(response.status, body, value=value)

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
