"""Each page says what really became of a call, an approval or a rollback."""

import re
from urllib.parse import quote

import pytest

from tests.gateway.console.conftest import arrows_in, calls_in, cards_in
from tests.support.mock_model import completion

MIA = "mia@example.com"
RULES = """
policy:
  - rule: no_card_back
    action: deny
    stage: tool_result
    condition: {tool: pay, data_contains: [credit_card]}
  - rule: no_gold
    description: We do not deal in gold.
    action: deny
    condition: {tool: pay, when: "args.amount == 7 && args.metal == 'gold'"}
  - {rule: on_trial, action: deny, mode: shadow, condition: {tool: pay, when: args.amount == 8}}
  - {rule: nines, description: Nines are odd., action: require_approval,
     condition: {tool: pay, when: args.amount == 9}}
"""


@pytest.fixture
async def ruled(embedded_lab, policy):
    return await embedded_lab.start(policy + RULES)


@pytest.fixture
async def ana(ruled, console_client):
    return await console_client(ruled)


def page_of(held):
    return f"approvals/{held.json['approval_id']}"


async def test_a_rollback_whose_undos_fail_is_stopped_everywhere(ruled, ana, tool):
    for amount in (1, 2, 3):
        await ruled.call("pay", {"amount": amount}, task="t")
    tool.answers["/take_back"], order = tool.status(400), {"label": "t", "task_id": "t"}
    plan = await ana.submit("task", **order, owner="bot")
    assert re.search(r'1\. pay {"amount":3} .* 3\. pay {"amount":1}', plan.words)
    assert ("3 to undo" in plan.words, "Total impact: pay 6" in plan.words) == (True, True)
    report = await ana.submit("task", **order, owner="bot", confirmed="yes")
    task = await ana.get("task?id=t")
    for page in (report, task, await ana.get("calls")):
        assert "Stopped, 0 of 3 undone" in page.words
    assert [arrow.rpartition(": ")[2] for arrow in arrows_in(task)] == ["undo tried"]


async def test_a_write_whose_result_was_withheld_ran(ruled, ana, tool):
    tool.answers["/pay"] = {"card": "4111 1111 1111 1111"}
    reply = await ruled.call("pay", {"amount": 1}, task="t")
    assert reply.code == "ERR703"
    for path in (f"calls/{reply.id}", "calls?trouble=withheld", "task?id=t"):
        assert "Ran, result withheld" in (await ana.get(path)).words


async def test_an_approved_write_shows_its_present_state(ruled, ana, tool):
    async def approved(amount):
        await ruled.decide(held := await ruled.call("pay", {"amount": amount}, agent="clerk"))
        return held, await ruled.call("pay", {"amount": amount}, agent="clerk")

    async def state(held):
        news = await ana.get(f"approvals/news?shown={held.json['approval_id']}")
        said = re.search(r'data-says="[^:]*: ([^.]*)\.', news.text)[1]
        assert said in (await ana.get(page_of(held))).words
        return said

    assert await state((await approved(101))[0]) == "Ran"
    tool.answers["/pay"] = tool.status(400)
    assert await state((await approved(102))[0]) == "Refused by the tool"
    tool.answers["/pay"] = tool.drop
    held, lost = await approved(103)
    assert await state(held) == "Outcome unknown"
    assert '"amount" : 103' in (await ana.get("unknown")).words

    for _ in range(2):
        resolved = await ana.submit("unknown", call_id=lost.id, outcome="did_not_happen")
        assert "A retry needs approving again" in resolved.words
    assert (await ana.post("unknown", call_id=lost.id, outcome="happened")).status == 409
    assert await state(held) == "Did not happen"
    again = await ruled.call("pay", {"amount": 103}, agent="clerk")
    assert re.search("approved before .* did not happen", (await ana.get(page_of(again))).words)


async def test_a_card_has_what_it_takes_to_decide(ruled, ana, embedded_lab, policy):
    nine, wire = (
        await ruled.call("pay", {"amount": 9}, task="t"),
        await ruled.call("wire", agent="clerk"),
    )
    await ruled.decide(wire, name="li", reason="I called the bank")
    await ana.post("agents/clerk/stop", reason="It acts oddly")
    queue = (await ana.get("approvals")).words
    for said in ("Pays a supplier.", "Nines are odd.", "I called the bank", "Agent stopped"):
        assert said in queue
    assert "stop It acts oddly ana" in (await ana.get("agents/clerk")).words
    await ruled.post("/v1/tasks/t/close", {})
    assert "as its task was closed" in (await ana.get(page_of(nine))).words
    await embedded_lab.reload(ruled, policy.replace("$TOOL/wire", "$TOOL/other"))
    assert "as its tool was changed" in (await ana.get(page_of(wire))).words


async def test_the_queue_is_filtered_and_puts_mine_first(ruled, ana):
    wire, pay = await ruled.call("wire", agent="clerk"), await ruled.call("pay", {"amount": 9})
    ids = [held.json["approval_id"] for held in (wire, pay)]
    assert cards_in(await ana.get("approvals")) == ids
    await ana.post(f"{page_of(wire)}/approve")
    assert cards_in(page := await ana.get("approvals")) == ids[::-1]
    assert "2 waiting, 1 for you" in page.words
    assert cards_in(await ana.submit("approvals", tool="WIRE", agent="Clerk")) == ids[:1]
    assert "None matches" in (await ana.submit("approvals", user=MIA)).words
    assert re.search(
        "pay bot .* You wire clerk .* Others", (await ana.get("approvals?view=list")).words
    )


