"""Every part of a result arrives, or is named as withheld, and its text is still masked."""

import base64
import json
import random

import pytest
from aiohttp import web

from tests.support.scripted_mcp import ScriptedServer, rpc

EMAIL = "ines@example.com"
PNG = b"\x89PNG\r\n\x1a\n\x00" + EMAIL.encode() + bytes(range(256))
PDF = b"%PDF-1.4\n(" + EMAIL.encode() + b") Tj\n%%EOF"


def encoded(data):
    return base64.b64encode(data).decode()


def text(value, **more):
    return {"type": "text", "text": value, **more}


IMAGE = {"type": "image", "data": encoded(PNG), "mimeType": "image/png"}
SOUND = {"type": "audio", "data": encoded(b"RIFF\0\1"), "mimeType": "audio/wav"}
LINK = {"type": "resource_link", "uri": "demo://report/7", "name": "Quarterly Report"}
WEATHER = {"degrees": 21.5, "sky": "clear"}
INTACT = [
    {"content": [text("Fine weather.")], "structuredContent": WEATHER},
    {"content": [text(json.dumps(WEATHER, indent=4)), LINK], "structuredContent": WEATHER},
    {"content": [LINK], "structuredContent": {"content": "its own"}},
    {"content": [text("Before"), IMAGE, text("After")]},
    {"content": [IMAGE], "structuredContent": {"content": [IMAGE]}},
    {"content": [text("a\n"), text('[1,  "\\u00e9"]'), text("")]},
    {"content": [text("{ }\n")], "structuredContent": {"content": "{ }\n"}},
    {"content": [text("3"), text("x")], "structuredContent": {"result": [3, "x"]}},
    {"content": [text("Note", annotations={"audience": ["user"], "priority": 0.5})]},
]
POLICY = """
mcp_servers: [{name: s, url: $TOOL/mcp}]
tools:
  - {name: open, permission_level: 3, mcp: $PIN, binary_types: image/*}
  - {name: closed, permission_level: 3, mcp: $PIN}
  - {name: write, permission_level: 2, mcp: $PIN, binary_types: Image/PNG}
  - {name: skill, permission_level: 3, steps: [{tool: open}]}
  - name: typed
    permission_level: 3
    mcp: $PIN
    pii_fields: {who: person}
    output_schema: {type: object, properties: {who: {type: string}}, additionalProperties: false}
  - {name: get, endpoint: $TOOL/file, method: GET, service: s, permission_level: 3}
  - name: download
    endpoint: $TOOL/file
    method: GET
    service: open
    permission_level: 3
    binary_types: [image/png, application/pdf, application/octet-stream]
agents:
  - {name: bot, level: 2, tools: [open, closed, write, skill, typed, get, download]}
"""


@pytest.fixture
async def served(embedded_lab, tool):
    server = ScriptedServer(tool, tools=[{"name": "t", "inputSchema": {"type": "object"}}])
    gateway = await embedded_lab.start(POLICY.replace("$PIN", server.pinned("s", "t")))

    async def call(result, name="open", **options):
        server.results["tools/call"] = result
        found = (await rpc(gateway, "tools/call", {"name": name}, **options))["result"]
        del found["isError"]
        return found

    return gateway, call


async def test_what_needs_no_mask_arrives_as_it_was_sent_and_is_replayed_so(served):
    gateway, call = served
    for number, result in enumerate(INTACT):
        assert await call(result) == result
        assert await call(result, "write", key=f"k{number}") == result
        assert await call({"content": []}, "write", key=f"k{number}") == result
    assert IMAGE["data"][:40] not in json.dumps(await gateway.audit())


async def test_any_mix_of_blocks_keeps_its_order_and_loses_its_addresses_alone(served):
    _, call = served
    rng = random.Random(17)
    record = {"to": EMAIL}
    note = {"type": "resource", "resource": {"uri": "a:b", "text": EMAIL}}
    blocks = [text(EMAIL), text(json.dumps(record, indent=2)), text("plain"), IMAGE, LINK, note]
    for _ in range(60):
        result = {"content": rng.choices(blocks, k=rng.randint(2, 5))}
        if structured := rng.choice([None, record, {"result": EMAIL}, {"content": [record]}]):
            result["structuredContent"] = structured
        mask = (await call({"content": [text(EMAIL)]}))["content"][0]["text"]
        assert await call(result) == json.loads(json.dumps(result).replace(EMAIL, mask))


