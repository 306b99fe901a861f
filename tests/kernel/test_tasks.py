import asyncio
import json
import random
import re
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maf import (
    Agent,
    ConfigError,
    ModelError,
    Pipeline,
    Router,
    Ruling,
    SessionError,
    Task,
    TokenRing,
    ToolRequest,
    load_workflows,
)
from maf.demo import runner
from maf.demo.environment import demo_environment
from maf.testing import ScriptedModel, replay
from maf.workflows.tasks.join import Envelope, Join, Metadata
from tests.support.lab import eventually


def agent(name, *replies, **options):
    replies = [json.dumps(r) if isinstance(r, dict) else r for r in replies]
    return Agent(
        name, ScriptedModel(*replies), on_failure={"retries": 0, "backoff_s": 0}, **options
    )


def told(request):
    return request.messages[1]["content"]


def data_in(text):
    return re.findall(r"<untrusted[^>]*>\n(.*)\n", text)


async def test_the_daily_report_is_sent_once_after_approval(tmp_path):
    events = []
    async with demo_environment(tmp_path, None) as demo:
        token = await demo.command("token", "--operator", "o", "--role", "admin")
        demo.env["MAF_OPERATOR_TOKEN"] = token

        def pipeline():
            return runner.daily_report(demo, token, True, events.append)

        held = await pipeline().run(Task(task_type="report", payload={"date_range": "2026-03-20"}))
        assert ((await pipeline().resume(held.task_id)).status, demo.posted) == (
            "WAITING_USER",
            [],
        )
        await demo.command("approvals", "approve", held.waiting_for[0]["approval_id"])
        results = await asyncio.gather(*(pipeline().resume(held.task_id) for _ in range(2)))
        assert ({r.status for r in results}, len(demo.posted)) == ({"COMPLETED"}, 1)
        records = map(json.loads, (await demo.command("audit", "export")).splitlines())
    assert [r["tool"] for r in records if r.get("agent") == "data_fetcher" and "tool" in r] == [
        "query_sales"
    ]
    (step_input,) = [
        e.payload["message"]
        for e in events
        if (e.agent_id, e.event_type) == ("analyst", "scheduler.start")
    ]
    assert data_in(step_input) == ['{"summary_orders":42,"summary_revenue":1834.5}']


async def test_the_demo_says_that_its_model_is_scripted(maf):
    status, output = await maf.run("demo")
    assert (status, "scripted" in output, "COMPLETED" in output) == (0, True, True)


async def test_a_pipeline_takes_its_agents_by_name_from_the_file(
    team, tmp_path, monkeypatch, state_store
):
    agents = [
        {"name": n, "model": {"provider": "scripted", "replies": [f"I am {n}"]}} for n in "abc"
    ]
    (tmp_path / "a.yaml").write_text(
        json.dumps({"agents": agents, "task": {"max_hops": 2, "ttl_s": 9}})
    )
    monkeypatch.setenv("MAF_AGENTS", str(tmp_path / "a.yaml"))
    pipeline = Pipeline(name="p", steps=["a", "b", "c"])
    result = await pipeline.run(Task(task_type="report", payload={"n": 2**60 + 1}))
    assert (result.status, result.summary, await pipeline.status(result.task_id)) == (
        "COMPLETED",
        "I am c",
        "COMPLETED",
    )
    messages = await team.audit(kind="message")
    assert [(m["agent"], m["target"]) for m in messages] == [("a", "a"), ("a", "b"), ("b", "c")]
    assert messages[1]["arguments"].keys() == set(Envelope.__struct_fields__)
    assert messages[0]["arguments"]["payload"] == {"n": 2**60 + 1}
    assert (await team.call("note", token=team.token("bot", result.task_id))).code == "ERR712"
    assert (await Pipeline("p", ["a", "b", "c", "a"]).run("Go")).error.code == "MAX_HOPS"


