"""Erasing a person's value: what goes, what must stay, and what the chain then proves."""

import asyncio
import base64
import json
import time
from urllib.parse import quote

import pytest

from maf_gateway.admin.erasure.matching import Matcher
from maf_gateway.audit import record, retention
from maf_gateway.demo.process import COMMAND, environment
from maf_gateway.errors import Unavailable
from maf_gateway.keys import Fingerprints, Keyring
from maf_gateway.model_api import StoredId
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.simulation.traffic import from_ledger
from maf_gateway.state.stored_ids import Stored
from maf_gateway.stores.chain import ORIGIN, erased_link
from tests.gateway.console.conftest import ConsoleClient
from tests.gateway.test_audit import report as verified
from tests.gateway.test_audit import tamper
from tests.support.issuer import USERS, as_user, write_keys
from tests.support.lab import SECRET, eventually

MIA, BO, MISSED = "mia@example.com", "bo@example.com", "quillon-zebrafish"
POLICY = f"""
identity: [{USERS}]
tools:
  - {{name: look, endpoint: $TOOL/look, permission_level: 1, trusted_fields: "people[]"}}
  - {{name: raw, endpoint: $TOOL/raw, permission_level: 1, pii: "off"}}
  - {{name: save, endpoint: $TOOL/save, permission_level: 2, restore: {{from: look, same: []}}}}
  - name: mail
    endpoint: $TOOL/mail
    permission_level: 2
    input_schema: {{to: string}}
    reveal: {{to: email}}
    trusted_arguments: [to]
  - {{name: book, endpoint: $TOOL/book, permission_level: 4, rollback: {{tool: cancel}}}}
  - {{name: cancel, endpoint: $TOOL/cancel, permission_level: 4}}
  - {{name: pay, endpoint: $TOOL/pay, permission_level: 4, after_approval: run}}
agents:
  - {{name: bot, level: 5, tools: [look, raw, book]}}
  - {{name: intern, level: 2, tools: [look, mail, save]}}
  - {{name: clerk, level: 4, tools: [book, pay]}}
audit: {{max_findings: 3}}
webhooks: [{{name: down, url: $TOOL/hook, secret: '${{env:HOOK}}'}}]
"""


@pytest.fixture(autouse=True)
def _world(embedded_lab, tool, monkeypatch):
    write_keys(embedded_lab)
    monkeypatch.setenv("HOOK", "whsec_" + base64.b64encode(b"k" * 32).decode())
    tool.answers["/look"] = {"people": [MIA, BO]}
    tool.answers["/hook"] = tool.status(500)
    tool.answers["/book"] = tool.answers["/pay"] = lambda seen: {"for": seen.json}


async def erase(gateway, value, **body):
    reply = await gateway.admin("POST", "/admin/erase", {"value": value, "confirm": True} | body)
    assert reply.status == 200, reply.text
    return reply.json


async def found(gateway, value):
    return {k: n for k, n in (await erase(gateway, value, confirm=False))["found"].items() if n}


async def steps(gateway, value):
    return (await gateway.admin("POST", "/admin/lineage", {"value": value})).json["steps"]


