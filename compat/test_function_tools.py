"""`maf.tool` under each framework's own decorator, in examples that run unchanged."""

import os
import re

import pytest

from compat import programs
from tests.support.mock_model import completion

POLICY = """
models: [{name: gpt-4o, base_url: $TOOL/v1, cleared_for_pii: true}]
tools:
  - {name: customer, runs_in: client, permission_level: 2, input_schema: {number: integer}}
  - name: refund
    runs_in: client
    permission_level: 4
    input_schema: {to: string, amount: integer}
    reveal: {to: email}
agents:
  - {name: bot, level: 2, tools: [customer, refund], models: [gpt-4o]}
policy:
  - {rule: small_refunds, action: deny, condition: {tool: refund, when: "args.amount > 100"}}
"""
EXAMPLES = sorted((programs.ROOT / "examples/functions").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
async def test_a_function_runs_once_admitted_and_its_result_is_masked(embedded_lab, tool, example):
    gateway, results = await embedded_lab.start(POLICY), []

    async def model(seen):
        results[:] = [str(m["content"]) for m in seen.json["messages"] if m["role"] == "tool"]
        if not results:
            return completion(seen, calls=[("customer", {"number": 7})])
        if len(results) == 5:
            return completion(seen, "Done.")
        if len(results) == 3:
            (approval,) = await gateway.pending()
            await gateway.admin("POST", f"/admin/approvals/{approval['id']}/approve")
        to = re.search(r"<EMAIL_\w+>", results[0])[0]
        amount = 500 if len(results) == 1 else 50
        return completion(seen, calls=[("refund", {"to": to, "amount": amount})])

    tool.answers["/v1/chat/completions"] = model
    finished = await programs.run(
        *(programs.PYTHON, example, "ticket-7", "Refund customer 7."),
        folder=embedded_lab.folder,
        MAF_GATEWAY_URL=gateway.url,
        MAF_TOKEN=gateway.token("bot"),
        PYTHONPATH=os.pathsep.join(str(programs.ROOT / name) for name in ("kernel", "pii")),
    )
    assert finished.output == "Refunded 50 to ines@example.com\nDone.\n", finished.errors
    _, refused, held, done, repeated = results
    assert ("ERR703" in refused, "ERR751" in held, done, repeated) == (True, True, "r-1", "r-1")
    offered = {one["function"]["name"]: one["function"] for one in tool.seen[0].json["tools"]}
    assert list(offered["customer"]["parameters"]["properties"]) == ["number"]
    assert offered["refund"]["description"] == "Refund a customer."
    assert not any(b"ines@" in seen.body for seen in tool.seen)
