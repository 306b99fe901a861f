"""Groups and patterns of tools and agents."""

# ruff: noqa: E501

import asyncio
import json
import logging
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from maf import ConfigError, load_agents
from maf_gateway.cli import app
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.policy.grant_table import LEDGER_KEY
from tests.support.lab import eventually

TOOLS = """\
tools:
  - {name: crm_get, endpoint: $TOOL/get, permission_level: 1, trusted_fields: id}
  - {name: crm_list, endpoint: $TOOL/list, permission_level: 1}
  - {name: crm_note, endpoint: $TOOL/note, permission_level: 2}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4, input_schema: {to: string}} #PAY
  - {name: hr_get, endpoint: "http://hr.test/", permission_level: 1, domain: hr}
tool_groups:
  - {name: crm, tools: [crm_*]}
  - {name: reads, tools: [group:crm], effect: read}
"""
AGENTS = """\
agent_groups:
  - name: support
    defines: [support_de, support_fr]
    level: 2
    tools: [group:crm]
    per_user: {max_calls_per_day: 5}
  - name: everyone
    agents: [group:support, "*_bot"]
    level: 1
    tools: [group: reads]
    max_calls_per_task: 3
    per_user: {max_tokens_per_day: 9}
agents:
  - {name: audit_bot}
  - {name: lead, groups: support, level: 5, tools: pay, max_calls_per_task: 50}
policy:
  - {rule: no_lists, action: deny, condition: {agent: group:support, tool: "*_list"}}
"""
IMPORTED = "tools: [{name: crm_delete_all, endpoint: 'http://crm.test/', permission_level: 4}]"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(old="", new="", name="p", url="http://crm.test"):
        assert old in TOOLS + AGENTS
        Path(name).mkdir(exist_ok=True)
        for file, text in (("tools", TOOLS), ("agents", AGENTS)):
            Path(name, f"{file}.yaml").write_text(text.replace(old, new).replace("$TOOL", url))
        return Path(name)

    return write


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    logging.disable(logging.NOTSET)
    return result.exit_code, re.sub(" +", " ", result.output)


def test_an_agent_gets_its_own_settings_and_then_those_of_its_innermost_group(folder):
    agents = load_policy(folder(), resolve=False).agents
    found = {n: (a.level, a.spec.max_calls_per_task, set(a.grants)) for n, a in agents.items()}
    reads = {"crm_get", "crm_list"}
    assert found == {
        "audit_bot": (1, 3, reads),
        "lead": (5, 50, {*reads, "crm_note", "pay"}),
        "support_de": (2, 3, {*reads, "crm_note"}),
        "support_fr": (2, 3, {*reads, "crm_note"}),
    }
    budgets = agents["support_de"].spec.per_user
    assert (budgets.max_calls_per_day, budgets.max_tokens_per_day) == (5, 9)
    assert agents["audit_bot"].spec.per_user.max_calls_per_day is None