async def test_a_value_goes_from_every_store_and_nothing_runs_twice(lab, tool):
    gateway = await lab.start(POLICY)
    replica = await lab.start() if lab.stores.postgres else gateway
    mia, bo = (await replica.call("look", agent="intern", task="t")).json["people"]
    assert (await replica.call("mail", {"to": mia}, agent="intern", task="t")).code == "ok"
    quoted = await gateway.call("look", {"note": f"{mia} is ill"}, agent="intern", task="t")
    booked = await gateway.call("book", {"to": "MIA@Example.com"}, task="b", key="mia")
    await gateway.call("book", {"to": BO}, task="b", key="bo")
    blind = await gateway.call("book", {"also": MIA})
    tool.answers["/raw"] = {"link": f"https://x.example/?u={quote(MIA)}"}
    await gateway.call("raw", key="raw")

    async def ask(name, **arguments):
        return await gateway.call(name, {"to": MIA} | arguments, agent="clerk", task="c")

    pending, approved, ran = await ask("book", n=1), await ask("book", n=2), await ask("pay")
    token = (await gateway.decide(approved)).json["token"]
    await gateway.decide(ran)

    async def run():
        return (await gateway.get(f"/v1/approvals/{ran.json['approval_id']}", "clerk")).json

    async def has_run():
        return (await run())["result"]

    await eventually(has_run)
    before, heads = await gateway.audit(), (await verified(lab.stores)).heads
    plan = await erase(gateway, MIA, confirm=False)
    assert (plan["status"], plan["open_approvals"]) == ("planned", 2)
    assert (await gateway.audit())[:-1] == before
    assert {kind for kind, count in plan["found"].items() if count} == {
        *("records", "vault_entries", "masked_reads", "trusted_values"),
        *("stored_results", "rollback_data", "approvals"),
    }

    done = await erase(gateway, " Mia@Example.COM ", reason="Request 17")
    assert (done["status"], done["found"]) == ("complete", plan["found"])
    assert await found(gateway, MIA) == {}
    assert await steps(gateway, MIA) == []
    audit = await gateway.audit()
    assert mia not in json.dumps(audit)
    assert MIA not in json.dumps(audit).lower()
    assert [r["kind"] for r in audit if r.get("action") == "erase"] == ["intent", "action"]
    gone = await gateway.record(booked)
    assert (gone["tool"], gone["decision"], gone["task"]) == ("book", "allow", "b")
    assert {"arguments", "result"} <= set(gone["erased"]) - gone.keys()
    assert "erased" in await gateway.record(quoted)
    checked = await verified(lab.stores, heads)
    assert checked.problems == []
    counts = [(by.call_id, count) for by, count in checked.erased.items()]
    assert counts == [(done["call_id"], done["found"]["records"])]

    sent = len(tool.at("/book")), len(tool.at("/pay"))
    for repeat in (
        await replica.call("book", {"to": "MIA@Example.com"}, task="b", key="mia"),
        await replica.call("book", {"also": MIA}),
        await replica.call("raw", key="raw"),
    ):
        assert (repeat.code, "erased" in repeat.json["detail"]) == ("ERR724", True)
    assert (await gateway.record(blind))["erased_by"]["call_id"] == done["call_id"]
    assert (await gateway.call("book", {"to": BO}, task="b", key="bo")).json == {"for": {"to": BO}}
    assert (await gateway.decide(pending)).code == "ERR773"
    options = {"agent": "clerk", "task": "c", "headers": {"Approval-Token": token}}
    assert (await gateway.call("book", {"to": MIA, "n": 2}, **options)).code == "ERR752"
    assert ((ended := await run())["result"], ended["error"]["code"]) == (None, "ERR724")
    assert (await ask("pay")).code == "ERR724"
    assert (len(tool.at("/book")), len(tool.at("/pay"))) == sent
    undone = [(s["status"], s["reason"]) for s in (await gateway.roll_back("b")).json["steps"]]
    assert undone == [("undone", None), ("cannot_undo", "what its undo needs was erased")]

    await replica.gateway.erasure.forget_erased()
    assert (await replica.call("mail", {"to": mia}, agent="intern", task="t")).code == "ERR722"
    assert (await replica.call("mail", {"to": bo}, agent="intern", task="t")).code == "ok"
    saved = await replica.call("save", {"people": [mia, bo]}, agent="intern", task="t")
    assert saved.code == "ERR725"
    await replica.call("look", agent="intern", task="t")
    assert (await replica.call("mail", {"to": mia}, agent="intern", task="t")).code == "ok"


