"""`learn`: what it narrows, what it leaves alone, and what it prints."""

import json
import shutil
import textwrap
from datetime import timedelta
from pathlib import Path

import pytest

from maf_gateway.audit.reading import count_links
from maf_gateway.audit.record import PiiFinding, truncated
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.cases import read_cases
from maf_gateway.policy.tooling.learning.draft import as_one_file
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.source_map import SourceMap
from maf_gateway.policy.tooling.testing import run_cases
from tests.support.learning import START, learn, learn_in_place, record, stream

ROOT = Path(__file__).parents[2]
EMAIL, PHONE = "<EMAIL_0123456789>", "<PHONE_0123456789>"


@pytest.fixture
def written(tmp_path):
    def write(text):
        (file := tmp_path / "policy.yaml").write_text(textwrap.dedent(text))
        return file

    return write


def one_tool(more="", **keys):
    tool = {"name": "t", "endpoint": "http://t.test/t", "permission_level": 2} | keys
    return f"tools: [{json.dumps(tool)}]\nagents: [{{name: bot, level: 4, tools: t}}]\n{more}"


def calls(arguments, count=30, **fields):
    return [record("t", arguments(n), second=n, **fields) for n in range(count)]


def schema_of(policy):
    return policy.tools["t"].input_schema and policy.tools["t"].input_schema.document


BANK = """\
# Our bank's tools.
tools:
  - name: payees # the saved ones
    endpoint: $TOOL/payees
    permission_level: 3
    trusted_fields: ["payees[].iban"]

  - name: pay
    endpoint: $TOOL/pay
    permission_level: 4
    input_schema: # in euros
      to: string
      amount: float
      currency: string
      note: optional_string # for the payee
      urgent: optional_boolean
    impact: args.amount
    approval_threshold: 5000
    rate_limit: {calls_per_day: 900} # agreed with risk

  - {name: close_account, endpoint: $TOOL/close, permission_level: 4}

agents:
  - name: bot
    level: 4
    tools:
      - payees
      - close_account # for emergencies
      - pay
  - {name: idle, level: 4, tools: [pay]}

policy:
  - {rule: no_gold, action: deny, condition: {tool: pay, when: "args.currency == 'XAU'"}}
"""
LEARNT = """\
# Our bank's tools.
tools:
  - name: payees # the saved ones
    endpoint: $TOOL/payees
    permission_level: 3
    trusted_fields: ["payees[].iban"]
    # learnt: None of 20 calls gave any other argument.
    input_schema: {type: object, properties: {}, additionalProperties: false}
    # learnt: 20 of 20 values were wholly of type iban, in 20 results.
    pii_fields: {"payees[].iban": iban}
    # learnt: Of 20 calls, one agent made at most 20 in any minute.
    rate_limit: {calls_per_minute: 50}

  - name: pay
    endpoint: $TOOL/pay
    permission_level: 4
    # in euros
    # for the payee
    # learnt: None of 21 calls gave urgent.
    # learnt: amount, in 21 calls: never negative; never above 10,000.
    # learnt: currency, in 21 calls: just these values, each at least 10 times.
    # learnt: note, in 21 calls: at most 14 characters.
    input_schema:
      type: object
      properties:
        to: {type: string}
        amount: {type: number, minimum: 0, maximum: 20000}
        currency: {type: string, enum: [EUR, GBP]}
        note: {type: [string, "null"], maxLength: 100}
      required: [to, amount, currency]
      additionalProperties: false
    impact: args.amount
    approval_threshold: 5000
    # learnt: Of 21 calls, one agent made at most 21 in any minute.
    rate_limit: {calls_per_day: 900, calls_per_minute: 50} # agreed with risk
    # learnt: to came from payees (11) or the request (10) in all 21 calls, in 20 tasks.
    trusted_arguments: [to]

  - {name: close_account, endpoint: $TOOL/close, permission_level: 4}

agents:
  - name: bot
    level: 4
    # learnt: In 41 calls, bot never used close_account.
    # learnt: Used: payees (20), pay (21).
    tools:
      - payees
      # for emergencies
      - pay
  - {name: idle, level: 4, tools: [pay]}

policy:
  - {rule: no_gold, action: deny, condition: {tool: pay, when: "args.currency == 'XAU'"}}
"""


