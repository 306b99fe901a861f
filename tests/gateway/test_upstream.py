"""What reaches a tool, and what comes back from it."""

import asyncio
import base64
import gzip
import json
import ssl
from urllib.parse import parse_qs, quote

import pytest
import trustme
from aiohttp import web

from maf_gateway.upstreams import http
from testbed.servers import free_port
from tests.support.lab import eventually
from tests.support.mock_tool import MockTool

CREDENTIAL = "planted/cred+ential=42"
POLICY = """
tools:
  - name: read
    endpoint: $TOOL/read
    permission_level: 1
    headers: {Authorization: "Bearer ${env:TOOL_TOKEN}"}
    max_result_bytes: 100000
  - {name: item, endpoint: "$TOOL/items/{id}?v=2", method: GET, permission_level: 1}
  - name: typed
    endpoint: $TOOL/typed
    permission_level: 1
    output_schema: {total: integer}
  - name: placed
    endpoint: $TOOL/placed
    permission_level: 1
    body: form
    arguments: {page: query, tenant: {in: header, name: X-Tenant}}
  - {name: put, endpoint: $TOOL/put, method: PUT, permission_level: 4}
  - {name: slow, endpoint: $TOOL/slow, permission_level: 1, timeout_ms: 200}
agents:
  - {name: bot, level: L1, tools: [read, item, typed, placed, slow]}
  - {name: top, level: L5, tools: [read, put]}
"""


@pytest.fixture
async def gateway(embedded_lab, monkeypatch):
    monkeypatch.setenv("TOOL_TOKEN", CREDENTIAL)
    return await embedded_lab.start(POLICY)


