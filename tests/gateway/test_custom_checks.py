"""A team's own checks, as a service and as a function."""

import asyncio
import json
import os
import sys
import traceback
from pathlib import Path

import pytest
from aiohttp import web

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.upstreams.custom_checks import THREADS_A_CHECK
from tests.support import team_checks
from tests.support.mock_model import completion
from tests.support.mock_tool import MockTool

EMAIL, KEY = "ines@example.com", "AKIAIOSFODNN7EXAMPLE"
CHAT = "/v1/chat/completions"
POLICY = """
tools:
  - {name: look, endpoint: $TOOL/look, permission_level: 1, service: s}
  - {name: raw, endpoint: $TOOL/look, permission_level: 1, pii: off}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
  - {name: both, permission_level: 1, steps: [{tool: look, arguments: {n: args.n}}]}
models: [{name: hosted, base_url: $TOOL/v1}]
agents:
  - {name: bot, level: 3, tools: [look, raw, pay, both], models: hosted}
  - {name: top, level: 5, tools: look, autonomy: {bad_in_a_row: 1}}
policy:
  - {rule: no_13, action: deny, condition: {tool: look, when: "has(args.n) && args.n == 13"}}
checks:
"""
STAGES = {
    "tool_call": lambda gateway, text: gateway.call("look", {"q": text}),
    "tool_result": lambda gateway, text: gateway.call("look", {"q": text}),
    "message": lambda gateway, text: gateway.post(
        "/v1/messages", {"target": "top", "payload": text}
    ),
    "model": lambda gateway, text: gateway.post(
        CHAT, {"model": "hosted", "messages": [{"role": "user", "content": text}]}
    ),
}
at_every_stage = pytest.mark.parametrize("stage", STAGES)


def service(more=""):
    return f"{POLICY}  - {{name: dlp, url: $TOOL/check, {more}}}\n"


def function(name, more=""):
    return f"{POLICY}  - {{name: dlp, function: 'tests.support.team_checks:{name}', {more}}}\n"


@pytest.fixture
def lab(embedded_lab, tool):
    tool.answers = {
        "/check": lambda seen: team_checks.plain(seen.json),
        "/look": lambda seen: seen.json,
        CHAT: lambda seen: completion(seen, "Hello"),
    }
    team_checks.asked.clear()
    return embedded_lab


def reached(tool):
    return [seen.path for seen in tool.seen if seen.path != "/check"]


@at_every_stage
@pytest.mark.parametrize("kind", [None, "plain", "asynchronous"])
async def test_a_check_sees_masked_values_and_its_denial_is_audited(lab, tool, stage, kind):
    more = f"stage: {stage}"
    gateway = await lab.start(function(kind, more) if kind else service(more))
    refused = await STAGES[stage](gateway, f"forbidden {EMAIL}")
    record = await gateway.record(refused)
    assert (refused.code, record["rule"], record["checks"]["dlp"]["decision"]) == (
        "ERR703",
        "dlp",
        "deny",
    )
    assert reached(tool) == (["/look"] if stage == "tool_result" else [])
    (asked,) = team_checks.asked
    assert (asked["stage"], asked["agent"], asked["call_id"]) == (stage, "bot", refused.id)
    assert asked["tool"] == ("look" if stage.startswith("tool") else None)
    assert "forbidden <EMAIL_" in str(asked["arguments"])
    assert EMAIL not in str(asked)
    allowed = await STAGES[stage](gateway, "fine")
    assert (await gateway.record(allowed))["checks"]["dlp"]["decision"] == "allow"
    assert allowed.code == "ok"


