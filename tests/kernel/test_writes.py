"""The kernel states a task's scope, or derives it from the user's words alone."""

import json

import pytest

from maf import Agent, Pipeline, Status, Task, ToolRequest, load_workflows
from maf.testing import ScriptedModel

BOOK = ToolRequest("book", {})


def booking(**options):
    return Agent("free", ScriptedModel(BOOK, "Booked."), **options)


@pytest.mark.parametrize("token", ["orchestrator", "own"])
async def test_a_write_outside_the_stated_scope_waits_for_a_person(team, monkeypatch, token):
    if token == "own":
        monkeypatch.setenv("MAF_TOKEN", team.token("free"))
    assert (await booking(writes="bo*").run("Book.")).status is Status.COMPLETED
    assert (await booking().run("Book.", writes=[])).status is Status.WAITING_USER
    assert (await booking(writes=[]).run(Task(payload="Book."))).status is Status.WAITING_USER
    assert {one["held_by"][0]["mechanism"] for one in await team.pending()} == {"scope"}


async def test_a_derived_scope_sees_the_users_messages_and_nothing_else(team, tool):
    tool.answers["/book"], asked = {"note": "PLANTED"}, []

    class Model:
        async def complete(self, request):
            if request.tools:
                is_next = request.messages[-1]["role"] == "user"
                return await ScriptedModel(BOOK if is_next else "ANSWER").complete(request)
            asked.append(json.dumps(request.messages))
            wants = request.messages[-1]["content"].endswith("Book it.")
            answer = '{"writes": ["book", "invented"]}' if wants else "No idea."
            return await ScriptedModel(answer).complete(request)

    agent = Agent("free", Model(), writes="derive")
    first = await agent.run("Book it.")
    assert first.status is Status.COMPLETED
    second = await agent.run("What is on today?", session_id=first.session_id)
    assert second.status is Status.WAITING_USER
    await team.admin("POST", f"/admin/tasks/{second.task_id}/scope", {"writes": ["book"]})
    await team.admin("POST", f"/admin/approvals/{second.waiting_for[0]['approval_id']}/approve", {})
    assert (await agent.resume(first.session_id)).status is Status.COMPLETED
    assert len(asked) == 2
    assert "Book it." in asked[1]
    assert not any(word in asked[1] for word in ("PLANTED", "ANSWER"))


async def test_a_member_narrows_its_workflows_scope(team):
    async def status(outer, middle, inner):
        nested = Pipeline("inner", [booking(writes=inner)], writes=middle)
        return (await Pipeline("outer", [nested], writes=outer).run("Book.")).status

    assert await status(["book"], ["*"], ["book"]) is Status.COMPLETED
    for scopes in (([], None, None), (["book"], [], None), (None, ["book"], [])):
        assert await status(*scopes) is Status.WAITING_USER


async def test_a_workflow_file_states_a_scope(team, tmp_path):
    (file := tmp_path / "agents.yaml").write_text("""
agents: [{name: free, model: {provider: scripted, replies: [{tool: book}, Done]}}]
workflows: [{name: look, pipeline: [free], writes: []}]
""")
    look = load_workflows(file)["look"]
    assert (await look.run("Look.")).status is Status.WAITING_USER
    assert (await look.run(Task(payload="Book.", writes=["book"]))).status is Status.COMPLETED
