"""What users stored with a release opens, whole, in today's code, and is still in force.

The release itself wrote stored/, through generate.py. Never edit it to make a test pass.
"""

import asyncio
import json
import re
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from standardwebhooks import Webhook

from maf import Agent, MemoryQuery, Pipeline, Ruling, Status, load_workflows
from maf.testing import ScriptedModel, read_trace, replay
from tests.release import dumps
from tests.release.shop import EMAIL, REQUESTED_IBAN, SAVED_IBAN, Shop
from tests.support.lab import eventually

RELEASES = sorted((Path(__file__).parent / "stored").iterdir())
RECITING = ScriptedModel(lambda request: json.dumps(request.messages))


@pytest.fixture
async def tool():
    async with Shop().serving() as shop:
        yield shop


class Upgraded:
    """Today's gateway, on a copy of the release's stores. Every token is the release's."""

    def __init__(self, lab, saved):
        self.lab, self.saved = lab, saved
        self.facts = json.loads((saved / "facts.json").read_text())
        self.tokens = self.facts["tokens"]

    async def call(self, who, tool, arguments=None, **options):
        return await self.gateway.call(tool, arguments or {}, token=self.tokens[who], **options)

    async def code(self, *call, **options):
        return (await self.call(*call, **options)).code

    async def admin(self, method, path, body=None, who="root"):
        url = f"{self.gateway.admin_url}/admin/{path}"
        reply = await self.gateway.send(method, url, self.tokens[who], body)
        assert reply.status == 200, reply.text
        return reply.json

    async def approve(self, approval_id, who="ana"):
        return (await self.admin("POST", f"approvals/{approval_id}/approve", who=who))["status"]

    async def command(self, *arguments):
        status, printed = await self.lab.command(*arguments)
        assert status == 0, printed
        return printed


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
async def restored(request, embedded_lab, monkeypatch, backend):
    lab, saved = embedded_lab, request.param / backend
    upgraded = Upgraded(lab, saved)
    if backend == "shared":
        stores = request.getfixturevalue("shared_stores")
        # The copy has a Redis database to itself, since restoring it empties that first.
        lab.stores = type(stores)(stores.state, f"{stores.redis}/9", stores.postgres)
        dumps.restore_redis(saved / "redis.jsonl", lab.stores.redis)
        dumps.restore_postgres(saved / "postgres.sql", lab.stores.postgres)
        monkeypatch.setenv("MAF_STATE_STORE", lab.stores.redis)
        monkeypatch.setenv("MAF_TRACE_STORE", lab.stores.postgres)
    dumps.restore_folder(saved / "state", lab.stores.state)
    shutil.copytree(request.param / "policy", lab.policy.parent, dirs_exist_ok=True)

    lab.secrets = upgraded.facts["secrets"]
    monkeypatch.delenv("MAF_SECRET")
    for name, value in (lab.secrets | {"MAF_STATE": str(lab.stores.state)}).items():
        monkeypatch.setenv(name, value)
    return upgraded


@pytest.fixture
async def up(restored, monkeypatch):
    upgraded, lab = restored, restored.lab
    with monkeypatch.context() as starting:
        # The lab's client needs the variable. The commands and the kernel read the secrets' files.
        if not lab.secrets:
            starting.setenv("MAF_SECRET", (lab.stores.state / "secret").read_text().strip())
        upgraded.gateway = await lab.start()
    monkeypatch.setenv("MAF_AGENTS", str(lab.policy.parent))
    monkeypatch.setenv("MAF_GATEWAY_URL", upgraded.gateway.url)
    monkeypatch.setenv("MAF_TOKEN", upgraded.tokens["flow"])
    yield upgraded
    await upgraded.gateway.stop()


@pytest.fixture(params=["embedded", "shared"])
def backend(request):
    return request.param


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


async def test_the_audit_can_be_read_before_any_gateway_migrates_it(restored):
    await restored.command("audit", "verify", "--head", restored.facts["head"])
    exported = json_lines(await restored.command("audit", "export"))
    assert len(exported) >= len(json_lines((restored.saved / "audit.jsonl").read_text("utf-8")))