async def test_raw_personal_data_never_reaches_a_lower_agents_prompt(team, tool):
    tool.answers["/orders"] = {"customer_name": "Zorblat Quux", "email": "ines@example.com"}
    said = {"summary_a": "zorblat quux, ines@example.com"}
    boss = agent(
        "boss", ToolRequest("query_orders"), said, shares={"summary_*": "*"}, task_type="t"
    )
    prompts = []
    low = [
        agent(
            n, lambda r: prompts.append(json.dumps(r.messages)) or "ok", task_type="t", needs=needs
        )
        for n, needs in (("a", ()), ("b", "summary_*"), ("c", ()))
    ]
    for workflow in (
        Pipeline("p", [boss, low[0], low[1]]),
        Router("r", [boss, low[0]], aggregator=low[2]),
        TokenRing("ring", [boss, low[0], low[2]], fields={"boss": "summary_a", "a": "x", "c": "y"}),
    ):
        assert (await workflow.run(Task("t", "Write to tom@example.org"))).status == "COMPLETED"
    assert not re.search("zorblat|ines@|tom@", str(prompts), re.IGNORECASE)
    assert sum("<PERSON_" in prompt for prompt in prompts) == 5


async def test_needs_injects_what_the_writer_also_shares_with_its_label(team):
    shares = {"summary_*": ["c"], "glossary": {"readers": "c", "reference": True}, "for_b": "b"}
    first = agent("a", {"summary_x": 1, "glossary": 2, "private": 3, "for_b": 4}, shares=shares)
    second = agent("b", lambda r: json.dumps({"summary_y": data_in(told(r))}), shares={"*": "a"})
    reader = agent("c", told, needs=["summary_*", "glossary"])
    assert json.loads((await Pipeline("p", [first, second]).run("Go")).summary) == {
        "summary_y": ['{"for_b":4}']
    }
    step_input = (
        await Pipeline("p", [first, second, reader]).run(Task(data_use="reports"))
    ).summary
    assert re.findall(r'source="(.*)" kind="(.*)">\n(.*)', step_input) == [
        ("agent:a", "task data", '{"summary_x":1}'),
        ("agent:a", "reference", '{"glossary":2}'),
    ]
    assert '"data_may_be_used_for":"reports"' in step_input
    failed = await Pipeline("p", [first, agent("c", told, needs="private")]).run("Go")
    assert (failed.error.code, "private" in failed.summary) == ("UNMET_NEED", True)


@pytest.mark.slow
async def test_50_tasks_finish_out_of_order_and_keep_their_own_data(team, state_store, tmp_path):
    chance = random.Random(1)

    def branch(name):
        async def reply(request):
            await asyncio.sleep(chance.random() * 0.2)
            return json.dumps({f"part_{name}": re.search(r"mark-\d+", told(request))[0]})

        return agent(name, reply, task_type="t", shares={"part_*": "bot"})

    gather = agent("bot", lambda r: " ".join(data_in(told(r))))
    later = agent("bot", lambda r: " ".join(sorted(data_in(told(r)))), needs="part_*")
    for reader, tasks in ((gather, 50), (later, 10)):
        async with Router("r", [branch(n) for n in "abc"], aggregator=reader) as router:
            results = await asyncio.gather(
                *(router.run(Task("t", f"mark-{n}")) for n in range(tasks))
            )
        expected = [" ".join(f'{{"part_{p}":"mark-{n}"}}' for p in "abc") for n in range(tasks)]
        assert [result.summary for result in results] == expected
    if (file := tmp_path / "kernel-state/kernel/state.sqlite3").exists():
        kinds = sqlite3.connect(file).execute("SELECT DISTINCT substr(key, 10, 4) FROM state")
        assert kinds.fetchall() == [("task",)]