async def test_a_program_finds_the_structured_content_where_it_was(served):
    gateway, call = served
    await call(INTACT[0])
    assert (await gateway.call("open")).json == WEATHER | {"content": [text("Fine weather.")]}
    await call({"content": [text(json.dumps(WEATHER))], "structuredContent": WEATHER})
    assert (await gateway.call("open")).json == WEATHER


async def test_labels_and_the_output_schema_hold_beside_other_parts(served):
    _, call = served
    who = {"who": "Zephyrine Okonkwo"}
    for result in (
        {"content": [text("I found Zephyrine Okonkwo."), LINK], "structuredContent": who},
        {"content": [text(json.dumps(who)), LINK]},
    ):
        shown = await call(result, "typed")
        assert ("Zephyrine" in json.dumps(shown), shown["content"][1]) == (False, LINK)


async def test_a_member_that_parsing_drops_does_not_pass_unscanned(served):
    _, call = served
    assert EMAIL not in json.dumps(await call({"content": [text(f'{{"a": "{EMAIL}", "a": 1}}')]}))


async def test_a_part_of_another_type_is_named_as_withheld(served):
    gateway, call = served
    shown = await call({"content": [text("Listen"), SOUND, IMAGE, {"type": "video"}]})
    first, sound, image, video = shown["content"]
    assert (first, image) == (text("Listen"), IMAGE)
    assert "binary_types does not list" in sound["text"]
    assert "withheld" in video["text"]
    assert IMAGE["data"] not in json.dumps(await call(INTACT[4], "closed"))
    refused = (await call({"content": [IMAGE]}, "closed"))["structuredContent"]
    assert (refused["code"], "binary_types must list image/png" in refused["detail"]) == (
        "ERR724",
        True,
    )
    await call(INTACT[3])
    assert (await gateway.call("skill")).json == INTACT[3]
    assert IMAGE["data"][:40] not in json.dumps(await gateway.audit())


@pytest.mark.parametrize("media_type", ["text/plain", "image/png"])
async def test_text_that_comes_as_a_blob_is_masked(served, media_type):
    _, call = served
    blob = {"uri": "a:b", "mimeType": media_type, "blob": encoded(f"To {EMAIL}\n".encode())}
    shown = await call({"content": [{"type": "resource", "resource": blob}]})
    assert base64.b64decode(shown["content"][0]["resource"]["blob"]).startswith(b"To <EMAIL_")


async def test_downloads_pass_where_their_type_is_allowed(served, tool):
    gateway, call = served

    def serve(data, media_type):
        tool.answers["/file"] = lambda _: web.Response(body=data, content_type=media_type)

    for data, media_type in ((PNG, "image/png"), (PDF, "application/pdf")):
        serve(data, media_type)
        reply = await gateway.get("/proxy/open/file")
        assert (reply.body, reply.headers["Content-Type"]) == (data, media_type)
        assert (await gateway.call("download")).json["base64"] == encoded(data)
        assert encoded(data) in json.dumps((await call({}, "download"))["content"])
        assert f"binary_types must list {media_type}" in (await gateway.call("get")).json["detail"]
    assert encoded(PNG)[:40] not in json.dumps(await gateway.audit())

    serve(f"To {EMAIL}".encode(), "application/octet-stream")
    assert (await gateway.get("/proxy/open/file")).text.startswith("To <EMAIL_")
    for media_type in ("application/vnd.github.diff", "application/x-amz-json-1.1"):
        serve(f'{{"to":"{EMAIL}"}}'.encode(), media_type)
        reply = await gateway.get("/proxy/s/file")
        assert reply.text.startswith('{"to":"<EMAIL_')
        assert reply.headers["Content-Type"].startswith(media_type)
