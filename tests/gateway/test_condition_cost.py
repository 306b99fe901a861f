"""The cost limit on expressions, and the bounds on schema validation. No test here times work."""

import asyncio
import json
import threading
from decimal import Decimal
from pathlib import Path
from random import Random

import jsonschema_rs
import pytest

from maf_gateway.evaluator import metered
from maf_gateway.policy.cel.cost import Budget, CostExceeded
from maf_gateway.policy.compile.expressions import compile_expression
from maf_gateway.policy.compile.schemas import compile_schema
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema.spec import LimitsSpec

DEFAULT = LimitsSpec().max_expression_cost
PLACE = Place(Path("p.yaml"), 1, None, [])
PAIRS = "args.l.exists(x, args.l.exists(y, x + y < 0))"
SQUARE = "size(args.l.map(x, args.l.map(y, y)))"
LIMIT = "the cost limit of 200000 (limits.max_expression_cost)"
FEW, MANY = {"l": [1] * 10}, {"l": [1] * 1000}
POLICY = """
limits: {max_expression_cost: 200000}
tools:
  - {name: look, endpoint: $TOOL/look, permission_level: 1}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4, impact: SQUARE, approval_threshold: 5000}
  - name: save
    endpoint: $TOOL/save
    permission_level: 2
    snapshot: {tool: look, arguments: {n: SQUARE}}
    rollback: {tool: make, arguments: {n: snapshot}}
  - name: make
    endpoint: $TOOL/make
    permission_level: 2
    rollback: {tool: make, arguments: {n: SQUARE}}
  - {name: stepped, permission_level: 1, steps: [{tool: look, arguments: {n: SQUARE}}]}
  - {name: summed, permission_level: 1, steps: [{tool: look}], result: SQUARE}
agents:
  - {name: bot, level: 4, tools: [look, pay, save, make, stepped, summed]}
""".replace("SQUARE", f'"{SQUARE}"')


def rules(*written):
    named = [{"rule": f"r{n}", "action": "deny", **rule} for n, rule in enumerate(written)]
    return f"{POLICY}policy: {json.dumps(named)}\n"


def when(source, **more):
    return {"condition": {"when": source}, **more}


def run(source, args, limit=DEFAULT):
    budget = Budget(limit)
    value = compile_expression(source, PLACE, {"args": []}).evaluate({"args": args}, budget)
    return value, limit - budget.left


async def test_a_filter_over_the_largest_request_gives_the_right_answer(embedded_lab):
    policy = rules(when("size(args.items.filter(i, i.p > 0)) > 50"))
    gateway = await embedded_lab.start(policy.replace("limits: {max_expression_cost: 200000}", ""))
    for length in (4000, 100_000):
        for positive, code in ((50, "ok"), (51, "ERR703")):
            reply = await gateway.call(
                "look", {"items": [{"p": 0}] * length + [{"p": 1}] * positive}
            )
            assert (reply.code, "cost limit" in reply.text) == (code, False)


@pytest.mark.parametrize("action", ["deny", "require_approval"])
async def test_a_costly_condition_refuses_the_call(embedded_lab, tool, action):
    gateway = await embedded_lab.start(rules(when(PAIRS, action=action)))
    reply = await gateway.call("look", MANY)
    assert (reply.code, LIMIT in reply.text, tool.seen) == ("ERR703", True, [])
    assert (await gateway.record(reply))["reason"] == f"the condition exceeded {LIMIT}"
    assert (await gateway.call("look", FEW)).code == "ok"


async def test_shadow_and_allow_rules_spend_nothing_of_a_binding_rules_budget(embedded_lab):
    costly = when(PAIRS, mode="shadow"), when(f"!{PAIRS}", action="allow")
    gateway = await embedded_lab.start(rules(*costly, when("args.l.exists(x, x < 0)")))
    record = await gateway.record(await gateway.call("look", MANY))
    assert (record["decision"], record["matched"]) == ("allow", ["r0"])
    assert record["shadow"] == {"r0": "deny"}


async def test_the_rules_of_a_call_share_the_limit(embedded_lab):
    gateway = await embedded_lab.start(rules(*[when("args.l.exists(x, x < 0)")] * 10))
    assert (await gateway.call("look", {"l": [1] * 2000})).code == "ok"
    assert LIMIT in (await gateway.call("look", {"l": [1] * 10_000})).text


async def test_the_events_of_a_stream_share_the_limit(embedded_lab, tool):
    gateway = await embedded_lab.start(rules(when("args.l.exists(x, x < 0)", stage="tool_result")))
    for events, is_refused in ((10, False), (100, True)):
        tool.answers["/look"] = tool.events(b"data: {}\n\n" * events)
        assert (LIMIT in (await gateway.call("look", MANY)).text) == is_refused


async def test_a_costly_condition_of_a_custom_check_refuses_the_call(embedded_lab, tool):
    check = {"name": "dlp", "url": "$TOOL/check", **when(PAIRS)}
    gateway = await embedded_lab.start(f"{POLICY}checks: [{json.dumps(check)}]\n")
    reply = await gateway.call("look", MANY)
    assert (reply.code, LIMIT in reply.text, tool.seen) == ("ERR703", True, [])


@pytest.mark.parametrize(
    ("name", "code"),
    [("pay", "ERR751"), ("save", "ERR723"), ("stepped", "ERR724"), ("summed", "ERR724")],
)
async def test_every_other_expression_fails_closed(embedded_lab, name, code):
    gateway = await embedded_lab.start(POLICY)
    assert (await gateway.call(name, FEW)).code == "ok"
    reply = await gateway.call(name, MANY)
    assert (reply.code, LIMIT in reply.text) == (code, name != "pay")


