"""Sends a call to an HTTP tool, once, and says exactly how far it got."""

from __future__ import annotations

import asyncio
import math
import time
from collections import defaultdict
from contextlib import aclosing, suppress
from functools import lru_cache, partial

import aiohttp
from aiohttp.http_exceptions import LineTooLong
from msgspec.structs import replace

from maf_gateway import bodies, media
from maf_gateway.admission.pool import FairPool
from maf_gateway.admission.tickets import FREE_BYTES, CallerLeft, OutOfMemory, current_ticket
from maf_gateway.outbound.client import MAX_HEADER_BYTES, Client
from maf_gateway.outbound.proxy import ProxyFailed
from maf_gateway.policy.compile.schemas import PRECONDITIONS
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.authorization import Authorizer
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.events import read_events
from maf_gateway.upstreams.oauth import NoToken
from maf_gateway.upstreams.redirects import MAX_REDIRECTS, redirected
from maf_gateway.upstreams.reply_head import read_head
from maf_gateway.upstreams.reply_links import LinkResolver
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
        self.authorizer = Authorizer(decoder.echoes)
        self._clients: dict[bool, Client] = {}
        # So that a slow tool cannot take every socket from the rest.
        self._slots: dict[str, FairPool] = defaultdict(lambda: FairPool(CONNECTIONS_A_TOOL))

    async def call_tool(self, policy: Policy, tool: Tool, request: Request) -> Answer:
        """As `send`, and the answer has the reply headers that the tool's caller may get."""
        last, deadline = request, time.monotonic() + tool.timeout_s
        answer = await self.send(policy, tool, request)
        for _ in range(MAX_REDIRECTS if tool.spec.redirect_hosts else 0):
            if not (answer.is_redirect and (onward := redirected(last, tool.spec.redirect_hosts))):
                break
            if (seconds := deadline - time.monotonic()) <= 0:
                return Answer(error=TransportError.TIMEOUT)
            last, answer = onward, await self.send(policy, tool, onward, seconds)
        if answer.error and answer.status < 400:
            return answer
        if answer.status // 100 == 3:
            answer = replace(answer, media_type="", is_final=_is_final(tool, last, answer.status))
        headers, is_allowed = last.reply_headers, tool.reply_headers.has
        if not (headers and any(map(is_allowed, headers))) or answer.media_type == media.EVENTS:
            return answer
        echoes = self._decoder.echoes.of(policy)
        resolver = LinkResolver(policy.link_targets, echoes, request, last.url)
        return replace(answer, head=read_head(answer, headers, is_allowed, echoes, resolver))

    async def send(
        self, policy: Policy, tool: Tool, request: Request, seconds: float | None = None
    ) -> Answer:
        forget_token = None
        if request.endpoint.oauth or request.endpoint.user_assertion:
            try:
                headers, forget_token = await self.authorizer.of(policy, request)
            except NoToken as error:
                return Answer(error=TransportError.UNREACHABLE, cause=str(error))
            request.headers.update(headers)
        answer = await self._send(policy, tool, request, seconds or tool.timeout_s)
        if answer.status < 400:
            return answer
        if forget_token and answer.status == 401:
            forget_token()
        return replace(answer, retry_after=retry_after(request.reply_headers or {}))

    async def _send(self, policy: Policy, tool: Tool, request: Request, seconds: float) -> Answer:
        slots = self._slots[tool.name]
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
                timeout=_timeout(seconds, request.extra_s),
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
        except (_CutOff, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            return Answer(error=TransportError.CUT_OFF, cause=_cause_of(error))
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
            async with (
                asyncio.timeout(tool.timeout_s + request.extra_s),
                aclosing(reading) as events,
            ):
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


def _is_final(tool: Tool, request: Request, status: int) -> bool:
    if status == 304:
        return any(name in request.headers for name in PRECONDITIONS)
    return status == 303 and tool.effect != "read"


def _cause_of(error: BaseException | None) -> str | None:
    while error and not isinstance(error, LineTooLong):
        error = error.__cause__
    return f"a header of the reply is over {MAX_HEADER_BYTES} bytes" if error else None


@lru_cache(maxsize=256)
def _timeout(seconds: float, extra_s: float) -> aiohttp.ClientTimeout:
    """Connecting gives up first, so that "never sent" is told apart from "no answer"."""
    return aiohttp.ClientTimeout(
        total=seconds + extra_s, connect=seconds * _SHARE_TO_CONNECT, ceil_threshold=math.inf
    )


async def _wait_for(slots: FairPool, seconds: float) -> float:
    """Takes a slot and returns the time that is left, or returns 0."""
    started = time.monotonic()
    if not await slots.take(current_ticket().owner, 1, seconds * _SHARE_TO_CONNECT):
        return 0
    # To aiohttp, no time at all means no limit.
    return max(seconds - (time.monotonic() - started), 0.001)
