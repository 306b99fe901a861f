"""What steps tell each other, and tasks that meet an outage or a failure."""

import asyncio
import json

import pytest

from maf import (
    Agent,
    ModelError,
    Pipeline,
    Prompt,
    Router,
    SessionError,
    Task,
    ToolRequest,
    load_workflows,
)
from maf.testing import ScriptedModel
from tests.support.lab import eventually
from tests.support.mock_model import completion

CHAT = "/v1/chat/completions"
QUICK = {"retries": 0, "backoff_s": 0}
REPORT = """
agents:
  - {name: a, model: {provider: scripted, replies: ['{"summary_orders": 42, "raw": 1}']}}
  - {name: b, needs: [summary_prefix_data], model: {provider: scripted, replies: [Up.]}}
  - {name: c, model: {provider: scripted, replies: [Sent.]}}
workflows:
  - {name: report, pipeline: [a, b, c]}
  - {name: headline, prompt: "A headline for {summary_orders} orders on {day}.", agent: c}
  - {name: short, pipeline: [a, headline]}
"""


def agent(name, *replies, **options):
    return Agent(name, ScriptedModel(*replies), on_failure=QUICK, **options)


def told(request):
    return request.messages[1]["content"]


async def inputs_of(workflow, tmp_path, payload):
    (file := tmp_path / "agents.yaml").write_text(REPORT)
    events = []
    outer = Pipeline("outer", [load_workflows(file)[workflow]], on_event=events.append)
    result = await outer.run(Task("t", payload))
    assert result.status == "COMPLETED", result.summary
    return [event.payload["message"] for event in events if event.event_type == "scheduler.start"]


async def test_three_agents_with_no_shares_pass_what_is_needed(team, tmp_path):
    fetcher, analyst, reporter = await inputs_of("report", tmp_path, "March")
    assert ("summary_*" in fetcher, '{"summary_orders":42}' in analyst) == (True, True)
    assert ("raw" in analyst, "Up." in reporter, "JSON" in analyst) == (False, True, False)


async def test_a_need_that_nothing_meets_fails_with_its_name(team):
    steps = [agent("a", "Prose only."), agent("b", "Made up.", needs="summary_prefix_data")]
    result = await Pipeline("p", steps).run("Go")
    assert (result.error.code, "summary_*" in result.summary) == ("UNMET_NEED", True)


async def test_a_supervisor_is_told_its_format_and_the_task_types(team):
    def split(request):
        assert '{"tasks": [{"task_type"' in told(request)
        assert told(request).count("- legal: Reads contracts\n- risk") == 1
        return json.dumps({"tasks": [{"task_type": "risk", "payload": "x"}]})

    branches = [
        agent("a", "A", task_type="legal", description="Reads contracts"),
        agent("b", "B", task_type="risk"),
    ]
    assert (await Router("r", branches, supervisor=agent("c", split)).run("Go")).summary == "B"


async def test_a_prompt_template_is_filled_from_the_payload_and_earlier_steps(team, tmp_path):
    _, prompt = await inputs_of("short", tmp_path, {"day": "Monday {summary_orders}"})
    assert prompt.startswith('A headline for <untrusted source="agent:a"')
    assert prompt.endswith("42\n</untrusted> orders on Monday {summary_orders}.")


async def test_a_prompt_has_none_of_its_agents_tools(team, tool):
    def reply(request):
        return "ERR702" if request.tools or len(request.messages) > 2 else ToolRequest("note")

    result = await Prompt("p", "Say {input}", agent=agent("bot", reply)).run("hello")
    assert (result.summary, tool.seen) == ("ERR702", [])
    assert (
        await Prompt("p", "{absent}", agent=agent("bot", "x")).run("Go")
    ).error.code == "UNMET_NEED"


def booking(second, **options):
    return Pipeline("p", [agent("free", ToolRequest("book"), "Booked"), second], **options)


async def is_suspended(workflow):
    try:
        return await workflow.status("t") == "SUSPENDED"
    except SessionError:
        return False