async def test_a_refusal_says_what_its_rule_or_schema_did(ruled, ana):
    async def page(tool, arguments, agent="bot"):
        return (await ana.get(f"calls/{(await ruled.call(tool, arguments, agent=agent)).id}")).words

    matched = await page("pay", {"amount": 7, "metal": "gold"})
    for said in ("no_gold matched", "We do not deal in gold.", "args.metal == 'gold'"):
        assert said in matched
    failed = await page("pay", {"amount": 7})
    assert "no_gold could not be evaluated" in failed
    assert "no_gold matched" not in failed
    assert "in shadow mode, so it changed nothing" in await page("pay", {"amount": 8})
    invalid = await page("mail", {"too": "x", MIA: 1}, "clerk")
    for said in ("to : it is required", "too : no such field", "(withheld) : no such field"):
        assert said in invalid


async def test_a_rollback_stays_with_its_owner_and_is_the_admins(ruled, ana):
    for agent in ("bot", "clerk"):
        await ruled.call("pay", {"amount": 1}, agent=agent, task="t")
    await ana.submit("task", label="t", task_id="t", owner="bot", confirmed="yes")
    own, other = [(await ana.get(f"task?id=t&owner={name}")).words for name in ("bot", "clerk")]
    assert ("rollback by ana" in own, "take_back by ana" in own) == (True, True)
    assert "by ana" not in other
    assert "over the last 1 calls" in (await ana.get("agents/bot")).words


@pytest.mark.parametrize(
    "pasted", [f"Mia Wu <{MIA}>", f"mailto:{MIA}?subject=Hi", f"{MIA}.", f'"{MIA}",', f"<{MIA}>"]
)
async def test_a_lineage_is_found_as_a_value_is_pasted(ruled, ana, pasted):
    await ruled.call("get_customer")
    assert arrows_in(await ana.submit("lineage", value=pasted)) == ["get_customer to bot: clear"]


async def test_long_tasks_and_lineages_lose_no_entry_and_no_part_of_a_name(
    embedded_lab, policy, console_client
):
    name = "get_customer_with_a_name_that_is_very_long"
    gateway = await embedded_lab.start(policy.replace("get_customer", name))
    made = [(await gateway.call(name, task="t")).id for _ in range(120)]
    made += [(await gateway.call("pay", {"amount": n}, task="t")).id for n in range(110)]
    ana = await console_client(gateway)
    page, listed = await ana.get("task?id=t"), []
    assert f". {name}</text>" in page.text
    while page:
        listed[:0] = re.findall(r'<strong><a href="/console/calls/(\w+)', page.text)
        page = await ana.follow(page, "Earlier")
    assert listed == made
    first = await ana.submit("lineage", value=MIA)
    assert calls_in(first) + calls_in(await ana.follow(first, "Next page")) == made[:120]


async def test_the_overview_shows_todays_trouble(embedded_lab, policy, tool, console_client):
    model = "models: [{name: m, base_url: $TOOL/v1, price: {input: 1000000, output: 0}}]\n"
    spare = "".join(
        f"  - {{name: a{n}, endpoint: $TOOL, permission_level: 1}}\n" for n in range(25)
    )
    policy = policy.replace("tools:\n", f"{model}tools:\n{spare}", 1)
    gateway = await embedded_lab.start(
        policy.replace("level: 2, tools", "level: 2, models: m, tools")
    )
    tool.answers["/v1/chat/completions"] = lambda seen: completion(seen, "Hello")
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    await gateway.post("/v1/chat/completions", asked, agent="intern")
    alerts = [(await gateway.call("invented", agent="intern")).id for _ in range(2)]
    await gateway.codes(30, "get_customer", agent="intern")
    await gateway.call("wire", agent="clerk")
    tool.answers["/customer"], tool.answers["/pay"] = tool.status(500), tool.drop
    failed = [(await gateway.call("get_customer")).id for _ in range(2)]
    lost = await gateway.call("pay", {"amount": 1}, agent="clerk")
    await gateway.stop()

    ana = await console_client(await embedded_lab.start())
    for period in ("hour", "DAY", "week", "month"):
        page = await ana.get(f"overview?period={period}")
        for said in (
            *("Alerts 3", "Waiting approvals 1", "Unknown outcomes 1", "Demoted or stopped 1"),
            *("Failing tools 2", "Tool not registered (2)", "2 of 32 calls failed"),
            "at the policy's prices",
        ):
            assert said in page.words
    assert calls_in(await ana.follow(page, "intern")) == alerts[::-1]
    assert calls_in(await ana.get("calls?trouble=failed")) == [lost.id, *failed[::-1]]
    assert re.search(r"Tools intern L2 Active 2 alerts in 24", (await ana.get("agents")).words)
    assert "Latest calls get_customer" in (await ana.get("tools")).words
    assert calls_in(await ana.get(f"calls?agent=INTERN&tool={quote('Invented')}")) == alerts[::-1]
    assert (await ana.get("overview?period=ever")).status == 400
