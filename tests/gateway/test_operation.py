"""The gateway as a process: starting, logging, stopping, and its secret."""

import asyncio
import json
import sqlite3
import stat
from contextlib import closing

import pytest

from maf_gateway.errors import SetupError
from testbed import servers
from tests.support.lab import SECRET, eventually

POLICY = """
tools:
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4, reveal: {to: email}}
  - {name: read, endpoint: $TOOL/read, permission_level: 1}
agents: [{name: bot, level: 5, tools: [pay]}, {name: low, level: 1, tools: [read]}]
"""
NEW_SECRET = "the-secret-that-comes-next"


async def test_sigterm_lets_calls_finish_and_turns_new_ones_away(embedded_lab, tool):
    gateway = await embedded_lab.spawn(POLICY)
    assert gateway.url.startswith("http://127.0.0.1:")
    tool.answers["/pay"] = tool.hang
    running = asyncio.create_task(gateway.call("pay"))
    await eventually(lambda: tool.seen)
    gateway.process.terminate()
    await eventually(lambda: "draining" in gateway.log.read_text())
    assert not await gateway.is_ready()
    assert (await gateway.send("GET", f"{gateway.admin_url}/healthz")).status == 200
    assert (await gateway.call("pay", {"n": 2})).code == "ERR765"
    tool.release.set()
    assert ((await running).code, await gateway.process.wait()) == ("ok", 0)
    events = [json.loads(line)["event"] for line in gateway.log.read_text().splitlines()]
    assert (events[0], events[-1]) == ("ready", "stopped")


async def test_without_a_secret_the_commands_agree_on_a_private_one(embedded_lab):
    lab = embedded_lab
    lab.secrets = {}
    made = await asyncio.gather(*(lab.command("token", "--agent", "bot") for _ in range(2)))
    gateway = await lab.spawn(POLICY)
    tokens = [said.split()[-1] for _, said in made]
    assert [(await gateway.call("pay", token=token)).code for token in tokens] == ["ok"] * 2
    assert any("Created a new secret" in said for _, said in made)
    assert "Created" not in (await lab.command("token", "--agent", "bot"))[1]
    assert stat.S_IMODE((lab.stores.state / "secret").stat().st_mode) == 0o600


async def test_a_second_gateway_on_one_state_folder_refuses_to_start(embedded_lab):
    await embedded_lab.start(POLICY)
    with pytest.raises(SetupError, match="Another gateway is using the state folder"):
        await embedded_lab.start()


async def test_a_newer_format_is_refused(lab):
    await (await lab.start(POLICY)).stop()
    if lab.stores.postgres:
        servers.sql(lab.stores.postgres, "UPDATE maf_format SET version = 99")
    else:
        with closing(sqlite3.connect(lab.stores.state / "ledger.sqlite3")) as db:
            db.execute("PRAGMA user_version = 99")
    with pytest.raises(SetupError, match=r"has format 99.*Upgrade"):
        await lab.start()


async def test_a_rotated_secret_keeps_tokens_claims_vault_and_chain(lab, tool, monkeypatch):
    old = await lab.start(POLICY)
    tool.answers["/read"] = "ines@example.com"
    placeholder = (await old.call("read", token=old.token("low", "t"))).json
    paid = await old.call("pay", key="k")
    await old.stop()

    monkeypatch.setenv("MAF_SECRET", NEW_SECRET)
    with pytest.raises(SetupError, match="MAF_OLD_SECRETS"):
        await lab.start()
    monkeypatch.setenv("MAF_OLD_SECRETS", SECRET)
    new = await lab.start()
    assert (await new.call("pay", key="k", token=old.token("bot"))).json == paid.json
    await new.call("pay", {"to": placeholder}, token=new.token("bot", "t"))
    assert [seen.json for seen in tool.at("/pay")] == [{}, {"to": "ines@example.com"}]
    await new.stop()
    both = {"MAF_SECRET": NEW_SECRET, "MAF_OLD_SECRETS": SECRET}
    assert (await lab.command("audit", "verify", **both))[0] == 0

    monkeypatch.delenv("MAF_OLD_SECRETS")
    last = await lab.start()
    assert (await last.call("pay", token=old.token("bot"))).code == "ERR701"
    assert (await last.call("pay", key="k")).code == "ERR765"
    assert (await last.call("pay", key="fresh")).code == "ok"


async def test_doctor_passes_a_valid_setup_and_lists_every_fix(lab):
    await (await lab.start(POLICY)).stop()
    status, said = await lab.command("doctor")
    assert (status, "FAIL" in said) == (0, False), said
    lab.write(POLICY + "pii: {ner: {en: no_such_model}}")
    nowhere = f"redis://:{servers.PASSWORD}@127.0.0.1:{servers.free_port()}"
    status, said = await lab.command("doctor", MAF_SECRET=NEW_SECRET, MAF_REDIS=nowhere)
    failed = [line.split()[1] for line in said.splitlines() if line.startswith("FAIL")]
    assert (status, failed) == (1, ["ledger", "fast", "names"])
    assert servers.PASSWORD not in said
