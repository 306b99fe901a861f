"""No check is missing from any api."""

import asyncio
import json

import pytest

from tests.support.lab import eventually
from tests.support.mock_model import completion

TOOLS = {
    "look": "permission_level: 1, input_schema: {n: optional_integer}, output_schema: {}",
    "hidden": "permission_level: 1",
    "ruled": "permission_level: 1",
    "disabled": "permission_level: 1, enabled: false",
    "keyed": "permission_level: 2, idempotency_key: required",
    "rated": "permission_level: 1, rate_limit: {calls_per_hour: 1}",
    "pay": "permission_level: 4",
    "later": "permission_level: 1, requires: look",
    "hasty": "permission_level: 1, timeout_ms: 100, circuit: {failures: 1}",
}
POLICY = (
    "tools:\n"
    + "".join(
        f"  - {{name: {n}, service: s, endpoint: $TOOL/{n}, {keys}}}\n" for n, keys in TOOLS.items()
    )
    + f"""
models:
  - {{name: rated, base_url: $TOOL/rated, rate_limit: {{calls_per_hour: 1}}}}
  - {{name: hasty, base_url: $TOOL/hasty, timeout_ms: 100, circuit: {{failures: 1}}}}
  - {{name: look, base_url: $TOOL/look}}
  - {{name: hidden, base_url: $TOOL/hidden}}
agents:
  - name: bot
    level: 2
    tools: [{", ".join(TOOLS.keys() - {"hidden"})}]
    models: [look, rated, hasty]
    max_calls_per_task: 2
policy: [{{rule: never, action: deny, condition: {{tool: ruled}}}}]
limits: {{max_request_bytes: 2000}}
"""
)
EMAIL = "ines@example.com"


def rest(name, arguments):
    return f"/v1/tools/{name}", arguments, {}


def proxy(name, arguments):
    return f"/proxy/s/{name}", arguments, {}


def mcp_2025(name, arguments):
    params = {"name": name, "arguments": arguments}
    return "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, {}


def mcp_2026(name, arguments):
    path, body, _ = mcp_2025(name, arguments)
    prefix = "io.modelcontextprotocol"
    body["params"]["_meta"] = {
        f"{prefix}/protocolVersion": "2026-07-28",
        f"{prefix}/clientCapabilities": {},
    }
    return (
        path,
        body,
        {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name},
    )


def model(name, arguments):
    messages = [{"role": "user", "content": json.dumps(arguments)}]
    return "/v1/chat/completions", {"model": name, "messages": messages}, {}


class Api:
    def __init__(self, gateway, tool, shape):
        self.gateway, self.tool, self.shape = gateway, tool, shape
        for name in ("look", "rated"):
            self.answer(name, (lambda seen: completion(seen, "Hi")) if shape is model else {})

    def answer(self, name, answer):
        self.tool.answers[f"/{name}/chat/completions" if self.shape is model else f"/{name}"] = (
            answer
        )

    async def __call__(self, name, arguments=None, headers=None, **options):
        path, body, own = self.shape(name, arguments or {})
        headers = own | {"Content-Type": "application/json"} | (headers or {})
        return await self.gateway.post(path, body, headers=headers, **options)

    async def held(self):
        await self("pay")
        return (await self.gateway.pending())[0]["id"]


async def no_token(api):
    return await api("look", token="nonsense")


async def stopped(api):
    await api.gateway.admin("POST", "/admin/agents/bot/stop")
    return await api("look")


async def invented(api):
    if api.shape is not model:
        return await api("invented")
    api.answer("look", lambda seen: completion(seen, calls=[("invented", {})]))
    return await api("look")


async def closed(api):
    await api.gateway.post("/v1/tasks/t/close")
    return await api("look", task="t")


def answered(name, answer, times=1, **options):
    async def scene(api):
        api.answer(name, answer(api.tool))
        return [await api(name, **options) for _ in range(times)][-1]

    return scene


def repeated(name, times, **options):
    async def scene(api):
        return [await api(name, **options) for _ in range(times)][-1]

    return scene


async def other_arguments(api):
    await api("keyed", {"n": 1}, key="k")
    return await api("keyed", {"n": 2}, key="k")


async def still_running(api):
    api.answer("keyed", api.tool.hang)
    first = asyncio.create_task(api("keyed", key="k"))
    await eventually(lambda: api.tool.seen)
    reply = await api("keyed", key="k", headers={"Prefer": "wait=0"})
    api.tool.release.set()
    await first
    return reply


async def rejected(api):
    await api.gateway.admin("POST", f"/admin/approvals/{await api.held()}/reject")
    return await api("pay")


async def draining(api):
    api.gateway.gateway.handler.draining = True
    return await api("look")


ANY_CALL = {
    "ERR701": no_token,
    "ERR702": repeated("hidden", 1),
    "ERR704": stopped,
    "ERR711": invented,
    "ERR712": closed,
    "ERR721": repeated("look", 1, task="not an id"),
    "ERR723": repeated("look", 1, arguments={"n": "a " * 2000}),
    "ERR724": answered("look", lambda _: [1]),
    "ERR741": repeated("rated", 2),
    "ERR742": repeated("look", 3, task="t"),
    "ERR761": answered("look", lambda tool: tool.status(409, {})),
    "ERR762": answered("look", lambda tool: tool.status(302)),
    "ERR763": answered("hasty", lambda tool: tool.hang),
    "ERR764": answered("hasty", lambda tool: tool.drop, 2),
    "ERR765": draining,
}
TOOL_CALLS = {
    "ERR703": repeated("ruled", 1),
    "ERR713": repeated("disabled", 1),
    "ERR722": repeated("look", 1, arguments={"n": "one"}),
    "ERR731": repeated("keyed", 1),
    "ERR732": other_arguments,
    "ERR733": still_running,
    "ERR734": answered("keyed", lambda tool: tool.drop, key="k"),
    "ERR751": repeated("pay", 1),
    "ERR752": rejected,
    "ERR753": repeated("pay", 1, headers={"Approval-Token": "nonsense"}),
    "ERR754": repeated("later", 1, task="t"),
}
APIS = [rest, proxy, mcp_2025, mcp_2026, model]
CASES = [
    (d, code) for d in APIS for code in (*ANY_CALL, *(() if d is model else TOOL_CALLS), "masked")
]


@pytest.mark.parametrize(("shape", "code"), CASES)
async def test_each_refusal_and_masking_holds_at_every_api(embedded_lab, tool, shape, code):
    gateway = await embedded_lab.start(POLICY)
    api = Api(gateway, tool, shape)
    if code == "masked":
        api.answer(
            "rated", (lambda seen: completion(seen, "Hi")) if shape is model else {"to": EMAIL}
        )
        reply = await api("rated", {"to": EMAIL})
        received = tool.seen[0].body if shape is model else reply.body
        assert (b"<EMAIL_" in received, b"ines" in received) == (True, False)
        return
    reply = await (ANY_CALL | TOOL_CALLS)[code](api)
    assert code in reply.text or reply.headers["MAF-Code"] == code
    assert reply.status >= 400 or "error" in reply.json or reply.json["result"]["isError"]
    assert code == "ERR765" or (await gateway.record(reply))["code"] == code
    assert not {seen.path for seen in tool.seen} & {
        "/hidden",
        "/ruled",
        "/disabled",
        "/pay",
        "/later",
    }
