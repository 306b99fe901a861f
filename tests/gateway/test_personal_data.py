"""Masking by recipient, `reveal`, messages, shared tasks and lineage."""

import asyncio
import json
from importlib.util import find_spec

import pytest

from maf_gateway.errors import SetupError
from maf_gateway.stores.opening import read_ledger
from testbed import servers
from tests.support.lab import SECRET

POLICY = """
tools:
  - name: crm
    endpoint: $TOOL/crm
    permission_level: 3
    external: false
    pii_fields: {nick: person, support_line: exempt}
  - name: mail
    endpoint: $TOOL/mail
    permission_level: 2
    input_schema:
      type: object
      properties: {to: {type: array, items: {type: string, format: email}}, text: {type: string}}
    reveal: {to: email}
  - {name: raw, endpoint: $TOOL/crm, permission_level: 1, pii: off}
agents:
  - {name: bot, level: 2, tools: [crm, mail, raw]}
  - {name: high, level: 4, tools: [crm, mail]}
  - {name: bound, level: 2, tools: [crm], require_task_token: true}
policy:
  - rule: no_pii_out
    action: deny
    condition: {data_contains: [email, phone], tool_invokes_network: true}
  - rule: no_cards_down
    action: deny
    stage: message
    condition: {target: bound, data_contains: credit_card}
"""
CUSTOMER = {
    "customer_name": "Zephyrine Quillfeather",
    "nick": "zq-the-great",
    "email": "ines.duarte@example.com",
    "phone": "+86 138 0013 8000",
    "card": "4111 1111 1111 1111",
    "api_key": "sk-planted0123456789abcdefghijklmnop",
}
EMAIL = CUSTOMER["email"]


@pytest.fixture(autouse=True)
def _customer(tool):
    tool.answers["/crm"] = CUSTOMER


@pytest.fixture
async def gateway(lab):
    return await lab.start(POLICY)


async def open_task(gateway, *agents, **more):
    body = {"agents": agents, **more}
    return (await gateway.post("/v1/tasks", body, token=gateway.operator("orchestrator"))).json


async def test_the_level_decides_what_is_clear_and_a_secret_never_is(gateway):
    low, high = [(await gateway.call("crm", agent=agent)).json for agent in ("bot", "high")]
    types = [value.rpartition("_")[0] for value in low.values()]
    assert types == ["<PERSON", "<PERSON", "<EMAIL", "<PHONE", "<CREDIT_CARD", "<SECRET"]
    assert high == CUSTOMER | {"api_key": high["api_key"]}
    assert high["api_key"].startswith("<SECRET_")


async def test_a_placeholder_is_stable_in_a_task_however_the_value_is_written(gateway, tool):
    first = (await gateway.call("crm", task="t")).json
    tool.answers["/crm"] = {"note": "call 13800138000 or Ines.Duarte@Example.com"}
    again, elsewhere = [(await gateway.call("crm", task=task)).text for task in ("t", "u")]
    assert f"call {first['phone']} or {first['email']}" in again
    assert first["phone"] not in elsewhere


async def test_policy_shapes_detection_and_masks(embedded_lab, tool):
    more = """
pii:
  patterns: [{type: badge, regex: 'EMP-[0-9]{6}'}]
  allow: [help@example.com]
  masks: {phone: partial, email: redact}
"""
    gateway = await embedded_lab.start(POLICY.replace("    reveal: {to: email}\n", "") + more)
    tool.answers["/crm"] = {
        "support_line": "13900139000",
        "note": f"13800138000 {EMAIL} help@example.com EMP-004211",
    }
    shown = (await gateway.call("crm")).json
    assert shown["support_line"] == "13900139000"
    assert shown["note"].startswith("138****8000 <EMAIL> help@example.com <BADGE_")
    raw = await gateway.call("raw")
    assert raw.json == tool.answers["/crm"]
    assert "result" not in await gateway.record(raw)


async def test_reveal_fills_in_that_type_that_task_and_that_argument(gateway, tool):
    masked = (await gateway.call("crm", task="t")).json
    tool.answers["/mail"] = lambda seen: seen.json
    arguments = {"to": [masked["email"]], "text": masked["email"]}
    reply = await gateway.call("mail", arguments, task="t")
    assert tool.at("/mail")[0].json == {"to": [EMAIL], "text": masked["email"]}
    assert reply.json == arguments

    for to, task, agent in (
        (masked["phone"], "t", "bot"),
        (masked["email"], "another", "bot"),
        (masked["email"], None, "bot"),
        (masked["email"], "t", "high"),
        ("<EMAIL_0123456789>", "t", "bot"),
        (f"{masked['email']} and more", "t", "bot"),
    ):
        refused = await gateway.call("mail", {"to": [to]}, task=task, agent=agent)
        assert (refused.code, EMAIL in refused.text) == ("ERR722", False)
    assert (await gateway.call("mail", {"text": EMAIL}, task="t")).code == "ERR703"
    assert len(tool.at("/mail")) == 1


async def test_the_vault_is_emptied_when_the_task_closes_or_expires(lab):
    gateway = await lab.start(POLICY + "task: {ttl_s: 1}")
    env = gateway.gateway.env
    emails = [(await gateway.call("crm", task=task)).json["email"] for task in ("closes", "ends")]
    assert await env.vault.values(env.tasks.named("closes", "bot"), fresh=True)
    assert (await gateway.post("/v1/tasks/closes/close")).code == "ok"
    assert not await env.vault.values(env.tasks.named("closes", "bot"), fresh=True)
    await asyncio.sleep(1.1)
    assert (await gateway.call("mail", {"to": [emails[1]]}, task="ends")).code == "ERR722"


async def test_a_hand_off_is_masked_for_its_target_with_what_the_task_has_seen(gateway, tool):
    tokens = (await open_task(gateway, "high", "bot"))["tokens"]
    await gateway.call("crm", token=tokens["high"])
    payload = {"text": f"ask zq-the-great, aka Zephyrine Quillfeather, at {EMAIL}"}

    async def hand(target, payload):
        message = {"target": target, "payload": payload, "source": "forged", "sequence_no": 3}
        return await gateway.post("/v1/messages", message, token=tokens["high"])

    seen = (await gateway.call("crm", token=tokens["bot"])).json
    down = (await hand("bot", payload)).json
    text = f"ask {seen['nick']}, aka {seen['customer_name']}, at {seen['email']}"
    assert (down["payload"], down["source"], down["sequence_no"]) == ({"text": text}, "high", 3)
    assert (await hand("high", payload)).json["payload"] == payload
    assert (await hand("bound", CUSTOMER)).code == "ERR703"
    assert (await hand("nobody", payload)).code == "ERR721"

    fresh = (await hand("bot", "write to tom@example.org")).json["payload"].split()[-1]
    await gateway.call("mail", {"to": [fresh]}, token=tokens["bot"])
    assert tool.seen[-1].json == {"to": ["tom@example.org"]}


async def test_an_orchestrator_alone_opens_and_closes_a_shared_task(gateway):
    assert (await gateway.call("crm", agent="bound", task="t")).code == "ERR701"
    assert (await gateway.post("/v1/tasks", {"agents": ["bound"]})).code == "ERR701"
    token = (await open_task(gateway, "bound", task_id="t"))["tokens"]["bound"]
    assert (await gateway.call("crm", token=token)).code == "ok"
    assert (await gateway.call("crm", token=token, task="u")).code == "ERR721"
    assert (await gateway.post("/v1/tasks/t/close", token=token)).code == "ERR771"
    await gateway.post("/v1/tasks/t/close")
    assert (await gateway.call("crm", token=token)).code == "ok"
    await gateway.post("/v1/tasks/t/close", token=gateway.operator("orchestrator"))
    assert (await gateway.call("crm", token=token)).code == "ERR712"
    assert (await open_task(gateway, "bound", task_id="t"))["code"] == "ERR712"


async def test_lineage_follows_a_value_however_it_is_written(lab, gateway):
    tokens = (await open_task(gateway, "high", "bot"))["tokens"]
    await gateway.call("crm", token=tokens["high"])
    message = {"target": "bot", "payload": {"mail": EMAIL}}
    handed = (await gateway.post("/v1/messages", message, token=tokens["high"])).json["payload"]
    await gateway.call("mail", {"to": [handed["mail"]]}, token=tokens["bot"])
    await gateway.call("mail", {"text": EMAIL}, token=tokens["high"])

    async def trace(value):
        found = await gateway.admin("POST", "/admin/lineage", {"value": value}, "auditor")
        return [(s["source"], s["target"], s["field"], s["how"]) for s in found.json["steps"]]

    assert await trace(EMAIL.upper()) == [
        ("crm", "high", "email", "clear"),
        ("high", "bot", "payload.mail", "masked"),
        ("bot", "mail", "to[]", "clear"),
        ("high", "mail", "text", "blocked"),
    ]
    assert await trace("138-0013-8000") == [("crm", "high", "phone", "clear")]
    assert await trace("nobody@example.com") == []
    assert "agent bot → mail.to[]" in (await lab.command("lineage", EMAIL))[1]
    assert len(json.loads((await lab.command("lineage", EMAIL, "--json"))[1])["steps"]) == 4