async def test_a_router_runs_three_pipelines_side_by_side(team):
    everyone = asyncio.Barrier(3)

    async def meet(request):
        await asyncio.wait_for(everyone.wait(), 20)  # In series, the first would wait in vain.
        return data_in(told(request))[0]

    split = {"tasks": [{"task_type": t, "payload": f"do {t}"} for t in "zxy"]}
    echo = agent("bot", lambda r: data_in(told(r))[0].upper())
    pipelines = [
        Pipeline(f"p{n}", [agent(n, meet, task_type=t), echo])
        for n, t in zip("abc", "xyz", strict=True)
    ]
    router = Router(
        "r",
        pipelines,
        supervisor=agent("boss", split),
        aggregator=agent("free", lambda r: ", ".join(data_in(told(r)))),
    )
    assert (await Pipeline("outer", [router]).run("Go")).summary == "DO Z, DO X, DO Y"
    assert (await Router("r", pipelines).run(Task("unheard-of"))).error.code == "NO_ROUTE"
    assert (
        await Router("r", pipelines, supervisor=agent("boss", "Ask a")).run("Go")
    ).error.code == "BAD_SPLIT"
    assert '-->|"x"|' in router.mermaid()
    assert router.mermaid().count("subgraph") == router.mermaid().count(" end") == 4


async def test_a_join_goes_on_without_a_branch_that_is_late(team):
    branches = [
        agent("a", lambda _: asyncio.Event().wait(), task_type="t"),
        agent("b", {"x": 1}, task_type="t"),
    ]
    result = await Router("r", branches, join_timeout_s=1.5).run(Task("t"))
    assert result.output == {"x": 1, "no_answer_in_time_from": ["a"]}


@given(st.lists(st.integers(-1, 5)))
def test_a_join_orders_and_drops_duplicates(numbers):
    join = Join(5)
    for at, number in enumerate(numbers):
        join.put(Envelope("id", "a", "b", "t", at, number, Metadata("", 6, 1)))
    gathered = [(m.sequence_no, m.payload) for m in asyncio.run(join.gather(0))]
    assert gathered == [(n, numbers.index(n)) for n in range(5) if n in numbers]


async def test_each_member_of_a_ring_changes_its_own_fields_alone(team):
    def counter(name, field):
        def reply(request):
            own = re.search(rf'"{field}":(\d+)', told(request))
            return json.dumps(
                {"x": 99, "y": 99, "z": 99, "topic": "mine", field: int(own[1]) + 1 if own else 1}
            )

        return agent(name, reply)

    fields = dict(zip("abc", "xyz", strict=True))
    ring = TokenRing("ring", [counter(*pair) for pair in fields.items()], fields=fields, laps=4)
    assert (await ring.run(Task(payload={"topic": "t", "x": 10}))).output == {
        "topic": "t",
        "x": 14,
        "y": 4,
        "z": 4,
    }
    with pytest.raises(ConfigError, match="one owner"):
        TokenRing("ring", ["a", "b"], fields={"a": "x", "b": "x"})


@pytest.mark.parametrize("how", ["each asks the other", "one keeps asking"])
async def test_two_agents_that_keep_handing_a_task_back_reach_a_person(team, how):
    back = (
        ToolRequest("ask_a", {"message": "No, yours"})
        if how == "each asks the other"
        else "No, yours"
    )
    a, b = agent("a", ToolRequest("ask_b", {"message": "Yours"})), agent("b", back)
    a.delegate_to(b)
    b.delegate_to(a)
    waiting = await a.run(Task())
    assert (waiting.status, waiting.waiting_for[0]["kind"]) == ("WAITING_USER", "handed_back")
    again = await a.rule(waiting.task_id, Ruling())
    assert again.waiting_for[0]["question_id"] != waiting.waiting_for[0]["question_id"]
    stopped = await a.rule(waiting.task_id, Ruling("stop", by="ana"))
    assert (stopped.status, stopped.error.code) == ("FAILED", "STOPPED")


