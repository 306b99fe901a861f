"""Targets for what a tool, an MCP server or a model sends back."""

from __future__ import annotations

import gzip
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from maf_gateway.media import EVENTS
from maf_gateway.upstreams.events import EventParser
from testbed.fuzz import samples
from testbed.fuzz.choices import TEXTS, Choices, raw
from testbed.fuzz.harness import CREDENTIAL, PLANTS, Harness, Reply, http_reply, id_in, require

_STATUSES = ("200",) * 8 + ("201", "204", "205", "299", "302", "400", "429", "500", "999")
_NAMES = ("Data", "Content", "Type", "Event")
_LINES = ("data: a", "data:", "data", "event: e", "id: 1", "retry: 5", ": note", "other: x", "", "")


async def _call(harness: Harness, choose: Choices, tool: str) -> Reply:
    """Through any api that has the tool."""
    headers = {"Accept": f"application/json, {EVENTS}"}
    if choose.one_in(4):
        headers["MAF-Task-Id"] = f"task-{choose.below(1000)}"
    # A name in the arguments is masked wherever the result has it, even as a key.
    arguments = {"first_name": choose.of(_NAMES)} if choose.one_in(4) else {}
    apis = [
        (f"POST /v1/tools/{tool}", json.dumps(arguments)),
        ("POST /mcp", json.dumps(samples.mcp_call(tool, arguments))),
        *([("POST /proxy/shop/notes", json.dumps(arguments))] * 2 if tool == "note" else []),
    ]
    return await harness.send(*choose.of(apis), headers)


def stream_of(events: Iterable[Any]) -> str:
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


async def tool_reply(harness: Harness, choose: Choices) -> None:
    plant, kind = choose.of((*PLANTS, CREDENTIAL)), choose.of(samples.MEDIA_TYPES)
    value = choose.mutate_json(samples.RECORD)
    body = choose.of(
        (
            choose.as_json(choose.planted(value, plant)),
            choose.as_json(choose.planted(value, plant)),
            choose.within(choose.mutate_text(choose.as_json(value)), plant),
            choose.mutate_text("a=1&a=2&b=%C3%A9") + choose.of(("&", "&note=")) + quote(plant),
            f"city,note\nPorto,{plant}\n",
            f"<a b='{plant}'>{plant}</a>",
        )
    )
    if choose.one_in(6):
        kind = choose.of(("text/{}", "application/{}+json", "{}/xml", "text/plain; a={}"))
        kind = kind.format(plant)
    elif choose.one_in(3):
        kind += f"; charset={choose.of(samples.CHARSETS)}"
    else:
        kind = choose.mutate_text(kind, one_in=4)
    name = choose.of(("Retry-After", "Location", "Set-Cookie", "Link", "Content-Length"))
    kind += f"\r\n{name}: {choose.of((plant, '5', choose.of(TEXTS)))}" * choose.one_in(4)
    data = raw(body)
    if choose.one_in(8):
        kind, data = f"{kind}\r\nContent-Encoding: gzip", gzip.compress(data)[: choose.below(600)]
    harness.answers(http_reply(data, kind, choose.of(_STATUSES)))
    harness.require_hidden(plant, await _call(harness, choose, "note"))


async def event_stream(harness: Harness, choose: Choices) -> None:
    plant = choose.of((*PLANTS, CREDENTIAL))
    lines = [choose.mutate_text(choose.of(_LINES), one_in=4) for _ in range(choose.below(10))]
    planted = choose.of((plant, choose.as_json(choose.planted(samples.RECORD, plant))))
    field = choose.of(("data: ", "data:", "event: ", "id: ", "retry: ", ": ", ""))
    lines.insert(choose.below(len(lines) + 1), field + planted)
    data = raw("".join(line + choose.of(("\n", "\r\n", "\r")) for line in [*lines, "data: z", ""]))
    parser = EventParser()
    in_pieces = [event for piece in choose.pieces(data) for event in parser.feed(piece)]
    require(in_pieces == list(EventParser().feed(data)), "events depend on where a chunk ends")
    harness.answers(http_reply(data, EVENTS))
    harness.require_hidden(plant, await _call(harness, choose, "note"))