async def test_no_planted_value_is_in_any_log_metric_or_store(lab, tool, redis):
    held = """
  - name: pay
    endpoint: $TOOL/mail
    permission_level: 4
    external: false
    snapshot: {tool: crm, arguments: {of: args.customer_name}}
    rollback: {tool: pay, arguments: {was: snapshot.customer_name, sent: args}}
agents:
  - {name: payer, level: 3, tools: [pay]}"""
    slack = "webhooks: [{name: down, url: 'http://127.0.0.1:1/', format: slack}]"
    gateway = await lab.spawn(POLICY.replace("\nagents:", held) + slack)
    tool.answers["/mail"] = lambda seen: {"sent": seen.json, "for": CUSTOMER}
    payment = await gateway.call("pay", CUSTOMER, agent="payer", task=EMAIL)
    await gateway.decide(payment, reason=f"{CUSTOMER['customer_name']} agreed")
    await gateway.call("pay", CUSTOMER, agent="payer", task=EMAIL)
    assert [step["status"] for step in (await gateway.roll_back(EMAIL)).json["steps"]] == ["undone"]
    for agent in ("bot", "high"):
        options = {"agent": agent, "task": EMAIL}
        email = (await gateway.call("crm", CUSTOMER, key=EMAIL, **options)).json["email"]
        assert (await gateway.call("mail", {"to": [email]}, **options)).code == "ok"
        await gateway.call("mail", {"to": CUSTOMER}, **options)
        await gateway.call("mail", CUSTOMER, **options)
        await gateway.call("crm", f"{{{EMAIL}".encode(), **options)
        await gateway.post("/v1/messages", {"target": "bot", "payload": CUSTOMER}, **options)
        await gateway.call(EMAIL, {"email": EMAIL}, agent=agent)
    await gateway.call("crm", CUSTOMER, token=EMAIL)
    await gateway.get(f"/{EMAIL}")
    await gateway.admin("POST", "/admin/lineage", {"value": EMAIL})
    kept = [(await gateway.send("GET", f"{gateway.admin_url}/metrics")).body]
    await gateway.stop()
    # Records are stored compressed, which would hide a value from the search below.
    async with read_ledger(lab.stores) as ledger:
        records = [link.body for _, link in await ledger.search([], None, 1000)]
    assert len(records) > 20
    kept += records
    kept += [file.read_bytes() for file in (gateway.log, *lab.stores.state.glob("*"))]
    if url := lab.stores.postgres:
        for table in ("maf_audit", "maf_entries"):
            kept.append(servers.sql(url, f"SELECT * FROM {table}").encode())
        redis.cli("config", "set", "rdbcompression", "no")
        redis.cli("save")
        kept.append((redis.folder / "dump.rdb").read_bytes())
        assert b"vault" in kept[-1]
    everything = b"".join(kept)
    assert b"<EMAIL_" in everything
    planted = {v for k, v in CUSTOMER.items() if k != "nick"} | {"13800138000", SECRET}
    forms = [form for value in planted for form in (value, value.encode().hex())]
    assert [form for form in forms if form.encode() in everything] == []


async def test_a_missing_model_stops_start_up_with_the_install_command(embedded_lab):
    with pytest.raises(SetupError, match="spacy download en_core_web_huge"):
        await embedded_lab.start(POLICY + "pii: {ner: {en: en_core_web_huge}}")


@pytest.mark.slow
async def test_the_name_model_reads_prose_and_its_failure_refuses_the_call(
    embedded_lab, tool, monkeypatch
):
    if not find_spec("en_core_web_sm"):
        pytest.skip("en_core_web_sm is not installed")
    gateway = await embedded_lab.start(POLICY + "pii: {ner: {en: en_core_web_sm}}")
    tool.answers["/crm"] = {"note": "The parcel went to Ingrid Halvorsen.", "product": "Mason Jar"}
    shown = (await gateway.call("crm")).json
    assert (shown["note"][:27], shown["product"]) == ("The parcel went to <PERSON_", "Mason Jar")

    monkeypatch.setattr("spacy.language.Language.memory_zone", None)
    tool.answers["/crm"] = {"note": "The letter went to Oskar Lindqvist."}
    assert (await gateway.call("crm")).code in ("ERR724", "ERR765")