TRUST = ", trusted_arguments: {to: {results_of: %s}}}"
RESTORE = ", restore: {from: %s, same: []}}"
ERRORS = [
    ("[crm_*]", "[cmr_*]", "tools.yaml:8: the pattern 'cmr_*' matches no tool; did you mean 'crm_*'"),
    ("[crm_*]", "[CRM_*]", "tools.yaml:8: the pattern 'CRM_*' matches no tool; did you mean 'crm_*'"),
    ("[crm_*]", "[crm_?et]", "tools.yaml:8: 'tools': a name has"),
    ("[crm_*]", "[crm_*], except: crm_nte", "tools.yaml:8: unknown tool 'crm_nte'; did you mean"),
    ("[crm_*]", "[crm_*, group:reads]", "tools.yaml:8: groups form a cycle: crm -> reads -> crm"),
    ("effect: read", "effect: mutating", "tools.yaml:9: 'except' or 'effect' leaves no tool"),
    ('"*_list"', '["*_list", "*_lst"]', "agents.yaml:17: the pattern '*_lst' matches no tool"),
    ('"*_list"', "*_list", "put a pattern that starts with * in quotes"),
    ("agent: group:support", "agent: group:suport", "agents.yaml:17: unknown agent group 'suport'"),
    ("agent: group:support", "agent: support", "17: unknown agent 'support'; did you mean 'group:s"),
    ("groups: support", "groups: suport", "agents.yaml:15: unknown agent group 'suport'; did you"),
    ('"*_bot"]', '"*_bot", leed]', "agents.yaml:8: unknown agent 'leed'; did you mean 'lead'"),
    ("support_fr]", "lead]", "agents.yaml:3: 'lead' is also defined at p/agents.yaml:15"),
    ("level: 2\n", "level: 2\n    except: lead\n", "agents.yaml:5: this leaves out 'lead'"),
    ("level: 2\n", "level: 2\n    agents: group:everyone\n", "agents.yaml:2: groups form a cycle"),
    ("    level: 1\n", "", "agents.yaml:13: 'level' is required; add it to 'audit_bot', or to one"),
    ("    level: 1\n", "    levle: 1\n", "agents.yaml:9: unknown key 'levle'; did you mean 'level'"),
    ("agents:\n", "  - {name: idle}\nagents:\n", "agents.yaml:13: the group 'idle' has no agent"),
    ("[group:support,", "[support_*,", "agents.yaml:9: 'support_de' gets a different 'level' from the group 'everyone' than from 'support' at p/agents.yaml:4"),
    ("[group: reads]", "[crm_*]", "agents.yaml:10: 'audit_bot' is L1, which may be granted reads alone, and 'crm_note' is stateful; raise the agent's level, or narrow 'crm_*'"),
    ("[group:crm]\n", "['*_get']\n", "agents.yaml:5: 'hr_get' is in the domain 'hr'"),
    ("} #PAY", ", requires: pa*}", "tools.yaml:5: 'pa*' selects no other tool"),
    ("} #PAY", TRUST % "crm_l*", "tools.yaml:5: 'crm_l*' selects no tool with trusted_fields"),
    ("} #PAY", RESTORE % "crm_n*", "tools.yaml:5: 'crm_n*' selects no read"),
    ("} #PAY", RESTORE % "'*_get'", "tools.yaml:5: this selects 'hr_get', which reads from another"),
    ("support_fr]", "support_*]", "agents.yaml:3: 'defines': a name has no *"),
    (", tools: [crm_*]", "", "tools.yaml:8: the group 'crm' lists no 'tools'"),
]  # fmt: skip


@pytest.mark.parametrize(("old", "new", "expected"), ERRORS)
def test_each_slip_gets_one_error_with_its_line(folder, old, new, expected):
    with pytest.raises(PolicyError) as raised:
        load_policy(folder(old, new), resolve=False)
    (error,) = raised.value.errors
    assert expected in str(error)


def test_a_tools_own_lists_select_what_can_serve_in_them(folder):
    lists = ", requires: [crm_get, group:reads]" + (TRUST % "group:crm")[:-1]
    policy = load_policy(folder("} #PAY", lists + RESTORE % "crm_*"), resolve=False)
    pay = policy.tools["pay"]
    assert pay.spec.requires == policy.prerequisites == ["crm_get", "crm_list"]
    assert pay.trusted_arguments[0].sources == {"", "crm_get"}
    assert [source.read_tool for source in pay.restore.sources] == ["crm_get", "crm_list"]


def test_a_compiled_policy_expands_entries_that_come_from_outside_it(folder):
    policy = load_policy(folder(), resolve=False)
    assert policy.expand_tools(["group:reads", "p*y", "pay"]) == {"crm_get", "crm_list", "pay"}
    for entry in ("", "crm_[gl]*", "group:support", "x*", "reads", "*" * 129, "*a" * 60, "pay\n"):
        with pytest.raises(ValueError, match=r"a name has|unknown tool|matches no tool"):
            policy.expand_tools(["pay", entry])


def test_check_warns_of_a_rule_that_covers_less_than_it_seems_to(folder):
    assert "no_lists" not in invoke("check", folder())[1]
    warned = invoke("check", folder("hr_get", "HR-List"))[1]
    assert "agents.yaml:17: warning: the rule 'no_lists' misses 'HR-List'" in warned
    warned = invoke("check", folder("audit_bot}", "audit_bot}\n  - {name: X_BOT, level: 1}"))[1]
    assert "X_BOT" not in warned
    in_cel = "when: \"tool.name in ['pay', 'crm_*']\""
    assert "plain text in CEL" in invoke("check", folder('tool: "*_list"', in_cel))[1]


def test_explain_shows_where_each_grant_came_from(folder):
    table = invoke("explain", folder())[1]
    assert "p/agents.yaml:10 group:everyone > group:reads > group:crm > crm_*\n" in table
    assert re.search(r"lead L5 pay .* p/agents.yaml:15\n", table)
    trace = invoke("explain", "p", "--agent", "support_de", "--tool", "crm_get")[1]
    assert "support_de is L2 p/agents.yaml:4\n" in trace
    assert (
        "has it, through group:support > group:crm > crm_*; also group:everyone > group:reads > "
        "group:crm > crm_* at p/agents.yaml:10 p/agents.yaml:5\n"
    ) in trace


