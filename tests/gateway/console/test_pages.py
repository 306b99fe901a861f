import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from maf_gateway.audit.record import own_action
from maf_gateway.stores.ledger import Record
from tests.gateway.console.conftest import arrows_in, calls_in, cards_in
from tests.gateway.test_restore import EMAIL, PASSWORD, Shop, b64

MIA = "mia@example.com"


async def test_an_approval_shows_its_arguments_impact_and_origin(gateway, console_client):
    source = await gateway.call("get_customer", agent="clerk", task="t")
    await gateway.call("mail", {"to": MIA}, agent="clerk", task="t")
    await gateway.call("pay", {"amount": 60}, agent="clerk", task="t")
    exact = b'{"amount":70,"account":12345678901234567890.10}'
    await gateway.call("pay", exact, agent="clerk", task="t")
    page = await (await console_client(gateway)).get("approvals")
    for shown in (MIA, "12345678901234567890.10", "70 , after 60 so far (threshold 100)"):
        assert shown in page.words
    assert f'/calls/{source.id}">the result of get_customer, at email<' in page.text
    masked = await (await console_client(gateway, "auditor")).get("approvals")
    assert (MIA in masked.text, "<EMAIL_" in masked.words) == (False, True)


async def test_a_rejection_reaches_the_agent_and_cannot_be_approved_after(gateway, console_client):
    ana, held = await console_client(gateway, "approver"), await gateway.call("wire", agent="clerk")
    path = f"approvals/{held.json['approval_id']}"
    assert (await ana.post(f"{path}/reject", reason="x" * 2001)).status == 400
    page = await ana.follow(await ana.post(f"{path}/reject", reason=" Too\r\nlate "))
    assert "Rejected by ana" in page.words
    assert (await gateway.call("wire", agent="clerk")).json["reason"] == "Too\nlate"
    assert "This approval is rejected" in (await ana.post(f"{path}/approve")).words


async def test_those_whom_the_policy_leaves_out_cannot_decide(embedded, console_client):
    held = await embedded.call("bonus", {"to": MIA}, agent="clerk")
    name = held.json["approval_id"]
    approver, admin = await console_client(embedded, "approver"), await console_client(embedded)
    assert "Nothing waits" in (await approver.get("approvals")).words
    assert "Gone" in (await approver.get(f"approvals/news?shown={name}")).words
    page = await admin.get("approvals")
    assert ("names other people" in page.words, MIA in page.text) == (True, False)
    assert (await admin.post(f"approvals/{name}/approve")).status == 403


async def test_long_arguments_are_decided_where_they_are_shown_whole(embedded, console_client):
    await embedded.call("wire", {"text": "word " * 20_000 + "THE END"}, agent="clerk")
    ana = await console_client(embedded)
    queue = await ana.get("approvals")
    assert ">Approve<" not in queue.text
    whole = await ana.follow(queue, "Read them in full to decide")
    assert ("THE END" in whole.words, ">Approve<" in whole.text) == (True, True)


async def test_a_long_queue_is_paged_and_refilled(embedded, console_client):
    held = [await embedded.call("wire", {"n": n}, agent="clerk") for n in range(22)]
    ids, ana = sorted(reply.json["approval_id"] for reply in held), await console_client(embedded)

    first = await ana.get("approvals")
    assert (cards_in(first), cards_in(await ana.follow(first, "Next page"))) == (ids[:20], ids[20:])
    news = f"approvals/news?shown={'+'.join(ids[:20])}"
    assert cards_in(await ana.get(news)) == []
    await ana.post(f"approvals/{ids[3]}/reject")
    assert cards_in(await ana.get(news)) == [ids[20]]


async def test_calls_are_searched_and_paged_without_a_gap_while_more_arrive(
    gateway, console_client
):
    made = [(await gateway.call("get_customer", agent="intern")).id for _ in range(53)]
    denied, ana = (
        await gateway.call("pay", agent="intern"),
        await console_client(gateway, "auditor"),
    )
    first = await ana.follow(await ana.post("calls", agent=" intern ", decision="allow", tool=""))
    await gateway.call("get_customer", agent="intern")
    second = await ana.follow(first, "Older")
    assert calls_in(first) + calls_in(second) == made[::-1]
    assert await ana.follow(second, "Older") is None
    assert calls_in(await ana.get("calls?code=err702")) == [denied.id]
    assert "No call matches" in (await ana.get("calls?agent=%22%00+OR+*")).words
    for wrong in ("before=x", "until=soon", f"tool={'x' * 300}"):
        assert (await ana.get(f"calls?{wrong}")).status == 400


async def test_a_search_can_start_at_any_time(gateway, console_client):
    start, ids = datetime(2020, 1, 1, tzinfo=UTC), []
    for day in range(9):
        record = own_action("1", "demote", agent="old")
        record.time = start + timedelta(days=day)
        await gateway.gateway.stores.ledger.commit(record.stored())
        ids.append(record.call_id)
    ana = await console_client(gateway)
    for day in range(10):
        found = await ana.get(f"calls?until={start + timedelta(days=day):%Y-%m-%dT%H:%M}")
        assert calls_in(found) == ids[:day][::-1]


