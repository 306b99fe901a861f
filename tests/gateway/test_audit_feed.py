import asyncio
import json
import os
import subprocess
from datetime import timedelta

import asyncpg

from maf_gateway.audit import feed, record, retention
from maf_gateway.demo.process import COMMAND
from maf_gateway.keys import Keyring
from maf_gateway.stores.ledger import Ledger
from maf_gateway.stores.shared import open_postgres
from testbed.servers import sql
from tests.support.lab import SECRET, eventually

POLICY = """
tools: [{name: look, endpoint: $TOOL/look, permission_level: 1}]
agents: [{name: bot, level: 2, tools: [look]}]
"""


def ids(records):
    return [found["call_id"] for found in records]


async def looks(gateway, count):
    return [(await gateway.call("look")).id for _ in range(count)]


async def prune(gateway, before):
    stores = gateway.gateway.stores
    await retention.prune(stores.ledger.backend, stores.keyring, before)


async def test_the_feed_resumes_and_reports_what_retention_took(lab):
    gateway = await lab.start(POLICY)
    records, start = await gateway.follow()
    assert records == []
    early = await looks(gateway, 3)
    behind = (await gateway.feed(start, limit=2)).json["next"]
    records, abreast = await gateway.follow(start, limit=2)
    assert ids(records) == early
    assert await gateway.follow(abreast) == ([], abreast)

    moment, late = record.now(), await looks(gateway, 2)
    await prune(gateway, moment)
    assert ids((await gateway.follow(abreast))[0]) == ids((await gateway.follow())[0]) == late
    for cursor in (start, behind):
        gap = await gateway.feed(cursor)
        assert (gap.status, gap.code, gap.json["gap"]) == (409, "ERR773", "pruned")
        records, end = await gateway.follow(gap.json["next"], limit=1)
        assert ids(records) == late

    # With nothing left, a new record must still come after those that were read.
    await prune(gateway, record.now() + timedelta(1))
    await gateway.stop()
    gateway = await lab.start()
    last = await looks(gateway, 1)
    assert ids((await gateway.follow(end))[0]) == last
    assert (await gateway.feed(abreast)).json["gap"] == "pruned"

    for bad in ("x", end[:-2], end + "00", "02" + end[2:], "01ff" + end[4:], "é"):
        assert (await gateway.feed(bad)).code == "ERR721"
    assert (await gateway.feed(before=1)).code == (await gateway.feed(limit=0)).code == "ERR721"
    assert (await gateway.admin("GET", "/admin/audit/feed", role="approver")).code == "ERR771"
    assert (await gateway.get("/admin/audit/feed")).status == 404


async def test_a_late_commit_is_waited_for_and_a_failed_one_is_not(shared_lab, monkeypatch):
    monkeypatch.setattr("maf_gateway.stores.postgres_feed._PATIENCE_S", 0.05)
    gateway = await shared_lab.start(POLICY)
    slow, cursor = await asyncpg.connect(shared_lab.stores.postgres), ""
    for ending, late in (("ROLLBACK", []), ("COMMIT", [{"chain": "x", "seq": 1, "damaged": True}])):
        first = await looks(gateway, 1)
        await slow.execute(
            "BEGIN; INSERT INTO maf_audit (chain, seq, key_id, mac, terms, body) "
            "VALUES ('x', 1, '', '', '', 'no JSON')"
        )
        second = await looks(gateway, 1)
        page = (await gateway.feed(cursor)).json
        assert ids(page["records"]) == first
        assert (await gateway.feed(page["next"])).code == "ERR765"
        await slow.execute(ending)
        records, cursor = await gateway.follow(page["next"])
        assert (records[:-1], ids(records[-1:])) == (late, second)
    await slow.close()


async def test_a_reader_that_may_only_select_gets_each_record_of_many_writers_once(shared_stores):
    url, name = shared_stores.postgres, f"reader_{os.urandom(4).hex()}"
    ledgers = [Ledger(await open_postgres(url, migrate=True), Keyring(SECRET)) for _ in range(8)]
    sql(url, f"CREATE USER {name} PASSWORD 'x' IN ROLE pg_read_all_data")
    reader = await open_postgres(f"postgresql://{name}:x@{url.split('@')[1]}", migrate=False)

    async def write(ledger):
        for _ in range(40):
            assert await ledger.commit(record.own_action("v", "test").stored())
        await ledger.close()

    writing, seen, cursor = asyncio.gather(*map(write, ledgers)), [], None
    while True:
        is_done = writing.done()
        links, cursor, _ = await feed.read(reader, cursor, 50)
        seen += [(link.chain, link.seq) for link in links]
        if is_done and not links:
            break
    await writing
    await reader.close()
    assert (len(seen), len(set(seen)), len(str(cursor))) == (320, 320, 50)


async def test_export_follows_and_resumes(embedded_lab, tmp_path):
    lab, output, cursor = embedded_lab, tmp_path / "audit.jsonl", str(tmp_path / "cursor")
    gateway = await lab.start(POLICY)
    made = await looks(gateway, 2)
    with output.open("wb") as file:
        follower = await asyncio.create_subprocess_exec(
            *(*COMMAND, "audit", "export", "--follow", "--cursor-file", cursor),
            env=os.environ | lab.environment(),
            stdin=subprocess.DEVNULL,
            stdout=file,
        )
    try:
        await eventually(lambda: output.read_text().count("\n") == 2)
        made += await looks(gateway, 1)
        await eventually(lambda: output.read_text().count("\n") == 3)
    finally:
        follower.terminate()
    assert await follower.wait() == 0
    made += await looks(gateway, 2)
    _, rest = await lab.command("audit", "export", "--cursor-file", cursor)
    assert ids(map(json.loads, (output.read_text() + rest).splitlines())) == made

    await looks(gateway, 1)
    await prune(gateway, record.now())
    status, said = await lab.command("audit", "export", "--follow", "--cursor-file", cursor)
    assert (status, "Retention" in said) == (1, True)
    last = await looks(gateway, 1)
    assert ids((await gateway.follow(said.split()[-1]))[0]) == last