async def test_ids_missed_values_and_unlisted_ones_go_and_readers_cope(embedded_lab, tool):
    lab = embedded_lab
    gateway = await lab.start(POLICY)
    for user in (MIA, "u7", "u70"):
        await gateway.call("book", {"n": 1}, task="t", headers=as_user(user))
        await gateway.call("book", {"n": 1}, agent="clerk", headers=as_user(user))
    await gateway.call("book", {"n": 2}, task=f"case-{MISSED}")
    await gateway.roll_back(f"case-{MISSED}")
    await gateway.call(MISSED)
    await gateway.call("raw", {"note": f"Ask {MISSED.upper()}."})
    await gateway.admin("POST", "/admin/tools/save/disable", {"reason": MISSED})
    tool.answers["/look"] = [f"p{n}@example.com" for n in range(5)] + [MIA]
    crowd = await gateway.call("look", agent="intern")
    assert (await gateway.record(crowd))["lineage_partial"]
    # These push the earlier records into the full-text index.
    await asyncio.gather(*(gateway.call("raw", {"n": n}) for n in range(130)))

    fingerprint = Matcher(MIA, gateway.gateway.stores.fingerprints).fingerprint("email")
    for value in (MIA, "u7", MISSED):
        assert {"records", "notices"} <= (await found(gateway, value)).keys()
        done = await erase(gateway, value)
        assert done["compacted"]
        assert await found(gateway, value) == {}
    assert "erased" in await gateway.record(crowd)
    audit = await gateway.audit()
    assert {r["user"] for r in audit if "user" in r} == {"<ERASED>", "u70"}
    assert [approval["user"] for approval in await gateway.pending()] == ["u70"]
    assert await gateway.audit(user="u7") == []
    assert MISSED not in json.dumps(audit).lower()
    stored = b"".join(file.read_bytes() for file in lab.stores.state.iterdir()).lower()
    for trace in (MISSED, fingerprint):
        assert trace.encode() not in stored
        assert trace.encode().hex().encode() not in stored

    console = ConsoleClient(gateway)
    await console.sign_in(gateway.operator())
    erased = {f"calls/{r['call_id']}" for r in audit if "erased" in r}
    for path in (
        "",
        "calls?kind=action",
        "task?id=t&agent=bot",
        "task?id=%3CERASED%3E&agent=bot",
        *erased,
    ):
        page = await console.get(path)
        assert page.status < 400, (path, page.words)
    assert "Erased" in page.words
    backend = gateway.gateway.stores.ledger.backend
    compared = await compare(load_policy(lab.policy.parent), from_ledger(backend), None)
    assert compared.unchanged >= 130
    assert compared.newly_allowed == compared.newly_denied == []
    await retention.prune(backend, Keyring(SECRET), record.now())
    assert ((checked := await verified(lab.stores)).problems, checked.records) == ([], 0)


