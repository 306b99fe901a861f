"""The gateway trusts values from the user's request, so the kernel gives it nothing else."""

import json
import re

import pytest

from maf import Agent, Pipeline, Router, Task, ToolRequest
from maf.agent.gateway_client import MAX_REQUEST_BYTES
from maf.testing import ScriptedModel

POLICY = """
tools:
  - name: send
    endpoint: $TOOL/send
    permission_level: 2
    input_schema: {to: string}
    trusted_arguments: {to: {request: true}}
    reveal: {to: email}
agents:
  - {name: masked, level: 2, tools: [send]}
  - {name: sender, level: 3, tools: [send]}
  - {name: planner, level: 3}
"""
USERS, MODELS = "team-north", "team-south"


@pytest.fixture(autouse=True)
async def gateway(embedded_lab, monkeypatch):
    started = await embedded_lab.start(POLICY)
    monkeypatch.setenv("MAF_GATEWAY_URL", started.url)
    monkeypatch.setenv("MAF_TOKEN", started.operator("orchestrator"))
    return started


def sender(*to):
    model = ScriptedModel([ToolRequest("send", {"to": one}) for one in to], "Sent.")
    return Agent("sender", model, task_type="t")


def planner(*replies, **options):
    return Agent("planner", ScriptedModel(*replies), **options)


def delegating(other):
    return planner(ToolRequest("ask_sender", {"message": MODELS}), "Done.", delegates=[other])


SPLIT = json.dumps({"tasks": [{"task_type": "t", "payload": MODELS}]})
WORKFLOWS = {
    "alone": lambda last: last,
    "delegation": delegating,
    "pipeline": lambda last: Pipeline("p", [planner(MODELS), last]),
    "supervisor": lambda last: Router("r", [last], supervisor=planner(SPLIT)),
}


@pytest.mark.parametrize("workflow", WORKFLOWS)
@pytest.mark.parametrize("kind", ["text", "task"])
async def test_what_the_user_named_is_sent_and_what_a_model_named_is_held(tool, workflow, kind):
    step = WORKFLOWS[workflow](sender(USERS, MODELS))
    held = await step.run(f"Tell {USERS}." if kind == "text" else Task(payload={"to": [USERS]}))
    again = await step.resume(held.session_id)
    assert (held.status, again.status) == ("WAITING_USER", "WAITING_USER")
    assert [seen.json["to"] for seen in tool.seen] == [USERS]


async def test_an_agent_that_sees_only_a_placeholder_can_use_the_users_value(tool):
    def send(request):
        return ToolRequest(
            "send", {"to": re.search("<EMAIL_.*?>", request.messages[1]["content"])[0]}
        )

    result = await Agent("masked", ScriptedModel(send, "Sent.")).run(
        Task(payload="Tell ines@example.com")
    )
    assert (result.summary, [seen.json for seen in tool.seen]) == (
        "Sent.",
        [{"to": "ines@example.com"}],
    )


async def test_a_steps_own_session_gives_no_request_when_it_is_resumed(gateway):
    last = sender(MODELS)
    held = await Pipeline("p", [planner(f"to {MODELS} now"), last]).run("Go")
    assert (await last.resume(f"{held.task_id}/p/1:sender")).status == "WAITING_USER"
    openings = [r["arguments"] for r in await gateway.audit() if r.get("action") == "open_task"]
    assert [opening.get("request") for opening in openings] == ["Go", None, None]


async def test_each_turn_of_a_session_adds_to_the_request(tool):
    calls = [ToolRequest("send", {"to": to}) for to in (USERS, "team-west", MODELS)]
    agent = Agent("sender", ScriptedModel(f"And {MODELS}?", calls))
    await agent.run(f"One is {USERS}", session_id="s")
    assert (await agent.run("Also team-west", session_id="s")).status == "WAITING_USER"
    assert sorted(seen.json["to"] for seen in tool.seen) == [USERS, "team-west"]


@pytest.mark.parametrize(("over", "status"), [(0, "COMPLETED"), (1, "WAITING_USER")])
async def test_a_request_that_is_too_long_is_left_out(over, status):
    start = f"{USERS}\n好 "
    room = MAX_REQUEST_BYTES - len(json.dumps(start, ensure_ascii=False).encode())
    assert (await sender(USERS).run(start + "x" * (room + over))).status == status
