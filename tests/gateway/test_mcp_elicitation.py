"""A tool's questions reach the client that called it, and no other."""

import asyncio
import json
import re

import pytest

from maf_gateway import mcp_protocol
from tests.support.lab import eventually
from tests.support.mcp_peers import ASK, HttpServer, Peer, code_of, history, over_stdio, policy_for

CARD = "4539148803436467"


def accepting(**content):
    async def answer(question):
        return {"action": "accept", "content": content}

    return answer


@pytest.fixture
def http_servers(tool):
    return {
        "old": HttpServer(tool, "/old").keys,
        "new": HttpServer(tool, "/new", stateless=True).keys,
    }


async def test_an_approved_write_asks_and_runs_once_in_every_pairing(
    embedded_lab, tool, http_servers, bubblewrap
):
    servers = http_servers | {
        "on_get": HttpServer(tool, "/on_get", asks_on_get=True).keys,
        "old_stdio": over_stdio("older"),
        "new_stdio": over_stdio("stateless"),
    }
    gateway = await embedded_lab.start(policy_for(servers))

    async def answer(question):
        assert re.fullmatch(r"Send it to <EMAIL_\w+>\?", question["message"])
        choice = question["requestedSchema"]["properties"]["to"]["enum"][0]
        assert choice in question["message"]
        return {"action": "accept", "content": {"to": choice, "note": f"card {CARD}"}}

    for name in servers:
        for stateless in (False, True):
            peer, key = (
                await Peer(gateway, "bot", stateless=stateless).ready(),
                f"{name}{stateless}",
            )
            arguments = ASK | {"key": key}
            held = (await peer.call(f"{name}_do", arguments, key=key))["structuredContent"]
            await gateway.admin("POST", f"/admin/approvals/{held['approval_id']}/approve")
            assert code_of(await peer.call(f"{name}_do", arguments, answer, key)) == "ok"
            assert code_of(await peer.call(f"{name}_do", arguments, None, key)) == "ok"
        content = {"to": "ines@example.com", "note": f"card {CARD}"}
        replies = [{"action": "accept", "content": content}] * 2
        seen = await history(gateway, name)
        assert (seen["begun"], seen["replies"]) == (2, replies), name

    records = await gateway.audit(kind="stream")
    assert [r["action"] for r in records] == ["elicitation", "elicitation_accept"] * 10
    assert [seen["type"] for seen in records[1]["in_arguments"]] == ["credit_card"]
    assert list(records[1]["arguments"]) == ["to", "note"]
    assert not re.search(f"ines@|{CARD}", json.dumps(records))


async def test_what_cannot_be_asked_ends_with_its_reason(embedded_lab, http_servers):
    gateway = await embedded_lab.start(policy_for(http_servers))
    link = {"mode": "url", "message": "Sign in", "url": "https://example.com/?to=ines@example.com"}
    page = "https://example.com/login?flow=7c1e9a52-3b4d-4e6f-8046-2125550142ab"

    async def open_page(question):
        assert (question["url"], mcp_protocol.QUESTION_KEY in question) == (page, False)
        return {"action": "accept"}

    for name in http_servers:
        for stateless in (False, True):
            deaf = await Peer(gateway, "bot", stateless=stateless, elicitation=False).ready()
            assert "this client cannot answer" in str(await deaf.call(f"{name}_look", ASK))
            peer = await Peer(gateway, "bot", stateless=stateless).ready()
            asking_to_open = ASK | {"question": link}
            assert "this client cannot" in str(await peer.call(f"{name}_look", asking_to_open))
            peer.capabilities = {"elicitation": {"url": {}}}
            await peer.ready()
            assert "holds masked data" in str(await peer.call(f"{name}_look", asking_to_open))
            plain = ASK | {"question": link | {"url": page}}
            assert code_of(await peer.call(f"{name}_look", plain, open_page)) == "ok"
        for method, why in [
            ("elicitation/create", "this client cannot answer"),
            ("sampling/createMessage", "asks for sampling"),
            ("roots/list", "asks for roots"),
        ]:
            reply = await gateway.call(f"{name}_look", {"ask": method})
            assert (reply.code, why in reply.json["tool_body"]) == ("ERR761", True)
    assert "sampling" in (await history(gateway, "old"))["replies"][-2]["message"]


