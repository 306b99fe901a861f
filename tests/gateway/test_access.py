"""Identity, grants, invented tools, schemas and the limits on a request."""

import asyncio
import gzip
import json

import jwt
import pytest

from maf_gateway.errors import Code
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Tokens
from tests.support.lab import SECRET

POLICY = """
tools:
  - name: orders
    description: Count orders.
    endpoint: $TOOL/orders
    permission_level: 3
    input_schema: {shop: string, days: optional_integer}
    output_schema: {number: integer}
    headers: {X-Key: planted-credential}
  - {name: any, endpoint: $TOOL/any, permission_level: 1}
  - {name: other, endpoint: $TOOL/other, permission_level: 1}
  - {name: retired, endpoint: $TOOL/retired, permission_level: 1, enabled: false}
  - name: coded
    endpoint: $TOOL/coded
    permission_level: 1
    input_schema: {type: object, properties: {code: {type: string, pattern: "^[A-Z]{3}$"}}}
agents:
  - {name: bot, level: L1, tools: [orders, any, retired, coded]}
  - {name: peer, level: L1, tools: [any]}
"""


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


async def test_an_agent_lists_its_own_tools_and_learns_nothing_of_where_they_are(gateway, tool):
    reply = await gateway.get("/v1/tools")
    assert [listed["name"] for listed in reply.json["tools"]] == ["orders", "any", "coded"]
    assert reply.json["tools"][0]["input_schema"]["required"] == ["shop"]
    assert str(tool.port) not in reply.text
    assert "planted" not in reply.text


async def test_no_token_but_a_valid_agent_token_opens_the_agent_port(gateway, tool):
    keys = Keyring(SECRET).current
    claims = {"iss": "maf-gateway", "aud": "maf:agent", "sub": "bot", "exp": 2**40}

    def signed(body, key=keys.token, algorithm="HS256"):
        return jwt.encode(body, key, algorithm, headers={"kid": keys.id})

    assert (await gateway.call("any", token=signed(claims))).code == "ok"
    for token in (
        "junk",
        gateway.operator(),
        gateway.token("stranger"),
        gateway.tokens.for_agent("bot", -5),
        Tokens(Keyring("another secret altogether")).for_agent("bot", 60),
        signed(claims, None, "none"),
        signed(claims, keys.token * 2, "HS512"),
        *(signed({k: v for k, v in claims.items() if k != lacking}) for lacking in claims),
    ):
        assert (await gateway.call("any", token=token)).code == "ERR701"
        assert (await gateway.get("/v1/tools", token=token)).code == "ERR701"
    bare = await gateway.send("POST", f"{gateway.url}/v1/tools/any")
    assert (bare.status, bare.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert len(tool.seen) == 1


async def test_a_cached_token_still_expires(gateway):
    token = gateway.tokens.for_agent("bot", 2)
    assert (await gateway.call("any", token=token)).code == "ok"
    await asyncio.sleep(2)
    assert (await gateway.call("any", token=token)).code == "ERR701"


async def test_the_admin_port_takes_the_right_role_and_no_agent(gateway):
    url = f"{gateway.admin_url}/admin/audit"
    assert (await gateway.send("GET", url, gateway.token("bot"))).code == "ERR701"
    assert (await gateway.admin("GET", "/admin/audit", role="approver")).code == "ERR771"
    assert (await gateway.admin("GET", "/admin/audit", role="auditor")).code == "ok"
    assert (await gateway.get("/admin/audit", token=gateway.operator())).code == "ERR772"


@pytest.mark.parametrize(
    ("method", "path", "code", "allowed"),
    [
        ("GET", "/", "ERR772", None),
        ("POST", "/v1/no%0Asuch", "ERR772", None),
        ("GET", "/v1/tools/any", "ERR774", "POST"),
        ("DELETE", "/v1/tools", "ERR774", "GET,HEAD"),
    ],
)
async def test_a_wrong_path_or_method_gets_problem_details(gateway, method, path, code, allowed):
    reply = await gateway.send(method, gateway.url + path, gateway.token("bot"))
    assert (reply.code, reply.headers.get("Allow")) == (code, allowed)


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("other", {}, "ERR702"),
        ("retired", {}, "ERR713"),
        ("any", b"{not json", "ERR721"),
        ("any", b'{"a": "\xff"}', "ERR721"),
        ("any", b'{"a": "\\ud800"}', "ERR721"),
        ("any", b'{"a": NaN}', "ERR721"),
        ("any", b'{"a": 1e999}', "ERR721"),
        ("any", [1], "ERR721"),
        ("orders", {"shop": 7}, "ERR722"),
        pytest.param("any", {"a": "x" * 2**20}, "ERR723", id="large"),
        pytest.param("any", b'{"a":' * 65 + b"1" + b"}" * 65, "ERR723", id="deep"),
        pytest.param("any", b"[" * 500_000, "ERR723", id="endless"),
    ],
)
async def test_a_refusal_is_a_recorded_problem_and_reaches_no_tool(
    gateway, tool, name, arguments, code
):
    reply = await gateway.call(name, arguments)
    problem = reply.json
    assert (problem["code"], problem["status"]) == (code, reply.status)
    assert (problem["disposition"], problem["call_id"]) == (Code[code].disposition, reply.id)
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert (await gateway.record(reply))["code"] == code
    assert tool.seen == []


