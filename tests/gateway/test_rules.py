"""Rules at a call and at its result, whitelists, and what each level may do."""

import asyncio
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maf_gateway.inspection.finder import Finder
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.model import Grant
from maf_gateway.policy.tooling.cases import Case
from maf_gateway.policy.tooling.dry_run import run_case

POLICY = """
tools:
  - {name: web, endpoint: $TOOL/web, permission_level: 1}
  - {name: inside, endpoint: $TOOL/inside, permission_level: 3, external: false}
  - {name: note, endpoint: $TOOL/note, permission_level: 2}
  - name: pay
    endpoint: $TOOL/pay
    permission_level: 4
    impact: args.amount
    approval_threshold: 100
  - {name: wipe, endpoint: $TOOL/wipe, permission_level: 5, approval: always}
agents:
  - {name: bot, level: 2, tools: [web, inside, note, pay]}
  - {name: l3, level: 3, tools: [pay]}
  - {name: l4, level: 4, tools: [pay]}
  - {name: l5, level: 5, tools: [pay, wipe]}
  - {name: narrowed, level: 2, tools: [web, inside]}
  - {name: listless, level: 2}
policy:
  - rule: lists
    action: allow
    condition: {agent: [narrowed, listless], tool_whitelist: [web, note]}
  - rule: no_pii_out
    action: deny
    condition: {data_contains: [email, phone], tool_invokes_network: true}
    effect: block_and_alert
  - {rule: big_note, action: deny, condition: {tool: note, when: args.size > 5}}
  - {rule: ask, action: require_approval, condition: {tool: note, when: args.size > 3}}
  - {rule: trial, action: deny, mode: shadow, condition: {tool: inside}}
  - rule: no_drafts
    action: deny
    stage: tool_result
    condition: {tool: inside, when: "has(result.draft)"}
  - {rule: no_cards, action: deny, stage: tool_result, condition: {data_contains: credit_card}}
"""


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


async def test_a_whitelist_narrows_a_list_or_replaces_one(gateway):
    for agent, granted in (("narrowed", ["web"]), ("listless", ["note", "web"])):
        assert [t["name"] for t in (await gateway.get("/v1/tools", agent)).json["tools"]] == granted
        assert (await gateway.call("inside", agent=agent)).code == "ERR702"
    assert (await gateway.audit(agent="narrowed"))[0]["rule"] == "lists"


@pytest.mark.parametrize(
    "arguments",
    [
        {"q": "who is ines@example.com"},
        {"deep": [{"ines@example.com": 1}]},
        {"phone": 13800138000},
        {"q": '{"to": "ines\\u0040example.com"}'},
        {"q": "ｉｎｅｓ＠ｅｘａｍｐｌｅ．ｃｏｍ"},
    ],
)
async def test_personal_data_stays_inside(gateway, tool, arguments):
    reply = await gateway.call("web", arguments)
    record = await gateway.record(reply)
    assert (reply.code, record["rule"], record["alert"]) == ("ERR703", "no_pii_out", True)
    assert "no_pii_out" not in reply.text
    assert (await gateway.call("inside", arguments)).code == "ok"
    assert tool.at("/web") == []


async def test_deny_beats_hold_beats_allow(gateway):
    codes = [(await gateway.call("note", {"size": size})).code for size in (6, 4, 1)]
    assert codes == ["ERR703", "ERR751", "ok"]


@pytest.mark.parametrize("arguments", [{}, {"size": "six"}, {"size": None}, {"size": [6]}])
async def test_a_condition_that_errors_refuses_the_call(gateway, tool, arguments):
    assert (await gateway.call("note", arguments)).code == "ERR703"
    assert tool.seen == []


async def test_a_shadow_rule_is_recorded_and_stops_nothing(gateway):
    record = await gateway.record(await gateway.call("inside"))
    assert (record["decision"], record["shadow"]) == ("allow", {"trial": "deny"})


@pytest.mark.parametrize("result", [{"draft": "unseen"}, {"unseen": "4111 1111 1111 1111"}])
async def test_a_result_rule_withholds_the_result(gateway, tool, result):
    tool.answers["/inside"] = result
    reply = await gateway.call("inside")
    assert (reply.code, "unseen" in reply.text) == ("ERR703", False)


@pytest.mark.parametrize(
    ("agent", "name", "amount", "code"),
    [
        ("bot", "pay", 1, "ERR751"),
        ("l3", "pay", 1, "ERR751"),
        ("l4", "pay", 99.5, "ok"),
        ("l4", "pay", 100, "ERR751"),
        ("l4", "pay", -500, "ERR751"),
        ("l4", "pay", "1", "ERR751"),
        ("l4", "pay", None, "ERR751"),
        ("l5", "pay", 10**6, "ok"),
        ("l5", "wipe", 0, "ERR751"),
    ],
)
async def test_a_level_decides_how_a_write_runs(gateway, tool, agent, name, amount, code):
    assert (await gateway.call(name, {"amount": amount}, agent=agent)).code == code
    assert len(tool.seen) == (code == "ok")


RULES = [
    f"{{rule: r{n}, action: {action}, mode: {mode}, condition: {{when: '{when}'}}}}"
    for n, (action, mode, when) in enumerate(
        (action, mode, when)
        for action in ("allow", "deny", "require_approval")
        for mode in ("enforce", "shadow")
        for when in ("args.n > 3", "args.n % 2 == 0", "args.absent")
    )
]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    file = tmp_path_factory.mktemp("policy") / "p.yaml"
    file.write_text(
        "tools: [{name: t, endpoint: 'http://t', permission_level: 1}]\n"
        f"agents: [{{name: a, level: 1, tools: t}}]\npolicy: [{', '.join(RULES)}]"
    )
    return load_policy(file)


@settings(max_examples=40)
@given(st.lists(st.integers(0, len(RULES) - 1), min_size=1), st.integers(0, 6))
def test_a_rule_never_loosens_a_decision_and_order_does_not_matter(compiled, picks, n):
    def strictness(indexes):
        grant = Grant(compiled.tools["t"], tuple(compiled.rules[i] for i in indexes))
        policy = replace(compiled, agents={"a": replace(compiled.agents["a"], grants={"t": grant})})
        case = Case(name="n", agent="a", tool="t", arguments={"n": n}, expect="allow")
        (ran,) = asyncio.run(run_case(policy, Finder(), case))
        return ["allow", "hold", "deny"].index(ran.record.decision)

    enforced = [i for i in picks if compiled.rules[i].spec.mode != "shadow"]
    assert strictness(picks[:-1]) <= strictness(picks) == strictness(picks[::-1])
    assert strictness(picks) == strictness(enforced)
