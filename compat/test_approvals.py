"""Each framework pauses at a held write, and a new process resumes the run."""

import json

import pytest

from compat import programs
from tests.support.mock_model import completion

POLICY = """
models:
  - {name: gpt-4o, base_url: $TOOL/v1, api_key: providers-key}
tools:
  - {name: note, endpoint: $TOOL/note, permission_level: 2, input_schema: {text: string}}
  - name: refund
    endpoint: $TOOL/refund
    permission_level: 4
    input_schema: {amount: integer}
    after_approval: AFTER
agents:
  - {name: bot, level: 2, tools: [note, refund], models: [gpt-4o]}
"""
PROVIDER = "/v1/chat/completions"
EXAMPLES = sorted((programs.ROOT / "examples/approvals").glob("*.py"))


@pytest.mark.parametrize("after", ["wait", "run"])
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
async def test_a_held_write_completes_once_after_a_restart(embedded_lab, tool, example, after):
    gateway = await embedded_lab.start(POLICY.replace("AFTER", after))
    calls = [("note", {"text": "Asked"}), ("refund", {"amount": 50}), ("refund", {"amount": 900})]

    def results_in(seen):
        messages = [message for message in seen.json["messages"] if message["role"] == "tool"]
        return [json.dumps(m["content"]) for m in sorted(messages, key=lambda m: m["tool_call_id"])]

    def model(seen):
        return completion(seen, "Refunded.") if results_in(seen) else completion(seen, calls=calls)

    async def new_process():
        finished = await programs.run(
            *(programs.PYTHON, example, "ticket-7", "Refund customer 7.", "saved-run"),
            folder=embedded_lab.folder,
            MAF_GATEWAY_URL=gateway.url,
            MAF_TOKEN=gateway.token("bot"),
        )
        assert finished.status == 0, finished.errors
        return finished.output.strip()

    async def waits_for():
        heading, _, ids = (await new_process()).partition(": ")
        assert heading == "Waiting for approval"
        return set(ids.split())

    tool.answers |= {PROVIDER: model, "/refund": {"receipt": "r-1"}}
    waiting = await waits_for()
    ids = {held["arguments"]["amount"]: held["id"] for held in await gateway.pending()}
    assert (waiting, tool.at("/refund")) == ({ids[50], ids[900]}, [])

    await gateway.admin("POST", f"/admin/approvals/{ids[50]}/approve")
    await gateway.get(f"/v1/approvals/{ids[50]}", headers={"Prefer": "wait=60"})
    assert len(tool.at("/refund")) == (after == "run")
    assert (await waits_for(), len(tool.at(PROVIDER))) == ({ids[900]}, 1)

    await gateway.admin("POST", f"/admin/approvals/{ids[900]}/reject", {"reason": "Too much"})
    assert await new_process() == "Refunded."
    _, last_turn = tool.at(PROVIDER)
    _, done, rejected = results_in(last_turn)
    assert ("r-1" in done, "ERR752" in rejected, "Too much" in rejected) == (True, True, True)
    assert [seen.json for seen in tool.at("/refund")] == [{"amount": 50}]
    assert len(await gateway.audit(tool="note", kind="call")) == len(tool.at("/note")) == 1