async def test_the_audit_is_whole_and_goes_on(up):
    released = json_lines((up.saved / "audit.jsonl").read_text("utf-8"))
    kinds = {"call", "intent", "stream", "model", "message", "action"}
    assert {record["kind"] for record in released} == kinds
    assert await up.code("clerk", "get_customer", {"id": 7}) == "ok"

    _, exported, lineage = await asyncio.gather(
        up.command("audit", "verify", "--head", up.facts["head"]),
        up.command("audit", "export"),
        up.command("lineage", EMAIL.upper(), "--json"),
    )
    today = {(record["chain"], record["seq"]): record for record in json_lines(exported)}
    assert len(today) > len(released)
    for record in released:
        assert record.items() <= today[record["chain"], record["seq"]].items()
    assert all(f'"{name}"' in lineage for name in ("get_customer", "notify", "clerk", "banker"))

    for facet, value in {
        "kind": "stream",
        "agent": "pricer",
        "task": "shared",
        "tool": "reserve",
        "decision": "hold",
        "code": "ERR724",
        "call_id": up.facts["claims"]["fine"]["call_id"],
        "approval_id": up.facts["approvals"]["spent"],
    }.items():
        found = (await up.admin("GET", f"audit?limit=1000&{facet}={value}"))["records"]
        expected = {(r["chain"], r["seq"]) for r in released if r.get(facet) == value}
        assert expected
        assert expected <= {(record["chain"], record["seq"]) for record in found}


async def test_what_it_stored_can_be_erased(up, tool):
    report = await up.admin("POST", "erase", {"value": EMAIL, "confirm": True})
    assert report["status"] == "complete"
    for kind in ("records", "stored_results", "approvals"):
        assert report["found"][kind]
    assert not any((await up.admin("POST", "erase", {"value": EMAIL}))["found"].values())
    assert not (await up.admin("POST", "lineage", {"value": EMAIL}))["steps"]
    assert await up.code("clerk", "reserve", {"answer": "fine"}, key="fine") == "ERR724"
    assert not tool.at("/reserve")
    printed = await up.command("audit", "verify", "--head", up.facts["head"])
    assert f"Erased: {report['found']['records']}, by action {report['call_id']}" in printed


async def test_a_write_is_not_sent_again(up, tool):
    claims = up.facts["claims"]

    async def retry(answer, key=None):
        return await up.call("clerk", "reserve", {"answer": answer}, key=key or answer)

    fine, text, refused = [await retry(answer) for answer in ("fine", "text", "refused")]
    assert (fine.replayed, fine.json["seat"]) == (True, 12)
    assert re.fullmatch(r"<EMAIL_\w+>", fine.json["email"])
    assert (text.replayed, text.json) == (True, "Reserved.")
    assert (refused.json["tool_status"], refused.json["tool_body"]) == (409, {"why": "sold out"})
    for answer in ("failed", "oversized", "deep", "garbled"):
        assert (await retry(answer)).code == claims[answer]["body"]["code"]
    assert (await retry("text", key="fine")).code == "ERR732"
    keyless = await up.call("shaky", "credit", {"order": 1}, task="keyless")
    assert (keyless.json, tool.at("/credit")) == (claims["keyless"]["body"], [])
    assert (await retry("dropped", key="happened")).json["outcome"] == "happened"

    dropped, hung = await retry("dropped"), await retry("hung")
    assert (dropped.code, hung.code) == ("ERR734", "ERR734")
    assert dropped.json["first_call_id"] == claims["dropped"]["call_id"]
    unknown = {call["call_id"] for call in (await up.admin("GET", "calls/unknown"))["calls"]}
    assert unknown == {dropped.json["first_call_id"], hung.json["first_call_id"]}
    for call_id in unknown:
        await up.admin("POST", f"calls/{call_id}/resolve", {"outcome": "happened"})
    assert [(await retry(answer)).code for answer in ("dropped", "hung")] == ["ok", "ok"]
    assert not tool.at("/reserve")

    assert (await retry("fine", key="did_not_happen")).code == "ok"
    assert len(tool.at("/reserve")) == 1


async def test_each_approval_stands_as_it_was_and_is_spent_once(up, tool):
    ids, tokens = up.facts["approvals"], up.facts["approval_tokens"]

    async def credit(case, **options):
        return await up.call("clerk", "credit", {"case": case, "to": EMAIL}, task="held", **options)

    pending = {a["id"]: a for a in (await up.admin("GET", "approvals", who="ana"))["approvals"]}
    waiting = ("pending", "wire", "skill_step", "command", "function", "mcp")
    assert {ids[name] for name in waiting} <= pending.keys()
    assert pending[ids["pending"]]["arguments"] == {"case": "pending", "to": EMAIL}
    assert pending[up.facts["untrusted"]]["origins"]
    assert (await credit("pending")).json["approval_id"] == ids["pending"]
    rejected = await credit("rejected")
    assert (rejected.code, rejected.json["reason"]) == ("ERR752", "Ask the customer first.")
    assert (await credit("spent", key="spent")).replayed
    spent = await credit("spent", key="anew", headers={"Approval-Token": tokens["spent"]})
    assert spent.code == "ERR753"
    assert not tool.at("/credit")

    presented = {"Approval-Token": tokens["approved"]}
    assert (await credit("approved", key="1", headers=presented)).code == "ok"
    assert (await credit("approved", key="2", headers=presented)).code == "ERR753"
    assert await up.approve(ids["pending"]) == "approved"
    assert [(await credit("pending", key=key)).code for key in "34"] == ["ok", "ERR751"]
    assert [seen.json["case"] for seen in tool.at("/credit")] == ["approved", "pending"]

    # One of its two approvers had said yes before the upgrade.
    assert await up.approve(ids["wire"], "li") == "approved"
    wire = await up.call("clerk", "wire", {"account": "A1", "amount": 5}, task="held", key="wire")
    assert wire.json == {"done": True}
    await up.approve(ids["mcp"])
    assert (await up.call("clerk", "merge", {"id": 7}, task="held")).json == {"merged": True}

    await up.approve(ids["skill_step"])
    assert await up.code("clerk", "refund", {"order": 5}, task="held", key="refund") == "ok"
    assert (tool.at("/reserve"), tool.at("/credit")[-1].json) == ([], {"order": 5})