@at_every_stage
async def test_a_cleared_check_sees_values_but_no_secret_and_its_reason_is_masked(lab, tool, stage):
    more = f"stage: {stage}, cleared_for_pii: true, headers: {{X-Key: planted-key-of-the-check}}"
    reason = f"found {EMAIL}, asked with planted-key-of-the-check"
    tool.answers["/check"] = {"decision": "deny", "reason": reason}
    gateway = await lab.start(service(more))
    refused = await STAGES[stage](gateway, f"{EMAIL} {KEY}")
    (seen,) = tool.at("/check")
    assert (EMAIL in str(seen.json), KEY in str(seen.json)) == (True, False)
    assert seen.headers["X-Key"] == "planted-key-of-the-check"
    record = await gateway.record(refused)
    assert record["reason"].startswith("found <EMAIL_")
    assert not any(text in str(record) + refused.text for text in (EMAIL, "planted"))
    assert "found" not in refused.text


async def test_a_result_is_masked_for_a_check_even_where_masking_is_off(lab, tool):
    gateway = await lab.start(service("stage: tool_result"))
    tool.answers["/look"] = {"to": EMAIL}
    assert (await gateway.call("raw")).json == {"to": EMAIL}
    assert team_checks.asked[0]["result"]["to"].startswith("<EMAIL_")


async def test_each_event_of_a_stream_is_checked(lab, tool):
    gateway = await lab.start(service("stage: tool_result"))
    tool.answers["/look"] = tool.events(b"data: one\n\n", b"data: forbidden\n\n", b"data: two\n\n")
    reply = await gateway.post("/proxy/s/look", {}, headers={"Content-Type": "application/json"})
    assert ("data: one" in reply.text, "ERR703" in reply.text) == (True, True)
    assert "forbidden" not in reply.text
    assert "data: two" not in reply.text


@pytest.mark.parametrize("condition", ["{}", "{data_contains: email}"])
async def test_each_event_is_scanned_for_a_check_where_masking_is_off(lab, tool, condition):
    policy = service(f"stage: tool_result, condition: {condition}")
    gateway = await lab.start(policy.replace("pii: off", "pii: off, service: r"))
    events = b"data: one\n\n", f"data: forbidden {EMAIL}\n\n".encode()
    tool.answers["/look"] = tool.events(*events)
    reply = await gateway.post("/proxy/r/look", {}, headers={"Content-Type": "application/json"})
    assert ("data: one" in reply.text, "ERR703" in reply.text) == (True, True)
    assert EMAIL not in reply.text
    assert (await gateway.call("raw")).code == "ERR703"


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ("condition: {when: 'has(args.q)'}", "ERR721"),
        ("", "ERR721"),
        ("stage: tool_result", "ERR721"),
        ("mode: shadow", "ok"),
        ("stage: message", "ok"),
        ("condition: {tool: pay}", "ok"),
        ("condition: {agent: top}", "ok"),
    ],
)
async def test_a_body_sent_as_text_does_not_hide_arguments_from_a_check(lab, tool, more, code):
    gateway = await lab.start(service(more).replace("tool: look, when", "tool: pay, when"))
    tool.answers["/look"] = {}
    as_text = {"Content-Type": "text/plain"}
    reply = await gateway.post("/proxy/s/look", b'{"q": "forbidden"}', headers=as_text)
    assert (reply.code, reached(tool)) == (code, ["/look"] if code == "ok" else [])


async def test_a_function_that_cancels_itself_is_not_said_to_be_late(lab):
    gateway = await lab.start(function("cancels_itself"))
    record = await gateway.record(await gateway.call("look"))
    assert record["checks"]["dlp"]["reason"] == "it failed with CancelledError"


async def test_explain_lists_no_result_rule_or_check_for_a_model(lab):
    rule = "policy:\n  - {rule: late, action: deny, stage: tool_result, condition: {agent: bot}}"
    lab.write(service("stage: tool_result").replace("policy:", rule))
    _, output = await lab.command("explain", str(lab.policy), "--agent", "bot")
    rows = {line.split()[2]: line for line in output.splitlines()}
    assert "late, dlp" in rows["pay"]
    assert not any(name in rows["hosted"] for name in (" late", " dlp"))


