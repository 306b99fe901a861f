"""Runs the manual's Python and YAML. Every address in them is replaced by the mock's."""

import ast
import inspect
import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from maf import Agent, Task, load_agents, load_workflows
from maf import __all__ as public
from tests.support.mock_model import completion

ROOT = Path(__file__).parents[2]
CHAT = "/v1/chat/completions"
NAMES = ("kernel", "kernel-models", "kernel-testing", "functions", "chat", "memory", "tasks")
PAGES = [f"docs/{name}.md" for name in NAMES]
ORDERS = """
tools: [{name: query_orders, endpoint: $TOOL/orders, permission_level: 3}]
agents: [{name: order_analyst, level: 3, tools: query_orders, models: gpt-4o, model: gpt-4o}]
"""


def examples(page, heading=""):
    text = (ROOT / page).read_text(encoding="utf-8")
    text = text[text.index(heading) :].split("\n## ")[0] if heading else text
    found = re.findall(r"^```(?:python|yaml)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [re.sub(r"https?://[\w.:-]+", "$TOOL", example) for example in found]


def parsed(text):
    return YAML(typ="safe").load(text)


async def execute(code, names=None):
    names = {} if names is None else names
    running = eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.isawaitable(running):
        await running
    return names


@pytest.fixture
def serve(embedded_lab, monkeypatch):
    """Starts a gateway with one file for it and the kernel, as a reader would."""
    running = []

    async def start(policy, agent=None):
        while running:
            await running.pop().stop()
        policy = {"models": [{"name": "gpt-4o", "base_url": "$TOOL/v1"}]} | policy
        running.append(gateway := await embedded_lab.start(json.dumps(policy)))
        token = gateway.token(agent) if agent else gateway.operator("orchestrator")
        given = {"GATEWAY_URL": gateway.url, "TOKEN": token, "AGENTS": embedded_lab.policy}
        for name, value in given.items():
            monkeypatch.setenv(f"MAF_{name}", str(value))

    return start


async def test_the_readme(serve, tool, provider, capsys):
    policy = parsed(examples("README.md", "## Guard your own tool")[0])
    policy["agents"][0]["models"] = ["gpt-4o"]
    await serve(policy, "support")
    provider([("get_customer", {"id": 7})], "Gold.")
    (example,) = examples("README.md", "## Run an agent")
    await execute(example)
    assert ("COMPLETED Gold.\n" in capsys.readouterr().out, len(tool.at("/customers/7"))) == (
        True,
        1,
    )


async def test_the_kernels_page(serve, tool, maf, tmp_path, monkeypatch):
    first, testing, cases = examples("docs/kernel.md") + examples("docs/kernel-testing.md")

    def answer(seen):
        if (last := seen.json["messages"][-1])["role"] == "tool":
            return completion(seen, "42 orders.")
        return completion(
            seen, calls=[("get_gmv" if "GMV" in last["content"] else "query_orders", {})]
        )

    tool.answers[CHAT] = answer
    await serve(parsed(ORDERS), "order_analyst")
    names = await execute(first)
    assert (names["result"].summary, len(tool.at("/orders"))) == ("42 orders.", 1)

    monkeypatch.chdir(tmp_path)
    Path("t.jsonl").write_text((await maf.run("trace", names["result"].trace_id, "--json"))[1])
    await execute(testing, names)
    assert (await Agent("order_analyst", names["model"]).run("Go")).summary == "There were 42."

    Path("cases.yaml").write_text(cases)
    status, output = await maf.run("eval", "cases.yaml")
    assert (status, "Pass rate: 2/2" in output) == (0, True)


async def test_the_pages_on_functions_chat_and_memory(serve, tool, provider, capsys):
    program, entries, _ = examples("docs/functions.md")
    (policy := parsed(entries))["agents"][0]["models"] = ["gpt-4o"]
    await serve(policy, "support")
    provider([("my_plan", {})], "Gold.")
    await execute(*examples("docs/chat.md"), await execute(program))
    assert (capsys.readouterr().out[-5:], b"gold" in tool.seen[-1].body) == ("Gold.", True)

    tool.answers[CHAT] = lambda seen: completion(seen, seen.json["messages"][-1]["content"])
    assert "vegetarian" in (await execute(*examples("docs/memory.md")))["result"].summary


async def test_the_models_page(serve, tool, provider, monkeypatch):
    hosted, local, scripted, own = examples("docs/kernel-models.md")
    monkeypatch.setenv("OPENAI_API_KEY", "the-providers-key")
    provider("Hello.")
    await serve(parsed(hosted), "analyst")
    assert (await load_agents()["analyst"].run("Hi")).summary == "Hello."
    assert tool.seen[0].headers["Authorization"] == "Bearer the-providers-key"

    provider([("get_weather", {"city": "Paris"})], "Sunny.")
    await serve(parsed(local), "forecaster")
    assert (await load_agents()["forecaster"].run("Paris?")).summary == "Sunny."
    assert (await Agent("forecaster", **parsed(scripted)).run("Paris?")).summary == "It is raining."
    assert [seen.json for seen in tool.at("/weather")] == [{"city": "Paris"}] * 2

    await serve({"agents": [{"name": "echo", "level": 1}]}, "echo")
    assert (await (await execute(own))["agent"].run("Hi")).summary == "Hi"


async def test_the_tasks_page(serve, tool):
    first, workflows, sharing = examples("docs/tasks.md")
    answers = {
        "data_fetcher": {"summary_orders": 42, "glossary": "GMV", "raw": 1},
        "analyst": "Up.",
        "reporter": "Sent.",
        "planner": {"tasks": [{"task_type": "report", "payload": "March"}]},
        "legal": {"verdict": "pass"},
        "risk": {"verdict": "pass"},
        "editor": "Edited.",
        "writer": "A draft.",
        "critic": "Too long.",
    }
    told = {}

    def answer(seen):
        system, step_input = (message["content"] for message in seen.json["messages"])
        told[name := system.split()[0]] = step_input
        said = answers[name]
        return completion(seen, said if isinstance(said, str) else json.dumps(said))

    tool.answers[CHAT] = answer
    own = {agent["name"]: agent for agent in parsed(sharing)["agents"]}
    common = {"level": 3, "model": "gpt-4o", "models": "gpt-4o", "task_type": "report"}
    agents = [common | {"name": n, "system_prompt": n} | own.get(n, {}) for n in answers]
    await serve({"agents": agents} | parsed(workflows))
    assert (await execute(first))["result"].summary == "Sent."
    assert re.findall(r"<untrusted.*\n(.*)", told["analyst"]) == ['{"summary_orders":42}']
    steps = load_workflows()
    assert (await steps["review"].run(Task())).summary == "Edited."
    assert (await steps["polish"].run(Task())).output == {"draft": "A draft.", "notes": "Too long."}
    assert told.keys() == answers.keys()
    assert (await steps["headline"].run("Sales")).summary == "A draft."
    assert told["writer"] == "Write a headline for: Sales"


def test_every_public_name_and_argument_is_in_the_manual():
    manual = " ".join((ROOT / page).read_text(encoding="utf-8") for page in PAGES)
    names = [*public, *inspect.signature(Agent).parameters]
    assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []
