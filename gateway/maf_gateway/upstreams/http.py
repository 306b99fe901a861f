"""Sends a call to an HTTP tool, once, and says exactly how far it got."""

from __future__ import annotations

import math

import aiohttp

from maf_gateway import bodies
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Mishap
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.request import Request

CONNECTIONS_A_TOOL = 512

# A server that closes an idle connection just as a write goes out leaves its outcome unknown.
# Few servers close one this soon.
_IDLE_BEFORE_WRITE_S = 1
_IDLE_S = 15

_JSON = ("/json", "+json")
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
        self._sessions: dict[tuple[str, bool, float], aiohttp.ClientSession] = {}

    async def send(self, policy: Policy, tool: Tool, request: Request) -> Answer:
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
        charset, is_json = response.charset or "utf-8", response.content_type.endswith(_JSON)
        return await bodies.work_on(
            len(data), self._decoder.decode, policy, tool, status, data, charset, is_json=is_json
        )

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
