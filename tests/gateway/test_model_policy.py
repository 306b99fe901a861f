"""Rules for model requests, and a model's kill switch."""

import asyncio

import pytest

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from tests.support.lab import eventually
from tests.support.mock_model import completion

PATH = "/v1/chat/completions"
CARD = "4111 1111 1111 1111"
POLICY = """
tools:
  - {name: web, endpoint: $TOOL/web, permission_level: 1, pii: rules}
models:
  - {name: hosted, base_url: $TOOL/v1, rate_limit: {calls_per_second: 1000}}
  - {name: own/llama, base_url: $TOOL/v1, cleared_for_pii: true}
  - {name: paced, base_url: $TOOL/v1, max_concurrency: 1}
agents:
  - {name: bot, level: 2, tools: web, models: [hosted, own/llama, paced]}
policy:
"""


def rule(condition, more="stage: model"):
    return f"  - {{rule: r, action: deny, condition: {{{condition}}}, {more}}}\n"


@pytest.fixture(autouse=True)
def _provider(tool):
    tool.answers[PATH] = lambda seen: completion(seen, "Hello")


def ask(gateway, model="hosted", text="Hi", **more):
    body = {"model": model, "messages": [{"role": "user", "content": text}], **more}
    return gateway.post(PATH, body)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("condition", "denied", "allowed"),
    [
        (
            "data_contains: credit_card",
            {"text": CARD, "model": "own/llama"},
            {"text": "a@b.example"},
        ),
        ("model: own/llama", {"model": "own/llama"}, {}),
        ("when: '!model.cleared_for_pii'", {}, {"model": "own/llama"}),
        ("when: 'has(args.n) && args.n > 1'", {"n": 2}, {"n": 1}),
    ],
)
async def test_a_rule_stops_a_prompt(embedded_lab, tool, condition, denied, allowed, stream):
    gateway = await embedded_lab.start(POLICY + rule(condition))
    refused = await ask(gateway, **denied, stream=stream)
    assert (refused.json["error"]["code"], tool.seen) == ("ERR703", [])
    record = await gateway.record(refused)
    assert (record["rule"], record["decision"], CARD in str(record)) == ("r", "deny", False)
    assert (await ask(gateway, **allowed, stream=stream)).status == 200
    assert (await gateway.call("web", {"q": CARD, "n": 2})).code == "ok"


async def test_rules_of_other_stages_and_shadow_rules_let_a_prompt_pass(embedded_lab):
    others = rule("data_contains: credit_card", "stage: tool_call").replace("rule: r", "rule: t")
    gateway = await embedded_lab.start(POLICY + others + rule("", "stage: model, mode: shadow"))
    reply = await ask(gateway, text=CARD)
    assert (reply.code, (await gateway.record(reply))["shadow"]) == ("ok", {"r": "deny"})


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (rule("tool: web"), "'tool' has no meaning at stage model"),
        (rule("model: hosted", "stage: tool_call"), "'model' has no meaning at stage tool_call"),
        (rule("model: hostd"), "did you mean 'hosted'"),
        (rule("when: model.nme == 'x'"), "did you mean 'name'"),
        (rule("").replace("deny", "require_approval"), "a hold works at tool_call alone"),
    ],
)
def test_a_rule_that_could_not_work_does_not_load(embedded_lab, written, message):
    embedded_lab.write(POLICY + written)
    with pytest.raises(PolicyError, match=message):
        load_policy(embedded_lab.policy)


async def test_check_warns_until_a_rule_covers_the_models_and_test_reaches_it(embedded_lab):
    lab, for_tools = embedded_lab, rule("data_contains: [email, credit_card]", "stage: tool_call")
    policy = POLICY + for_tools.replace("rule: r", "rule: t")
    lab.write(policy + rule("model: hosted, data_contains: [email, credit_card]"))
    status, output = await lab.command("check", "--strict", str(lab.policy))
    assert (status, "goes to the model 'own/llama', 'paced';" in output) == (1, True)

    lab.write(
        policy + rule("data_contains: [email, credit_card]") + "tests:\n"
        "  - {name: a, agent: bot, model: hosted, prompt: a@b.example, expect: deny, rule: r}\n"
        "  - {name: b, agent: bot, model: hosted, prompt: Call +44 20 7946 0958, expect: allow,\n"
        "     hidden: 7946 0958}\n"
    )
    assert (await lab.command("check", "--strict", str(lab.policy)))[0] == 0
    assert "Passed: 2, failed: 0" in (await lab.command("test", str(lab.policy)))[1]
    asked = ["--agent", "bot", "--model", "hosted", "--prompt", CARD]
    assert "r matches" in (await lab.command("explain", str(lab.policy), *asked))[1]


@pytest.mark.parametrize(
    ("for_tools", "for_models", "warns"),
    [
        ("true", "agent.name == 'other'", True),
        ("true", "model.name == 'hosted'", True),
        ("true", "has(args.tools)", True),
        ("true", "agent.name == 'bot'", False),
        ("true", "agent.level < 3 || has(args.tools)", False),
        ("agent.name == 'other'", "agent.name == 'other'", False),
    ],
)
async def test_a_model_rule_covers_only_the_prompts_that_its_when_surely_matches(
    embedded_lab, for_tools, for_models, warns
):
    policy = POLICY.replace("policy:", "  - {name: other, level: 2, tools: web}\npolicy:")
    policy += rule(f'data_contains: email, when: "{for_tools}"', "stage: tool_call")
    policy = policy.replace("rule: r", "rule: t")
    embedded_lab.write(policy + rule(f'data_contains: email, when: "{for_models}"'))
    status, output = await embedded_lab.command("check", str(embedded_lab.policy))
    assert (status, "does not judge prompts" in output) == (0, warns)


@pytest.mark.parametrize("name", ["own/llama", "own%2Fllama"])
async def test_a_disabled_model_is_refused_and_unlisted_until_it_is_enabled(lab, tool, name):
    gateway = await lab.start(POLICY)
    route = f"/admin/models/{name}"
    assert (await gateway.admin("POST", f"{route}/disable", role="auditor")).code == "ERR771"
    assert (await gateway.admin("POST", "/admin/models/web/disable")).code == "ERR772"
    disabled = (await gateway.admin("POST", f"{route}/disable", {"reason": "a leak"})).json
    assert (disabled["name"], disabled["enabled"]) == ("own/llama", False)

    await gateway.stop()
    gateway = await lab.start()
    assert ((await ask(gateway, "own/llama")).code, tool.seen) == ("ERR713", [])
    assert [one["id"] for one in (await gateway.get("/v1/models")).json["data"]] == [
        "hosted",
        "paced",
    ]
    assert (await ask(gateway)).code == "ok"
    assert (await gateway.audit(tool="model:own/llama", decision="allow"))[0]["action"] == "disable"
    await gateway.admin("POST", f"{route}/enable")
    assert (await ask(gateway, "own/llama")).code == "ok"


async def test_the_kill_switch_stops_a_request_that_waits_for_room(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    tool.answers[PATH] = tool.hang
    running = asyncio.create_task(ask(gateway, "paced"))
    await eventually(lambda: tool.seen)
    waiting = asyncio.create_task(ask(gateway, "paced"))
    await asyncio.sleep(0.2)
    status, output = await embedded_lab.operate(gateway, "models", "disable", "paced")
    assert (status, "disabled by ana" in output) == (0, True)
    tool.release.set()
    assert ((await waiting).code, len(tool.seen)) == ("ERR713", 1)
    await running