async def test_a_hold_waits_for_a_person_who_is_told_why(lab, tool):
    gateway = await lab.start(service("condition: {tool: look}"))
    tool.answers["/check"] = {"decision": "hold", "reason": "an unusual hour"}
    held = await gateway.call("both", {"n": 1})
    (pending,) = await gateway.pending()
    assert (held.code, pending["rule"], reached(tool)) == ("ERR751", "dlp", [])
    assert "an unusual hour" in pending["reason"]
    await gateway.decide(held)
    tool.answers["/check"] = {"decision": "deny"}
    assert (await gateway.call("look", {"n": 1})).code == "ERR703"
    tool.answers["/check"] = {"decision": "hold"}
    assert ((await gateway.call("both", {"n": 1})).code, reached(tool)) == ("ok", ["/look"])


async def test_allow_overrides_nothing_and_changes_nothing(lab, tool):
    gateway = await lab.start(function("tampers"))
    assert (await gateway.call("look", {"n": 13})).code == "ERR703"
    assert (await gateway.call("pay")).code == "ERR751"
    assert (await gateway.call("look", {"n": 1})).json == {"n": 1}


async def test_a_check_is_asked_where_its_condition_matches(lab):
    gateway = await lab.start(service("condition: {tool: look, when: args.q.startsWith('x')}"))
    codes = [
        (await gateway.call(name, arguments)).code
        for name, arguments in (
            ("raw", {"q": "x forbidden"}),
            ("look", {"q": "forbidden"}),
            ("look", {}),
            ("look", {"q": "x forbidden"}),
        )
    ]
    assert (codes, len(team_checks.asked)) == (["ok", "ok", "ERR703", "ERR703"], 1)


async def test_a_demotion_does_not_get_past_a_check(lab, tool):
    gateway = await lab.start(service())
    tool.answers["/check"] = lambda seen: {
        "decision": "deny" if seen.json["level"] == 5 else "allow"
    }
    assert await gateway.codes(2, "look", agent="top") == ["ERR703"] * 2
    assert (await gateway.audit(agent="top", kind="call"))[-1]["level"] == 4


BAD_ANSWERS = {
    "a 500": MockTool.status(500, {"decision": "allow"}),
    "a redirect": lambda _: web.Response(status=307, headers={"Location": "/elsewhere"}),
    "a dropped connection": MockTool.drop,
    "no answer": lambda _: asyncio.sleep(2),
    "text": lambda _: web.Response(text="allow"),
    "another word": {"decision": "ALLOW"},
    "a list": [{"decision": "allow"}],
    "no decision": {"allow": True},
    "two decisions": lambda _: web.Response(text='{"decision": "deny", "decision": "allow"}'),
    "deep nesting": lambda _: web.Response(text="[" * 60_000),
    "too much": {"decision": "allow", "reason": "x" * 70_000},
}
BAD_FUNCTIONS = (
    *("raises", "exits", "exits_later", "stops", "says_nothing", "cancels_itself"),
    *("blocks_the_loop", "ignores_its_timeout", "cancels_its_task", "aborts", "interrupts"),
    "gives_half_a_character",
)


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize("failure", [*BAD_ANSWERS, *BAD_FUNCTIONS])
async def test_a_check_that_fails_refuses_the_call_unless_in_shadow_mode(lab, tool, failure, mode):
    more = f"timeout_ms: 150, mode: {mode}"
    tool.answers["/check"] = BAD_ANSWERS.get(failure)
    gateway = await lab.start(service(more) if failure in BAD_ANSWERS else function(failure, more))
    reply = await gateway.call("look")
    record = await gateway.record(reply)
    assert (record["checks"]["dlp"]["decision"], "planted" in str(record)) == ("error", False)
    if mode == "shadow":
        assert (reply.code, record["shadow"]) == ("ok", {"dlp": "deny"})
    else:
        assert (reply.code, reached(tool)) == ("ERR765", [])