def test_simulate_compares_two_policies_with_no_traffic(folder):
    status, shown = invoke("simulate", folder(), "--against", folder(name="old"), "--strict")
    assert (status, "Newly granted: 0\nNo longer granted: 0" in shown) == (0, True)
    folder("groups: support,", "tools: [crm_list, pay],")
    Path("p/agents.yaml").write_text(Path("p/agents.yaml").read_text().replace(" tools: pay,", ""))
    status, shown = invoke("simulate", "p", "--against", "old", "--strict")
    assert status == 1
    assert "No longer granted: 2\n crm_get was through group:support > group:crm and" in shown
    assert "a rule: 1\n crm_list the rule 'no_lists', on group:support, *_list p/agents" in shown


async def test_a_gateway_enforces_groups_and_simulate_shows_what_an_import_would_add(
    embedded_lab, folder
):
    lab = embedded_lab
    gateway = await lab.start(TOOLS + AGENTS)
    for agent, tool, code in [
        ("support_de", "crm_note", "ok"),
        ("support_de", "crm_list", "ERR703"),
        ("audit_bot", "crm_list", "ok"),
        ("audit_bot", "crm_note", "ERR702"),
    ]:
        assert (await gateway.call(tool, {}, agent=agent)).code == code
    await eventually(lambda: gateway.gateway.env.ledger.get(LEDGER_KEY))
    candidate = folder(url=lab.tool.url).absolute()
    (candidate / "imported.yaml").write_text(IMPORTED)
    status, shown = await asyncio.to_thread(
        invoke, "simulate", candidate, "--state", lab.stores.state, "--json", "--strict"
    )
    found = json.loads(shown)
    assert (status, found["unchanged"], found["grants"]["no_longer_granted"]) == (1, 4, [])
    assert found["grants"]["newly_granted"] == [
        {
            "tool": "crm_delete_all",
            "cause": "mutating, through group:support > group:crm > crm_*",
            "at": f"{candidate}/agents.yaml:5",
            "by_pattern": True,
            "agents": ["lead", "support_de", "support_fr"],
        }
    ]


def test_with_no_earlier_grants_simulate_lists_what_patterns_grant_and_nobody_called(folder):
    Path("export").touch()
    shown = invoke("simulate", folder(), "export")[1]
    assert "and never called: 11\n" in shown
    assert "pay" not in shown


def test_the_kernel_shares_the_file(folder):
    keys = "level: 2\n    model: small\n    delegates: group:everyone\n"
    agents = load_agents(path := folder("level: 2\n", keys))
    assert load_policy(path, resolve=False).agents.keys() == {*agents, "audit_bot"}
    assert set(agents["lead"]._profile.delegates) == {"ask_support_de", "ask_support_fr"}
    granted = [{"name": n, "description": "", "input_schema": {}} for n in ("crm_get", "pay", "x")]

    def shown(agent):
        names = (one["function"]["name"] for one in agent._profile.tool_definitions(granted))
        return [name for name in names if not name.startswith("ask_")]

    assert shown(agents["lead"]) == ["crm_get", "pay", "x"]
    own = "audit_bot}\n  - {name: own, model: small, level: 4, tools: [crm_*, pay]}"
    assert shown(load_agents(folder("audit_bot}", own))["own"]) == ["crm_get", "pay"]
    rivals = "  - {name: a, agents: lead, model: x}\n  - {name: b, agents: l*, model: y}\nagents:\n"
    for old, new, words in [
        ("agents:\n", rivals, "agents.yaml:14: 'lead' gets a different 'model'"),
        ("groups: support", "groups: suport", "agents.yaml:15: no agent group is called"),
        ("level: 2\n", "agents: group:everyone\n", "agents.yaml:2: groups form a cycle"),
        ("level: 2\n", "modle: x\n", "agents.yaml:2: unknown key 'modle'; did you mean"),
    ]:
        with pytest.raises(ConfigError, match=words):
            load_agents(folder(old, new))


async def test_agents_with_one_grant_have_a_rate_limit_each(embedded_lab):
    gateway = await embedded_lab.start("""
    tools: [{name: t, endpoint: $TOOL/t, permission_level: 1, rate_limit: {calls_per_hour: 1}}]
    agents: [{name: a, level: 1, tools: t}, {name: b, level: 1, tools: t}]
    """)
    for agent in "ab":
        assert await gateway.codes(2, "t", {}, agent=agent) == ["ok", "ERR741"]
