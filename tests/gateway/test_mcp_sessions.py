"""How the gateway starts, keeps, renews and cancels with MCP servers, and meets browsers."""

import asyncio
import json
import logging
from urllib.parse import parse_qs

import pytest
from aiohttp import web

from maf_gateway.upstreams.mcp import session
from tests.support import asking_mcp
from tests.support.lab import eventually
from tests.support.mcp_peers import ASK, HttpServer, Peer, code_of, history, over_stdio, policy_for
from tests.support.scripted_mcp import ScriptedServer

HANG = {"hang": True}


async def reaches(gateway, server, **counts):
    async def check():
        return counts.items() <= (await history(gateway, server)).items()

    await eventually(check)


async def test_cancellation_reaches_the_server_and_a_write_is_not_run_again(
    embedded_lab, tool, bubblewrap
):
    servers = {
        "old": HttpServer(tool, "/old").keys,
        "new": HttpServer(tool, "/new", stateless=True).keys,
        "old_stdio": over_stdio("older"),
        "new_stdio": over_stdio("stateless"),
    }
    gateway = await embedded_lab.start(policy_for(servers))
    older = await Peer(gateway, "free", stateless=False).ready()
    newer = Peer(gateway, "free", stateless=True)
    for name in servers:
        cases = [(peer, kind) for peer in (older, newer) for kind in ("look", "do")]
        for count, (peer, kind) in enumerate(cases, 1):
            call = f"{name}_{kind}", HANG | {"count": count}, None, f"{name}{count}"
            running = asyncio.create_task(peer.call(*call[: 4 if kind == "do" else 2], number=9))
            await reaches(gateway, name, begun=count)
            running.cancel() if peer.stateless else await peer.cancel(9)
            await reaches(gateway, name, cancelled=count)
            await asyncio.wait([running])
            if kind == "do":
                assert code_of(await peer.call(*call)) == "ERR734"
        assert (await history(gateway, name))["begun"] == 4


async def test_a_client_cancels_its_own_calls_alone(embedded_lab, tool):
    server = HttpServer(tool, "/mcp")
    gateway = await embedded_lab.start(policy_for({"s": server.keys}))
    agents = ("free", "free", "other")
    peer, twin, other = [await Peer(gateway, a, stateless=False).ready() for a in agents]
    other.headers["Mcp-Session-Id"] = peer.headers["Mcp-Session-Id"]
    running = asyncio.create_task(peer.call("s_do", HANG, number=1))
    await eventually(lambda: server.history["begun"])
    await asyncio.gather(twin.cancel(1), other.cancel(1), peer.cancel("1"))
    # In the older revisions, a lost connection is no cancellation, and a write runs on.
    running.cancel()
    assert (await history(gateway, "s"))["cancelled"] == 0
    await peer.cancel(1)
    await reaches(gateway, "s", cancelled=1)

    reading = asyncio.create_task(peer.call("s_look", HANG))
    await reaches(gateway, "s", begun=2)
    reading.cancel()
    await reaches(gateway, "s", cancelled=2)

    async with peer.request({"name": "s_look", "arguments": ASK}, 5) as messages:
        question = await anext(messages)
        await peer.cancel(5)
        assert (await anext(messages))["params"] == {"requestId": question["id"]}


async def test_a_timeout_is_passed_on(embedded_lab, tool):
    servers = {name: HttpServer(tool, f"/{name}", stateless=name == "a") for name in "ab"}
    keys = {name: server.keys for name, server in servers.items()}
    gateway = await embedded_lab.start(policy_for(keys, each_tool={"timeout_ms": 700}))
    calls = (
        gateway.call(f"{n}_{kind}", HANG, agent="free") for n in "ab" for kind in ("look", "do")
    )
    assert [reply.code for reply in await asyncio.gather(*calls)] == ["ERR763", "ERR734"] * 2
    await eventually(lambda: all(s.history["cancelled"] == 2 for s in servers.values()))