@pytest.mark.parametrize("stage", ["tool_result", "message", "model"])
async def test_a_hold_where_none_is_possible_refuses_the_call(lab, tool, stage):
    gateway = await lab.start(service(f"stage: {stage}"))
    tool.answers["/check"] = {"decision": "hold"}
    assert (await STAGES[stage](gateway, "Hello")).code == "ERR765"


async def test_a_function_that_hangs_takes_a_bounded_number_of_threads(lab):
    gateway = await lab.start(function("hangs", "timeout_ms: 100, condition: {tool: look}"))
    team_checks.release.clear()
    try:
        replies = await asyncio.gather(*(gateway.call("look") for _ in range(3 * THREADS_A_CHECK)))
        assert {reply.code for reply in replies} == {"ERR765"}
        frames = sys._current_frames().values()
        stacks = ["".join(traceback.format_stack(frame)) for frame in frames]
        assert sum(", in hangs\n" in stack for stack in stacks) == THREADS_A_CHECK
        assert (await gateway.call("raw", {"text": "x " * 50_000})).code == "ok"
    finally:
        team_checks.release.set()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (POLICY + "  - {name: dlp}", "a 'url' or a 'function'"),
        (service("function: 'a:b'"), "a 'url' or a 'function'"),
        (service().replace("name: dlp", "name: no_13"), "a rule is also called"),
        (
            service().replace("/check", "/{q}").replace("url: $TOOL/{q}", "url: '$TOOL/{q}'"),
            "no {argument}",
        ),
        (service("condition: {tool: lok}"), "did you mean 'look'"),
        (service("stage: message, condition: {tool: look}"), "no meaning at stage message"),
        (function("absent"), "cannot import"),
        (function("NOT_CALLABLE"), "is not a function"),
        (function("plain").replace(":plain", ".plain"), "package.module:name"),
    ],
)
def test_a_check_that_could_not_work_does_not_load(lab, policy, message):
    lab.write(policy)
    for resolve in (True, False):
        with pytest.raises(PolicyError, match=message):
            load_policy(lab.policy, resolve=resolve)


async def test_explain_asks_the_check_and_a_test_may_answer_for_it(lab, tool):
    cases = [
        {"name": "asked", "arguments": {"q": "forbidden"}, "expect": "deny", "rule": "dlp"},
        {"name": "given", "checks": {"dlp": "Hold"}, "expect": "hold"},
    ]
    cases = [case | {"agent": "bot", "tool": "look"} for case in cases]
    lab.write(service("headers: {X-Key: '${env:DLP_KEY}'}") + f"tests: {json.dumps(cases)}")
    assert (await lab.command("check", str(lab.policy)))[0] == 0
    _, output = await lab.command("explain", str(lab.policy), "--case", "asked", DLP_KEY="k-1")
    assert f"deny custom_checks dlp says deny {lab.policy}:14" in " ".join(output.split())
    assert "Passed: 2, failed: 0" in (await lab.command("test", str(lab.policy), DLP_KEY="k-1"))[1]
    assert [seen.headers["X-Key"] for seen in tool.seen] == ["k-1", "k-1"]


async def test_simulate_reuses_an_unchanged_checks_answers_and_guesses_no_others(lab, tool):
    gateway = await lab.start(service())
    for text in ("fine", "forbidden"):
        await gateway.call("look", {"q": text})
    for policy, counts in ((service(), (2, 0)), (service("cleared_for_pii: true"), (0, 2))):
        lab.write(policy, candidate := lab.folder / "candidate.yaml")
        found = json.loads((await lab.command("simulate", str(candidate), "--json"))[1])
        assert (found["unchanged"], sum(g["calls"] for g in found["cannot_judge"])) == counts
    assert len(tool.at("/check")) == 2


async def test_the_example_passes_its_own_tests(lab):
    folder = str(Path(__file__).parents[2] / "examples/checks")
    path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    status, output = await lab.command("test", "--strict", folder, PYTHONPATH=path)
    assert (status, "Passed: 3, failed: 0" in output) == (0, True)
