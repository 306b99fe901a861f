"""The `unmask` option: the caller gets real values, and the model never does."""

import json
import re

import pytest

from maf import Agent, ConfigError, Pipeline, ToolRequest
from maf.testing import ScriptedModel

NAME = 'Ines "Nes" Duarte'


@pytest.fixture(autouse=True)
def _customer(gateway, tool):
    tool.answers["/orders"] = {"customer_name": NAME}


def agent(answer, **options):
    def quote_the_result(request):
        assert "Duarte" not in str(request.messages)
        return answer(re.search("<PERSON_[0-9a-f]{10}>", request.messages[-1]["content"])[0])

    return Agent("bot", ScriptedModel(ToolRequest("query_orders"), quote_the_result), **options)


async def test_the_answer_has_real_values_and_the_trace_has_none(team, tmp_path):
    result = await agent("It is {}.".format, unmask=True).run("Who ordered?")
    assert (result.summary, result.output) == (f"It is {NAME}.",) * 2
    assert "<PERSON_" in (await agent("It is {}.".format).run("Who ordered?")).summary
    stored = [
        file.read_bytes() for file in (tmp_path / "kernel-state").rglob("*") if file.is_file()
    ]
    assert stored
    assert b"Duarte" not in b"".join(stored)


async def test_a_structured_answer_stays_valid_json(team):
    schema = {"type": "object", "required": ["who"]}
    result = await agent(lambda who: json.dumps({"who": who}), output=schema, unmask=True).run("?")
    assert (result.output, json.loads(result.summary)) == ({"who": NAME},) * 2


async def test_a_workflow_is_unmasked_before_its_task_closes(team):
    result = await Pipeline("report", [agent("It is {}.".format)], unmask=True).run("Who ordered?")
    assert result.output == f"It is {NAME}."


async def test_an_agents_token_is_refused_before_anything_runs(tool):
    with pytest.raises(ConfigError, match="orchestrator's token"):
        await agent(str, unmask=True).run("Who ordered?")
    assert not tool.seen
