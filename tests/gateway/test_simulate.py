import json
import random
from collections import Counter

import pytest

from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.simulation.traffic import from_export

POLICY = """
tools:
  - name: contacts
    endpoint: $TOOL/contacts
    permission_level: 3
    input_schema: {q: optional_string}
    trusted_fields: [email, team]
  - name: mail
    endpoint: $TOOL/mail
    permission_level: 2
    input_schema:
      type: object
      additionalProperties: false
      properties: {to: {type: string, format: email}, text: {type: string, maxLength: 1000}}
    reveal: {to: email}
    #MAIL
  - name: pay
    endpoint: $TOOL/pay
    permission_level: 4
    input_schema: {to: string, amount: integer}
    impact: args.amount
    approval_threshold: 100
    #PAY
agents:
  - {name: bot, level: 4, tools: [contacts, mail, pay]}
  - {name: clerk, level: 2, tools: [contacts, mail]}
approvals: {max_pending: 500}
policy:
  - {rule: no_13, action: deny, condition: {tool: pay, when: args.amount == 13}}
  #RULE
"""
NEVER = "{rule: r, action: deny, "
CANDIDATES = {
    "the same": ("", ""),
    "a lower threshold": ("threshold: 100", "threshold: 30"),
    "a higher threshold": ("threshold: 100", "threshold: 400"),
    "a rule removed": ("== 13", "== 14"),
    "a grant removed": ("[contacts, mail]", "[contacts]"),
    "a grant added": ("[contacts, mail]", "[contacts, mail, pay]"),
    "a prerequisite": ("#PAY", "requires: contacts"),
    "a rate limit": ("#MAIL", "rate_limit: {calls_per_hour: 4}"),
    "a budget": ("name: bot,", "name: bot, max_calls_per_task: 2,"),
    "a trusted recipient": ("#MAIL", "trusted_arguments: to"),
    "a trusted payee": ("#PAY", "trusted_arguments: {to: {otherwise: deny}}"),
    "a rule on PII": ("#RULE", f"- {NEVER}condition: {{data_contains: [email, phone]}}}}"),
    "a rule on results": ("#RULE", f"- {NEVER}stage: tool_result, condition: {{tool: contacts, when: \"result.team == 'ops'\"}}}}"),  # noqa: E501
    "a rule on messages": ("#RULE", f"- {NEVER}stage: message, condition: {{data_contains: phone}}}}"),  # noqa: E501
}  # fmt: skip


async def traffic(gateway, run):
    """The same seeded calls each time, in tasks of their own. Returns each one's decision."""
    dice, decisions = random.Random(7), []
    for number in range(12):
        task, agent = f"t{run}-{number}", dice.choice(["bot", "bot", "clerk"])
        opening = {"agents": [agent], "task_id": task, "request": "Ask ana@example.com, pay acme."}
        await gateway.post("/v1/tasks", opening, token=gateway.operator("orchestrator"))
        for step in range(5):
            to = dice.choice(["ana@example.com", "li@example.com", "eve@evil.test"])
            text = dice.choice(["Hello", "Call +44 20 7946 0958"])
            amount = dice.choice([5, 13, 20, 45, 150]) if step else 20
            path, body = dice.choice(
                [
                    ("tools/contacts", {}),
                    ("tools/mail", {"to": to, "text": f"{text} ({step})"}),
                    ("tools/pay", {"to": dice.choice(["acme", "ops", to]), "amount": amount}),
                    ("tools/pay", {"to": f"shell-{step}", "amount": amount}),
                    ("messages", {"target": "clerk", "payload": text}),
                ]
            )
            token, key = gateway.token(agent, task), f"{task}-{step}"
            reply = await gateway.post(f"/v1/{path}", body, token=token, key=key)
            held = reply.code in ("ERR751", "ERR754")
            decisions.append("allow" if reply.code == "ok" else "hold" if held else "deny")
    return decisions


async def simulated(lab, candidate, *arguments):
    lab.write(candidate, file := lab.folder / "candidate.yaml")
    return await lab.command("simulate", str(file), *arguments)