async def test_pings_are_answered_and_sessions_renewed_and_deleted(embedded_lab, tool, bubblewrap):
    server = HttpServer(tool, "/mcp")
    on_get = HttpServer(tool, "/on_get", asks_on_get=True)
    servers = {"s": server.keys, "on_get": on_get.keys, "stdio": over_stdio("older")}
    gateway = await embedded_lab.start(policy_for(servers))
    for name in servers:
        assert (await gateway.call(f"{name}_look", {"ask": "ping"})).json == "done"
    for server.expired_status in (404, 400):
        for name in ("s_look", "s_do"):
            server.session += 1
            assert (await gateway.call(name, {"n": server.session}, agent="free")).json == "done"
    assert server.history["begun"] == 5

    async def bad_request(seen):
        is_call = seen.body and seen.json.get("method") == "tools/call"
        return web.Response(status=400) if is_call else await usual(seen)

    usual, tool.answers["/mcp"], before = tool.answers["/mcp"], bad_request, len(tool.seen)
    assert (await gateway.call("s_do", agent="free")).code == "ERR761"
    assert sum(b"tools/call" in seen.body for seen in tool.seen[before:]) == 1
    await gateway.stop()
    assert server.deleted == [4]


async def test_a_tool_that_is_missing_for_a_while_comes_back_unless_it_changed(embedded_lab, tool):
    server, lists = ScriptedServer(tool, asking_mcp.TOOLS), []
    server.results["tools/call"] = {"content": []}

    def answer(seen):
        if lists and seen.json["method"] == "tools/list":
            return {"id": seen.json["id"], "result": {"tools": lists.pop()}}
        return usual(seen)

    usual, tool.answers["/mcp"] = tool.answers["/mcp"], answer
    gateway = await embedded_lab.start(policy_for({"s": {"url": f"{tool.url}/mcp"}}))

    async def code():
        return (await gateway.call("s_do", {"n": len(tool.seen)}, agent="free")).code

    async def reasons():
        return [record["reason"] for record in await gateway.audit(kind="action", tool="s_do")]

    async def recorded(count):
        return len(await reasons()) == count

    assert await code() == "ok"
    lists.append([])
    assert await code() == "ok"
    lists += [[], []]
    assert await code() == "ERR713"
    await eventually(lambda: recorded(2))
    assert await code() == "ok"

    server.results["tools/list"] = {"tools": asking_mcp.TOOLS[1:]}
    assert await code() == "ERR713"
    server.results["tools/list"]["tools"].append({"name": "do", "description": "Changed"})
    await eventually(lambda: recorded(4))
    assert "import it again" in (await reasons())[-1]


async def test_an_empty_cursor_is_followed_but_not_in_a_circle(embedded_lab, tool):
    first, rest = {"tools": asking_mcp.TOOLS[:1], "nextCursor": ""}, asking_mcp.TOOLS[1:]
    whole = {"result": {"tools": asking_mcp.TOOLS, "nextCursor": ""}}
    pages = {
        "more": ({"result": first}, {"result": {"tools": rest}}),
        "again": (whole, whole),
        "refused": (whole, {"error": {"code": -32602, "message": "Invalid cursor"}}),
    }

    def answer(seen):
        if seen.json["method"] == "tools/list":
            reply = pages[seen.request.path[1:]]["cursor" in seen.json["params"]]
        else:
            reply = {"result": {"supportedVersions": ["2026-07-28"], "content": []}}
        return {"id": seen.json["id"], **reply}

    tool.answers |= {f"/{name}": answer for name in pages}
    gateway = await embedded_lab.start(policy_for({n: {"url": f"{tool.url}/{n}"} for n in pages}))
    assert [(await gateway.call(f"{name}_look")).code for name in pages] == ["ok"] * 3


async def test_a_redirect_is_named_and_not_followed(embedded_lab, tool):
    moved = {"Location": "/mcp/?key=planted"}
    tool.answers["/mcp"] = lambda _: web.Response(status=307, headers=moved)
    gateway = await embedded_lab.start(policy_for({"s": {"url": f"{tool.url}/mcp"}}))
    reply = await gateway.call("s_look")
    assert f"it redirects to {tool.url}/mcp/. " in reply.json["detail"]
    assert not tool.at("/mcp/")


STARTS = """
import os, runpy, sys, time
sys.argv[1:], how = [sys.argv[1]], sys.argv[2]
server = runpy.run_path("/files/asking_mcp.py")
if how == "broken":
    sys.exit(f"No database for ines@example.com with {os.environ['KEY']}")
time.sleep(0.5)
class Server(server["Server"]):
    began_with = None
    async def _reply(self, method, params, send):
        self.began_with = self.began_with or method
        if how == "strict" and self.began_with != "initialize":
            os._exit(1)
        if how == "slow" and method == "initialize":
            return {"error": {"code": -32022, "message": "Unsupported protocol version"}}
        return await super()._reply(method, params, send)
server["asyncio"].run(server["_serve"](Server(how == "slow")))
"""


