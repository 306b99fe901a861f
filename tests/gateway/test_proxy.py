import asyncio
import gzip
import json
from itertools import pairwise
from urllib.parse import parse_qs

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway.upstreams.events import EventParser

POLICY = """
tools:
  - name: find
    service: shop
    endpoint: $TOOL/items?v=2
    method: GET
    permission_level: 1
    query: {api_key: planted-key-of-the-shop}
    arguments: {tenant: {in: header, name: X-Tenant}, ids: {in: query, separator: ","}}
    input_schema:
      type: object
      additionalProperties: false
      $defs: {count: {type: integer, maximum: 50}}
      properties:
        limit: {$ref: "#/$defs/count"}
        code: {type: string}
        open: {type: [boolean, "null"]}
        tags: {type: array, items: {type: number}}
        ids: {type: array, items: {type: integer}}
        tenant: {type: string}
  - {name: get, service: shop, endpoint: "$TOOL/items/{id}", method: GET, permission_level: 1}
  - {name: mine, service: shop, endpoint: $TOOL/items/mine, method: GET, permission_level: 1}
  - {name: file, service: shop, endpoint: "$TOOL/items/{id}.{kind}", method: GET,
     permission_level: 1, pii: off}
  - name: save
    service: shop
    endpoint: $TOOL/v1/items/{id}
    route: /items/{id}
    method: PUT
    permission_level: 4
    input_schema: {id: integer, price: float, dry_run: optional_boolean}
  - {name: note, service: shop, endpoint: $TOOL/notes, permission_level: 2}
  - {name: judged, service: shop, endpoint: $TOOL/judged, permission_level: 2}
  - {name: upload, service: shop, endpoint: $TOOL/upload, permission_level: 2, pii: off}
agents:
  - {name: bot, level: 2, tools: [find, get, mine, file, note, judged, upload]}
  - {name: free, level: 5, tools: [save, get]}
policy:
  - {rule: small, action: deny, condition: {tool: judged, when: "has(args.n) && args.n > 5"}}
  - {rule: cards, action: deny, stage: tool_result,
     condition: {tool: note, data_contains: credit_card}}
"""
EMAIL = "ines@example.com"
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


def proxy(
    gateway, method, path, body=None, content_type="application/json", agent="bot", **headers
):
    headers = {"Content-Type": content_type} | {k.replace("_", "-"): v for k, v in headers.items()}
    return gateway.send(
        method, f"{gateway.url}/proxy/shop{path}", gateway.token(agent), body, headers
    )


async def test_the_query_is_read_as_its_schemas_types_and_sent_on(gateway, tool):
    query = "limit=5&code=007&open=True&tags=1.5&tags=2&ids=1,2&api_key=dummy&v=1"
    reply = await proxy(gateway, "GET", f"/items?{query}", X_Tenant="north", Cookie="a=b")
    arguments = {"limit": 5, "code": "007", "open": True, "tags": [1.5, 2], "ids": [1, 2]}
    assert (await gateway.record(reply))["arguments"] == arguments | {"tenant": "north"}
    sent = parse_qs(query.replace("True", "true")) | {
        "api_key": ["planted-key-of-the-shop"],
        "v": ["2"],
    }
    (seen,) = tool.seen
    assert parse_qs(seen.target.partition("?")[2]) == sent
    assert (seen.headers["X-Tenant"], {"Cookie", "Authorization"} & {*seen.headers}) == (
        "north",
        set(),
    )


@pytest.mark.parametrize(
    "query", ["limit=51", "limit=x", "limit=1&limit=2", "other=1", "tenant=a", "code=%ff"]
)
async def test_a_bad_query_is_refused(gateway, tool, query):
    assert (await proxy(gateway, "GET", f"/items?{query}")).code in ("ERR721", "ERR722")
    assert tool.seen == []


