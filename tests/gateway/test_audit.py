import json
import sqlite3
from contextlib import closing

import pytest

from maf_gateway.audit import record, retention
from maf_gateway.audit.verify import verify
from maf_gateway.keys import Keyring
from maf_gateway.stores.opening import read_ledger
from testbed import servers
from tests.support.lab import SECRET

POLICY = """
tools:
  - {name: read, endpoint: $TOOL/read, permission_level: 3}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
agents: [{name: bot, level: 5, tools: [read, pay]}]
audit: {max_body_bytes: 200}
"""


def tamper(stores, *statements):
    for statement in statements:
        if stores.postgres:
            servers.sql(stores.postgres, statement.format("maf_", body="compressed"))
        else:
            with closing(sqlite3.connect(stores.state / "ledger.sqlite3")) as db, db:
                db.execute(statement.format("", body="body"))


async def report(stores, saved=None):
    async with read_ledger(stores) as backend:
        return await verify(backend, Keyring(SECRET), saved or {})


async def test_a_call_has_one_record_with_its_data_masked(lab, tool):
    gateway = await lab.start(POLICY)
    tool.answers["/read"] = {"phone": "13800138000"}
    reply = await gateway.call("read", {"to": "ines@example.com"}, task="t")
    (kept,) = await gateway.audit()
    assert (kept["call_id"], kept["agent"], kept["task"]) == (reply.id, "bot", "t")
    assert (kept["tool"], kept["decision"], kept["delivered"]) == ("read", "allow", "clear")
    assert kept["policy_version"] == (await gateway.policy_state())["version"]
    assert kept["duration_ms"] > 0
    assert kept["arguments"]["to"].startswith("<EMAIL_")
    assert kept["result"]["phone"].startswith("<PHONE_")


async def test_a_writes_intent_is_durable_before_the_write(lab, tool):
    gateway = await lab.start(POLICY)
    tool.answers["/pay"] = lambda _: gateway.audit(tool="pay")
    reply = await gateway.call("pay")
    assert [(kept["kind"], kept["call_id"]) for kept in reply.json] == [("intent", reply.id)]
    assert (await gateway.record(reply))["result"]["truncated"] is True


async def test_the_audit_is_filtered_and_paged(lab):
    gateway = await lab.start(POLICY)
    ids = [(await gateway.call("read", task=f"t{n % 2}")).id for n in range(5)]
    page = (await gateway.admin("GET", "/admin/audit?task=t0&limit=2")).json
    rest = await gateway.audit(task="t0", before=page["next"])
    assert [kept["call_id"] for kept in page["records"] + rest] == ids[::-2]
    assert await gateway.audit(agent="' OR \"1") == []
    for query in ("limit=0", "before=x", "colour=red"):
        assert (await gateway.admin("GET", f"/admin/audit?{query}")).code == "ERR721"


TAMPERINGS = {
    "edited": [
        "UPDATE {0}audit SET {body} = (SELECT {body} FROM {0}audit WHERE seq = 3) WHERE seq = 2"
    ],
    "garbled": ["UPDATE {0}audit SET {body} = substr({body}, 1, 40) WHERE seq = 2"],
    "hidden": ["UPDATE {}audit SET terms = 'x' WHERE seq = 2"],
    "removed": ["DELETE FROM {}audit WHERE seq = 2"],
    "beheaded": ["DELETE FROM {}audit WHERE seq = 1"],
    "cut": ["DELETE FROM {}audit WHERE seq > 2"],
    "reordered": [
        "UPDATE {}audit SET seq = -seq WHERE seq IN (2, 3)",
        "UPDATE {}audit SET seq = 5 + seq WHERE seq < 0",
    ],
    "lost": ["DELETE FROM {}audit", "DELETE FROM {}entries WHERE key LIKE 'audit/head/%'"],
    "unlisted": ["DELETE FROM {}audit", "DELETE FROM {}entries WHERE key LIKE 'audit/%'"],
}


@pytest.mark.parametrize("how", TAMPERINGS)
async def test_tampering_shows_even_after_a_restart(lab, how):
    gateway = await lab.start(POLICY)
    await gateway.codes(4, "read")
    await gateway.stop()
    before = await report(lab.stores)
    assert (before.records, before.problems) == (4, [])
    tamper(lab.stores, *TAMPERINGS[how])
    assert (await report(lab.stores)).problems
    assert await (await lab.start()).codes(4, "read") == ["ok"] * 4
    # With every trace of the audit gone, a head that was kept elsewhere is what shows it.
    assert (await report(lab.stores, before.heads if how == "unlisted" else None)).problems


async def test_the_commands_export_and_check_a_saved_head(lab):
    gateway = await lab.start(POLICY)
    ids = [(await gateway.call(name)).id for name in ("read", "invented")]
    lines = (await lab.command("audit", "export"))[1].splitlines()
    assert [json.loads(line)["call_id"] for line in lines] == ids
    head = (await lab.command("audit", "verify"))[1].rpartition("head: ")[2]
    await gateway.call("read")
    assert (await lab.command("audit", "verify", "--head", head))[0] == 0
    status, said = await lab.command("audit", "verify", "--head", head.replace(":2:", ":9:"))
    assert (status, "it was cut" in said) == (1, True)


async def test_retention_prunes_and_the_rest_still_verifies(lab):
    gateway = await lab.start(POLICY)
    await gateway.codes(3, "read")
    heads, moment = (await report(lab.stores)).heads, record.now()
    await gateway.codes(2, "read")
    stores = gateway.gateway.stores
    await retention.prune(stores.ledger.backend, stores.keyring, moment)
    after = await report(lab.stores, heads)
    assert (after.records, after.problems, len(await gateway.audit(tool="read"))) == (2, [], 2)

    tamper(lab.stores, "DELETE FROM {}audit WHERE seq = 4")
    await retention.prune(stores.ledger.backend, stores.keyring, record.now())
    assert "record 4 is missing" in (await report(lab.stores)).problems[0]


@pytest.mark.parametrize("name", ["items/4539148803436467", "for-13800138000", "a_13800138000"])
async def test_a_number_in_a_task_id_or_an_invented_name_is_kept_out(embedded_lab, name):
    gateway = await embedded_lab.start("agents: [{name: bot, level: 2}]")
    await gateway.call(name, task=name)
    [record] = await gateway.audit()
    assert (record["tool"], record["task"][:6]) == ("(withheld)", "<TASK_")