async def test_a_task_waits_out_a_providers_outage(team, tool):
    tool.answers[CHAT] = tool.status(503)
    model = {"name": "own", "base_url": f"{tool.url}/v1"}
    workflow = booking(Agent("bot", model, on_failure=QUICK), limits={"global_timeout_s": 3})
    running = asyncio.create_task(workflow.run(Task(id="t")))
    await eventually(lambda: is_suspended(workflow))
    await asyncio.sleep(3)
    tool.answers[CHAT] = lambda seen: completion(seen, "Back.")
    assert ((await running).summary, len(tool.at("/book"))) == ("Back.", 1)


async def test_a_task_waits_out_a_restart_of_the_gateway(team, embedded_lab, tool):
    is_first = iter([True])

    async def stop_the_gateway(_):
        if next(is_first, False):
            await team.stop()
        return ToolRequest("note")

    workflow = booking(agent("bot", stop_the_gateway, "Done."))
    running = asyncio.create_task(workflow.run(Task(id="t")))
    await eventually(lambda: is_suspended(workflow))
    await embedded_lab.start(port=int(team.url.rpartition(":")[2]))
    assert ((await running).summary, [s.path for s in tool.seen]) == ("Done.", ["/book", "/note"])


async def test_an_outage_that_lasts_too_long_fails_the_task(team, tool):
    tool.answers[CHAT] = tool.status(503)
    workflow = booking(Agent("bot", "gpt-4o", on_failure=QUICK), limits={"outage_timeout_s": 0.2})
    assert (await workflow.run(Task(id="t"))).error.code == "MODEL_ERROR"
    tool.answers[CHAT] = lambda seen: completion(seen, "Back.")
    assert ((await workflow.retry("t")).summary, len(tool.at("/book"))) == ("Back.", 1)


@pytest.mark.parametrize("fault", [ModelError("a bad request"), ToolRequest("query_orders")])
async def test_a_retry_begins_at_the_failed_step_and_repeats_no_write(
    team, tool, state_store, fault
):
    def workflow(reply):
        return booking(agent("bot", ToolRequest("pay"), reply, max_iterations=3))

    held = await workflow(fault).run(Task(id="t"))
    with pytest.raises(SessionError, match="not failed"):
        await workflow(fault).retry("t")
    await team.admin("POST", f"/admin/approvals/{held.waiting_for[0]['approval_id']}/approve")
    assert (await workflow(fault).resume("t")).status == "FAILED"
    assert (await workflow("Fixed.").retry("t")).summary == "Fixed."
    assert (len(tool.at("/book")), len(tool.at("/pay"))) == (1, 1)


async def test_a_task_that_the_gateway_closed_cannot_be_retried(team):
    await (workflow := booking(agent("bot", ToolRequest("invented")))).run(Task(id="t"))
    with pytest.raises(SessionError, match="ERR711"):
        await workflow.retry("t")


async def test_another_branchs_approval_is_withdrawn_at_a_failure_and_asked_again(team, tool):
    is_mended = []

    async def fail_once_it_is_held(_):
        await eventually(team.pending)
        await asyncio.sleep(0.2)
        return "Fine." if is_mended else ModelError("a bad request")

    branches = [
        agent("bot", ToolRequest("pay"), "Paid.", task_type="t"),
        agent("a", fail_once_it_is_held, task_type="t"),
    ]
    router = Router("r", branches, limits={"step_retries": 0})
    assert ((await router.run(Task("t", id="t"))).status, await team.pending()) == ("FAILED", [])
    is_mended.append(True)
    waiting = await router.retry("t")
    assert (waiting.status, tool.seen) == ("WAITING_USER", []), waiting.summary
    await team.admin("POST", f"/admin/approvals/{waiting.waiting_for[0]['approval_id']}/approve")
    assert ((await router.resume("t")).status, len(tool.seen)) == ("COMPLETED", 1)