async def mcp_reply(harness: Harness, choose: Choices) -> None:
    plant = choose.of((*PLANTS, CREDENTIAL))

    def answer(request: bytes) -> bytes:
        token = json.loads(request)["params"]["_meta"].get("progressToken")
        progress = {"progressToken": token, "progress": 1, "total": 2.5, "message": "Half"}
        messages = [
            {"jsonrpc": "2.0", "method": "notifications/progress", "params": progress},
            {"jsonrpc": "2.0", "id": id_in(request), **choose.of(samples.MCP_RESULTS)},
        ]
        first, last = (choose.planted(choose.mutate_json(one, most=1), plant) for one in messages)
        if choose.one_in(2):
            return http_reply(stream_of([first, last]), EVENTS)
        kind = choose.of(samples.MEDIA_TYPES) if choose.one_in(6) else "application/json"
        return http_reply(choose.as_json(last), kind, choose.of(_STATUSES))

    harness.answer = answer
    harness.require_hidden(plant, await _call(harness, choose, "remote"))


async def completion(harness: Harness, choose: Choices) -> None:
    """The agent may see a model's reply. It must not see a call of a tool that nobody has."""
    plant, streams = choose.of(PLANTS), choose.one_in(2)
    call = samples.TOOL_CALL | {"function": {"name": choose.of(("note", "mine", "made_up"))}}
    deltas = [
        {"role": "assistant", "content": "Hello"},
        {"tool_calls": [call | {"index": 0}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": "{}"}}]},
        {"function_call": {"name": "note", "arguments": "{}"}},
    ]
    whole = {"choices": [{"message": samples.MESSAGE | {"tool_calls": [call]}}]}
    sent = choose.mutate_json(samples.chunks_of(deltas) if streams else samples.COMPLETION | whole)
    sent = choose.planted(sent, f" {plant} ")
    if streams and isinstance(sent, list):
        harness.answers(http_reply(stream_of(sent) + "data: [DONE]\n\n" * choose.below(2), EVENTS))
    else:
        harness.answers(http_reply(choose.as_json(sent), status=choose.of(_STATUSES)))
    request = samples.PROMPT | {"stream": streams, "user": PLANTS[0]}
    reply = await harness.send("POST /v1/chat/completions", json.dumps(request))
    harness.require_hidden(plant)
    real = {"mine", *harness.tools}
    for choice in _choices(reply, streams) if reply.status < 300 else ():
        message = (choice.get("delta") or {}) if streams else choice["message"]
        called = [one.get("function") for one in message.get("tool_calls") or ()]
        for function in filter(None, [*called, message.get("function_call")]):
            require(function["name"] in real, "an invented tool reached the agent")


async def streamed_text(harness: Harness, choose: Choices) -> None:
    """However a text is cut, the agent gets all of it, with its own value back."""
    words = ("\1", "\1", "<", "<EMAIL_", "<A", "\n", ">", " a", "é", "\r", "data: ", "\u2028")
    text = "".join(choose.of(words) for _ in range(1 + choose.below(12)))

    def answer(request: bytes) -> bytes:
        pieces = choose.pieces(text.replace("\1", json.loads(request)["user"]))
        chunks = samples.chunks_of([{"content": piece} for piece in pieces])
        return http_reply(stream_of(chunks) + "data: [DONE]\n\n", EVENTS)

    harness.answer = answer
    request = samples.PROMPT | {"stream": True, "user": PLANTS[0]}
    reply = await harness.send("POST /v1/chat/completions", json.dumps(request))
    got = "".join(choice["delta"].get("content") or "" for choice in _choices(reply, True))
    require(got == text.replace("\1", PLANTS[0]), "the streamed text was changed")
    harness.require_hidden(PLANTS[0])


def _choices(reply: Reply, streams: bool) -> list[Any]:
    documents = re.findall(rb"(?m)^data: (\{.*)$", reply.body) if streams else [reply.body]
    return [choice for one in documents for choice in json.loads(one).get("choices", ())]
