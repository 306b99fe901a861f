"""Policies for the server of `asking_mcp`, its HTTP transport, and a plain client."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from aiohttp import web

from maf_gateway import mcp_protocol as mcp
from maf_gateway.upstreams.mcp.headers import request_headers
from maf_gateway.upstreams.mcp.pinning import pin_of
from tests.support import asking_mcp

ASK = {"ask": "elicitation/create"}


def policy_for(servers, **sections):
    """`servers` has each one's keys. Its tools are NAME_do, NAME_look and NAME_history."""
    tools = [
        {
            "name": f"{name}_{tool['name']}",
            "permission_level": 4 if tool["name"] == "do" else 3,
            "mcp": {"server": name, "tool": tool["name"], "pin": pin_of(tool)},
        }
        | sections.get("each_tool", {})
        for name in servers
        for tool in asking_mcp.TOOLS
    ]
    sections.pop("each_tool", None)
    levels, names = {"bot": 2, "free": 5, "other": 5}, [tool["name"] for tool in tools]
    document = {
        "mcp_servers": [{"name": name, **keys} for name, keys in servers.items()],
        "tools": tools,
        "agents": [
            {"name": name, "level": level, "tools": names} for name, level in levels.items()
        ],
    }
    return json.dumps(document | sections)


def over_stdio(revision):
    command = ["python", "/files/asking_mcp.py", revision]
    return {"command": command, "sandbox": {"files": [asking_mcp.__file__]}}


class HttpServer(asking_mcp.Server):
    def __init__(self, tool, path, *, stateless=False, asks_on_get=False):
        super().__init__(stateless)
        self.keys = {"url": tool.url + path}
        self.session, self.expired_status, self.deleted = 0, 404, []
        self._asks_on_get, self._on_get = asks_on_get, asyncio.Queue()
        tool.answers[path] = self._answer

    async def _answer(self, seen):
        request = seen.request
        if request.headers.get(mcp.SESSION, str(self.session)) != str(self.session):
            return web.Response(status=self.expired_status, text="No valid session")
        if request.method == "DELETE":
            self.deleted.append(self.session)
            return web.Response()
        if request.method == "GET" and not self._asks_on_get:
            return web.Response(status=405)
        if request.method == "POST" and not {"id", "method"} <= seen.json.keys():
            await self.take(seen.json, None)
            return web.Response(status=202)
        headers = {"Content-Type": "text/event-stream", mcp.SESSION: str(self.session)}
        await (response := web.StreamResponse(headers=headers)).prepare(request)

        async def send(message):
            if "method" in message and self._asks_on_get and request.method == "POST":
                self._on_get.put_nowait(message)
            else:
                await response.write(f"data: {json.dumps(message)}\n\n".encode())

        async def relay():
            while True:
                await send(await self._on_get.get())

        is_get = request.method == "GET"
        work = asyncio.create_task(relay() if is_get else self.take(seen.json, send))
        while not (await asyncio.wait([work], timeout=0.02))[0]:
            if request.transport is None and (self.stateless or is_get):
                work.cancel()
        return response


class Peer:
    """An MCP client whose every message a test can choose."""

    def __init__(self, gateway, agent, *, stateless, elicitation=True):
        self.gateway, self.stateless = gateway, stateless
        self.capabilities = {"elicitation": {}} if elicitation else {}
        self.headers = {
            "Authorization": f"Bearer {gateway.token(agent)}",
            "Accept": "application/json, text/event-stream",
        }
        self.numbers = itertools.count(1)

    async def ready(self):
        if not self.stateless:
            hello = {"protocolVersion": "2025-06-18", "capabilities": self.capabilities}
            reply = await self.post({"id": 0, "method": "initialize", "params": hello})
            self.headers[mcp.SESSION] = reply.headers[mcp.SESSION]
        return self

    async def post(self, message):
        url, body = f"{self.gateway.url}/mcp", {"jsonrpc": "2.0", **message}
        return await self.gateway.send("POST", url, None, body, self.headers)

    async def cancel(self, number):
        await self.post({"method": mcp.CANCELLED, "params": {"requestId": number}})

    @asynccontextmanager
    async def request(self, params, number=None):
        """Gives the messages that come back."""
        headers, meta = dict(self.headers), dict(params.get("_meta", {}))
        if self.stateless:
            meta[mcp.PROTOCOL_VERSION_META_KEY] = mcp.STATELESS
            meta[mcp.CLIENT_CAPABILITIES_META_KEY] = self.capabilities
            headers |= request_headers(mcp.STATELESS, "tools/call", params)
        body = {"jsonrpc": "2.0", "id": number or next(self.numbers), "method": "tools/call"}
        body["params"] = params | {"_meta": meta}

        async def messages():
            if response.content_type == "application/json":
                yield await response.json()
            async for line in response.content:
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])

        url = f"{self.gateway.url}/mcp"
        async with self.gateway.http.post(url, json=body, headers=headers) as response:
            yield messages()

    async def reply_to(self, params, number=None):
        async with self.request(params, number) as messages:
            return await anext(messages)

    async def call(self, name, arguments, answer=None, key=None, number=None):
        """`answer` takes each question. Gives the call's result."""
        params = {"name": name, "arguments": arguments}
        params["_meta"] = {"idempotency-key": key} if key else {}
        while True:
            async with self.request(params, number) as messages:
                async for message in messages:
                    if message.get("method") == mcp.ELICIT:
                        result = await answer(message["params"])
                        await self.post({"id": message["id"], "result": result})
            if (result := message["result"]).get("resultType") != "input_required":
                return result
            responses = {k: await answer(r["params"]) for k, r in result["inputRequests"].items()}
            params |= {"requestState": result["requestState"], "inputResponses": responses}


def code_of(result):
    return result["structuredContent"]["code"] if result["isError"] else "ok"


async def history(gateway, server):
    return (await gateway.call(f"{server}_history", agent="free")).json