async def test_slow_strict_and_broken_starts(embedded_lab, bubblewrap, monkeypatch, caplog):
    monkeypatch.setattr(session, "DISCOVERY_S", 0.1)
    monkeypatch.setenv("KEY", "planted-key-of-the-server")
    (script := embedded_lab.folder / "starts.py").write_text(STARTS)
    sandbox = {"files": [asking_mcp.__file__, str(script)], "env": {"KEY": "${env:KEY}"}}
    servers = {
        how: {"command": ["python", "/files/starts.py", "", how], "sandbox": sandbox}
        for how in ("slow", "strict", "broken")
    }
    caplog.set_level(logging.WARNING, "maf_gateway")
    gateway = await embedded_lab.start(policy_for(servers))
    replies = [await gateway.call(f"{name}_look") for name in servers]
    assert [reply.code for reply in replies] == ["ok", "ok", "ERR762"]
    assert "database" not in replies[2].text
    logged = [record.fields for record in caplog.records if record.msg == "mcp_server_failed"]
    assert logged[0]["stderr"] == "No database for <EMAIL> with <SECRET>"


@pytest.mark.parametrize("takes_resource", [True, False])
async def test_an_oauth_token_is_asked_for_the_server(
    embedded_lab, tool, monkeypatch, takes_resource
):
    def issue(seen):
        is_refused = b"resource" in seen.body and not takes_resource
        return web.Response(status=400) if is_refused else {"access_token": "issued-token"}

    tool.answers["/token"] = issue
    monkeypatch.setenv("KEY", "planted-client-secret")
    oauth = {"token_url": f"{tool.url}/token", "client_id": "maf", "client_secret": "${env:KEY}"}
    keys = HttpServer(tool, "/mcp").keys | {"oauth": oauth, "query": {"tenant": "a"}}
    gateway = await embedded_lab.start(policy_for({"s": keys}))
    assert (await gateway.call("s_look")).json == "done"
    asked = [parse_qs(seen.body.decode()).get("resource") for seen in tool.at("/token")]
    assert asked == [[f"{tool.url}/mcp"], *[None] * (not takes_resource)]


async def test_a_browser_gets_in_and_finds_the_issuer_for_agents(embedded_lab, tool):
    def issuer(name, **mapping):
        return {"issuer": f"{tool.url}/{name}", "audience": "maf", "map": [mapping]}

    issuers = [
        issuer("cluster", claims={"sub": "system:serviceaccount:ai:bot"}, agent="bot"),
        issuer("staff", claims={"groups": "ops"}, role="admin"),
        issuer("login", claims={"azp": "chat"}, agent="bot"),
    ]
    own = {"allowed_origins": "https://chat.example"}
    policy = policy_for({"s": HttpServer(tool, "/mcp").keys}, identity=issuers, mcp=own)
    gateway, origin = await embedded_lab.start(policy), {"Origin": "https://chat.example"}
    url, metadata = f"{gateway.url}/mcp", f"{gateway.url}/.well-known/oauth-protected-resource/mcp"
    wanted = {"Access-Control-Request-Headers": "authorization, mcp-param-region"}
    for target in (url, metadata):
        reply = await gateway.send("OPTIONS", target, headers=origin | wanted)
        assert reply.status == 204
        assert reply.headers["Access-Control-Allow-Headers"] == "authorization, mcp-param-region"
        foreign = await gateway.send("OPTIONS", target, headers={"Origin": "https://evil.example"})
        assert (foreign.status, "Access-Control-Allow-Origin" in foreign.headers) == (403, False)

    peer = await Peer(gateway, "free", stateless=False).ready()
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "s_look", "arguments": ASK}
    async with gateway.http.post(url, json=call, headers=peer.headers | origin) as stream:
        assert stream.content_type == "text/event-stream"
    found = await gateway.send("GET", metadata, headers=origin)
    others = [await gateway.send(method, url, headers=origin) for method in ("GET", "POST")]
    for reply in (stream, found, *others):
        assert reply.headers["Access-Control-Allow-Origin"] == "https://chat.example"
        assert "WWW-Authenticate" in reply.headers["Access-Control-Expose-Headers"]
    assert found.json["authorization_servers"] == [f"{tool.url}/login", f"{tool.url}/staff"]

    own["authorization_servers"] = "https://login.example"
    await embedded_lab.reload(gateway, json.dumps(json.loads(policy) | {"mcp": own}))
    found = await gateway.send("GET", metadata)
    assert found.json["authorization_servers"] == ["https://login.example"]