@pytest.mark.parametrize(
    ("path", "name", "target"),
    [
        ("/items/mine", "mine", "/items/mine"),
        ("/items/%6dine", "mine", "/items/mine"),
        ("/items/a%2Fb%3Fc%23d", "get", "/items/a%2Fb%3Fc%23d"),
        ("/items/7.csv", "file", "/items/7.csv"),
        ("/items/%E4%BD%A0", "get", "/items/%E4%BD%A0"),
    ],
)
async def test_the_most_exact_path_selects_the_tool(gateway, tool, path, name, target):
    reply = await proxy(gateway, "GET", path)
    assert ((await gateway.record(reply))["tool"], tool.seen[0].target) == (name, target)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("DELETE", "/items/1"),
        ("GET", "/items/"),
        ("GET", "/items/1/x"),
        ("GET", ""),
        ("GET", "x/items"),
        ("GET", f"/people/{EMAIL}".replace("@", "%40")),
    ],
)
async def test_anything_else_is_an_invented_tool(gateway, tool, method, path):
    reply = await proxy(gateway, method, path, MAF_Task_Id="t")
    assert (reply.code, "ines" in str(await gateway.record(reply))) == ("ERR711", False)
    assert ((await proxy(gateway, "GET", "/items", MAF_Task_Id="t")).code, tool.seen) == (
        "ERR712",
        [],
    )


async def test_a_path_cannot_climb(gateway, tool):
    for path in ("/items/%2e%2e", "/items/..%2Fadmin", "/items/%ff"):
        assert (await proxy(gateway, "GET", path)).status in (400, 404, 422), path
    assert tool.seen == []


async def test_a_value_cannot_be_one_thing_to_the_rules_and_another_to_the_tool(gateway, tool):
    for path, body in [
        ("/items/1", {"id": 2, "price": 1}),
        ("/items/1?price=1", {"price": 1000}),
        ("/items/1?dry_run=true", {"price": 1}),
    ]:
        assert (await proxy(gateway, "PUT", path, body, agent="free")).code == "ERR722"
    assert (await proxy(gateway, "POST", "/judged", b'{"n": 9}', "text/plain")).code == "ERR721"
    assert (await proxy(gateway, "POST", "/judged", [{"n": 9}])).code == "ERR721"
    assert tool.seen == []
    await proxy(gateway, "PUT", "/items/1", {"id": 1, "price": 2.5}, agent="free")
    assert (tool.seen[0].path, tool.seen[0].json) == ("/v1/items/1", {"id": 1, "price": 2.5})


@pytest.mark.parametrize(
    ("path", "content_type", "body"),
    [
        ("/notes", FORM, b"a=1&b=x%20y&b=z"),
        ("/notes", "application/merge-patch+json", b'{"a":9007199254740993}'),
        ("/notes", "application/json", b"[1,2]"),
        ("/notes", "text/csv; charset=utf-8", "a,你".encode()),
        ("/upload", "multipart/form-data; boundary=x", b"--x\r\n\xff\0"),
    ],
)
async def test_a_body_goes_on_as_it_came(gateway, tool, path, content_type, body):
    assert (await proxy(gateway, "POST", path, body, content_type)).status == 200
    assert (tool.seen[0].body, tool.seen[0].headers["Content-Type"]) == (body, content_type)


async def test_a_form_is_typed_and_a_body_that_cannot_be_scanned_is_refused(gateway, tool):
    assert (await proxy(gateway, "POST", "/notes", b"\x89PNG", "image/png")).code == "ERR721"
    assert (await proxy(gateway, "PUT", "/items/1", b"price=x", FORM, "free")).code == "ERR722"
    assert (await proxy(gateway, "PUT", "/items/1", b"price=2.5", FORM, "free")).status == 200
    await proxy(gateway, "POST", "/notes")
    assert [seen.body for seen in tool.seen] == [b"price=2.5", b""]


@pytest.mark.parametrize(
    ("status", "content_type", "body", "masked"),
    [
        (201, "application/vnd.api+json", f'{{"to":"{EMAIL}"}}', '{"to":"<EMAIL_'),
        (404, "text/plain", f"no {EMAIL}", "no <EMAIL_"),
        (503, "application/problem+json", f'{{"for":"{EMAIL}"}}', '{"for":"<EMAIL_'),
        (200, FORM, "a=1&to=ines%40example.com", "a=1&to=%3CEMAIL_"),
        (200, "application/xml", f"<to>{EMAIL}</to>", "<to>&lt;EMAIL_"),
    ],
)
async def test_status_and_type_pass_and_the_body_is_masked(
    gateway, tool, status, content_type, body, masked
):
    headers = {
        "Content-Type": content_type,
        "Content-Encoding": "gzip",
        "Set-Cookie": "a=b",
        "X-To": EMAIL,
    }
    tool.answers["/notes"] = lambda _: web.Response(
        status=status, body=gzip.compress(body.encode()), headers=headers
    )
    for _ in range(2):
        reply = await proxy(gateway, "POST", "/notes", {})
        assert (reply.status, reply.headers["Content-Type"].partition(";")[0]) == (
            status,
            content_type,
        )
        assert reply.text.startswith(masked)
        assert not {"Content-Encoding", "Set-Cookie", "X-To"} & {*reply.headers}
    assert (reply.replayed, len(tool.seen)) == (True, 1)