def raw(body, content_type="application/json", status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: web.Response(
        body=body, status=status, headers={"Content-Type": content_type} | headers
    )


async def test_gzip_is_decoded_checked_and_masked(gateway, tool):
    body = gzip.compress(b'{"total": 1, "to": "ines@example.com"}')
    tool.answers["/typed"] = raw(body, Content_Encoding="gzip")
    reply = await gateway.call("typed")
    assert reply.json["to"].startswith("<EMAIL_")
    assert "Content-Encoding" not in reply.headers
    assert int(reply.headers["Content-Length"]) == len(reply.body)


@pytest.mark.parametrize(
    "answer",
    [
        raw(gzip.compress(b'"' + b"x" * 10**7 + b'"'), Content_Encoding="gzip"),
        raw(b"[" * 65 + b"]" * 65),
        raw(b'{"cut": '),
        raw(b"\x89PNG\r\n\x1a\n\0", "image/png"),
        raw(b"text", "text/plain; charset=nonsense"),
    ],
    ids=["inflates", "deep", "broken", "binary", "charset"],
)
async def test_a_result_that_cannot_be_scanned_is_withheld(gateway, tool, answer):
    tool.answers["/read"] = answer
    assert (await gateway.call("read")).code == "ERR724"


async def test_text_comes_as_a_string_and_nothing_as_null(gateway, tool):
    tool.answers["/read"] = raw("你好".encode("gbk"), "text/plain; charset=gbk")
    assert (await gateway.call("read")).json == "你好"
    tool.answers["/read"] = raw(b"", status=204)
    assert (await gateway.call("read")).body == b"null"


async def test_an_argument_stays_one_path_segment_and_both_queries_arrive(gateway, tool):
    await gateway.call("item", {"id": "a/b?c#d", "q": "1&v=3", "tags": ["x", "y"], "on": True})
    assert tool.seen[0].target == "/items/a%2Fb%3Fc%23d?v=2&q=1%26v%3D3&tags=x&tags=y&on=true"


@pytest.mark.parametrize(
    "arguments",
    [{"id": v} for v in ("..", ".", "a/../b", "..;", "", None, [1])] + [{"id": 1, "v": 3}],
)
async def test_an_argument_cannot_steer_the_call(gateway, tool, arguments):
    assert (await gateway.call("item", arguments)).code == "ERR722"
    assert tool.seen == []


async def test_arguments_go_to_query_header_and_form(gateway, tool):
    await gateway.call("placed", {"page": 2, "tenant": "north", "text": "a=b&c"})
    (seen,) = tool.seen
    assert (seen.target, seen.headers["X-Tenant"]) == ("/placed?page=2", "north")
    assert parse_qs(seen.body.decode()) == {"text": ["a=b&c"]}
    assert (await gateway.call("placed", {"tenant": "a\r\nX-Admin: 1"})).code == "ERR722"


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_not_followed(gateway, tool, status):
    async with MockTool().serving() as other:
        tool.answers["/read"] = raw(b"", status=status, Location=other.url)
        reply = await gateway.call("read")
    assert (reply.code, other.seen) == ("ERR762", [])
    assert str(other.port) not in reply.text.replace(reply.id, "")


@pytest.mark.parametrize("number", ["9007199254740993", "0.10000000000000000001", "1" + "0" * 30])
async def test_a_number_passes_unchanged_both_ways(gateway, tool, number):
    body = f'{{"n":{number}}}'.encode()
    tool.answers["/read"] = lambda seen: raw(seen.body)(seen)
    assert (await gateway.call("read", body)).body == tool.seen[0].body == body


async def test_a_duplicate_key_shows_one_value_to_everyone(gateway, tool):
    reply = await gateway.call("read", b'{"a": 1, "a": 2}')
    assert tool.seen[0].body == b'{"a":2}'
    assert (await gateway.record(reply))["arguments"] == {"a": 2}


async def test_no_header_or_cookie_crosses_the_gateway(gateway, tool):
    tool.answers["/read"] = raw(b"{}", Set_Cookie="session=1", X_Internal="1")
    for _ in range(2):
        reply = await gateway.call("read", headers={"Cookie": "mine=1", "X-Mine": "1"})
    assert tool.seen[1].headers["Authorization"] == f"Bearer {CREDENTIAL}"
    assert not {"Cookie", "X-Mine"} & set(tool.seen[1].headers)
    assert not {"Set-Cookie", "X-Internal"} & set(reply.headers)


async def test_a_trace_goes_on_with_a_new_parent(gateway, tool):
    trace, parent = "1" * 32, "2" * 16
    await gateway.call("read", headers={"traceparent": f"00-{trace}-{parent}-01"})
    await gateway.call("read", headers={"traceparent": f"00-{'0' * 32}-{parent}-01"})
    assert tool.seen[0].headers["traceparent"].startswith(f"00-{trace}-")
    assert parent not in tool.seen[0].headers["traceparent"]
    assert "traceparent" not in tool.seen[1].headers


async def test_a_tools_own_refusal_is_shown_masked(gateway, tool):
    tool.answers["/typed"] = tool.status(422, {"why": "ines@example.com is unknown"})
    problem = (await gateway.call("typed")).json
    assert (problem["code"], problem["tool_status"]) == ("ERR761", 422)
    assert problem["tool_body"]["why"].startswith("<EMAIL_")


@pytest.mark.parametrize("status", [200, 401])
async def test_an_echoed_credential_reaches_no_level_in_any_spelling(gateway, tool, status):
    spellings = [
        CREDENTIAL,
        quote(CREDENTIAL, safe=""),
        base64.b64encode(CREDENTIAL.encode()).decode()[:-4],
        CREDENTIAL.encode().hex(),
    ]
    nested = json.dumps({"auth": CREDENTIAL}).replace("/", "\\/")
    whole = base64.b64encode(CREDENTIAL.encode()).decode()
    echo = {"said": [f"got {s} here" for s in (*spellings[:2], whole, spellings[3])]}
    tool.answers["/read"] = tool.status(status, echo | {CREDENTIAL: nested})
    reply = await gateway.call("read", agent="top")
    seen = reply.text + json.dumps(await gateway.record(reply))
    assert "here" in reply.text
    assert not [spelling for spelling in [*spellings, "planted"] if spelling in seen]


async def test_a_credential_file_rotates_and_its_old_value_stays_hidden(embedded_lab, tool):
    file = embedded_lab.folder / "token"
    file.write_text("planted-one-0001\r\n")
    gateway = await embedded_lab.start(POLICY.replace("env:TOOL_TOKEN", f"file:{file}"))
    tool.answers["/read"] = lambda _: [seen.headers["Authorization"] for seen in tool.seen]
    await gateway.call("read")
    file.write_text("planted-two-00002\n")
    assert "planted" not in (await gateway.call("read", agent="top")).text
    assert tool.seen[1].headers["Authorization"] == "Bearer planted-two-00002"
    file.unlink()
    assert (await gateway.call("read")).code == "ERR765"


async def test_a_dropped_put_is_not_sent_again(gateway, tool):
    tool.answers["/put"] = tool.drop
    assert (await gateway.call("put", agent="top")).code == "ERR734"
    assert len(tool.seen) == 1


async def test_a_read_that_times_out_or_cannot_connect_may_be_retried(embedded_lab, gateway, tool):
    tool.answers["/slow"] = tool.hang
    assert (await gateway.call("slow")).code == "ERR763"
    await embedded_lab.reload(gateway, POLICY.replace("$TOOL", f"http://127.0.0.1:{free_port()}"))
    assert (await gateway.call("slow")).code == "ERR762"


async def test_tls_to_a_tool_with_a_private_ca_and_on_the_listeners(embedded_lab):
    ca, folder = trustme.CA(), embedded_lab.folder
    certificate = ca.issue_cert("localhost", "127.0.0.1")
    ca.cert_pem.write_to_path(folder / "ca.pem")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(serving)
    trusting = ssl.create_default_context(cafile=folder / "ca.pem")
    async with MockTool().serving(serving) as secure:
        policy = f"""
        tools:
          - {{name: a, endpoint: "{secure.url}", permission_level: 1, tls: {{ca_file: ../ca.pem}}}}
          - {{name: b, endpoint: "{secure.url}", permission_level: 1}}
        agents: [{{name: bot, level: 1, tools: [a, b]}}]
        """
        gateway = await embedded_lab.start(policy, tls_cert=folder / "server.pem")
        assert gateway.url.startswith("https://")
        assert [(await gateway.call(name, ssl=trusting)).code for name in "ab"] == ["ok", "ERR762"]
        assert len(secure.seen) == 1


async def test_tools_on_one_server_share_connections_and_a_slow_one_starves_nobody(
    embedded_lab, tool, monkeypatch
):
    monkeypatch.setattr(http, "CONNECTIONS_A_TOOL", 2)
    gateway = await embedded_lab.start("""
        tools:
          - {name: a, endpoint: $TOOL/a, permission_level: 1}
          - {name: b, endpoint: $TOOL/b, permission_level: 1, timeout_ms: 60000}
        agents: [{name: bot, level: 1, tools: [a, b]}]
    """)
    await gateway.call("a")
    await gateway.call("b")
    assert tool.seen[0].transport is tool.seen[1].transport

    tool.answers["/b"] = tool.hang
    slow = asyncio.gather(*(gateway.call("b") for _ in range(3)))
    await eventually(lambda: len(tool.at("/b")) == 3)
    assert (await gateway.call("a")).code == "ok"
    await embedded_lab.reload(gateway, embedded_lab.policy.read_text().replace("60000", "100"))
    assert "Nothing was sent" in (await gateway.call("b")).json["detail"]
    assert len(tool.at("/b")) == 3
    tool.release.set()
    assert [reply.code for reply in await slow] == ["ok"] * 3
