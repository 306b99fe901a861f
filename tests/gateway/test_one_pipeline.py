"""Every kind of call, at every API, gets the same decision from the same checks."""

import json
from urllib.parse import urlencode

import pytest

SKILL = """
tools:
  - {name: write, endpoint: $TOOL/write, permission_level: 4}
  - {name: look, endpoint: $TOOL/look, permission_level: 1}
  - {name: careful, endpoint: $TOOL/careful, permission_level: 4, approval: always}
  - name: both
    permission_level: 4
    rate_limit: {calls_per_minute: 1}
    steps: [{tool: write, arguments: {n: args.n}}, {tool: look}]
  - name: pauses
    permission_level: 4
    rate_limit: {calls_per_minute: 1}
    steps: [{tool: write}, {tool: careful}]
  - name: waits
    permission_level: 4
    rate_limit: {calls_per_minute: 1}
    steps: [{tool: careful, arguments: {n: args.n}}]
  - name: saved
    endpoint: $TOOL/saved
    permission_level: 4
    rate_limit: {calls_per_minute: 1}
    snapshot: {tool: look}
agents:
  - {name: bot, level: 5, tools: [write, look, careful, both, pauses, waits, saved]}
"""


async def test_a_skill_whose_last_step_fails_has_used_its_quota(lab, tool):
    gateway = await lab.start(SKILL)
    tool.answers["/look"] = tool.status(404)
    codes = [(await gateway.call("both", {"n": n})).code for n in range(5)]
    assert (codes, len(tool.at("/write"))) == (["ERR761", *["ERR741"] * 4], 1)


async def test_a_write_whose_snapshot_fails_has_used_its_quota(lab, tool):
    gateway = await lab.start(SKILL)
    tool.answers["/look"] = tool.status(404)
    codes = [(await gateway.call("saved", {"n": n})).code for n in range(3)]
    assert (codes, len(tool.seen)) == (["ERR761", "ERR741", "ERR741"], 1)


async def test_a_skill_that_resumes_pays_once_and_one_that_sent_nothing_not_yet(lab, tool):
    gateway = await lab.start(SKILL)
    held = [await gateway.call("pauses") for _ in range(3)]
    assert {reply.code for reply in held} == {"ERR751"}
    await gateway.decide(held[0])
    assert (await gateway.call("pauses")).code == "ok"
    assert (await gateway.call("pauses", key="another")).code == "ERR741"

    held = [await gateway.call("waits", {"n": n}) for n in range(2)]
    for reply in held:
        await gateway.decide(reply)
    assert [(await gateway.call("waits", {"n": n})).code for n in range(2)] == ["ok", "ERR741"]


AUTONOMOUS = """
tools:
  - {name: look, endpoint: $TOOL/look, permission_level: 1}
  - {name: guarded, endpoint: $TOOL/guarded, permission_level: 1}
  - {name: other, endpoint: $TOOL/other, permission_level: 1}
agents:
  - {name: bot, level: 5, tools: [look, guarded], autonomy: {bad_in_a_row: 3}}
  - {name: peer, level: 1}
  - {name: rival, level: 1}
policy:
  - {rule: no_rivals, action: deny, stage: message, condition: {target: rival}}
"""


async def level_of(gateway):
    return (await gateway.admin("GET", "/admin/agents")).json["agents"][0]["level"]


def hand_off(gateway, target):
    return gateway.post("/v1/messages", {"target": target, "payload": "Hello"})


@pytest.mark.parametrize(
    "condition", ["level: 5", "when: agent.level == 5", "when: agent.level > 4"]
)
@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("action: deny, condition: {tool: guarded, %s}", "ERR703"),
        ("action: require_approval, condition: {tool: guarded, %s}", "ERR751"),
        ("action: deny, stage: tool_result, condition: {tool: guarded, %s}", "ERR703"),
        ("action: deny, stage: message, condition: {%s}", "ERR703"),
    ],
)
async def test_a_demotion_never_allows_more(embedded_lab, condition, rule, code):
    gateway = await embedded_lab.start(f"{AUTONOMOUS}  - {{rule: r, {rule % condition}}}")
    await gateway.codes(3, "other")
    assert await level_of(gateway) == 4
    reply = await (hand_off(gateway, "peer") if "message" in rule else gateway.call("guarded"))
    assert reply.code == code


async def test_denied_hand_offs_count_toward_a_demotion_and_allowed_ones_hide_none(lab):
    gateway = await lab.start(AUTONOMOUS)
    for _ in range(3):
        assert await level_of(gateway) == 5
        assert (await hand_off(gateway, "rival")).code == "ERR703"
        assert (await hand_off(gateway, "peer")).code == "ok"
    assert await level_of(gateway) == 4


UNTYPED = """
tools:
  - {name: query, endpoint: $TOOL/query, method: GET, permission_level: 1, service: s}
  - {name: form, endpoint: $TOOL/form, body: form, permission_level: 1, service: s}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4, service: s}
agents:
  - {name: bot, level: 2, tools: [query, form, pay]}
policy:
  - {rule: r, action: deny, condition: {tool: [query, form], when: "%s"}}
"""
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