async def test_a_costly_rollback_is_reported(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    assert (await gateway.call("make", MANY, task="t")).code == "ok"
    assert LIMIT in str(await gateway.roll_back("t"))
    assert len(tool.seen) == 1


async def test_only_costly_work_leaves_the_event_loop():
    def work(units, budget):
        budget.spend(units)
        return threading.current_thread()

    assert await metered(Budget(DEFAULT), work, 100) is threading.current_thread()
    assert await metered(Budget(DEFAULT), work, 100_000) is not threading.current_thread()


async def test_the_thread_stops_when_its_call_is_cancelled():
    budget, started, stopped = Budget(10**12), threading.Event(), threading.Event()

    def work(budget):
        budget.spend(100_000)
        started.set()
        try:
            for _ in range(10**8):
                budget.spend(1)
        except CostExceeded:
            stopped.set()

    task = asyncio.create_task(metered(budget, work))
    await asyncio.to_thread(started.wait, 20)
    task.cancel()
    assert await asyncio.to_thread(stopped.wait, 20)


def values(n):
    text = "ab," * n * 20
    return {"l": list(range(n)), "w": [f"w{i}" for i in range(n)], "s": text, "t": text[:-1] + "!"}


LINEAR = [
    "size(args.l.filter(x, x > 0)) > 50", "sum(args.l.map(x, x * 2)) > 0",
    "args.w.all(x, x in args.w)", "args.l.all(x, double(x) in args.l)",
    "args.l.all(x, args.l[x] == x && size(args.s) > 0)", "args.w.all(x, x.matches('^\\\\pL'))",
    "args.s.split(',').exists(x, x.upperAscii() == 'C')", "size(args.l.map(x, args.l)) > 0",
]  # fmt: skip
QUADRATIC = [
    PAIRS, f"{SQUARE} > 0", "args.l.map(x, args.l)", "size(args.l.map(x, args.s + 'a')) > 0",
    *(f"args.l.exists(x, {body})" for body in (
        "[x] in args.l", "args.l != args.l", "args.s == args.t", "args.s < args.t",
        "args.s.contains('c')", "args.s.startsWith(args.t)", "args.s.matches('c')",
        "args.s.matches(string(x))", "size(args.s.split(',')) == 0", "args.s + 'a' == ''",
        "size(args.l + [x]) == 0", "sum(args.l) < 0", "max(args.w) == ''", "args.s.trim() == ''",
        "size(bytes(args.s)) == 0", "args.s in {'a': 1}",
    )),
]  # fmt: skip


@pytest.mark.parametrize("source", LINEAR)
def test_linear_work_has_a_linear_cost(source):
    assert run(source, values(4000))[1] < 4.2 * run(source, values(1000))[1]


@pytest.mark.parametrize("source", QUADRATIC)
def test_quadratic_work_meets_the_limit(source):
    run(source, values(10), 500_000)
    with pytest.raises(CostExceeded):
        run(source, values(3000), 500_000)


def test_a_limit_gives_the_right_answer_or_none():
    random = Random(1)
    forms = ["(@ || @)", "(@ && @)", "!@", "[1, 2].exists(i, @)", "[1, 2].all(i, @)", "(@ ? @ : @)"]
    leaves = [source for source in LINEAR + QUADRATIC if source != "args.l.map(x, args.l)"]
    for _ in range(300):
        source = random.choice(forms).replace("@", random.choice([*forms, "(@)"]))
        while "@" in source:
            source = source.replace("@", f"({random.choice([*leaves, 'true', 'false'])})", 1)
        args = values(random.randrange(1, 25))
        value, cost = run(source, args)
        assert run(source, args, cost) == (value, cost), source
        if cost:
            with pytest.raises(CostExceeded):
                run(source, args, random.randrange(cost))


def schema(**written):
    return compile_schema(written, PLACE, is_input=False)


def test_unique_items_agrees_with_the_library():
    random, written = Random(1), {"type": "array", "uniqueItems": True}
    ours, theirs = schema(**written), jsonschema_rs.validator_for(written)
    scalars = [0, 0.0, -0.0, 1, 1.0, True, False, None, "1", 100, 1e2, 15, 15.0, 2**70, 2**70 + 1]
    scalars += [0.1, Decimal("0.10000000000000000001")]
    pool = [*scalars, *([s] for s in scalars), {"a": 1, "b": 2}, {"b": 2.0, "a": 1}]
    for _ in range(3000):
        items = random.choices(pool, k=4)
        assert ours.fits(items, 0) == theirs.is_valid(items), items


def test_numbers_that_round_alike_are_not_compared_in_pairs():
    # The library's own keyword would take many minutes over these.
    assert schema(type="array", uniqueItems=True).breaches([2**70 + n for n in range(45_000)]) == []


def test_the_errors_of_every_branch_are_not_collected_for_a_long_list():
    branching = schema(anyOf=[{"items": {"type": "string"}}, {"type": "null"}])
    assert list(branching.errors([1] * 300_000)) == []
    assert len(branching.breaches([1] * 300_000, 600_000)) == 1


def test_a_large_value_is_judged_as_a_small_one_is():
    item = {"properties": {"items": {"const": {"items": {}}}}, "unevaluatedProperties": False}
    listed = schema(type="array", items=item)
    for size in (0, 2**20):
        assert listed.fits([{"items": {"items": {}}}], size)
        assert not listed.fits([{"other": 1}], size)
