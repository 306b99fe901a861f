import json
import textwrap
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from maf_gateway.cli import app
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.editor_schema import editor_schema

ROOT = Path(__file__).parents[2]
STARTERS = sorted(path for path in (ROOT / "policies").iterdir() if path.is_dir())

POLICY = """\
tools:
  - name: lookup
    endpoint: http://crm.test/${env:NOT_SET}/{id}
    method: GET
    permission_level: 3
    input_schema: {id: string}
    output_schema: {plan: optional_string}
    rate_limit: {calls_per_minute: 2}
    external: false
  - name: refund
    endpoint: http://bank.test/refund
    permission_level: 4
    input_schema: {amount: integer}
    impact: args.amount
    approval_threshold: 100
    approvers: [ana, li]
    approvals_required: 2
    external: false
  - name: settle
    permission_level: 4
    input_schema: {id: string}
    steps:
      - {id: found, tool: lookup, arguments: {id: args.id}}
      - {tool: refund, arguments: {amount: steps.found.owed}}
agents:
  - {name: clerk, level: 2, tools: [lookup]}
  - {name: boss, level: 4, tools: [lookup, refund, settle]}
policy:
  - {rule: no_13, action: deny, condition: {tool: refund, when: args.amount == 13}}
  - rule: no_vips
    stage: tool_result
    action: deny
    condition: {tool: lookup, when: "has(result.plan) && result.plan == 'vip'"}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments, policy=POLICY, tests=None):
        Path("p").mkdir(exist_ok=True)
        Path("p/main.yaml").write_text(textwrap.dedent(policy))
        if tests:
            Path("p/tests.yaml").write_text("tests:\n" + "".join(f"- {case}\n" for case in tests))
        return invoke(command, "p", *arguments)

    return run


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    error = result.exception
    return result.exit_code, result.output + (
        "" if isinstance(error, SystemExit) else str(error or "")
    )


def case(rest, agent="boss"):
    return f"{{name: n, agent: {agent}, {rest}}}"


LOOKUP = "tool: lookup, arguments: {id: '7'}"


@pytest.mark.parametrize("folder", STARTERS, ids=lambda path: path.name)
def test_each_starter_is_free_of_warnings_and_its_tests_reach_every_rule(folder):
    for command in ("check", "test"):
        status, output = invoke(command, "--strict", folder)
        assert status == 0, output


def test_cases_are_decided_with_the_gateways_state_and_each_starts_afresh(run):
    tests = [
        case(f"earlier: {{{LOOKUP}, times: 2}}, {LOOKUP}, expect: err741"),
        case(f"{LOOKUP}, expect: Allow"),
        case("earlier: {tool: refund, arguments: {amount: 60}}, tool: refund, arguments: {amount: 60}, expect: hold"),  # noqa: E501
        case("tool: refund, arguments: {amount: 500}, approved: true, expect: allow"),
        case(f"earlier: {{tool: made_up, expect: ERR711}}, {LOOKUP}, expect: ERR712"),
        case("tool: settle, arguments: {id: a}, results: {lookup: {owed: 500}}, expect: hold"),
        case("tool: settle, arguments: {id: a}, results: {lookup: {owed: 500}}, approved: true, expect: allow"),  # noqa: E501
        case(f"{LOOKUP}, result: {{plan: vip}}, expect: deny, rule: no_vips"),
        case("target: clerk, payload: ana@example.com, expect: allow, hidden: ana@example.com"),
    ]  # fmt: skip
    status, output = run("test", tests=tests)
    assert (status, output.splitlines()) == (
        0,
        [
            "p/main.yaml:29: warning: no case reaches the rule 'no_13'",
            "Passed: 9, failed: 0, rules reached: 1 of 2",
        ],
    )
    assert run("test", "--strict")[0] == 1


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("tool: refund, arguments: {amount: 13}, expect: allow", "ERR703 (the rule 'no_13')"),
        ("tool: refund, arguments: {amount: 1}, expect: deny", "expected deny, got allow"),
        ("tool: refund, arguments: {amont: 13}, expect: deny", "got ERR722"),
        (f"{LOOKUP}, result: {{plan: 1}}, expect: allow", "got ERR724"),
        ("tool: refnd, expect: deny", "did you mean 'refund'"),
        ("tool: refund, expect: denied", "write allow, hold, deny"),
        ("tool: refund, expected: deny", "did you mean 'expect'"),
        ("expect: deny", "give a 'tool'"),
        ("tool: refund, arguments: {amount: 500}, expect: hold, rule: no_13", "did not match"),
        (f"earlier: {{tool: refund, arguments: {{amount: 500}}}}, {LOOKUP}, expect: allow", "earlier call 1"),  # noqa: E501
        (f"{LOOKUP}, result: {{e: a@b.example}}, expect: allow, hidden: a@b.example", "not hidden"),
        (f"{LOOKUP}, result: {{}}, expect: allow, hidden: a@b.example", "nothing could hide it"),
    ],
)  # fmt: skip
def test_a_case_that_is_wrong_or_proves_nothing_fails_at_its_line(run, written, message):
    status, output = run("test", tests=[case(f"{LOOKUP}, expect: allow"), case(written)])
    assert status == 1
    assert output.startswith("p/tests.yaml:3: ")
    assert message in output


def test_tests_may_be_outside_the_policy_and_never_change_or_stop_it(run):
    assert "There are no tests" in run("test")[1]
    Path("more.yaml").write_text(f"tests: [{case(f'{LOOKUP}, expect: allow')}]")
    assert "Passed: 1," in run("test", "more.yaml")[1]
    version = load_policy(Path("p"), resolve=False).version
    assert run("check", tests=["{broken: true}"])[0] == 1
    assert load_policy(Path("p"), resolve=False).version == version


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "words", "written"),
    [
        ("boss", "refund", {"amount": 13}, "deny rules no_13 matches", "rule: no_13"),
        (
            "boss",
            "refund",
            {"amount": 100},
            "hold approval the impact is not",
            "approval_threshold",
        ),
        ("boss", "refund", {}, "deny input_schema", "input_schema: {amount"),
        ("boss", "lookup", {"id": ".."}, "deny build_request", "endpoint: http://crm"),
        ("clerk", "refund", {}, "deny granted", "name: clerk"),
        ("clerk", "lookup", {"id": "7"}, "pass mask_result clerk gets", "name: clerk"),
    ],
)
def test_explain_ends_at_the_line_that_decided(run, agent, tool, arguments, words, written):
    policy = POLICY.replace("has(result.plan)", "result != null")
    asked = ["--agent", agent, "--tool", tool, "--arguments", json.dumps(arguments)]
    last = run("explain", *asked, policy=policy)[1].split("\n\n")[0].splitlines()[-1]
    assert " ".join(last.split()).startswith(words)
    assert written in policy.splitlines()[int(last.rpartition("p/main.yaml:")[2]) - 1]


def test_explain_follows_a_skill_to_the_step_that_stopped_it(run):
    tests = [case("tool: settle, arguments: {id: a}, results: {lookup: {owed: 13}}, expect: deny")]
    output = " ".join(run("explain", "--case", "n", tests=tests)[1].split())
    assert "pass granted skill step lookup: boss has it p/main.yaml:27" in output
    assert "deny rules skill step refund: no_13 matches p/main.yaml:29" in output


def test_the_table_says_who_may_do_what(run):
    rows = [" ".join(line.split()) for line in run("explain")[1].splitlines()]
    assert "clerk L2 lookup read runs masked no_vips p/main.yaml:26" in rows
    assert "boss L4 refund mutating held from impact 100 clear no_13 p/main.yaml:27" in rows
    assert len(rows) == 5
    assert len(run("explain", "--tool", "refund")[1].splitlines()) == 2
    assert "did you mean 'clerk'" in run("explain", "--agent", "clark")[1]


RISKY = """\
tools:
  - {name: people, endpoint: "http://t", permission_level: 3, external: false}
  - {name: post, endpoint: "http://t", permission_level: 1}
  - {name: drop, endpoint: "http://t", permission_level: 5, external: false, %s}