async def test_a_compressed_or_chunked_body_is_limited_by_its_decoded_size(gateway):
    body = json.dumps({"a": "x" * 2**24}).encode()
    zipped = await gateway.call("any", gzip.compress(body), headers={"Content-Encoding": "gzip"})
    assert zipped.code == "ERR723"
    assert (await gateway.call("any", body[: 2**20 + 1], chunked=True)).code == "ERR723"


async def test_every_wrong_field_is_listed_without_its_value(gateway):
    reply = await gateway.call("orders", {"days": "ines@example.com", "extra": 1})
    assert {error["field"] for error in reply.json["errors"]} == {"shop", "days", "extra"}
    assert "ines@" not in reply.text


async def test_a_result_must_fit_its_schema_but_may_have_more(gateway, tool):
    tool.answers["/orders"] = {"number": 1, "more": True}
    assert (await gateway.call("orders", {"shop": "a"})).json == {"number": 1, "more": True}
    tool.answers["/orders"] = {"number": "one"}
    assert (await gateway.call("orders", {"shop": "a"})).code == "ERR724"


async def test_a_schema_with_a_pattern_holds_at_200_connections(gateway):
    calls = [gateway.call("coded", {"code": "ABC" if n % 2 else "abc"}) for n in range(400)]
    assert [reply.code for reply in await asyncio.gather(*calls)] == ["ERR722", "ok"] * 200


async def test_an_invented_tool_alerts_and_closes_that_agents_task(lab, tool):
    gateway = await lab.start(POLICY)
    reply = await gateway.call("get_gmv", task="t")
    assert (reply.status, reply.code, reply.json["disposition"]) == (404, "ERR711", "stop")
    assert (await gateway.record(reply))["alert"] is True
    for name in ("any", "other", "get_gmv"):
        assert (await gateway.call(name, task="t")).code == "ERR712"
    assert tool.seen == []
    assert (await gateway.call("any", task="t", agent="peer")).code == "ok"
    assert (await gateway.call("any", task="next")).code == "ok"


@pytest.mark.parametrize("name", ["a/b", "%2e%2e", "ANY", "%00", "%ff", "a%0Ab", "x" * 3000])
async def test_any_name_at_all_is_err711(gateway, name):
    assert (await gateway.call(name)).code == "ERR711"


async def test_metric_labels_never_come_from_a_caller(gateway):
    await gateway.call("any")
    await gateway.call("invented_name", task="private-task")
    metrics = (await gateway.send("GET", f"{gateway.admin_url}/metrics")).text
    assert 'maf_calls_total{code="ok",tool="any"} 1.0' in metrics
    assert 'maf_alerts_total{kind="ERR711"} 1.0' in metrics
    assert "invented_name" not in metrics
    assert "private-task" not in metrics
