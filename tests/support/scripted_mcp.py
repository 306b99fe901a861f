"""An MCP server on the mock tool, for replies that no SDK would let a test write."""

from maf_gateway.upstreams.mcp.pinning import pin_of


class ScriptedServer:
    def __init__(self, tool, tools=()):
        self.results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {"tools": list(tools)},
        }
        tool.answers["/mcp"] = self._answer

    def pinned(self, server, name):
        (found,) = (one for one in self.results["tools/list"]["tools"] if one["name"] == name)
        return f"{{server: {server}, tool: {name}, pin: '{pin_of(found)}'}}"

    def _answer(self, seen):
        return {
            "jsonrpc": "2.0",
            "id": seen.json["id"],
            "result": self.results[seen.json["method"]],
        }


async def rpc(gateway, method, params=None, **options):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return (await gateway.post("/mcp", message, **options)).json
