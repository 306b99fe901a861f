"""An MCP server that asks, pings and waits, in either revision. As a script, it speaks stdio.

It needs the standard library alone, and so starts at once in the sandbox.
"""

import asyncio
import itertools
import json
import sys

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("do", "look", "history")]
QUESTION = {
    "message": "Send it to ines@example.com?",
    "requestedSchema": {
        "type": "object",
        "properties": {
            "to": {"type": "string", "enum": ["ines@example.com", "nobody"]},
            "note": {"type": "string"},
        },
    },
}


class Server:
    """`do` and `look` send the request that `ask` names, or wait to be cancelled if `hang`."""

    def __init__(self, stateless):
        self.stateless = stateless
        self.history = {"begun": 0, "cancelled": 0, "replies": []}
        self._numbers, self._asked, self._calls = itertools.count(), {}, {}

    async def take(self, message, send):
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            self.history["replies"].append(message.get("result", message.get("error")))
            self._asked.pop(message["id"]).set_result(message)
        elif method == "notifications/cancelled":
            self._calls[params["requestId"]].cancel()
        elif "id" in message:
            self._calls[message["id"]] = asyncio.current_task()
            try:
                reply = await self._reply(method, params, send)
            except asyncio.CancelledError:
                self.history["cancelled"] += 1
            else:
                await send({"jsonrpc": "2.0", "id": message["id"], **reply})

    async def _reply(self, method, params, send):
        match method:
            case "server/discover" if self.stateless:
                return {"result": {"supportedVersions": ["2026-07-28"]}}
            case "initialize":
                return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}}
            case "ping":
                return {"result": {}}
            case "tools/list":
                return {"result": {"tools": TOOLS}}
            case "tools/call" if params["name"] == "history":
                return {"result": {"content": [], "structuredContent": self.history}}
            case "tools/call":
                return await self._call(params, send)
        return {"error": {"code": -32601, "message": "No such method"}}

    async def _call(self, params, send):
        arguments, done = params["arguments"], {"content": [{"type": "text", "text": "done"}]}
        if params.get("requestState") == "asked":
            self.history["replies"].append(params["inputResponses"]["it"])
            return {"result": done}
        self.history["begun"] += 1
        if arguments.get("hang"):
            await asyncio.Event().wait()
        if method := arguments.get("ask"):
            request = {"method": method, "params": arguments.get("question", QUESTION)}
            if self.stateless:
                asking = {"inputRequests": {"it": request}, "requestState": "asked"}
                return {"result": {"resultType": "input_required", **asking}}
            number = next(self._numbers)
            reply = self._asked[number] = asyncio.get_running_loop().create_future()
            await send({"jsonrpc": "2.0", "id": number, **request})
            if "error" in await asyncio.shield(reply):
                return {"error": {"code": -32603, "message": "Internal error"}}
        return {"result": done}


async def _serve(server):
    async def send(message):
        print(json.dumps(message), flush=True)

    async with asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.readline):
            tasks.create_task(server.take(json.loads(line), send))


if __name__ == "__main__":
    asyncio.run(_serve(Server(stateless=sys.argv[1] == "stateless")))
