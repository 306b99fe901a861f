"""Replies that a real gateway gives only during failures."""

from unittest.mock import Mock

import aiohttp
import aioresponses.core
import pytest

from maf import ToolRequest
from maf.agent.gateway_client import GatewayClient
from maf.errors import Halt
from maf.settings import OnFailure

URL = "http://gateway.test/v1/tools/pay"


@pytest.fixture
def replies(monkeypatch):
    class Response(aiohttp.ClientResponse):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **{"stream_writer": Mock(output_size=0)} | options)

    monkeypatch.setattr(aioresponses.core, "ClientResponse", Response)
    with aioresponses.core.aioresponses() as mocked:
        yield mocked


async def pay():
    async with aiohttp.ClientSession() as http:
        client = GatewayClient(
            http, "http://gateway.test", "token", on_failure=OnFailure(backoff_s=0)
        )
        return await client.call(ToolRequest("pay"), "the-key")


async def test_the_model_gets_the_headers_that_it_can_act_on(replies):
    link = {"status": 200, "links": [{"rel": "next", "url": "/a", "tool": "pay", "arguments": {}}]}
    for http in (link, {"status": 200, "headers": {"X-Rate-Limit": "5"}}, None):
        envelope = {"result": [1], "http": http}
        replies.post(URL, payload=envelope, headers={"Preference-Applied": "envelope"})
    assert [(await pay()).data for _ in range(3)] == [{"http": link, "result": [1]}, [1], [1]]


async def test_every_retry_carries_the_same_key(replies):
    replies.post(URL, exception=aiohttp.ServerDisconnectedError())
    replies.post(URL, status=502, body="<html>Bad gateway</html>")
    replies.post(URL, status=409, payload={"code": "ERR733", "disposition": "retry"})
    replies.post(URL, payload={"paid": True})
    assert (await pay()).data == {"paid": True}
    (sent,) = replies.requests.values()
    assert [request.kwargs["headers"]["Idempotency-Key"] for request in sent] == ["the-key"] * 4


@pytest.mark.parametrize(
    "problem",
    [{"code": "ERR765", "disposition": "retry"}, {"code": "ERR799", "disposition": "new"}],
)
async def test_what_may_hide_a_write_or_is_not_understood_stops_the_run(replies, problem):
    replies.post(URL, status=503, payload=problem, repeat=True)
    with pytest.raises(Halt, match=problem["code"]):
        await pay()