async def test_observe_learn_simulate_and_enforce(lab):
    saved, asked = "DE89370400440532013000", "GB29NWBK60161331926819"
    lab.tool.answers = {"/payees": {"payees": [{"iban": saved}]}}
    gateway = await lab.start(BANK)

    async def task(name):
        opening = {"agents": ["bot"], "task_id": name, "request": f"Pay {asked}."}
        await gateway.post("/v1/tasks", opening, token=gateway.operator("orchestrator"))
        await gateway.call("payees", {}, token=(token := gateway.token("bot", name)))
        return token

    for n in range(20):
        to, currency = ((saved, "EUR"), (asked, "GBP"))[n % 2]
        payment = {"to": to, "amount": 10 + n, "currency": currency, "note": f"\n- ]' || {n}: #"}
        token = await task(f"t{n}")
        assert (await gateway.call("pay", payment, token=token)).code == "ok"
    large = payment | {"to": saved, "amount": 7000, "currency": "EUR"}
    await gateway.decide(await gateway.call("pay", large, token=token, key="approved"))
    assert (await gateway.call("pay", large, token=token, key="approved")).code == "ok"
    odd = {"to": "eve", "amount": 900_000, "currency": "CHF", "urgent": True}
    assert (await gateway.call("pay", odd | {"currency": "XAU"}, token=token)).code == "ERR703"
    await gateway.decide(await gateway.call("pay", odd, token=token), "reject")
    assert (await gateway.call("close_account", {}, token=token)).code == "ERR751"

    records, candidate = await gateway.audit(), lab.folder / "candidate"
    assert await count_links(gateway.gateway.env.stores.ledger.backend) == len(records)
    status, said = await lab.command("learn", str(lab.policy.parent), "--output", str(candidate))
    assert (status, said.splitlines()) == (
        0,
        [
            "Not narrowed: agents.idle: the audit has no allowed call by this agent.",
            f"7 changes, from 41 calls in {len(records)} records.",
        ],
    )
    assert (candidate / "main.yaml").read_text() == LEARNT.replace("$TOOL", lab.tool.url)

    found = await compare(load_policy(candidate), stream(records), None)
    assert found.newly_allowed == found.newly_held == found.cannot_judge == []
    assert [(group.was, group.calls) for group in found.newly_denied] == [("hold", 1)] * 2

    await gateway.stop()
    gateway = await lab.start(LEARNT)
    token = await task("later")
    tries = [{}, {"to": "eve"}, {"amount": 30_000}, {"currency": "CHF"}, {"urgent": True}]
    codes = [(await gateway.call("pay", payment | one, token=token)).code for one in tries]
    assert codes == ["ok", "ERR751", "ERR722", "ERR722", "ERR722"]
    assert (await gateway.call("close_account", {}, token=token)).code == "ERR702"


async def test_a_held_call_counts_once_enough_people_have_approved_it(written):
    def decided(action, person):
        return record("t", kind="action", action=action, operator=person, approval_id="a")

    held = record("t", {}, decision="hold", code="ERR751", approval_id="a")
    seen = [record(None, kind="message"), held, decided("approve", "ana")]
    for more, is_kept in (
        ([], False),
        ([decided("approve", "ana")], False),
        ([decided("reject", "li")], False),
        ([decided("approve", "li")], True),
    ):
        policy, _ = await learn_in_place(written(one_tool(approvals_required=2)), seen + more)
        assert ("t" in policy.agents["bot"].grants) == is_kept


