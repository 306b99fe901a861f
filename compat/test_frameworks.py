"""Each example runs unchanged, with a scripted model behind the gateway's model route."""

import json
import re

import pytest

from compat import programs
from tests.support.mock_model import completion

POLICY = """
models:
  # Cleared, so that any masking which the model sees was done to the tool's result.
  - {name: gpt-4o, base_url: $TOOL/v1, api_key: providers-key, cleared_for_pii: true}
tools:
  - {name: customer, endpoint: $TOOL/customer, permission_level: 3, input_schema: {id: integer}}
  - name: refund
    endpoint: $TOOL/refund
    permission_level: 4
    input_schema: {to: string, amount: integer}
    reveal: {to: email}
  - {name: hidden, endpoint: $TOOL/hidden, permission_level: 1}
agents:
  - {name: bot, level: 2, tools: [customer, refund], models: [gpt-4o]}
policy:
  - {rule: small_refunds, action: deny, condition: {tool: refund, when: "args.amount > 100"}}
"""
PROVIDER = "/v1/chat/completions"
EMAIL = "ines@example.com"
TASK = "ticket-7"

pytestmark = pytest.mark.parametrize("example", programs.EXAMPLES, ids=lambda file: file.stem)


async def run(example, lab, gateway):
    return await programs.run(
        *(programs.PYTHON, example, TASK, "Refund customer 7."),
        folder=lab.folder,
        MAF_GATEWAY_URL=gateway.url,
        MAF_TOKEN=gateway.token("bot"),
    )


def results_in(seen):
    return [json.dumps(m["content"]) for m in seen.json["messages"] if m["role"] == "tool"]


async def test_a_masked_read_a_refusal_and_a_held_write_that_runs_once(embedded_lab, tool, example):
    gateway = await embedded_lab.start(POLICY)
    approvals, refunds_by_turn = [], []

    async def model(seen):
        results = results_in(seen)
        refunds_by_turn.append(len(tool.at("/refund")))
        if not results:
            return completion(seen, calls=[("customer", {"id": 7})])
        if len(results) == 6:
            return completion(seen, "Refunded.")
        if len(results) == 4:
            approvals.extend(await gateway.pending())
            await gateway.admin("POST", f"/admin/approvals/{approvals[0]['id']}/approve")
        to = re.search(r"<EMAIL_\w+>", results[0])[0]
        amount = 500 if len(results) == 1 else 50
        return completion(seen, calls=[("refund", {"to": to, "amount": amount})])

    tool.answers |= {PROVIDER: model, "/customer": {"email": EMAIL}, "/refund": {"receipt": "r-1"}}
    finished = await run(example, embedded_lab, gateway)
    assert (finished.status, finished.output) == (0, "Refunded.\n"), finished.errors

    turns = tool.at(PROVIDER)
    assert [offer["function"]["name"] for offer in turns[0].json["tools"]] == ["customer", "refund"]
    assert {turn.headers["Authorization"] for turn in turns} == {"Bearer providers-key"}
    assert not any(EMAIL in turn.body.decode() for turn in turns)
    _, refused, *held, done, repeated = results_in(turns[-1])
    assert ("ERR703" in refused, "Change the call or your plan." in refused) == (True, True)
    (approval,) = approvals
    assert [("ERR751" in text, approval["id"] in text) for text in held] == [(True, True)] * 2
    assert ("r-1" in done, "r-1" in repeated) == (True, True)
    assert refunds_by_turn == [0, 0, 0, 0, 0, 1, 1]
    assert [seen.json for seen in tool.at("/refund")] == [{"to": EMAIL, "amount": 50}]
    assert {record["task"] for record in await gateway.audit(agent="bot")} == {TASK}


async def test_an_invented_tool_ends_the_run_and_closes_the_task(embedded_lab, tool, example):
    gateway = await embedded_lab.start(POLICY)
    calls = [("customer", {"id": 7}), ("erase_everything", {})]
    tool.answers[PROVIDER] = lambda seen: completion(seen, calls=calls)
    finished = await run(example, embedded_lab, gateway)
    assert (finished.status, finished.output) == (1, "")
    assert "ERR711" in finished.errors
    assert [seen.path for seen in tool.seen] == [PROVIDER]
    assert (await gateway.call("customer", {"id": 7}, task=TASK)).code == "ERR712"
