import asyncio

import pytest
from aiohttp import web
from yarl import URL

POLICY = """
tools:
  - {name: make, service: shop, endpoint: $TOOL/make, permission_level: 2}
agents:
  - {name: bot, level: 3, tools: [make]}
"""


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


async def test_a_token_may_be_sent_as_the_sdks_of_forges_send_it(gateway):
    async def status(scheme):
        headers = {"Authorization": f"{scheme} {gateway.token('bot')}"}
        url = f"{gateway.url}/proxy/shop/make"
        return (await gateway.send("POST", url, headers=headers)).status

    assert [await status(scheme) for scheme in ("token", "Token", "Basic")] == [200, 200, 401]


async def test_both_ports_take_a_long_token_and_name_their_limit(gateway):
    operator = gateway.operator(name="a" * 9000)
    assert len(operator) > 9000
    assert (await gateway.send("GET", f"{gateway.admin_url}/admin/tools", operator)).status == 200
    body = {"text": "word " * 100_000}
    assert (await gateway.call("make", body, headers={"X-Groups": "g" * 31_000})).code == "ok"

    for url in (f"{gateway.url}/v1/tools", f"{gateway.admin_url}/admin/tools"):
        refused = await gateway.send("GET", url, "t" * 33_000)
        assert (refused.code, "32768 bytes" in refused.json["detail"]) == ("ERR723", True)

    reader, writer = await asyncio.open_connection("127.0.0.1", URL(gateway.url).port)
    writer.write(b"GET /v1/tools HTTP/1.1\r\nAuthorization: Bearer " + b"t" * 90_000)
    assert b"ERR723" in await reader.read(1000)
    writer.close()


async def test_a_long_header_in_a_reply_leaves_no_doubt(gateway, tool):
    headers = {"Content-Security-Policy": "x" * 9000}
    tool.answers["/make"] = lambda _: web.json_response({"id": 7}, status=201, headers=headers)
    assert (await gateway.call("make", {})).json == {"id": 7}
