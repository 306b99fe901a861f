"""No agent can take what another agent or an operator needs."""

import asyncio
import gzip
import json
import re
import zlib
from collections import Counter

import pytest
from yarl import URL

from maf_gateway import jsondata
from maf_gateway.admission import tickets
from maf_gateway.api import connections, request_body
from maf_gateway.api.app import Port
from tests.support.lab import eventually

POLICY = """
tools:
  - {name: look, endpoint: $TOOL/look, permission_level: 1, service: shop}
  - {name: slow, endpoint: $TOOL/slow, permission_level: 1, timeout_ms: 60000}
  - {name: big, endpoint: $TOOL/big, permission_level: 1, pii: "off"}
  - {name: save, endpoint: $TOOL/save, permission_level: 2, pii: "off"}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
  - {name: second, endpoint: $TOOL/look, permission_level: 1, requires: [slow]}
  - {name: hidden, endpoint: $TOOL/hidden, permission_level: 1, service: shop}
  - {name: retired, endpoint: $TOOL/retired, permission_level: 1, service: shop}
models:
  - {name: hidden, base_url: $TOOL/v1}
  - {name: retired, base_url: $TOOL/v1}
agents:
  - {name: bot, level: 2, tools: [look, slow, big, save, pay, second, retired], models: [retired]}
  - {name: peer, level: 2, tools: [look, slow, big]}
limits: {max_calls_in_flight: 20, max_memory_bytes: 67108864}
"""
OBJECTS = b'{"items":[%s{}]}' % (b"{}," * 100_000)


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


@pytest.fixture
async def raw(gateway):
    """Sends bytes on a connection of their own, which stays open."""
    opened = []

    async def send(path, body=b"{}", *, missing=0, agent="bot", head=None, **headers):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(gateway.url).port)
        opened.append(writer)
        lines = {"Host": "x", "Content-Length": len(body) + missing, **headers}
        lines |= {"Authorization": f"Bearer {gateway.token(agent, 't')}"} if agent else {}
        text = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in lines.items())
        writer.write(head or f"POST {path} HTTP/1.1\r\n{text}\r\n".encode() + body)
        return reader, writer

    yield send
    for writer in opened:
        writer.transport.abort()


async def code_on(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
    return found[0].decode() if (found := re.search(rb"ERR\d+", body)) else "ok"


async def is_cut_off(reader):
    try:
        return (await reader.read())[:12] in (b"", b"HTTP/1.1 413")
    except ConnectionError:
        return True


def is_idle(gateway):
    admission = gateway.gateway.admission
    return not (admission.calls.used or admission.memory_in_use)


WAYS_TO_WAIT = {
    "half-sent body": {"path": "/v1/tools/look", "missing": 5},
    "half-sent MCP message": {"path": "/mcp", "missing": 5},
    "half-sent prompt": {"path": "/v1/chat/completions", "missing": 50_000},
    "hung tool": {"path": "/v1/tools/slow"},
    "prerequisite": {"path": "/v1/tools/second", "Prefer": "wait=100"},
    "approval": {"path": "/v1/tools/pay", "Prefer": "wait=100"},
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
async def test_waiting_calls_lock_out_their_own_agent_alone_until_it_leaves(
    gateway, tool, raw, way
):
    tool.answers["/slow"] = tool.hang
    held = [await raw(**WAYS_TO_WAIT[way]) for _ in range(25)]
    await eventually(lambda: gateway.gateway.admission.calls.used == 15)
    assert await code_on(held[-1][0]) == "ERR765"
    refused = await gateway.call("look")
    assert (refused.code, refused.headers["Retry-After"]) == ("ERR765", "1")
    assert await gateway.codes(3, "look", agent="peer") == ["ok"] * 3
    opening = {"agents": ["peer"]}
    orchestrator = gateway.operator("orchestrator")
    assert (await gateway.post("/v1/tasks", opening, token=orchestrator)).code == "ok"
    assert await gateway.is_ready()
    for verb in ("stop", "restore"):
        assert (await gateway.admin("POST", f"/admin/agents/bot/{verb}")).code == "ok"

    for _, writer in held:
        writer.close()
    await eventually(lambda: is_idle(gateway))
    assert (await gateway.call("look")).code == "ok"


async def test_an_operator_gets_in_when_the_agents_have_taken_everything(embedded_lab, tool):
    lone = POLICY.replace("  - {name: peer, level: 2, tools: [look, slow, big]}\n", "")
    gateway, tool.answers["/slow"] = await embedded_lab.start(lone), tool.hang
    running = asyncio.gather(*(gateway.call("slow") for _ in range(20)))
    await eventually(lambda: len(tool.seen) == 20)
    assert (await gateway.call("look")).code == "ERR765"
    assert (await gateway.admin("POST", "/admin/agents/bot/stop")).code == "ok"
    tool.release.set()
    assert {reply.code for reply in await running} == {"ok"}


async def test_a_write_goes_on_after_its_caller_has_left(gateway, tool, raw):
    tool.answers["/save"] = tool.hang
    _, writer = await raw("/v1/tools/save", Idempotency_Key="k")
    await eventually(lambda: tool.seen)
    writer.close()
    await asyncio.sleep(0.05)
    tool.release.set()
    again = await gateway.call("save", key="k")
    assert (again.json, again.replayed, len(tool.seen)) == ({"late": True}, True, 1)


def mcp_call(name):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}}
    return json.dumps(message).encode()[:-2] + b', "arguments": %s}}' % OBJECTS


