"""Traces, replay and evaluation, mostly through the command."""

import json
import re

import pytest

from maf import Agent, ModelError, ToolRequest, load_agents
from maf.testing import ScriptedModel, read_trace, replay

AGENTS = """\
agents:
  - name: bot
    level: L2
    model: {name: gpt-4o, price: {input: 1000, output: 2000}}
    system_prompt: Count the orders.
    tools: [query_orders]
  - {name: no_model, level: 1}
"""
CASES = """
cases:
  - {name: right, input: How many?, answer: [42, ORDERS], tools: query_orders}
  - {name: part of a number, input: How many?, answer: 4}
  - {name: other path, input: How many?, tools: []}
"""


@pytest.fixture
def agents(tmp_path, monkeypatch, provider):
    provider([("query_orders", {"day": "today"})], "There were 42 orders.")
    (tmp_path / "agents.yaml").write_text(AGENTS)
    monkeypatch.setenv("MAF_AGENTS", str(tmp_path / "agents.yaml"))
    return tmp_path / "agents.yaml"


@pytest.fixture(params=["sqlite", "postgres"])
def trace_store(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("MAF_TRACE_STORE", request.getfixturevalue("postgres").new_database())


async def test_a_run_is_traced_masked_shown_and_replayed(
    gateway, tool, maf, agents, trace_store, tmp_path
):
    status, output = await maf.run("run", "How many for ines@example.com?", "--json")
    trace_id = json.loads(output)["trace_id"]
    _, shown = await maf.run("trace", trace_id)
    assert re.findall(r"s  bot  (\S+)", shown) == [
        "scheduler.start",
        "llm.call",
        "tool.call",
        "llm.call",
        "scheduler.end",
    ]
    assert (
        status,
        "Tokens by agent: bot 60" in shown,
        trace_id in (await maf.run("trace"))[1],
    ) == (0, True, True)
    saved = tmp_path / "trace.jsonl"
    saved.write_text(
        (await maf.run("trace", trace_id, "--json"))[1], newline="\r\n", encoding="utf-8-sig"
    )
    assert ("ines" in saved.read_text(), "Count the orders." in saved.read_text()) == (False, True)

    requests = len(tool.seen)
    assert await maf.run("replay", trace_id) == (0, "No divergence in the runs of bot.\n")
    agents.write_text(AGENTS.replace("Count the", "Guess the"))
    status, output = await maf.run("replay", saved)
    assert (status, output.startswith("bot: Step 1 differs in llm.call: system")) == (1, True)
    assert (await replay(load_agents()["bot"], read_trace(saved))).step == 1
    assert len(tool.seen) == requests


async def test_replay_follows_holds_failures_memory_and_parallel_calls(gateway, tool):
    def agent(*script, **options):
        calls = [
            ToolRequest("pay", {"to": "ines@example.com"}),
            ToolRequest("query_orders", "{"),
            ToolRequest("note"),
        ]
        return Agent("bot", ScriptedModel(calls, *script), **{"memory": True} | options)

    held = await agent().run("Pay Mr. Tom Okafor")
    assert await replay(agent(), held.trace_id) is None
    await gateway.admin("POST", f"/admin/approvals/{held.waiting_for[0]['approval_id']}/approve")
    await agent(ModelError("down")).resume(held.session_id)
    assert await replay(agent(), held.trace_id) is None
    await agent("Paid ines@example.com.").resume(held.session_id)
    assert await replay(agent(), held.trace_id) is None
    assert (await replay(agent(max_iterations=1), held.trace_id)).now == "scheduler.end"
    assert (await replay(agent(tools=["pay"]), held.trace_id)).what == "llm.call: tools"
    assert (await replay(agent(memory=False), held.trace_id)).recorded == "memory.read"


async def test_eval_scores_answers_and_tool_paths(gateway, maf, agents, tmp_path):
    (tmp_path / "cases.yaml").write_text(CASES)
    status, output = await maf.run("eval", tmp_path / "cases.yaml")
    verdicts = {title: verdict for verdict, title in re.findall(r"/3\] (\w+)  (.*)", output)}
    assert (status, verdicts) == (
        1,
        {"right": "pass", "part of a number": "FAIL", "other path": "FAIL"},
    )
    assert output.splitlines()[-3:] == [
        "Pass rate: 1/3 (33%)",
        "Accuracy: 1/2 answers (50%)",
        "Cost: 0.2400 (120 tokens in, 60 out)",
    ]
    assert (await maf.run("eval", tmp_path / "cases.yaml", "--min-pass-rate", "0.3"))[0] == 0


async def test_chat_keeps_its_conversation(gateway, maf, agents, provider):
    provider("One\x1b[2J", "Two")
    _, output = await maf.run("run", stdin=b"Hi\r\n\nAgain\n")
    assert [line for line in output.splitlines() if line[0] != "["] == ["One\\x1b[2J", "Two"]