async def test_grants_that_are_needed_stay_and_shared_ones_are_narrowed_for_each_agent(written):
    path = written("""
        tools:
          - &tool {name: crm_get, endpoint: "http://t.test/t", permission_level: 1}
          - {<<: *tool, name: crm_list}
          - {<<: *tool, name: crm_export}
          - {<<: *tool, name: sign_in}
          - {<<: *tool, name: tested}
          - {<<: *tool, name: write, permission_level: 4, requires: sign_in,
             snapshot: {tool: crm_list}}
          - {name: skill, permission_level: 1, steps: [{tool: crm_get}, {tool: crm_export}]}
        models:
          - {name: small, base_url: "http://t.test"}
          - {name: large, base_url: "http://t.test"}
        agent_groups:
          - {name: desk, level: 4, defines: [north, south], tools: [crm_*], models: [small, large]}
        agents:
          - {name: bot, level: 4, tools: &all ["*"]}
          - {name: idle, level: 4, tools: *all}
          - {name: listed, level: 3}
          - {name: talker, level: 3, tools: [crm_get]}
          - {name: own, level: 4}
        policy:
          - {rule: l3, action: allow, condition: {level: 3, tool_whitelist: [crm_get, crm_list]}}
          - {rule: mine, action: allow, condition: {agent: own, tool_whitelist: crm_*}}
        tests:
          - {name: it works, agent: bot, tool: tested, expect: allow}
    """)
    used = {"north": "crm_get", "south": "crm_list", "listed": "crm_get", "own": "crm_export"}
    seen = [record(tool, {}, agent) for agent, tool in used.items()]
    seen += [record("write", {}), record("skill", {}), record("crm_list", {}, door="snapshot")]
    seen += [
        record("model:small", {}, "north", kind="model"),
        record(None, {}, "talker", kind="message"),
    ]
    seen += [record("crm_export", {}, "north", decision="deny", code="ERR703")]
    policy, skipped = await learn_in_place(path, seen)
    assert {name: set(agent.grants) for name, agent in policy.agents.items()} == {
        **{agent: {tool} for agent, tool in used.items()},
        "bot": {"write", "sign_in", "skill", "crm_get", "crm_export", "tested"},
        "idle": set(policy.tools),
        "talker": set(),
    }
    assert list(policy.agents["south"].model_grants) == ["small"]
    assert "agents.idle" in skipped
    assert "sign_in stays, since write requires it." in path.read_text()

    later = START + timedelta(seconds=5)
    policy, _ = await learn_in_place(path, [*seen, record("skill", {}, second=9)], since=later)
    assert set(policy.agents["bot"].grants) == {"skill", "crm_get", "crm_export", "tested"}


async def test_little_evidence_teaches_no_limit(written):
    path = written(one_tool(input_schema={"status": "string", "amount": "optional_float"}))
    learnt = await learn(path, calls(lambda n: {"status": "open"}, 3))
    assert (learnt.files, learnt.changes) == ({path: path.read_bytes()}, [])
    # One rare value suggests more, and one call's repeats or a long list are one call's evidence.
    seen = calls(lambda n: {"status": "open" if n else "shut"} | ({} if n else {"amount": 1}))
    seen += calls(lambda n: {"status": "shut", "amount": 1}, replay_of="first")
    policy, _ = await learn_in_place(path, seen)
    assert schema_of(policy)["properties"] == {
        "status": {"type": "string", "maxLength": 100},
        "amount": {"type": ["number", "null"]},
    }


async def test_what_the_audit_hides_teaches_nothing(written):
    file = {"filename": "a.png", "content_type": "image/png", "size": 3, "sha256": "00"}
    hidden = {"phone": PHONE, "text": f"Ask {EMAIL}", "type": "%3CEMAIL_0123456789%3E", "f": file}
    seen = calls(lambda n: hidden | {"amount": PHONE if n == 7 else 1, "id": n})
    policy, _ = await learn_in_place(written(one_tool()), seen)
    assert schema_of(policy)["properties"] == {
        "phone": {},
        "text": {"type": "string"},
        "type": {"type": "string"},
        "f": {},
        "amount": {},
        "id": {"type": "number"},
    }
    for lost in (record("t", truncated(10**6, '{"other": "')), record("t")):
        policy, skipped = await learn_in_place(written(one_tool()), [*seen, lost])
        assert schema_of(policy) is None
        assert "lacks the whole arguments of 1 call" in skipped["tools.t.input_schema"]