APIS = {
    "rest": lambda name: (f"/v1/tools/{name}", OBJECTS),
    "proxy": lambda name: (f"/proxy/shop/{name}", OBJECTS),
    "mcp": lambda name: ("/mcp", mcp_call(name)),
    "model": lambda name: (
        "/v1/chat/completions",
        OBJECTS[:-1] + b',"model":"%s"}' % name.encode(),
    ),
}


@pytest.mark.parametrize("api", APIS)
async def test_a_call_that_its_grant_or_a_switch_refuses_is_not_parsed(gateway, api, monkeypatch):
    sizes, parse = [], jsondata.parse
    monkeypatch.setattr(jsondata, "parse", lambda *a: sizes.append(len(a[0])) or parse(*a))
    for section in ("tools", "models"):
        await gateway.admin("POST", f"/admin/{section}/retired/disable")
    for name, code in (("hidden", "ERR702"), ("retired", "ERR713")):
        reply = await gateway.post(*APIS[api](name))
        record = await gateway.record(reply)
        assert (record["code"], record["lineage_partial"]) == (code, True)
        assert code in reply.text
        assert record["arguments"]["bytes"] >= len(OBJECTS)
    await gateway.admin("POST", "/admin/agents/bot/stop")
    assert "ERR704" in (await gateway.post(*APIS[api]("look"))).text
    assert "ERR701" in (await gateway.post(*APIS[api]("look"), token="forged")).text
    assert max(sizes) < 1000


async def test_large_arguments_arrive_whole_through_mcp(gateway, tool):
    assert (await gateway.post("/mcp", mcp_call("look"))).json["result"]["isError"] is False
    assert tool.seen[0].body == OBJECTS
    broken = await gateway.post("/mcp", mcp_call("look")[:-9])
    assert (broken.status, broken.json["error"]["code"]) == (400, -32700)


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("GZip", lambda data: gzip.compress(data[:3]) + gzip.compress(data[3:])),
        ("deflate", zlib.compress),
        ("deflate", raw_deflate),
    ],
)
async def test_a_body_is_inflated_for_a_known_sender_and_up_to_the_limit(
    gateway, tool, monkeypatch, encoding, compress
):
    async def code(body, **options):
        headers = {"Content-Encoding": encoding}
        return (await gateway.call("look", body, headers=headers, **options)).code

    assert await code(compress(b'{"a": 1}')) == "ok"
    assert tool.seen[0].json == {"a": 1}
    assert await code(compress(b'{"a": "%s"}' % (b"x" * 99))[:-6]) == "ERR721"
    assert await code(bomb := compress(bytes(20 * 2**20))) == "ERR723"
    monkeypatch.setattr(request_body, "_inflate", None)
    assert await code(bomb, token="forged") == "ERR701"


async def test_parsed_bodies_draw_on_the_memory_budget(gateway, tool, monkeypatch):
    monkeypatch.setitem(tickets.Ticket.reserve.__kwdefaults__, "seconds", 0.2)
    tool.answers["/slow"] = tool.hang
    # If all began at once, a stalled loop could end all of their short waits together.
    calls = [asyncio.create_task(gateway.call("slow", OBJECTS))]
    await eventually(lambda: tool.seen)
    calls += (asyncio.create_task(gateway.call("slow", OBJECTS)) for _ in range(5))
    await eventually(lambda: sum(call.done() for call in calls) == 5 and tool.seen)
    assert (await gateway.call("look", {"text": "x" * 99_000}, agent="peer")).code == "ok"
    tool.release.set()
    assert Counter(reply.code for reply in await asyncio.gather(*calls)) == {"ok": 1, "ERR765": 5}
    assert is_idle(gateway)