async def test_a_tasks_graph_joins_each_call_to_its_causes(gateway, console_client):
    await gateway.call("get_customer", agent="clerk", task="a/../b")
    held = await gateway.call("mail", {"to": MIA}, agent="clerk", task="a/../b")
    await gateway.decide(held)
    await gateway.call("mail", {"to": MIA}, agent="clerk", task="a/../b")
    ana = await console_client(gateway)
    assert arrows_in(await ana.follow(await ana.get("calls"), "a/../b")) == [
        "1. get_customer to 2. mail: needed by",
        "2. mail to 3. approve: decided",
        "3. approve to 4. mail: then",
    ]


async def test_a_rollback_is_planned_first_and_spares_a_task_of_that_name(
    gateway, console_client, tool
):
    mine = [await gateway.call("pay", {"amount": n}, task="t") for n in (1, 2, 3)]
    await gateway.call("pay", {"amount": 4}, agent="clerk", task="t")
    ana = await console_client(gateway)
    page = await ana.follow(await ana.get("task?id=t&agent=clerk"), "bot&#39;s")
    assert ("3. pay" in page.words, "4. pay" in page.words) == (True, False)
    order = {"label": "t", "task_id": "t", "owner": "bot", "to": mine[0].id}
    plan = await ana.submit("task", **order)
    assert (calls_in(plan), tool.at("/take_back")) == ([mine[2].id, mine[1].id], [])
    await ana.post("task", **order, skip=[mine[2].id], confirmed="yes")
    assert [seen.json for seen in tool.at("/take_back")] == [{"id": 2}]
    page = await ana.get("task?id=t&owner=bot")
    assert arrows_in(page) == ["2. pay to 6. take_back: undone by"]
    assert "4 rollback preview by ana" in page.words


async def test_a_personal_task_id_stays_out_of_urls_and_is_asked_for(
    embedded, console_client, tool
):
    await embedded.call("pay", {"amount": 1}, token=embedded.token("bot", MIA))
    await embedded.call("pay", {"amount": 2}, token=embedded.token("bot", "other"))
    ana, label = await console_client(embedded), (await embedded.audit())[0]["task"]
    searched = await ana.post("calls", task=MIA)
    assert "mia" not in searched.headers["Location"]
    page = await ana.follow(await ana.follow(searched), f"&lt;{label[1:-1]}&gt;")
    assert "it is personal" in page.words
    order = {"label": label, "owner": "*", "confirmed": "yes"}
    assert (await ana.post("task", task_id="other", **order)).status == 400
    approver = await console_client(embedded, "approver")
    for guess in ("other", MIA):
        assert (await approver.post("task", task_id=guess, **order)).status == 403
        assert (await approver.post("calls", task=guess)).status == 403
    assert "Complete, 1 of 1" in (await ana.submit("task", task_id=MIA, **order)).words
    assert [seen.json for seen in tool.at("/take_back")] == [{"id": 1}]


async def test_an_unknown_outcome_is_listed_until_it_is_resolved(gateway, console_client, tool):
    tool.answers["/pay"] = tool.drop
    lost, ana = await gateway.call("pay", {"amount": 1}, key="k"), await console_client(gateway)
    assert lost.id in (await ana.get("unknown")).words
    page = await ana.submit("unknown", call_id=lost.id, outcome="happened", reason="It is booked")
    assert f"bot's call of pay ({lost.id}) happened" in page.words
    assert "Every outcome is known" in (await ana.get("unknown")).words
    assert (await gateway.call("pay", {"amount": 1}, key="k")).json["outcome"] == "happened"


async def test_a_lineage_is_drawn_and_its_value_is_kept_nowhere(lab, policy, console_client):
    gateway = await lab.spawn(policy)
    source = await gateway.call("get_customer", agent="clerk", task="t")
    note = {"target": "intern", "payload": MIA}
    for _ in range(2):
        await gateway.post("/v1/messages", note, agent="clerk", task="t")
    ana = await console_client(gateway, "auditor")
    page = await ana.submit("lineage", value=" Mia@Example.com ")
    assert arrows_in(page) == ["get_customer to clerk: clear", "clerk to intern: masked ×2"]
    button = re.search(r'"fingerprint" value="(\w+)"', (await ana.get(f"calls/{source.id}")).text)
    assert arrows_in(await ana.submit("lineage", fingerprint=button[1])) == arrows_in(page)
    assert "in no audit record" in (await ana.submit("lineage", value="li@example.com")).words
    assert (await ana.post("lineage", value=" ")).status == 400
    assert MIA not in (page.text + gateway.log.read_text() + str(await gateway.audit())).lower()