async def test_other_replies_pass_only_without_scanning(gateway, tool):
    picture = b"\x89PNG\0\xff"
    for path in ("/items/1", "/items/1.png"):
        tool.answers[path] = lambda _: web.Response(body=picture, content_type="image/png")
    tool.answers["/items/2.png"] = lambda _: web.Response(
        body=b"\xffplanted-key-of-the-shop", content_type="image/png"
    )
    tool.answers["/items/3"] = lambda _: web.Response(status=204)
    tool.answers["/items/4"] = lambda _: web.Response(status=308, headers={"Location": "/moved"})
    assert (await proxy(gateway, "GET", "/items/1.png")).body == picture
    assert (await gateway.call("file", {"id": 1, "kind": "png"})).json[
        "content_type"
    ] == "image/png"
    codes = [(await proxy(gateway, "GET", f"/items/{name}")).code for name in ("1", "2.png", "4")]
    assert codes == ["ERR724", "ERR724", "ERR762"]
    empty = await proxy(gateway, "GET", "/items/3")
    assert (empty.status, empty.body) == (204, b"")


async def test_events_arrive_one_by_one_intact_masked_and_recorded(gateway, tool):
    first = f'event: hit\r\nid: 1\r\ndata: {{"note": "你好 {EMAIL}"}}\r\n\r\n'.encode()
    cut = first.index("你".encode()) + 1
    rest = ": @\r\nx: @\r\ndata: {broken @\r\ndata: more\r\n\r\ndata: @".replace(
        "@", EMAIL
    ).encode()
    tool.answers["/items"] = tool.events(first[:cut], first[cut:], tool.hang, rest)
    headers = {"Authorization": f"Bearer {gateway.token('bot')}"}
    async with gateway.http.get(f"{gateway.url}/proxy/shop/items", headers=headers) as response:
        event = (await asyncio.wait_for(response.content.readuntil(b"\n\n"), 10)).decode()
        assert event.startswith('event: hit\nid: 1\ndata: {"note":"你好 <EMAIL_')
        (step,) = (await gateway.admin("POST", "/admin/lineage", {"value": EMAIL})).json["steps"]
        assert (step["field"], step["how"]) == ("data.note", "masked")
        tool.release.set()
        placeholder = event.split()[-1][:-2]
        assert await response.text() == f"data: {{broken {placeholder}\ndata: more\n\n"
    whole = await gateway.call("find")
    assert [event["data"] for event in whole.json] == [
        {"note": f"你好 {placeholder}"},
        f"{{broken {placeholder}\nmore",
    ]


@pytest.mark.parametrize(("bad", "code"), [(b"4111 1111 1111 1111", "ERR703"), (b"\xff", "ERR724")])
async def test_a_stream_ends_at_an_event_that_cannot_pass(gateway, tool, bad, code):
    tool.answers["/notes"] = tool.events(
        b"data: one\n\n", b"data: %s\n\n" % bad, b"data: three\n\n"
    )
    one, error, _ = (await proxy(gateway, "POST", "/notes")).text.split("\n\n")
    assert (one, json.loads(error.removeprefix("event: error\ndata: "))["code"]) == (
        "data: one",
        code,
    )


async def test_a_stream_is_replayed(gateway, tool):
    tool.answers["/notes"] = tool.events(b"data: one\n\n", b"data: two\n\n")
    first, again = [await proxy(gateway, "POST", "/notes") for _ in range(2)]
    assert first.text == again.text == "data: one\n\ndata: two\n\n"
    assert (again.replayed, len(tool.seen)) == (True, 1)


@given(
    st.lists(st.lists(st.text("a: 你\x85\x0b", max_size=4), min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.sets(st.integers(0, 150)),
)
def test_events_do_not_depend_on_line_ends_or_where_chunks_end(events, end, cuts):
    stream = (
        "\ufeff" + "".join("".join(f"data: {line}{end}" for line in e) + end for e in events)
    ).encode()
    parser, ends = EventParser(), [0, *sorted(cuts), None]
    found = [event for a, b in pairwise(ends) for event in parser.feed(stream[a:b])]
    assert found == [{"data": "\n".join(lines).encode()} for lines in events]