async def at_every_api(gateway, arguments):
    """The codes that arguments get, as a query and as a form, through REST, MCP and /proxy."""
    pairs = [
        (name, item if isinstance(item, str) else json.dumps(item))
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    encoded, codes = urlencode(pairs), set()
    for name in ("query", "form"):
        codes.add((await gateway.call(name, arguments)).code)
        params = {"name": name, "arguments": arguments}
        rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        result = (await gateway.post("/mcp", rpc)).json["result"]
        codes.add(result["structuredContent"]["code"] if result["isError"] else "ok")
    codes.add((await gateway.get(f"/proxy/s/query?{encoded}")).code)
    codes.add((await gateway.post("/proxy/s/form", encoded.encode(), headers=FORM)).code)
    return codes


@pytest.mark.parametrize(
    ("when", "denied", "allowed"),
    [
        ("args.x == true", [True, "true", ["true"], [True], "True", 1, "yes", ""], [False, "0"]),
        ("args.x == 'closed'", ["closed", ["closed"], ["open", "closed"]], ["open", ["open"], 7]),
        ("args.x == '12345'", ["12345", 12345], ["012345", 1234]),
        ("args.x == 13", [13, "13", "013", "+13", "1.3e1", [13]], [14, "abc"]),
        ("args.x != 5", [6, "five"], [5, "5"]),
        ("args.x > 100", [101, "101", "many"], [100, "7"]),
        ("!(args.x in [1, 2])", [3, [1, 3]], [1, "2"]),
        ("'admin' in args.x", ["admin", ["user", "admin"]], ["user", ["administrator"]]),
        ("args.x.exists(n, n > 9)", [10, [1, "10"]], [1, ["2", 3]]),
        ("!has(args.x)", [None, [], [None]], ["a"]),
        ("has(args.x) && args.x > 5", [6], [5, None, []]),
        ("size(args.x) > 5", ["longtext", ["longtext"], 123456], ["a", ["a"], 123, [1, 2]]),
        ("args.exists(k, args[k] == 'closed')", ["closed", ["closed"]], ["open", ["open"], 1]),
        ("args.exists(k, args[k] > 100)", [101, "101", ["+101"], "many"], [100, "7"]),
        ("args.exists(k, args[k] == true)", [True, "true", [True]], [False, "a"]),
        ("args == {'x': 'closed'}", ["closed", ["closed"]], ["open", ["open"]]),
    ],
)
async def test_an_argument_that_is_sent_as_text_gets_one_decision(
    embedded_lab, tool, when, denied, allowed
):
    gateway = await embedded_lab.start(UNTYPED % when)
    for value in denied:
        assert await at_every_api(gateway, {"x": value}) == {"ERR703"}, value
    assert tool.seen == []
    for value in allowed:
        assert await at_every_api(gateway, {"x": value}) == {"ok"}, value


@pytest.mark.parametrize(
    ("when", "denied", "allowed"),
    [
        ("args.a == args.b", [(["x"], "x"), (1, "1"), (1, 1.0), (True, "true")], [(1, "2")]),
        ("args.a != args.b", [(1, 2)], [(["x"], "x"), (1, "1")]),
        ("args.a > args.b", [(10, 9), ("10", [9]), ("b", ["a"])], [(9, 10), ("9", "10")]),
        ("args.a in args.b", [(1, ["1", "2"]), (["x"], "x")], [(1, [2, 3])]),
        ("args == {'a': '1', 'b': 2}", [("1", 2), (1, ["2"])], [(1, 3)]),
    ],
)
async def test_arguments_that_are_compared_with_each_other_get_one_decision(
    embedded_lab, when, denied, allowed
):
    gateway = await embedded_lab.start(UNTYPED % when)
    for pairs, code in ((denied, "ERR703"), (allowed, "ok")):
        for a, b in pairs:
            assert await at_every_api(gateway, {"a": a, "b": b}) == {code}, (a, b)


async def test_reading_text_for_a_rule_changes_nothing_that_the_tool_gets(embedded_lab, tool):
    gateway = await embedded_lab.start(UNTYPED % "args.x == 13 || args.y != null && args.y > 1")
    assert (await gateway.call("query", {"x": "014", "y": None})).code == "ok"
    assert tool.seen[0].target == "/query?x=014"


async def test_an_approval_covers_the_form_of_the_body(lab, tool):
    gateway = await lab.start(UNTYPED % "false")
    as_json = {"Content-Type": "application/json"}
    held = await gateway.call("pay", {"to": "acme"})
    token = {"Approval-Token": (await gateway.decide(held)).json["token"]}

    assert (await gateway.post("/proxy/s/pay", b"to=acme", headers=FORM | token)).code == "ERR753"
    assert (await gateway.post("/proxy/s/pay", b"to=acme", headers=FORM)).code == "ERR751"
    assert [approval["sent_as"] for approval in await gateway.pending()] == [FORM["Content-Type"]]
    assert tool.seen == []
    assert (await gateway.post("/proxy/s/pay", {"to": "acme"}, headers=as_json)).code == "ok"
    assert [seen.json for seen in tool.seen] == [{"to": "acme"}]