async def test_switches_demotions_and_limits_still_bind(up, tool, backend):
    assert await up.code("stopped", "get_price") == "ERR704"
    assert await up.code("clerk", "retired") == "ERR713"
    assert await up.code("clerk", "broken") == "ERR764"
    assert await up.code("demoted", "credit") == "ERR751"
    # Each has one bad mark from before the upgrade, so one more trips its breaker.
    for agent in ("shaky", "restored"):
        assert await up.code(agent, "get_price") == "ERR702"
        assert await up.code(agent, "credit") == "ERR751"
    if backend == "shared":  # The embedded store keeps its rate windows in memory.
        assert await up.code("clerk", "rationed") == "ERR741"
    assert not [seen for seen in tool.seen if seen.path not in ("/webhook", "/mcp")]

    agents = {agent["name"]: agent for agent in (await up.admin("GET", "agents"))["agents"]}
    assert agents["stopped"]["stopped"]["reason"] == "It loops."
    assert agents["restored"]["reviewed"]["by"] == "root"
    await up.admin("POST", "agents/stopped/restore")
    assert await up.code("stopped", "get_price") == "ok"

    url, cookie = f"{up.gateway.admin_url}/console/approvals", {"Cookie": up.facts["cookie"]}
    assert (await up.gateway.send("GET", url, headers=cookie, allow_redirects=False)).status == 200


async def test_a_task_goes_on_where_it_was(up, tool):
    placeholder = up.facts["placeholder"]
    assert await up.code("clerk in task", "notify", {"to": placeholder}, key="new") == "ok"
    assert tool.at("/notify")[0].json == {"to": EMAIL}
    assert await up.code("clerk in task", "ship", {"order": 2}) == "ok"
    assert await up.code("clerk", "ship", {"order": 2}, task="other") == "ERR754"
    assert (await up.call("clerk in task", "get_customer", {"id": 7})).json["email"] == placeholder

    # 60 of the threshold of 100 was spent before the upgrade.
    payments = [(SAVED_IBAN, 15), (REQUESTED_IBAN, 15), (SAVED_IBAN, 16)]
    codes = [await up.code("banker in task", "pay", {"to": t, "amount": n}) for t, n in payments]
    assert codes == ["ok", "ok", "ERR751"]

    assert await up.code("clerk", "get_customer", {"id": 7}, task="closed") == "ERR712"
    codes = [await up.code("thrifty", "get_price", task="budget") for _ in range(2)]
    assert codes == ["ok", "ERR742"]
    chat = {"model": "small", "messages": [{"role": "user", "content": "Hello."}]}
    asking = {"token": up.tokens["talker"], "task": "budget"}
    codes = [(await up.gateway.post("/v1/chat/completions", chat, **asking)).code for _ in range(2)]
    assert codes == ["ok", "ERR742"]


async def test_changes_are_rolled_back_once(up, tool):
    await up.admin("POST", "tasks/undone/rollback")
    undone = {"sku": "tea", "price": 99}
    assert await up.code("pricer", "set_price", undone, task="undone", key="undone-tea") == "ERR732"
    assert not tool.at("/set-price")

    report = await up.admin("POST", "tasks/prices/rollback")
    assert [step["status"] for step in report["steps"]] == ["undone", "undone"]
    restored = [seen.json for seen in tool.at("/set-price")]
    assert restored == [{"sku": "rice", "price": 10}, {"sku": "tea", "price": 10}]


async def test_a_workspace_keeps_its_files_and_their_versions(bubblewrap, up):
    async def notes():
        return re.findall(
            "first|second", (await up.call("pricer", "read_notes", task="notes")).text
        )

    assert await notes() == ["first", "second"]
    await up.admin("POST", "tasks/notes/rollback", {"to": up.facts["first_note"]})
    assert await notes() == ["first"]


