"""The tools of the stored policy, on the port that it names."""

import asyncio
import errno
import socket
import time
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.mock_model import completion
from tests.support.mock_tool import MockTool

# An approval is bound to its tool's URL, so the port cannot be a free one. It lies below the range
# from which the other tests take theirs.
PORT = 9471

EMAIL = "maria.duarte@example.com"
SAVED_IBAN = "DE02120300000000202051"
REQUESTED_IBAN = "DE89370400440532013000"
MERGE = {
    "name": "merge",
    "description": "Merge a customer's records.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "integer"}}},
}


class Shop(MockTool):
    def __init__(self):
        super().__init__()
        self.answers = {
            "/customers/7": {"email": EMAIL, "iban": SAVED_IBAN, "plan": "gold"},
            "/reserve": self._reserve,
            "/price": {"price": 10},
            "/wire/A1": {"done": True},
            "/broken": self.status(500),
            "/feed": self.events(b'data: {"news": "none"}\n\n'),
            "/mcp": self._mcp,
            "/v1/chat/completions": lambda seen: completion(seen, "Hello.", tokens=600),
        }

    def _reserve(self, seen):
        json_type = "application/json"
        return {
            "fine": lambda _: {"seat": 12, "email": EMAIL},
            "text": lambda _: web.Response(text="Reserved."),
            "refused": self.status(409, {"why": "sold out"}),
            "failed": self.status(500),
            "oversized": lambda _: {"padding": "x" * 2000},
            "deep": lambda _: web.Response(text="[" * 100 + "]" * 100, content_type=json_type),
            "garbled": lambda _: web.Response(body=b"\xff\xfe", content_type="image/png"),
            "dropped": self.drop,
            "hung": self.hang,
        }[seen.json.get("answer", "fine")](seen)

    @staticmethod
    def _mcp(seen):
        if "id" not in seen.json:
            return web.Response(status=202)
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [MERGE]},
            "tools/call": {"content": [], "structuredContent": {"merged": True}},
        }.get(seen.json["method"])
        error = {"code": -32601, "message": "Method not found"}
        reply = {"result": result} if result else {"error": error}
        return {"jsonrpc": "2.0", "id": seen.json["id"], **reply}

    @asynccontextmanager
    async def serving(self):
        """Tests that run in parallel take turns at the port."""
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        deadline = time.monotonic() + 120
        try:
            while not runner.addresses:
                try:
                    # uvloop does not report it if another process starts to listen first.
                    await web.SockSite(runner, socket.create_server(("127.0.0.1", PORT))).start()
                except OSError as error:
                    if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                        raise
                    await asyncio.sleep(0.05)
            yield self
        finally:
            self.release.set()
            await runner.cleanup()