@pytest.mark.slow
async def test_it_foresees_what_a_live_gateway_then_decides(embedded_lab):
    lab = embedded_lab
    lab.tool.answers["/contacts"] = {"email": "li@example.com", "team": "ops"}
    gateway = await lab.start(POLICY)
    before = await traffic(gateway, "first")
    export = lab.folder / "audit.jsonl"
    export.write_text("\n".join(map(json.dumps, reversed(await gateway.audit()))))
    for run, (name, change) in enumerate(CANDIDATES.items()):
        await gateway.stop()
        lab.stores = type(lab.stores)(lab.folder / f"state-{run}")
        gateway = await lab.start(POLICY.replace(*change))
        after = await traffic(gateway, run)
        live = Counter(pair for pair in zip(before, after, strict=True) if len(set(pair)) == 2)

        found = await compare(load_policy(lab.policy), from_export(export), None)
        foreseen = Counter()
        for now, groups in (
            ("allow", found.newly_allowed),
            ("hold", found.newly_held),
            ("deny", found.newly_denied),
        ):
            for group in groups:
                foreseen[group.was, now] += group.calls
        assert (foreseen, found.cannot_judge) == (live, []), name
        assert bool(live) == (name != "the same"), name


async def test_calls_whose_values_were_masked_or_cut_are_counted_apart(lab):
    gateway = await lab.start(POLICY + "audit: {max_body_bytes: 200}")
    for to, amount in (("ana@example.com", 1), ("ana@example.com", 60), ("x@", 50), ("x" * 300, 2)):
        await gateway.call("pay", {"to": to, "amount": amount}, key=f"k{amount}", task=f"t{amount}")
    await gateway.call("pay", {"to": "x@", "amount": 50}, key="k50", task="t50")
    rule = (
        f"- {NEVER}condition: {{tool: pay, when: \"args.to.contains('@') && args.amount > 9\"}}}}"
    )
    candidate = POLICY.replace("#RULE", rule)

    found = json.loads((await simulated(lab, candidate, "--json"))[1])
    assert [(g["was"], g["cause"], g["calls"]) for g in found["newly_denied"]] == [
        ("allow", "the rule 'r'", 1)
    ]
    assert sum(group["calls"] for group in found["cannot_judge"]) == 2
    assert (found["unchanged"], found["left_out"]) == (1, 1)

    export = lab.folder / "audit.jsonl"
    lines = (await lab.command("audit", "export"))[1]
    export.write_bytes(("\ufeff" + lines + "\n").replace("\n", "\r\n").encode())
    status, shown = await simulated(lab, candidate, str(export), "--strict")
    assert status == 1
    assert "Newly denied: 1\n  1  bot  pay  was allowed  the rule 'r'  as in " in shown


async def test_an_approved_call_counts_once_however_often_it_was_asked(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    for _ in range(3):
        held = await gateway.call("pay", {"to": "acme", "amount": 150}, task="t")
    await gateway.decide(held)
    assert (await gateway.call("pay", {"to": "acme", "amount": 150}, task="t")).code == "ok"
    looser = POLICY.replace(*CANDIDATES["a higher threshold"])
    found = json.loads((await simulated(embedded_lab, looser, "--json"))[1])
    assert ([group["calls"] for group in found["newly_allowed"]], found["left_out"]) == ([1], 3)


async def test_an_approval_that_came_too_late_counts_where_two_are_needed(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    held = await gateway.call("pay", {"to": "acme", "amount": 150}, task="t")
    assert [(await gateway.decide(held, "approve", who)).code for who in ("ana", "li")] == [
        "ok",
        "ERR773",
    ]
    assert (await gateway.call("pay", {"to": "acme", "amount": 150}, task="t")).code == "ok"
    stricter = POLICY.replace("#PAY", "approvals_required: 2")
    found = json.loads((await simulated(embedded_lab, stricter, "--json"))[1])
    assert (found["unchanged"], found["newly_held"], found["cannot_judge"]) == (2, [], [])


@pytest.mark.parametrize("line", ["not json", "{}", "[" * 5000])
async def test_a_file_that_is_no_export_is_named_with_its_line(tmp_path, line):
    (export := tmp_path / "audit.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(SetupError, match=r"audit\.jsonl:2: not an audit record"):
        await anext(from_export(export))
