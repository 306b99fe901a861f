"""Tools that run in their caller: one request asks and is told to run it, and another reports."""

from __future__ import annotations

from aiohttp import web

from maf_gateway import jsondata
from maf_gateway.api import wire
from maf_gateway.api.request_body import read_bytes
from maf_gateway.api.streaming import EventWriter
from maf_gateway.call import Kind
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway

_STATUSES = {"ok": 200, "refused": 400, "failed": 500}
_UNBUFFERED = {"X-Accel-Buffering": "no"}


class ClientToolsApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(r"/v1/client-tools/{name:[\s\S]+}", self._call),
            web.post("/v1/client-results/{outcome:ok|refused|failed}", self._report),
        ]

    async def _call(self, request: web.Request) -> web.StreamResponse:
        """A call that need not or may not run gets the plain reply of `/v1/tools`."""
        call = wire.call_from(request, "rest", self._gateway.policies.current, Kind.TOOL)
        call.name, writer = request.match_info["name"], EventWriter(request, call, _UNBUFFERED.copy)
        call.to_client = lambda order: writer.write_bytes(_event(b"run", jsondata.encode(order)))
        outcome = await self._gateway.run(call)
        if writer.response is None:
            return wire.reply(outcome)
        if isinstance(result := outcome.result, Refusal):
            problem = wire.problem_document(result, call.id)
            await writer.write_bytes(_event(b"problem", jsondata.encode(problem)))
        else:
            await writer.write_bytes(_event(b"result", result))
        return writer.response

    async def _report(self, request: web.Request) -> web.Response:
        gateway, status = self._gateway, _STATUSES[request.match_info["outcome"]]
        agent, results = gateway.tokens.agent(wire.bearer(request)).name, gateway.env.client_results
        expected = results.expected(request.headers.get("MAF-Result-Token", ""), agent)
        try:
            data = await read_bytes(request, expected.max_bytes)
        except Refusal as refusal:
            if refusal.code is not Code.ERR723:
                raise
            data = None  # The call has ended all the same, and must not be left in doubt.
        await results.report(expected, status, data)
        return wire.json_reply({"call_id": expected.call_id})


def _event(name: bytes, json: bytes) -> bytes:
    """A line break in JSON is white space, and would end the event's data."""
    return b"event: %s\ndata: %s\n\n" % (name, json.translate(None, b"\r\n"))