async def test_the_outbox_is_delivered(up, tool):
    waiting = up.facts["webhooks"]
    assert {event["type"] for event in waiting.values()} == {
        "agent.demoted", "call.blocked", "outcome.unknown",
    }  # fmt: skip
    policy = YAML(typ="safe").load(up.lab.policy.with_name("policy.yaml"))
    verify = Webhook(policy["webhooks"][0]["secret"]).verify

    def delivered():
        return {s.headers["webhook-id"]: verify(s.body, s.headers) for s in tool.at("/webhook")}

    # Just after the fixtures are written, a delivery's pause or lease may not have run out.
    await eventually(lambda: waiting.keys() <= delivered().keys(), 60)
    assert waiting.items() <= delivered().items()


async def test_the_kernels_sessions_and_memory_go_on(up, tool):
    was, steps = up.facts["kernel"], load_workflows()
    concierge, cashier = steps["concierge"], steps["cashier"]

    async def recalled(tier, query, **owner):
        async with concierge.memory(tier, user="ana", **owner) as store:
            return await store.read(MemoryQuery(query))

    [language] = await recalled("profile", "中文")
    assert (language.content, language.metadata) == ("Prefers 中文 replies.", {"source": "form"})
    assert "gold plan" in (await recalled("long_term", "plans"))[0].content
    assert (await recalled("working", "", session_id="desk"))[0].content == "Upgrades."

    reciting = Agent("concierge", RECITING)
    result = await reciting.run("Thanks.", session_id=was["chat"]["session_id"], user="ana")
    said = [message for message in json.loads(result.summary) if message["role"] != "system"]
    assert [m["role"] for m in said] == ["user", "assistant", "tool", "assistant", "user"]
    assert "gold" in said[2]["content"]
    assert said[3]["content"] == was["chat"]["summary"]

    held = was["held"]
    assert await cashier.status(held["session_id"]) is Status.WAITING_USER
    await up.approve(held["waiting_for"][0]["approval_id"])
    assert (await cashier.resume(held["session_id"])).summary == "Paid."
    assert [seen.json for seen in tool.at("/credit")] == [{"order": 90}]


async def test_the_kernels_tasks_go_on(up, tool):
    was, steps = up.facts["kernel"], load_workflows()
    archivist = Agent("archivist", RECITING, needs="voucher")
    payout = Pipeline("payout", [steps["drafter"], steps["cashier"], archivist])
    review = steps["review"]

    await up.approve(was["payout"]["waiting_for"][0]["approval_id"])
    paid = await payout.resume("payout")
    assert paid.status is Status.COMPLETED
    assert (len(tool.at("/reserve")), len(tool.at("/credit"))) == (0, 1)
    # The last step reads from the workspace what the first wrote before the upgrade.
    assert "spring-sale" in paid.summary

    assert (await review.resume("ruled")).summary == was["ruled"]["summary"]
    assert (await review.resume("cancelled")).error.code == "CANCELLED"
    [question] = (await review.run("Fourth claim")).waiting_for
    assert [precedent["note"] for precedent in question["precedents"]] == ["No receipt."]
    assert await review.status("disputed") is Status.WAITING_USER
    ruled = await review.rule("disputed", Ruling(values={"verdict": "accept"}))
    assert ruled.status is Status.COMPLETED
    assert "accept" in ruled.summary


@asynccontextmanager
async def maf_command(*arguments):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "maf", *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process.stdout
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_kernels_service_takes_up_its_queue_and_its_traces_replay(up, tool, monkeypatch):
    was, token = up.facts["kernel"], "a-service-token-for-this-test"
    monkeypatch.setenv("MAF_SERVICE_TOKENS", f"ana={token}")
    await up.approve(was["queued"]["waiting_for"][0]["approval_id"])
    async with (
        maf_command("serve", "--port", "0") as service,
        maf_command("trace", was["chat"]["trace_id"], "--json") as trace,
    ):
        exported = json_lines((await trace.read()).decode())
        url = re.search(r"http://\S+", (await service.readline()).decode())[0]

        async def completed():
            reply = await up.gateway.send("GET", f"{url}/v1/tasks/queued", token)
            return reply.json["status"] == "COMPLETED"

        await eventually(completed)
    assert (len(tool.at("/reserve")), len(tool.at("/credit"))) == (0, 1)

    file = up.saved / "trace.jsonl"
    for before, now in zip(json_lines(file.read_text("utf-8")), exported, strict=True):
        assert before.items() <= now.items()
    assert await replay(load_workflows()["concierge"], read_trace(file)) is None
