"""Elicitation in the older revisions: a request on the call's stream, and a reply in a new POST."""

from __future__ import annotations

import asyncio
import secrets

from maf_gateway import mcp_protocol as mcp
from maf_gateway.api.mcp.clients import Client
from maf_gateway.api.streaming import EventWriter
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.mcp.exchange import Unanswered

# Proxies and clients give up on a silent stream.
_KEEP_ALIVE_S = 2


class Questions:
    def __init__(self) -> None:
        self._open: dict[object, tuple[Call, asyncio.Future[Json]]] = {}

    async def ask(self, client: Client, call: Call, events: EventWriter, params: Json) -> Json:
        number, reply = secrets.token_urlsafe(18), asyncio.get_running_loop().create_future()
        params.pop(mcp.QUESTION_KEY, None)
        if params.get("mode") == "url":
            params["elicitationId"] = number
        request = {"jsonrpc": "2.0", "id": number, "method": mcp.ELICIT, "params": params}
        self._open[key := client.request_key(number)] = call, reply
        try:
            is_connected = await events.write({"data": request})
            while is_connected:
                if (await asyncio.wait([reply], timeout=_KEEP_ALIVE_S))[0]:
                    return reply.result()
                is_connected = await events.write_bytes(b":\n\n")
            raise Unanswered("The client left before it had answered the tool's question.")
        except asyncio.CancelledError:
            note = {"jsonrpc": "2.0", "method": mcp.CANCELLED, "params": {"requestId": number}}
            await events.write({"data": note})
            raise
        finally:
            del self._open[key]

    def take_reply(self, client: Client, number: int | str, result: Json) -> None:
        call, reply = self._open.get(client.request_key(number), (None, None))
        if call and reply and not reply.done():
            # The first tokens may have expired meanwhile.
            call.token, call.user_token = client.token, client.user_token
            reply.set_result(result)
