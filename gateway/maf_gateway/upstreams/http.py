"""Sends a call to an HTTP tool, once, and says exactly how far it got."""

from __future__ import annotations

import asyncio
import math
import time
from collections import defaultdict
from contextlib import aclosing, suppress
from functools import lru_cache, partial

import aiohttp
from msgspec.structs import replace

from maf_gateway import bodies, media
from maf_gateway.admission.pool import FairPool
from maf_gateway.admission.tickets import FREE_BYTES, CallerLeft, OutOfMemory, current_ticket
from maf_gateway.outbound.client import Client
from maf_gateway.outbound.proxy import ProxyFailed
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.events import read_events
from maf_gateway.upstreams.oauth import AccessTokens
from maf_gateway.upstreams.request import Request
from maf_gateway.upstreams.retry_after import retry_after

CONNECTIONS_A_TOOL = 512

# A server that closes an idle connection just as a write goes out leaves its outcome unknown.
# Few servers close one this soon.
_IDLE_BEFORE_WRITE_S = 1
_IDLE_S = 15
_SHARE_TO_CONNECT = 0.9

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
        self._clients: dict[bool, Client] = {}
        # So that a slow tool cannot take every socket from the rest.
        self._slots: dict[str, FairPool] = defaultdict(lambda: FairPool(CONNECTIONS_A_TOOL))

    async def send(self, policy: Policy, tool: Tool, request: Request) -> Answer:
        token = None
        if client := request.endpoint.oauth:
            token = await self._tokens.get(client, request.endpoint.tls, policy.outbound_proxy)
            if token is None:
                return Answer(error=TransportError.UNREACHABLE, cause="there is no OAuth token")
            request.headers["Authorization"] = f"Bearer {token}"
        answer = await self._send(policy, tool, request)
        if answer.status < 400:
            return answer
        if token and answer.status == 401:
            self._tokens.forget(token)
        return replace(answer, retry_after=retry_after(request.reply_headers or {}))

    async def _send(self, policy: Policy, tool: Tool, request: Request) -> Answer:
        slots, seconds = self._slots[tool.name], tool.timeout_s
        ticket, has_effect, slots.is_shared = (
            current_ticket(),
            tool.effect != "read",
            policy.is_shared,
        )
        if not (slots.try_take(ticket.owner) or (seconds := await _wait_for(slots, seconds))):
            return Answer(error=TransportError.BUSY)
        status = 0
        try:
            async with self._client(tool.idempotent).request(
                request.endpoint.method,
                request.url,
                proxy=policy.outbound_proxy,
                headers=request.headers,
                data=request.body,
                timeout=_timeout(seconds),
                tls=request.endpoint.tls,
            ) as response:
                status, request.reply_headers = response.status, response.headers
                if status // 100 not in (2, 4) and not (request.reads_failures and status >= 500):
                    return Answer(status)
                media_type, charset = media.read_type(response.headers.get(_CONTENT_TYPE, _TEXT))
                is_stream = media_type == media.EVENTS and status < 300
                if request.on_headers and not await request.on_headers(response.headers, is_stream):
                    return Answer(status, media_type=media_type)
                if is_stream:
                    return await self._stream(policy, tool, request, response)
                reserve = partial(ticket.reserve_for_result, has_effect=has_effect)
                data = await bodies.read_at_most(
                    response.content, tool.max_result_bytes, reserve, response.content_length
                )
        except _NotSent:
            return Answer(error=TransportError.UNREACHABLE)
        except ProxyFailed as failure:
            return Answer(error=TransportError.UNREACHABLE, cause=str(failure))
        except bodies.TooLarge:
            return Answer(status, error=TransportError.TOO_LARGE)
        except OutOfMemory:
            if not has_effect:
                raise
            return Answer(status, error=TransportError.TOO_LARGE)
        except TimeoutError:
            return Answer(error=TransportError.TIMEOUT)
        except (_CutOff, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            return Answer(error=TransportError.CUT_OFF)
        finally:
            slots.give_back(ticket.owner)
        if len(data) > FREE_BYTES:
            await ticket.reserve_to_decode(len(data), has_effect=has_effect)
        return await bodies.work_on(
            len(data), self._decoder.decode, policy, tool, status, data, media_type, charset
        )

    async def _stream(
        self, policy: Policy, tool: Tool, request: Request, response: aiohttp.ClientResponse
    ) -> Answer:
        kept, status, ticket = bytearray(), response.status, current_ticket()
        has_effect = tool.effect != "read"
        reserve = partial(ticket.reserve_for_result, has_effect=has_effect)
        reading = read_events(response.content, tool.max_result_bytes, reserve)
        # A stream that its caller leaves ends there, and is recorded as far as it went.
        with suppress(CallerLeft), ticket.interrupted_here():
            # The client's own timeout would not run while a slow reader holds an event up.
            async with asyncio.timeout(tool.timeout_s), aclosing(reading) as events:
                async for fields in events:
                    size = len(fields["data"])
                    await ticket.reserve_to_decode(size, has_effect=has_effect)
                    event = await bodies.work_on(size, self._decoder.event, policy, status, fields)
                    if event.error:
                        return event
                    if request.keeps_events:
                        kept += b"," + event.body
                    with ticket.uninterrupted():
                        if request.on_event and not await request.on_event(event):
                            break
                    ticket.release_decoding()
        return Answer(status, b"[%s]" % kept[1:], media_type=media.EVENTS)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def _client(self, idempotent: bool) -> Client:
        """Tools on one server, with the same TLS settings, share their idle connections."""
        if (client := self._clients.get(idempotent)) is None:
            idle_s = _IDLE_S if idempotent else _IDLE_BEFORE_WRITE_S
            client = self._clients[idempotent] = Client(idle_s, _HEADERS, [_never_retry])
        return client


@lru_cache(maxsize=256)
def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    """Connecting gives up first, so that "never sent" is told apart from "no answer"."""
    return aiohttp.ClientTimeout(
        total=seconds, connect=seconds * _SHARE_TO_CONNECT, ceil_threshold=math.inf
    )


async def _wait_for(slots: FairPool, seconds: float) -> float:
    """Takes a slot and returns the time that is left, or returns 0."""
    started = time.monotonic()
    if not await slots.take(current_ticket().owner, 1, seconds * _SHARE_TO_CONNECT):
        return 0
    # To aiohttp, no time at all means no limit.
    return max(seconds - (time.monotonic() - started), 0.001)
