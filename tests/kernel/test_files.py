"""The YAML that users write, and the formats that the kernel stores."""

import json
import sqlite3
from contextlib import closing

import asyncpg
import pytest

from maf import Agent, ConfigError, MafError, Pipeline, Task, load_agents, load_workflows
from maf.agent.runtime import Runtime
from maf.service.queues import open_queue
from maf.settings import TaskLimits
from maf.testing import ScriptedModel, read_trace, replay
from maf.workflows import agents_file
from maf_gateway.policy.schema.spec import AgentSpec, TaskSpec

AGENTS = """\
agents:
  - name: bot
    level: L2
    model: {name: gpt-4o, seed: 1}
    tools: [query_orders, note] #reads
workflows:
  - name: w
    pipeline:
      - bot
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "agents.yaml").write_text(text, encoding="utf-8")
        return tmp_path / "agents.yaml"

    return write


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("level", "system_promt", "agents.yaml:2: unknown key 'system_promt'; did you mean"),
        ("    level", "\tlevel", "agents.yaml:3: not valid YAML.*tab"),
        ("level: L2", "delegates: nobody", "agents.yaml:2: no agent with a model is called"),
        ("seed: 1", "api_key: '${env:NOT_SET}'", "variable NOT_SET"),
        ("seed: 1", "base-url: x", "agents.yaml:2: model.base-url: no such key"),
    ],
)
def test_an_error_in_the_agents_file_names_its_place(file, old, new, words):
    with pytest.raises(ConfigError, match=words):
        load_agents(file(AGENTS.replace(old, new)))


@pytest.mark.parametrize("space", ["\xa0", "\u3000"])
def test_an_odd_space_for_any_plain_one_is_named_with_its_line(file, space):
    for at in (at for at, c in enumerate(AGENTS) if c == " "):
        line = AGENTS[:at].count("\n") + 1
        with pytest.raises(ConfigError, match=f"yaml:{line}: a no-break or wide space"):
            load_workflows(file(AGENTS[:at] + space + AGENTS[at + 1 :]))


@pytest.mark.parametrize("prompt", ["Keep 10\xa0km apart", "'Note:\xa0this'", "|\n      - \xa0a"])
def test_an_odd_space_in_a_prompt_is_text(file, prompt):
    (agent,) = load_agents(file(AGENTS.replace("level: L2", f"system_prompt: {prompt}"))).values()
    assert "\xa0" in agent._profile.prompt


def test_the_gateways_sections_are_left_alone(file):
    sections = """\
tests:
  - {name: w, agent: bot, tool: note, arguments: {day: 2026-03-20}, expect: allow}
  - {model: 1, workflows: [], agents: [{name: other}]}
pii: {ner: {en: en_core_web_sm}}
"""
    assert list(load_workflows(file(AGENTS + sections))) == ["bot", "w"]


def test_the_kernel_and_the_gateway_know_each_others_keys():
    assert AgentSpec.model_fields.keys() == agents_file._KERNEL_KEYS | agents_file._GATEWAY_KEYS
    assert (
        TaskSpec.model_fields.keys()
        == TaskLimits.model_fields.keys() | agents_file._GATEWAY_TASK_KEYS
    )


async def test_the_files_task_limits_bind_however_its_agents_are_run(gateway, file):
    model = {"provider": "scripted", "replies": [{"tool": "query_orders"}, "Done."]}
    written = {"agents": [{"name": "bot", "model": model}], "task": {"max_iterations": 1}}
    bot = load_agents(file(json.dumps(written)))["bot"]
    for step in (bot, Pipeline("p", [bot])):
        assert (await step.run(Task())).error.code == "MAX_ITERATIONS"
    assert (await Pipeline("p", [bot], limits={"max_iterations": 2}).run("Go")).summary == "Done."


@pytest.mark.parametrize("store", ["state", "memory", "traces"])
async def test_a_newer_sqlite_file_is_refused(gateway, tmp_path, store):
    agent = Agent("bot", ScriptedModel("Hi"), memory=True)
    await agent.run("Hi")
    with closing(sqlite3.connect(tmp_path / f"kernel-state/kernel/{store}.sqlite3")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(MafError, match="newer version"):
        await replay(agent, (await agent.run("Hi")).trace_id)


async def test_a_newer_session_or_task_is_refused(gateway, tmp_path):
    agent = Agent("bot", ScriptedModel("Hi"))
    ids = [(await agent.run(message)).session_id for message in ("Hi", Task())]
    with closing(sqlite3.connect(tmp_path / "kernel-state/kernel/state.sqlite3")) as db, db:
        db.execute("UPDATE state SET value = CAST(x'02' || substr(value, 2) AS BLOB)")
    for name in ids:
        with pytest.raises(MafError, match="newer version"):
            await agent.resume(name)


async def test_a_newer_redis_is_refused_for_sessions_and_the_queue(gateway, redis):
    redis.cli("set", "maf-kernel:format", "2")
    try:
        with pytest.raises(MafError, match="newer version"):
            await Agent("bot", ScriptedModel("Hi"), state_store=redis.url).run("Hi")
        async with Runtime(state_store=redis.url) as resources:
            with pytest.raises(MafError, match="newer version"):
                await open_queue(resources)
    finally:
        redis.cli("del", "maf-kernel:format")


async def test_newer_traces_are_refused_in_postgres_and_in_a_file(gateway, postgres, file):
    agent = Agent("bot", ScriptedModel("Hi"), trace_store=(url := postgres.new_database()))
    result = await agent.run("Hi")
    db = await asyncpg.connect(url)
    await db.execute("INSERT INTO maf_trace_format VALUES (99)")
    await db.close()
    with pytest.raises(MafError, match="newer version"):
        await replay(agent, result.trace_id)
    with pytest.raises(MafError, match="newer version"):
        read_trace(file('{"version": 99}'))
