"""Kinds of request and reply that are hard to parse safely."""

import asyncio
import json
from xml.etree import ElementTree

import pytest

from maf_gateway.media import EVENTS, FORM, read_type
from maf_gateway.upstreams.events import read_events
from maf_pii import Known
from testbed.fuzz import samples
from testbed.fuzz.from_upstreams import stream_of
from testbed.fuzz.harness import CREDENTIAL, PLANTS, Harness, http_reply, id_in

NOTES, CHAT = "POST /proxy/shop/notes", "POST /v1/chat/completions"
STREAMS = json.dumps(samples.PROMPT | {"stream": True, "user": PLANTS[0]})


@pytest.fixture
async def harness(tmp_path):
    async with Harness(tmp_path).serving() as serving:
        yield serving


def choices_in(reply):
    lines = [line[6:] for line in reply.body.splitlines() if line.startswith(b"data: {")]
    return [choice for line in lines for choice in json.loads(line).get("choices", ())]


@pytest.mark.parametrize(
    ("header", "read"),
    [
        ('Text/CSV ; header=present; Charset="GB18030"', ("text/csv", "gb18030")),
        ("application/json;", ("application/json", "utf-8")),
        ("text/plain; notcharset=x", ("text/plain", "utf-8")),
        *((text, ("application/octet-stream", "utf-8")) for text in ("", "a", "text/a b", "a/é")),
    ],
)
def test_a_content_type_is_read(header, read):
    assert read_type(header) == read


async def test_odd_parameters_of_a_type_are_ignored_both_ways(harness):
    for odd in ("a*", "(" * 3000, '"' * 7000, "a*=utf-16''%41", f"a*{'9' * 5000}=1", "a=\udc80"):
        harness.answers(http_reply('{"a": 1}', f"application/json; {odd}"))
        reply = await harness.send(NOTES, "{}", {"Content-Type": f"application/json; {odd}"})
        assert (reply.status, reply.body) == (200, b'{"a":1}')
        upload = await harness.send("POST /proxy/shop/upload", "x", {"Content-Type": f"a/b; {odd}"})
        assert upload.status == 200


async def test_a_codec_that_is_no_charset_is_refused_both_ways(harness):
    for codec in ("punycode", "idna", "unicode_escape", "raw-unicode-escape", "rot13", "nonesuch"):
        kind = f"text/plain; charset={codec}"
        harness.answers(http_reply("abc-", kind))
        assert b"ERR724" in (await harness.send(NOTES, "{}")).body
        sent = await harness.send("POST /proxy/shop/text", "abc-", {"Content-Type": kind})
        assert b"ERR721" in sent.body
    for charset in ("ISO-8859-1", "windows-1252", "UTF-16", "gbk"):
        harness.answers(http_reply("café".encode(charset), f"text/plain; charset={charset}"))
        assert (await harness.send(NOTES, "{}")).body.decode() == "café"


async def test_a_media_type_carries_nothing_past_the_scan(harness):
    for plant in (*PLANTS, CREDENTIAL):
        for kind in (f"text/{plant}", f"application/{plant}+json", f"{plant}/xml"):
            harness.answers(http_reply("{}", kind))
            harness.require_hidden(plant, await harness.send(NOTES, "{}"))
    harness.answers(http_reply("{}", "application/vnd.shop.v2+json"))
    assert b"application/vnd.shop.v2+json" in (await harness.send(NOTES, "{}")).head


async def test_json_sent_as_a_form_is_told_so(harness):
    for body in ('{"a": 1}', ' {\n "a": "b=c"}', "{}"):
        reply = await harness.send(NOTES, body, {"Content-Type": FORM})
        assert (b"Content-Type: application/json" in reply.body, harness.received) == (True, [])


async def test_a_tool_cannot_pass_for_an_mcp_server(harness):
    harness.answers(http_reply("[1]", "application/vnd.maf.mcp-content+json"))
    reply = await harness.send("POST /mcp", json.dumps(samples.mcp_call("note", {})))
    assert json.loads(reply.body)["result"]["content"] == [{"type": "text", "text": "[1]"}]


async def test_masks_leave_xml_well_formed(harness):
    text = f"<a><b>{PLANTS[0]}</b><c>{CREDENTIAL}</c></a>"
    harness.answers(http_reply(text, "application/xml"))
    email, secret = ElementTree.fromstring((await harness.send(NOTES, "{}")).body)
    assert (email.text[:7], secret.text) == ("<EMAIL_", "<SECRET>")


async def test_a_name_that_is_also_a_key_of_the_protocol_breaks_nothing(harness):
    harness.answers(http_reply("data: kept\n\n", EVENTS))
    assert (await harness.send(NOTES, '{"first_name": "Data"}')).body == b"data: kept\n\n"
    link = {"content": [{"type": "resource_link", "uri": "a:b", "name": "kept"}]}
    harness.answer = lambda sent: http_reply(json.dumps({"id": id_in(sent), "result": link}))
    for name in ("Content", "Type"):
        call = samples.mcp_call("remote", {"first_name": name})
        (block,) = json.loads((await harness.send("POST /mcp", json.dumps(call))).body)["result"][
            "content"
        ]
        assert (block["type"], "a:b" in block["text"]) == ("text", True)


async def test_broken_http_is_refused_with_no_error_in_the_log(harness):
    for line, headers in ((NOTES, {"Content-Encoding": "gzip"}), ("POST /a b c", {})):
        assert (await harness.send(line, "not packed", headers)).status == 400
    await harness.send("GET /healthz")
    assert b"rror" not in harness.kept


async def test_a_burst_of_events_lets_other_calls_run():
    class Buffered:
        async def iter_chunked(self, _):
            yield b"data: a\n\n" * 5000

    async def reserve(_):
        pass

    other = asyncio.create_task(asyncio.sleep(0))
    events = read_events(Buffered(), 10**6, reserve)
    assert [other.done() async for _ in events][-1]


async def test_known_values_are_indexed_once_for_a_stream_and_masked_in_each_event(
    harness, monkeypatch
):
    indexed, add = [], Known.add
    monkeypatch.setattr(Known, "add", lambda *given: indexed.append(add(*given)))
    harness.answers(http_reply("data: ask zorvath\n\n" * 5, EVENTS))
    reply = await harness.send(NOTES, '{"first_name": "Zorvath"}', {"MAF-Task-Id": "t"})
    assert (reply.body.count(b"<PERSON_"), len(indexed)) == (5, 1)


async def test_no_part_of_a_message_hides_a_value_from_the_scan(harness):
    harness.answers(http_reply(json.dumps(samples.COMPLETION)))
    parts = [
        {"type": "text", "text": "", key: {"url": PLANTS[0], "data": PLANTS[0]}}
        for key in ("image_url", "input_audio", "file")
    ]
    for message in ({"role": PLANTS[0]}, *({"content": [part]} for part in parts)):
        reply = await harness.send(CHAT, json.dumps({"model": "hosted", "messages": [message]}))
        assert (reply.status, harness.received) == (400, [])
        harness.require_hidden(PLANTS[0], reply)


async def test_streamed_text_that_looks_like_a_placeholder_is_kept(harness):
    pieces = ["a <\n", "b <A\n", "<EMAIL_\n", "<", "\n"]
    harness.answers(
        http_reply(stream_of(samples.chunks_of([{"content": p} for p in pieces])), EVENTS)
    )
    got = [
        choice["delta"].get("content") or ""
        for choice in choices_in(await harness.send(CHAT, STREAMS))
    ]
    assert "".join(got) == "".join(pieces)


@pytest.mark.parametrize("place", [{}, {"index": None}, {"index": 0}])
async def test_calls_that_share_an_index_or_have_none_stay_apart(harness, place):
    pieces = [
        place | piece
        for number in "12"
        for piece in (
            {"id": number, "function": {"name": "note", "arguments": "["}},
            {"id": "", "function": {"name": "", "arguments": f"{number}]"}},
        )
    ]
    chunks = samples.chunks_of([{"tool_calls": [piece]} for piece in pieces])
    harness.answers(http_reply(stream_of([*chunks, {"usage": {"total_tokens": 3}}]), EVENTS))
    choices = choices_in(await harness.send(CHAT, STREAMS))
    (choice,) = (one for one in choices if "tool_calls" in one["delta"])
    calls = [(c["index"], c["id"], *c["function"].values()) for c in choice["delta"]["tool_calls"]]
    assert calls == [(0, "1", "note", "[1]"), (1, "2", "note", "[2]")]


async def test_a_stream_that_breaks_off_or_holds_no_text_is_not_passed_as_whole(harness):
    half = samples.chunks_of([{"tool_calls": [{"function": {"name": "note", "arguments": "["}}]}])
    odd = [samples.chunks_of([{"content": value}]) for value in (5, True, ["a"], {"a": 1})]
    for chunks in ([], half[:1], *odd):
        harness.answers(http_reply(stream_of(chunks), EVENTS))
        assert b"ERR724" in (await harness.send(CHAT, STREAMS)).body
    harness.answers(http_reply(stream_of(half[:1]) + "data: [DONE]\n\n", EVENTS))
    assert (await harness.send(CHAT, STREAMS)).status == 200