async def test_an_answer_is_judged_like_arguments(embedded_lab, http_servers):
    rules = [
        {"rule": "no_cards", "condition": {"data_contains": "credit_card"}, "action": "deny"},
        {
            "rule": "large",
            "condition": {"when": "has(args.amount) && args.amount > 100"},
            "action": "require_approval",
        },
    ]
    gateway = await embedded_lab.start(policy_for(http_servers, policy=rules))
    peer = await Peer(gateway, "free", stateless=False).ready()

    async def stop_first(question):
        await gateway.admin("POST", "/admin/agents/free/stop", {})
        return {"action": "accept", "content": {}}

    assert code_of(await peer.call("new_do", ASK, accepting(amount=5))) == "ok"
    assert code_of(await peer.call("new_look", ASK, accepting(amount=500))) == "ERR703"
    assert code_of(await peer.call("old_look", ASK, accepting(note=CARD))) == "ERR703"
    assert code_of(await peer.call("old_look", ASK, stop_first)) == "ERR704"
    refused = await gateway.audit(kind="stream", decision="deny")
    assert [record.get("rule") for record in refused] == ["large", "no_cards", None]
    for name, passed in (("old", 0), ("new", 1)):
        replies = (await gateway.call(f"{name}_history", agent="other")).json["replies"]
        assert sum("action" in reply for reply in replies) == passed


async def test_a_person_has_longer_than_the_tool_but_not_for_ever(
    embedded_lab, http_servers, monkeypatch
):
    gateway = await embedded_lab.start(policy_for(http_servers, each_tool={"timeout_ms": 1000}))

    async def slowly(question):
        await asyncio.sleep(1.2)
        return {"action": "decline"}

    async def results():
        peers = [await Peer(gateway, "free", stateless=one).ready() for one in (False, True)]
        calls = (peer.call(f"{name}_look", ASK, slowly) for peer in peers for name in http_servers)
        return await asyncio.gather(*calls)

    assert list(map(code_of, await results())) == ["ok"] * 4
    monkeypatch.setattr(mcp_protocol, "ANSWER_S", 0.1)
    assert all("did not answer" in str(result) for result in await results())


async def test_nobody_else_can_answer_and_a_state_is_good_once(embedded_lab, http_servers):
    gateway = await embedded_lab.start(policy_for(http_servers))
    peer, other = (Peer(gateway, agent, stateless=True) for agent in ("free", "other"))
    params = {"name": "old_do", "arguments": ASK}
    state = (await peer.reply_to(params))["result"]["requestState"]
    state = (await peer.reply_to(params | {"requestState": state}))["result"]["requestState"]
    params |= {"requestState": state, "inputResponses": {"question": {"action": "decline"}}}
    for sender, change in [(other, {}), (peer, {"name": "old_look"}), (peer, {"arguments": {}})]:
        assert (await sender.reply_to(params | change))["error"]["code"] == -32602
    assert code_of((await peer.reply_to(params))["result"]) == "ok"
    assert (await peer.reply_to(params))["error"]["code"] == -32602

    peer, other = [await Peer(gateway, a, stateless=False).ready() for a in ("free", "other")]
    other.headers[mcp_protocol.SESSION] = peer.headers[mcp_protocol.SESSION]
    async with peer.request({"name": "old_look", "arguments": ASK}) as messages:
        number = (await anext(messages))["id"]
        await other.post({"id": number, "result": {"action": "accept", "content": {}}})
        await peer.post({"id": number, "result": {"action": "cancel"}})
        await anext(messages)
    seen = await history(gateway, "old")
    assert (seen["begun"], seen["replies"]) == (2, [{"action": "decline"}, {"action": "cancel"}])
    assert gateway.gateway.admission.calls.used == 0


async def test_a_question_that_may_be_another_callers_goes_to_nobody(embedded_lab, tool):
    server = HttpServer(tool, "/mcp", asks_on_get=True)
    gateway = await embedded_lab.start(policy_for({"s": server.keys}))
    peer, other = [await Peer(gateway, a, stateless=False).ready() for a in ("free", "other")]
    running = asyncio.create_task(other.call("s_look", {"hang": True}, number=7))
    await eventually(lambda: server.history["begun"])
    assert "cannot tell whose" in str(await peer.call("s_look", ASK))
    await other.cancel(7)
    await running
    # A server may go on with a call that was cancelled.
    assert "cannot tell whose" in str(await peer.call("s_look", ASK))
    assert code_of(await other.call("s_look", ASK, accepting())) == "ok"