agents:
  - {name: a, level: %s, tools: [people, post, drop]}
  - {name: b, level: 1, tools: [people]}
policy: [%s]
pii: {ner: {en: en_core_web_sm}}
"""


def rule(condition, more=""):
    return f"{{rule: r, action: deny, condition: {{{condition}}}, {more}}}"


@pytest.mark.parametrize(
    ("tool", "level", "rules", "warned"),
    [
        ("", 2, "", []),
        ("", 3, "", ["6: warning: 'a' can read personal data from 'people' and pass it to"]),
        ("", 3, rule("data_contains: email, tool_invokes_network: true"), []),
        ("", 3, rule("data_contains: email", "mode: shadow"), ["can read personal data"]),
        ("pii_types: phone", 2, rule("data_contains: email"), ["cannot see 'email' in calls of"]),
        ("", 2, rule("data_contains: date_of_birth"), ["cannot see 'date_of_birth'"]),
        ("", 3, rule("data_contains: email, tool: people"), ["can read personal data"]),
        ("", 5, rule("data_contains: email"), ["4: warning: 'a' (L5) can run 'drop'"]),
        ("approval: always", 5, rule("data_contains: email"), []),
        ("rollback: {tool: drop}", 5, rule("data_contains: email"), []),
        ("", 2, rule("agent: b, tool: drop"), ["8: warning: the rule 'r' can never match"]),
        ("", 2, rule("agent: b, level: 2", "stage: message"), ["can never match"]),
        ("", 2, rule("tool: people, tool_effect: mutating"), ["can never match"]),
        ("", 2, rule("when: \"args.n > 1 && agent.name == 'c'\""), ["'when' is false"]),
        ("", 2, rule("when: \"has(args.n) && agent.name == 'b'\""), []),
    ],
)
def test_check_warns_of_each_risk_and_is_quiet_once_it_is_met(run, tool, level, rules, warned):
    status, output = run("check", "--strict", policy=RISKY % (tool, level, rules))
    warnings = [line for line in output.splitlines() if "warning" in line]
    assert (status, len(warnings)) == (len(warned), len(warned)), output
    assert all(words in line for words, line in zip(warned, warnings, strict=True))


def test_the_editors_schema_is_in_step_with_the_format():
    kept = json.loads((ROOT / "policies/policy.schema.json").read_text())
    assert kept == editor_schema(), "run: maf-gateway schema > policies/policy.schema.json"


def test_the_editors_schema_takes_what_check_takes_and_flags_slips():
    validator = jsonschema_rs.validator_for(editor_schema())
    files = [*ROOT.glob("policies/*/*.yaml"), *ROOT.glob("*/*/demo/*.yaml")]
    for text in (POLICY, *(file.read_text() for file in files)):
        assert [error.message for error in validator.iter_errors(YAML(typ="safe").load(text))] == []
    for old, new in [("level: 2", "level: 6"), ("method: GET", "method: GIT"), ("impact", "impct")]:
        assert not validator.is_valid(YAML().load(POLICY.replace(old, new)))


def test_a_case_that_gives_no_result_still_meets_the_result_rules(run):
    policy = POLICY.replace("has(result.plan) && result.plan == 'vip'", "!has(result.public)")
    status, output = run("test", policy=policy, tests=[case(f"{LOOKUP}, expect: allow")])
    assert status == 1
    assert "expected allow, got deny, ERR703 (the rule 'no_vips')" in output


def test_explain_and_test_say_that_a_rule_failed_for_want_of_a_result(run):
    policy = POLICY.replace("has(result.plan) && ", "")
    tests = [case(f"{LOOKUP}, expect: allow")]
    for command in (["test"], ["explain", "--case", "n"]):
        _, output = run(*command, policy=policy, tests=tests)
        assert "no result was given, so pass --result" in output


CAUSES = """\
tools:
  - name: before
    endpoint: http://t/before
    permission_level: 1
    enabled: false
  - {name: change, endpoint: "http://t", permission_level: 2, snapshot: {tool: before}}
  - name: look
    endpoint: http://t/look
    permission_level: 1
    rate_limit: {calls_per_minute: 9}
    total_rate_limit: {calls_per_minute: 1}
  - {name: pay, endpoint: "http://t", permission_level: 4}
  - {name: settle, permission_level: 4, steps: [{tool: pay}]}
agents:
  - {name: clerk, level: 2, tools: [change, look, pay, settle]}
"""


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("tool: change", "deny enabled snapshot before: It is disabled"),
        ("tool: change", "p/main.yaml:5 deny snapshot the snapshot failed"),
        ("earlier: {tool: look}, tool: look", "Try again later. p/main.yaml:11 Decision: deny"),
        ("tool: settle", "hold approval skill step pay: an L2 agent needs approval"),
    ],
)
def test_explain_names_the_real_cause(run, call, cause):
    tests = [case(f"{call}, expect: deny", "clerk")]
    assert cause in " ".join(run("explain", "--case", "n", policy=CAUSES, tests=tests)[1].split())


def test_the_table_follows_a_call_into_its_steps_and_snapshot(run):
    rows = [line.split()[2:] for line in run("explain", policy=CAUSES)[1].splitlines()[1:]]
    calls = {row[0]: row[2] for row in rows}
    assert calls == {"change": "switched", "look": "runs", "pay": "held", "settle": "held"}


@pytest.mark.parametrize(
    ("agent", "task", "warned"),
    [
        ("max_calls_per_task: 2", "", "'clerk' can escape max_calls_per_task by naming no task"),
        ("max_tokens_per_task: 2", "", "'clerk' can escape max_tokens_per_task"),
        ("description: d", "task: {max_calls: 2}", "'clerk' can escape task.max_calls"),
    ],
)
def test_check_warns_of_a_budget_that_no_task_binds(run, agent, task, warned):
    policy = (
        CAUSES.replace("name: clerk,", f"name: clerk, {agent},")
        + task
        + "\npii: {ner: {en: en_core_web_sm}}"
    )
    status, output = run("check", "--strict", policy=policy)
    assert (status, warned in output, "require_task_token: true" in output) == (1, True, True)
    bound = policy.replace("name: clerk,", "name: clerk, require_task_token: true,")
    assert run("check", "--strict", policy=bound)[0] == 0


def test_each_approved_call_of_a_case_runs_also_with_after_approval_run(run):
    limited = "after_approval: run\n    rate_limit: {calls_per_hour: 2}\n    impact:"
    call = "tool: refund, arguments: {amount: 500}, approved: true"
    cases = [
        f"{{name: n{n}, agent: boss, earlier: [{{{call}, times: {n}}}], {call}, expect: {code}}}"
        for n, code in ((1, "allow"), (2, "ERR741"))
    ]
    status, output = run("test", policy=POLICY.replace("impact:", limited), tests=cases)
    assert status == 0, output
