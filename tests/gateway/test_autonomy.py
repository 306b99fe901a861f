import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway.autonomy import health
from maf_gateway.policy.schema.spec import AutonomySpec
from tests.support.lab import eventually

POLICY = """
tools:
  - name: audience
    endpoint: $TOOL/audience
    permission_level: 3
    output_schema: {segment: string, size: integer}
  - name: send
    endpoint: $TOOL/send
    permission_level: 5
    input_schema: {batch: integer}
    impact: 1
    approval_threshold: 1000
    rollback: {tool: recall, arguments: {message: result.number}}
  - {name: recall, endpoint: $TOOL/recall, permission_level: 5}
agents:
  - {name: bot, level: 5, tools: [audience, send]}
"""
GOOD = {"segment": "new", "size": 40}


async def state(gateway):
    return (await gateway.admin("GET", "/admin/agents")).json["agents"][0]


async def test_a_campaign_on_bad_data_is_demoted_held_and_rolled_back(lab, tool, request):
    gateway = await lab.spawn(POLICY)
    codes = []
    for batch in range(25):
        tool.answers["/audience"] = GOOD if batch < 5 else {"segment": None, "size": "NaN"}
        await gateway.call("audience", task="campaign")
        codes.append((await gateway.call("send", {"batch": batch}, task="campaign")).code)
    sent = codes.index("ERR751")
    assert 5 < sent < 20
    assert codes == ["ok"] * sent + ["ERR751"] * (25 - sent)
    assert "tool error rate" in (await state(gateway))["demoted"]["reason"]

    await gateway.stop(kill=True)
    if lab.stores.redis:
        request.getfixturevalue("redis").cli("flushall")
    gateway = await lab.spawn()
    assert (await gateway.call("send", {"batch": 99}, task="fresh")).code == "ERR751"
    assert [seen.json["batch"] for seen in tool.at("/send")] == list(range(sent))

    status, output = await lab.operate(gateway, "rollback", "campaign")
    assert (status, output.splitlines()[-1]) == (0, f"Rollback complete. Steps: {sent}")
    messages = [number for number, seen in enumerate(tool.seen, 1) if seen.path == "/send"]
    assert [seen.json["message"] for seen in tool.at("/recall")] == messages[::-1]

    await gateway.admin("POST", "/admin/agents/bot/restore")
    await gateway.call("audience")
    assert (await gateway.call("send", {"batch": 100})).code == "ok"
    assert (await lab.command("audit", "verify"))[0] == 0


async def test_the_eighth_bad_call_in_a_row_demotes(lab):
    gateway = await lab.start(POLICY)
    await gateway.codes(7, "send", {"batch": "x"})
    assert (await state(gateway))["level"] == 5
    assert (await state(gateway))["health"]["refusal_rate"] == 1
    await gateway.call("recall")
    held = await gateway.call("send", {"batch": 1})
    assert (held.code, (await gateway.record(held))["level"]) == ("ERR751", 4)
    (demotion,) = await gateway.audit(kind="action")
    assert (demotion["action"], demotion["reason"]) == ("demote", "8 bad calls in a row")
    await gateway.decide(held)
    assert (await gateway.call("send", {"batch": 1})).code == "ok"


async def test_replicas_count_together_and_demote_once(shared_lab):
    a, b = await shared_lab.start(POLICY), await shared_lab.start()
    await asyncio.gather(*(gateway.call("recall") for gateway in [a, b] * 6))
    assert [(await g.call("send", {"batch": 1})).code for g in (a, b)] == ["ERR751"] * 2
    assert len(await a.audit(kind="action")) == 1


async def test_replays_do_not_hide_bad_calls(embedded_lab):
    gateway = await embedded_lab.start(
        POLICY.replace("level: 5, tools", "level: 5, autonomy: {bad_in_a_row: 3}, tools")
    )
    for _ in range(3):
        await gateway.call("send", {"batch": 1}, key="k")
        await gateway.call("recall")
    assert (await state(gateway))["level"] == 4


async def test_a_demoted_agent_is_under_the_rules_of_both_levels(embedded_lab):
    gateway = await embedded_lab.start(
        POLICY
        + """policy:
  - {rule: four, action: deny, condition: {level: 4, tool: send, when: args.batch == 4}}
  - {rule: five, action: deny, condition: {level: 5, tool: send, when: args.batch == 5}}
"""
    )
    await gateway.codes(8, "recall")
    assert [(await gateway.call("send", {"batch": n})).code for n in (4, 5)] == ["ERR703"] * 2


async def test_autonomy_lapses_until_it_is_reviewed(lab):
    lapsing = "level: 5, autonomy: {lapses_after_days: DAYS}, tools"
    gateway = await lab.start(
        POLICY.replace("level: 5, tools", lapsing.replace("DAYS", "0.000003"))
    )

    async def lapsed():
        return (await state(gateway))["demoted"]

    assert (await eventually(lapsed))["reason"] == "its autonomy lapsed"
    await lab.reload(gateway, POLICY.replace("level: 5, tools", lapsing.replace("DAYS", "30")))
    assert (await gateway.call("send", {"batch": 1})).code == "ERR751"
    await gateway.admin("POST", "/admin/agents/bot/restore")
    assert (await gateway.call("send", {"batch": 1})).code == "ok"


def demoted_at(marks, spec):
    keep = health.marks_needed(spec)
    tails = (marks[:end][-keep:] for end in range(1, len(marks) + 1))
    return next((n for n, tail in enumerate(tails, 1) if health.reason_to_demote(spec, tail)), None)


@pytest.mark.parametrize(
    ("marks", "at"),
    [
        (b"g" * 30 + b"re" * 4, 38),
        (b"eee" + b"g" * 50, None),
        (b"g" * 30 + b"e" * 5 + b"g" * 50, None),
        (b"gggge" * 30, None),
        (b"ge" * 20, 17),
        (b"gggrgggeggre" * 5, 30),
    ],
)
def test_the_defaults_forgive_a_hiccup_and_catch_a_trend(marks, at):
    assert demoted_at(marks, AutonomySpec()) == at


@given(
    st.lists(st.sampled_from(b"gggre"), max_size=80).map(bytes),
    st.integers(1, 9),
    st.integers(3, 25),
)
def test_the_kept_tail_gives_the_same_verdict_as_the_whole_history(marks, evaluations, window):
    spec = AutonomySpec(evaluations=evaluations, window=window, min_calls=3)
    tail = marks[-health.marks_needed(spec) :]
    assert health.reason_to_demote(spec, tail) == health.reason_to_demote(spec, marks)