@pytest.mark.parametrize(
    "text",
    ["a: b\n- c", "x' || true", "${env:KEY}", "*a", "a\u2028b: c", "Zoe Adler", "hunter2x9", EMAIL],
)
async def test_no_text_from_traffic_is_printed_but_plain_names_and_choices(written, text):
    finding = PiiFinding("0", "email", f"{text}.email")
    for arguments in ({"status": text, "user": "zadler", "inner": {"zadler": 1}}, {text: 1}):
        result = {text: {"email": EMAIL}, "users": {n: {"email": EMAIL} for n in ("zadler", "li")}}
        findings = [finding, PiiFinding("0", "email", "users.zadler.email")]
        seen = [record("t", arguments, result=result, in_result=findings)] * 30
        learnt = await learn(written(one_tool()), seen)
        shown = next(iter(learnt.files.values())).decode() + repr(learnt.skipped)
        assert "calls_per_minute" in shown
        assert not any(part in shown for part in (text, json.dumps(text)[1:-1], "zadler"))


async def test_a_schema_is_not_narrowed_where_that_would_loosen_something_else(written):
    when = "size(args.ids) > 5 || has(args.all)"
    rule = f'policy: [{{rule: r, action: deny, condition: {{when: "{when}"}}}}]'
    seen = calls(lambda n: {"ids": "1", "q": "x"})
    policy, _ = await learn_in_place(written(one_tool(rule, method="GET")), seen)
    assert policy.tools["t"].typed_arguments == {"q"}
    assert set(schema_of(policy)["properties"]) == {"ids", "q", "all"}

    text, limited = {"type": "string"}, {"type": "integer", "maximum": 50}
    for schema in (
        {"type": "object", "additionalProperties": {"maxLength": 3}},
        {"type": "object", "unevaluatedProperties": {"maxLength": 3}},
        {"type": "object", "properties": {"q": text, "ids": {"not": {"$ref": "#/properties/q"}}}},
    ):
        policy, _ = await learn_in_place(written(one_tool(input_schema=schema)), seen)
        assert schema_of(policy) == schema

    declared = dict.fromkeys(["ids", "q", "page", "tenant", "If-Match"], text) | {"size": limited}
    schema = {"type": "object", "properties": declared, "additionalProperties": False}
    placed = {"page": "query", "tenant": "header"}
    path = written(one_tool(method="GET", input_schema=schema, arguments=placed))
    policy, _ = await learn_in_place(path, seen)
    assert declared.keys() - schema_of(policy)["properties"].keys() == {"page"}

    for keys in ({"service": "s"}, {"permission_level": 4, "rollback": {"tool": "t"}}):
        policy, skipped = await learn_in_place(written(one_tool(**keys)), seen)
        assert (schema_of(policy), list(skipped)) == (None, ["tools.t.input_schema"])


@pytest.mark.parametrize(
    ("keys", "more", "other", "is_labelled"),
    [
        ({}, "", "zoe at home", True),
        ({}, "", PHONE, False),
        ({}, "", f"Ask {EMAIL}", False),
        ({}, "", {"a": 1}, False),
        ({"pii_fields": {"rows": "exempt"}}, "", EMAIL, False),
        ({"reveal": {"to": "email"}}, "", EMAIL, False),
        ({}, "pii: {masks: {email: partial}}", EMAIL, False),
        ({}, "pii: {masks: {credit_card: redact}}", EMAIL, False),
        ({}, "policy: [{rule: r, action: deny, condition: {data_contains: iban}}]", EMAIL, False),
        ({}, "policy: [{rule: r, action: deny, condition: {data_contains: email}}]", EMAIL, True),
        ({}, "policy: [{rule: r, action: deny, condition: {data_contains: email}}]", "zoe", False),
    ],
)
async def test_a_label_is_learnt_only_if_it_hides_more(written, keys, more, other, is_labelled):
    found = {"in_result": [PiiFinding("0", "email", "rows[].contact")]}
    seen = calls(lambda n: {}, result={"rows": [{"contact": EMAIL, "echo": PHONE}]}, **found)
    seen.append(record("t", {}, result={"rows": [{"contact": other}]}))
    policy, _ = await learn_in_place(written(one_tool(more, **keys)), seen)
    learnt = {"rows[].contact": "email"} if is_labelled else {}
    assert policy.tools["t"].spec.pii_fields == keys.get("pii_fields", {}) | learnt


