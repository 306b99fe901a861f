"""`maf-gateway connect`, as a client that writes lines sees it."""

import asyncio
import json
import sys

from maf_gateway import mcp_protocol as mcp
from tests.support.lab import eventually
from tests.support.mcp_peers import ASK, HttpServer, policy_for

MIRRORED = """
tools:
  - name: find
    endpoint: $TOOL/find
    permission_level: 1
    input_schema: {type: object, properties: {region: {type: string, x-mcp-header: Region}}}
agents:
  - {name: finder, level: 2, tools: find}
"""
STATELESS = {mcp.PROTOCOL_VERSION_META_KEY: mcp.STATELESS, mcp.CLIENT_CAPABILITIES_META_KEY: {}}


async def test_lines_pass_both_ways_and_each_failure_has_a_reply(embedded_lab, tool):
    lab, server = embedded_lab, HttpServer(tool, "/mcp")
    lab.write(MIRRORED, lab.policy.with_name("more.yaml"))
    gateway = await lab.start(policy_for({"s": server.keys}))
    token, pipe = lab.folder / "token", asyncio.subprocess.PIPE
    token.write_text(f"\ufeff{gateway.token('free')}\r\n")
    command = ("-m", "maf_gateway", "connect", f"{gateway.url}/", "--token-file", token)
    bridge = await asyncio.create_subprocess_exec(sys.executable, *command, stdin=pipe, stdout=pipe)

    def send(**message):
        bridge.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\r\n\n")

    def call(number, name, arguments, **more):
        send(id=number, method="tools/call", params={"name": name, "arguments": arguments, **more})

    async def line():
        return json.loads(await asyncio.wait_for(bridge.stdout.readline(), 30))

    try:
        bridge.stdin.write(b"\xef\xbb\xbf")
        send(id=0, method="initialize", params={"capabilities": {"elicitation": {}}})
        call(1, "s_look", {"hang": True})
        call(2, "s_look", ASK)
        assert (await line())["id"] == 0
        send(id=(await line())["id"], result={"action": "decline"})
        assert (await line())["result"]["content"][0]["text"] == "done"
        send(method=mcp.CANCELLED, params={"requestId": 1})
        await eventually(lambda: server.history["cancelled"])
        bridge.stdin.write(b"{not json\n")
        assert (await line())["error"]["code"] == -32700

        token.write_text(gateway.token("finder"))
        call(3, "find", {"region": "华东"}, _meta=STATELESS)
        assert (await line())["result"]["isError"] is False
        token.write_text("expired")
        send(id=4, method="ping")
        assert "refused the token" in (await line())["error"]["message"]

        token.write_text(gateway.token("free"))
        call(5, "s_look", ASK)
        bridge.stdin.close()
        assert [(await line())["id"] for _ in range(2)][1] == 5
        assert (await bridge.stdout.read(), await bridge.wait()) == (b"", 0)
    finally:
        if bridge.returncode is None:
            bridge.kill()