async def test_a_demotion_and_an_open_circuit_show_until_they_end(gateway, console_client, tool):
    ana = await console_client(gateway)
    await gateway.call("get_customer")
    tool.answers["/customer"] = tool.status(500)
    await gateway.codes(2, "get_customer")
    assert "L4 was L5 Demoted 2 bad calls in a row 1 of 3" in (await ana.get("agents")).words
    assert "Open 2 failed in a row" in (await ana.get("tools?name=CUST")).words
    assert "1 allowed 0 held 2 failed" in (await ana.get("tools/get_customer")).words
    page = await ana.follow(await ana.post("agents/bot/restore", reason="Fixed"))
    assert re.search("Active .* Level L5", page.words)
    assert re.search(r"restore Fixed ana .* demote 2 bad calls in a row gateway", page.words)
    await ana.post("agents/bot/stop")
    await ana.post("tools/pay/disable")
    assert (await gateway.call("pay")).code == "ERR704"
    assert (await gateway.call("pay", agent="clerk")).code == "ERR713"


async def test_a_model_has_its_kill_switch_among_the_tools(embedded_lab, console_client):
    gateway = await embedded_lab.start(
        "models: [{name: own/llama, base_url: $TOOL}]\n"
        "agents: [{name: bot, level: 1, models: own/llama}]"
    )
    ana = await console_client(gateway)
    page = await ana.follow(await ana.get("tools"), "model:own/llama")
    assert "Agents bot" in page.words
    disable = re.search(r'formaction="([^"]*)">Disable', page.text)[1]
    assert "Disabled" in (await ana.follow(await ana.post(disable))).words
    assert (await gateway.get("/v1/models")).json["data"] == []


async def test_many_tools_of_any_name_are_paged(embedded_lab, console_client):
    names = [f"工具.{n:02}" for n in range(25)]
    tools = "".join(f"- {{name: {n}, endpoint: $TOOL, permission_level: 1}}\n" for n in names)
    ana = await console_client(await embedded_lab.start(f"tools:\n{tools}"))
    first = await ana.get("tools")
    second = await ana.follow(first, "Next page")
    assert re.findall(r"工具\.\d+", first.words + second.words) == names
    assert "no calls yet" in (await ana.follow(second, names[-1])).words
    assert (
        "Disabled" in (await ana.follow(await ana.post(f"tools/{quote(names[0])}/disable"))).words
    )
    assert "No agent is found" in (await ana.get("agents")).words


async def test_a_reload_error_shows_beside_the_version_in_force(
    embedded_lab, embedded, console_client
):
    ana = await console_client(embedded, "auditor")
    state = await embedded_lab.reload(embedded, "agentz: []")
    page = await ana.follow(await ana.get("agents"), "See why")
    assert f"{state['version']} Reload failed" in page.words
    assert state["reload_faults"][0] in page.words


async def test_a_damaged_record_is_named(embedded, console_client):
    ana = await console_client(embedded)
    await embedded.gateway.stores.ledger.commit(Record("c78", b'{"kind":'))
    for page in ("calls", "calls/x"):
        reply = await ana.get(page)
        assert (reply.status, "maf-gateway audit verify" in reply.words) == (503, True)


async def test_an_approval_shows_decoded_text_and_what_is_restored(
    embedded_lab, tool, console_client
):
    rule = "policy: [{rule: r, action: require_approval, condition: {tool: [write_file, mail]}}]"
    shop = await Shop(tool).start(embedded_lab, rule)
    text = await shop.read()
    await shop.write(b64(text + "# <b>bold</b>\n"))
    await shop.gateway.call("mail", {"text": text.splitlines()[-1]})
    page = await (await console_client(shop.gateway)).get("approvals")
    for shown in ("image: postgres:16", "# <b>bold</b>", f"becomes {EMAIL}", "will get the text"):
        assert shown in page.words
    assert "becomes the secret that was read there" in page.words
    assert ("<b>" in page.text, PASSWORD in page.text) == (False, False)


async def test_an_approval_shows_how_its_run_ended(embedded_lab, policy, tool, console_client):
    gateway = await embedded_lab.start(policy.replace("approvers: [li]", "after_approval: run"))
    tool.answers["/bonus"] = tool.status(404)
    ana, held = await console_client(gateway), await gateway.call("bonus", agent="clerk")
    path = f"approvals/{held.json['approval_id']}"
    assert "The gateway calls bonus at once" in (await ana.get(path)).words
    await ana.post(f"{path}/approve")
    await gateway.get(f"/v1/{path}", "clerk", headers={"Prefer": "wait=30"})
    assert "Refused by the tool" in (await ana.get(path)).words

    path = f"approvals/{(await gateway.call('wire', agent='clerk')).json['approval_id']}"
    await gateway.post(f"/v1/{path}/withdraw", agent="clerk")
    assert "Withdrawn" in (await ana.get(path)).words