async def test_an_approved_run_is_not_tried_again_and_a_revocation_stays(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    tool.answers["/pay"] = tool.status(429)
    held = await gateway.call("pay", {"to": MIA}, agent="clerk")
    await gateway.decide(held)
    await eventually(lambda: tool.at("/pay"))
    await erase(gateway, MIA)
    tool.answers["/pay"] = {}

    async def has_left_the_queue():
        return not await gateway.gateway.stores.ledger.backend.scan("run-queue/", "", 1)

    await eventually(has_left_the_queue)
    assert await gateway.codes(2, "pay", {"to": MIA}, agent="clerk") == ["ERR752", "ERR751"]
    assert len(tool.at("/pay")) == 1

    old = as_user("u7", iat=int(time.time()) - 5)
    assert (await gateway.admin("POST", "/admin/tokens/revoke", {"user": "u7"})).code == "ok"
    assert (await erase(gateway, "u7"))["found"]["notices"] == 1
    await gateway.stop()
    assert (await (await embedded_lab.start()).call("raw", headers=old)).code == "ERR701"


async def test_a_stored_response_loses_the_value_and_keeps_the_others(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    env, response = gateway.gateway.env, StoredId("response", "resp_1")
    values = {"<PHONE_0123456789>": "138 0013 8000", "<EMAIL_0123456789>": BO}
    stored = Stored(1, "bot", "gpt", values)
    await env.ledger.commit(None, [env.stored_ids.keeping(response, stored, 60)])
    assert (await erase(gateway, "+8613800138000"))["found"]["stored_responses"] == 1
    (kept,) = await env.stored_ids.find("bot", [response])
    assert list(kept.values.values()) == [BO]


async def test_an_erasure_cannot_be_forged_or_made_to_cover_a_forgery(lab):
    gateway = await lab.start(POLICY)
    for value in (MIA, BO, MISSED):
        await gateway.call("raw", {"to": value})
    await erase(gateway, MIA)
    backend = gateway.gateway.stores.ledger.backend
    (chain,) = await backend.chains()
    first, second, third = await backend.links(chain, 0, 3)

    async def problems_with(old, new):
        await backend.rewrite([(old, new)])
        problems = (await verified(lab.stores)).problems
        await backend.rewrite([(new, old)])
        return " ".join(problems)

    at, body = ORIGIN._replace(seq=1, mac=first.mac), first.body.partition(b',"erasure_mac"')[0]
    for forged in (
        second._replace(terms=first.terms, body=first.body),
        erased_link(Keyring("x" * 20), at, second, "", body)._replace(key_id=first.key_id),
    ):
        assert "record 2 was edited" in await problems_with(second, forged)
    edited = first._replace(body=first.body.replace(b'"raw"', b'"pay"'))
    assert "record 1 was edited" in await problems_with(first, edited)
    unannounced = erased_link(Keyring(SECRET), at, second, "", body.replace(b'"seq":4', b'"seq":3'))
    assert "which is not in the audit" in await problems_with(second, unannounced)

    await backend.rewrite([(third, third._replace(body=third.body.replace(b'"raw"', b'"pay"')))])
    done = await erase(gateway, MISSED)
    assert (done["status"], done["unverified"], done["found"]["records"]) == ("partial", 1, 0)
    tamper(lab.stores, "DELETE FROM {}audit WHERE seq = 1")
    assert "record 1 is missing" in (await verified(lab.stores)).problems[0]


async def test_one_that_died_is_run_again_from_the_command(embedded_lab, monkeypatch):
    lab = embedded_lab
    gateway = await lab.start(POLICY)
    await gateway.call("book", {"n": 1}, key="k", headers=as_user(MIA))
    for body, role, code in (
        ({"value": MIA}, "auditor", "ERR771"),
        ({"value": " - "}, "admin", "ERR721"),
        ({"value": MISSED, "reason": f"{MISSED} asked"}, "admin", "ERR721"),
    ):
        assert (await gateway.admin("POST", "/admin/erase", body, role)).code == code
    assert MISSED not in json.dumps(await gateway.audit())

    backend = gateway.gateway.stores.ledger.backend
    with monkeypatch.context() as failing:

        async def fail(_):
            raise Unavailable("the ledger failed")

        failing.setattr(backend, "expiry", fail)
        died = await gateway.admin("POST", "/admin/erase", {"value": MIA, "confirm": True})
    assert (await gateway.record(died))["result"]["status"] == "partial"
    assert await found(gateway, MIA) == {"stored_results": 1}

    async def command(*options):
        settings = {"MAF_ADMIN_URL": gateway.admin_url, "MAF_OPERATOR_TOKEN": gateway.operator()}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *COMMAND, "erase", "-", *options, env=environment(settings), **pipes
        )
        printed = b"".join(await process.communicate(f"\ufeff{MIA}\r\n".encode())).decode()
        assert MIA not in printed
        return process.returncode, " ".join(printed.split())

    status, printed = await command()
    assert (status, printed.startswith("Plan: 1 stored results Nothing was erased")) == (1, True)
    status, printed = await command("--yes")
    assert (status, "Erasure complete" in printed) == (0, True)
    assert await found(gateway, MIA) == {}
    (claim,) = await backend.scan("claim/", "", 9)
    assert await backend.expiry(claim)


@pytest.mark.parametrize(
    ("value", "holding", "others"),
    [
        (
            MIA,
            ["<MIA@example.com>.", "a\\nmia@example.com", "?u=mia%40example.com", {MIA: 1}],
            ["amia@example.com", "jo.mia@example.com", "mia@example.com.au", "mi.a@example.com"],
        ),
        (
            "+86 138 0013 8000",
            ["tel:138-0013-8000", 13800138000, "电话１３８００１３８０００"],
            ["213800138000", "13800138001"],
        ),
        (
            "José Núñez",
            ["JOSE NUNEZ", "jose_nunez", base64.b64encode("Dear José Núñez, hi".encode()).decode()],
            ["Josefa Núñez", ["José", "Núñez"]],
        ),
        ("张三", ["我是张三。", "name张三"], ["张四"]),
        ("10.0.0.1", ["from 10.0.0.1."], ["10.0.0.12", "100.0.1", "10.0.0.1.5"]),
        ("12345", [12345, "no. 12345"], ["123.45", "<EMAIL_12345abcde>", "ab12345"]),
        ("u7", [{"customer": "u7"}], ["menu7", "u7 bus"]),
        ("email", ["an email"], ["<EMAIL_0123456789>"]),
    ],
)
def test_a_value_is_found_in_any_spelling_and_not_in_another_value(value, holding, others):
    matcher = Matcher(value, Fingerprints(b"k"))
    assert [text for text in holding if not matcher.is_in(text)] == []
    assert [text for text in others if matcher.is_in(text)] == []