async def test_an_argument_is_trusted_only_if_every_value_had_a_source_by_then(written):
    def task(n, value=EMAIL, opened=0, **fields):
        own = {"task": f"t{n}", "task_shared": True}
        opening = {"request": f"Write to {value}"}
        return [
            record(None, opening, None, kind="action", action="open_task", second=opened, **own),
            record("t", {"to": value}, second=1, **own | fields),
        ]

    seen = [one for n in range(25) for one in task(n)]
    for more, is_trusted in (
        ([], True),
        (task(99, opened=2), False),
        (task(99, task_shared=False), False),
        (task(99, placeholders=[EMAIL]), False),
        (task(99, "<PERSON_0123456789>"), False),
        ([record("t", {"to": EMAIL})], False),
        ([record("t", {"to": "eve"}, decision="deny", code="ERR703")], True),
    ):
        policy, _ = await learn_in_place(written(one_tool()), seen + more)
        assert list(policy.tools["t"].spec.trusted_arguments) == ["to"] * is_trusted


async def test_a_rate_limit_needs_its_window_watched_and_never_rises(written):
    async def limits(seconds, **keys):
        seen = [record("t", {}, second=second) for second in seconds]
        policy, _ = await learn_in_place(written(one_tool(**keys)), seen)
        return policy.tools["t"].spec.rate_limit.windows()

    burst = [50] * 30 + [100] * 30
    assert await limits(burst) == [(200, 60)]
    assert await limits(burst, rate_limit={"calls_per_minute": 70}) == [(70, 60)]
    assert await limits(burst, rate_limit={"calls_per_hour": 99}) == [(99, 3600)]
    assert await limits(range(0, 2 * 86400, 120)) == [(10, 60), (100, 3600)]
    assert await limits(range(0, 8 * 86400, 1800)) == [(10, 60), (10, 3600), (100, 86400)]


async def test_a_change_that_would_fail_a_test_is_left_out(written):
    case = (
        "tests: [{name: n, agent: bot, tool: t, arguments: {amount: 900}, expect: allow, "
        "earlier: {tool: t, times: 11}}]"
    )
    seen = [record("t", {"amount": 1}, second=100 * n) for n in range(30)]
    policy, skipped = await learn_in_place(written(one_tool(case)), seen)
    assert schema_of(policy)["properties"]["amount"]["maximum"] == 2000
    assert "policy.yaml:3 would fail" in skipped["tools.t.rate_limit.calls_per_minute"]


@pytest.mark.parametrize("name", ["starter", "payments", "operations"])
async def test_the_starter_policies_still_pass_their_tests_as_a_folder_or_one_file(tmp_path, name):
    folder = shutil.copytree(ROOT / "policies" / name, tmp_path / name)
    cases = read_cases(SourceMap(folder))
    seen = [record(c.tool, c.arguments, c.agent) for c, _ in cases if c.expect == "allow"] * 20
    learnt = await learn(folder, seen)
    assert learnt.changes
    (one := tmp_path / "one.yaml").write_bytes(as_one_file(learnt.files, folder))
    for file in learnt.files:
        comments = [line.partition("# ")[2] for line in file.read_text().splitlines()]
        assert all(comment in one.read_text() for comment in comments)
    assert await run_cases(SourceMap(one), cases) == ([], [])