async def test_a_conflict_waits_for_a_ruling_and_a_past_ruling_is_only_advice(team, state_store):
    def router():
        opinions = [
            agent(n, {"risk": risk, "by": n}, task_type="t")
            for n, risk in (("a", "low"), ("b", "high"))
        ]
        return Router(
            "r",
            opinions,
            agree_on=["risk"],
            aggregator=agent("c", lambda r: " ".join(data_in(told(r)))),
        )

    first = await router().run(Task("t"))
    assert [claim["value"] for claim in first.waiting_for[0]["facts"]["risk"]] == ["low", "high"]
    with pytest.raises(ConfigError, match="risk"):
        await router().rule(first.task_id, Ruling())
    ruling = Ruling(values={"risk": "medium"}, note="Asked ines@example.com", by="ana")
    assert (await router().rule(first.task_id, ruling)).summary.count("medium") == 2
    with pytest.raises(SessionError):
        await router().rule(first.task_id, ruling)
    second = await router().run(Task("t"))
    (precedent,) = second.waiting_for[0]["precedents"]
    assert (second.status, precedent["values"], precedent["note"][:13]) == (
        "WAITING_USER",
        {"risk": "medium"},
        "Asked <EMAIL_",
    )


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ({"confidence": 0.9}, "COMPLETED"),
        ({"confidence": 0.5}, "WAITING_USER"),
        ({"confidence": 50}, "WAITING_USER"),
        ("Sure", "WAITING_USER"),
    ],
)
async def test_low_or_unstated_confidence_goes_to_a_person(team, answer, status):
    assert (await agent("a", answer, min_confidence=0.8).run(Task())).status == status


@pytest.mark.slow
async def test_a_timeout_compensates_and_the_clock_stops_for_a_person(team, tool):
    limits = {"global_timeout_s": 3}
    steps = [
        agent("free", ToolRequest("book"), "Booked"),
        agent("a", "Sure", min_confidence=1),
        agent("b", lambda _: asyncio.Event().wait()),
    ]
    pipeline = Pipeline("p", steps, limits=limits)
    waiting = await pipeline.run("Go")
    assert (await pipeline.resume(waiting.task_id, wait_s=3.1)).status == "WAITING_USER"
    ruling = asyncio.create_task(pipeline.rule(waiting.task_id, Ruling()))
    await eventually(lambda: team.audit(kind="message", agent="a"))
    result = await ruling
    assert (result.error.code, result.output["status"]) == ("TIMEOUT", "complete")
    assert [seen.path for seen in tool.seen] == ["/book", "/pay"]


async def test_a_failed_step_is_retried_alone(team, tool):
    answers = iter([ModelError("down"), "Done", ModelError("down"), ModelError("down")])
    steps = [
        agent("free", ToolRequest("book"), "Booked"),
        agent("bot", ToolRequest("note"), lambda _: next(answers)),
    ]
    result = await Pipeline("p", steps).run("Go")
    assert (result.summary, [seen.path for seen in tool.seen]) == ("Done", ["/book", "/note"])
    assert await replay(steps[1], result.trace_id) is None
    assert (await Pipeline("p", steps).run("Go")).error.code == "MODEL_ERROR"


async def test_an_invented_tool_in_one_branch_fails_the_whole_task(team):
    branches = [
        agent("a", lambda _: asyncio.Event().wait(), task_type="t"),
        agent("b", ToolRequest("invented"), task_type="t"),
    ]
    assert (await Router("r", branches).run(Task("t"))).error.code == "ERR711"


@pytest.mark.parametrize(
    ("workflow", "words"),
    [
        ("{name: w, pipeline: [a, nobody]}", "a.yaml:3: there is no 'nobody'"),
        ("{name: w, pipeline: [a, w]}", "holds itself"),
        ("{name: w, pipline: [a]}", "one of the keys"),
        ("{name: w, pipeline: []}", "at least one"),
        ("{name: w, router: [a], agregator: a}", "agregator: no such key"),
        ("{name: w, ring: [a], fields: {b: x}}", "lists each member"),
        ("{name: a, pipeline: [a]}", "no agent"),
    ],
)
def test_an_error_in_a_workflow_names_its_place(tmp_path, workflow, words):
    (tmp_path / "a.yaml").write_text(
        f"agents: [{{name: a, model: m}}]\nworkflows:\n  - {workflow}\n"
    )
    with pytest.raises(ConfigError, match=words):
        load_workflows(tmp_path / "a.yaml")