async def test_large_results_are_decoded_in_turn_and_all_arrive(gateway, tool):
    tool.answers["/big"] = tool.answers["/save"] = rows = [{"n": n} for n in range(60_000)]
    decoding, peaks = gateway.gateway.admission.decoding, []
    calls = asyncio.gather(
        *(gateway.call(name, {"n": n}) for n in range(3) for name in ("big", "save"))
    )
    await eventually(lambda: peaks.append(decoding.used) or calls.done())
    assert [reply.json for reply in await calls] == [rows] * 6
    assert 0 < max(peaks) < decoding.capacity * 0.75
    assert is_idle(gateway)


async def test_unread_replies_hold_their_agents_memory_and_time_out(
    gateway, tool, raw, monkeypatch
):
    monkeypatch.setattr(tickets, "_BUFFER_WAIT_S", 0.1)
    monkeypatch.setattr(tickets, "_WRITE_WAIT_S", 0.1)
    tool.answers["/big"] = tool.answers["/save"] = "x" * 4 * 2**20
    tool.answers["/look"] = "x" * 500_000
    reader, _ = await raw("/v1/tools/big")
    await reader.readuntil(b"\r\n\r\n")
    assert (await gateway.call("big")).code == "ERR765"
    written = await gateway.call("save")
    assert (written.code, "did run" in written.json["detail"]) == ("ERR724", True)
    assert (await gateway.call("look", agent="peer")).code == "ok"

    monkeypatch.setattr(connections, "WRITE_TIMEOUT_S", 0)
    await eventually(lambda: is_idle(gateway))
    assert (await gateway.call("big")).code == "ok"


async def test_slow_and_endless_heads_and_slow_bodies_are_cut_off(gateway, raw, monkeypatch):
    start = b"POST /v1/tools/look HTTP/1.1\r\n"
    endless, _ = await raw("", head=start + b"X-Filler: %s\r\n" % (b"x" * 8000) * 100)
    assert await is_cut_off(endless)
    monkeypatch.setattr(request_body, "BODY_TIMEOUT_S", 0.05)
    assert await code_on((await raw("/v1/tools/look", missing=1))[0]) == "ERR721"
    idle, _ = await raw("/v1/tools/look")
    monkeypatch.setattr(connections, "HEAD_TIMEOUT_S", 0)
    assert await is_cut_off((await raw("", head=start))[0])
    assert (await code_on(idle), idle.at_eof()) == ("ok", False)


async def test_a_full_port_closes_connections_of_whoever_has_the_most(embedded_lab, monkeypatch):
    monkeypatch.setattr(Port, "_most_connections", lambda _: 10)
    gateway = await embedded_lab.start(POLICY)
    port = URL(gateway.url).port
    assert (await gateway.call("look", agent="peer")).code == "ok"
    crowd = [await asyncio.open_connection("127.0.0.1", port) for _ in range(30)]
    await eventually(lambda: sum(reader.at_eof() for reader, _ in crowd) == 21)
    assert await gateway.codes(2, "look", agent="peer") == ["ok"] * 2
    for _, writer in crowd:
        writer.close()


async def test_one_agent_cannot_take_every_sandbox(embedded_lab, bubblewrap):
    gateway = await embedded_lab.start("""
        tools:
          - {name: nap, command: [sleep, "60"], permission_level: 1, timeout_ms: 60000}
          - {name: today, command: [date], permission_level: 1}
        agents: [{name: bot, level: 1, tools: [nap]}, {name: peer, level: 1, tools: [today]}]
        limits: {max_sandboxes: 4}
    """)
    naps = [asyncio.create_task(gateway.call("nap")) for _ in range(8)]
    await eventually(lambda: gateway.gateway.admission.calls.used == 8)
    assert await gateway.codes(2, "today", agent="peer") == ["ok"] * 2
    for nap in naps:
        nap.cancel()
    await eventually(lambda: is_idle(gateway))


async def test_a_stream_that_has_arrived_whole_lets_other_calls_run(gateway, tool):
    tool.answers["/slow"] = tool.events(b"data: 1\n\n" * 20_000)
    stream, turns = asyncio.create_task(gateway.call("slow")), 0
    await eventually(lambda: tool.seen)
    while not stream.done():
        turns += (await gateway.call("look", agent="peer")).code == "ok"
    assert (await stream).json == [{"data": "1"}] * 20_000
    assert turns > 5


async def test_a_switch_that_is_set_during_a_custom_check_binds_the_call(embedded_lab, tool):
    async def stop_meanwhile(_):
        await gateway.admin("POST", "/admin/models/retired/disable")
        return {"decision": "allow"}

    tool.answers["/check"] = stop_meanwhile
    gateway = await embedded_lab.start(
        POLICY + "checks: [{name: c, url: $TOOL/check, stage: model}]"
    )
    reply = await gateway.post("/v1/chat/completions", {"model": "retired", "messages": []})
    assert (reply.code, len(tool.seen)) == ("ERR713", 1)
