import asyncio
import dataclasses
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from maf_gateway.cli import app
from maf_gateway.errors import SetupError
from maf_gateway.stores.opening import read_ledger
from testbed.servers import program
from tests.support.lab import SECRET, eventually

POLICY = """
tools:
  - {name: note, endpoint: $TOOL/note, permission_level: 2}
  - {name: lost, endpoint: $TOOL/lost, permission_level: 2}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
  - {name: wire, endpoint: $TOOL/wire, permission_level: 4, after_approval: run}
  - {name: step, endpoint: $TOOL/step, permission_level: 2}
  - {name: skill, permission_level: 4, approval: always, steps: [{tool: step}]}
agents:
  - {name: bot, level: 2, tools: [note, lost, pay, wire, step, skill]}
  - {name: rogue, level: 2, tools: [note]}
  - {name: leaky, level: 2, tools: [note]}
"""


async def run(*arguments):
    """What the command printed. It raises SetupError where the program would exit with 1."""
    arguments = [str(argument) for argument in arguments]
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


async def back_up(lab, file):
    if url := lab.stores.postgres:
        command = [program("pg_dump"), "--format=custom", f"--file={file}", url]
        await asyncio.to_thread(subprocess.run, command, check=True)
    else:
        await run("backup", file, "--state", lab.stores.state)


async def restore(lab, file, request, *more, carry_over):
    if not (old := lab.stores.postgres):
        if not carry_over:
            (lab.stores.state / "ledger.sqlite3").write_bytes(b"destroyed" * 100)
        return await run("restore", file, "--state", lab.stores.state, "--replace", *more)
    new = request.getfixturevalue("postgres").new_database()
    command = [program("pg_restore"), "--single-transaction", "--no-owner", f"--dbname={new}", file]
    await asyncio.to_thread(subprocess.run, command, check=True)
    lab.stores = dataclasses.replace(lab.stores, postgres=new)
    more = (*more, "--carry-over-from", old) if carry_over else more
    return await run("restore", "--after-pg-restore", "--postgres", new, *more)


def place(lab):
    url = lab.stores.postgres
    return ("--postgres", url) if url else ("--state", lab.stores.state)


@pytest.mark.parametrize("carry_over", [True, False])
async def test_no_approved_action_runs_again_after_a_restore(lab, tool, request, carry_over):
    gateway, file = await lab.start(POLICY), lab.folder / "backup"
    before = await gateway.call("note", {"n": 0}, key="before")
    pending, approved = [await gateway.call("pay", {"n": n}) for n in (1, 2)]
    token = {"Approval-Token": (await gateway.decide(approved)).json["token"]}
    # The tool turns the run and the skill away for now, so both are still to do in the backup.
    tool.answers |= {"/wire": tool.status(429), "/step": tool.status(429), "/lost": tool.drop}
    queued = await gateway.call("wire")
    await gateway.decide(queued)
    await gateway.decide(await gateway.call("skill", key="s"))
    await gateway.call("skill", key="s")
    await eventually(lambda: tool.at("/wire"))
    _, early = await gateway.follow()
    await back_up(lab, file)

    del tool.answers["/wire"], tool.answers["/step"]
    await gateway.decide(pending)
    assert [(await gateway.call("pay", {"n": n})).code for n in (1, 2)] == ["ok", "ok"]
    assert (await gateway.call("skill", key="s")).code == "ok"
    await gateway.call("note", {"n": 1}, key="after")
    lost = await gateway.call("lost", key="lost")
    leaked = gateway.token("leaky")
    await gateway.admin("POST", "/admin/agents/rogue/stop", {})
    await gateway.admin("POST", "/admin/tokens/revoke", {"token": leaked})
    _, late = await gateway.follow()
    await gateway.stop()
    sent = len(tool.seen)

    said = await restore(lab, file, request, carry_over=carry_over)
    assert all(held.json["approval_id"] in said for held in (pending, approved, queued))
    assert ("carried over" in said, "are lost" in said) == (carry_over, not carry_over)
    gateway = await lab.start()
    assert (await gateway.call("pay", {"n": 2}, headers=token, key="new")).code == "ERR752"
    assert (await gateway.decide(pending)).code == "ERR773"
    assert await gateway.codes(2, "pay", {"n": 1}, key="other") == ["ERR752", "ERR751"]
    assert "check that it has not run" in (await gateway.pending())[0]["reason"]
    shown = await gateway.get(f"/v1/approvals/{queued.json['approval_id']}")
    assert shown.json["run"]["outcome"] == "unknown"
    assert (await gateway.call("wire")).code in ("ERR751", "ERR752")
    assert (await gateway.call("skill", key="s")).code == ("ok" if carry_over else "ERR751")
    assert (await gateway.call("note", {"n": 0}, key="before")).body == before.body
    await gateway.gateway.run_queue.start_due()
    assert len(tool.seen) == sent

    retry = await gateway.call("note", {"n": 1}, key="after")
    others = [await gateway.call("note", **who) for who in ({"agent": "rogue"}, {"token": leaked})]
    assert retry.replayed == carry_over
    assert [reply.code for reply in others] == (["ERR704", "ERR701"] if carry_over else ["ok"] * 2)
    if carry_over:
        assert (await gateway.call("lost", key="lost")).code == "ERR734"
        assert (await gateway.resolve(lost.id, "happened")).code == "ok"
    else:
        assert len({seen.headers["Idempotency-Key"] for seen in tool.at("/note")[1:3]}) == 1

    gap = (await gateway.feed(late)).json
    resumed, _ = await gateway.follow(gap["next"])
    assert (gap["gap"], resumed[0]["action"]) == ("restored", "restore_backup")
    assert (await gateway.follow(early))[0][-len(resumed) :] == resumed
    assert "OK" in await run("audit", "verify", *place(lab))


async def test_the_feed_notices_a_ledger_that_was_put_back_by_hand(embedded_lab):
    lab, copy = embedded_lab, embedded_lab.folder / "copy"
    gateway = await lab.start(POLICY)
    await gateway.call("note")
    await gateway.stop()
    shutil.copytree(lab.stores.state, copy)
    gateway = await lab.start()
    await gateway.call("note", key="lost")
    _, cursor = await gateway.follow()
    await gateway.stop()
    lab.stores = dataclasses.replace(lab.stores, state=copy)
    gateway = await lab.start()
    for key in "ab":
        gap = (await gateway.feed(cursor)).json
        assert (gap["gap"], await gateway.follow(gap["next"])) == (
            "restored",
            await gateway.follow(),
        )
        await gateway.call("note", key=key)


async def test_a_backup_under_load_is_whole_and_its_secret_is_optional(embedded_lab, monkeypatch):
    lab, state = embedded_lab, embedded_lab.stores.state
    plain, whole, new = (lab.folder / name for name in ("plain.tar", "whole.tar", "new"))
    gateway = await lab.start(POLICY)
    (state / "secret").write_text(SECRET)
    (state / "servers").mkdir()
    monkeypatch.delenv("MAF_SECRET")
    backing_up = asyncio.create_task(run("backup", plain, "--state", state))
    while not backing_up.done():
        assert (await gateway.call("note", {"to": "ines@example.com"})).code == "ok"
    assert "MCP servers" in await backing_up
    await run("backup", whole, "--state", state, "--with-secret")
    assert not any(text in plain.read_bytes() for text in (SECRET.encode(), b"ines@"))
    assert plain.stat().st_mode & 0o777 == 0o600
    with pytest.raises(SetupError, match="needs the secret"):
        await run("restore", plain, "--state", new)
    await run("restore", whole, "--state", new, "--stop-agents", lab.policy)
    await run("restore", plain, "--state", new, "--replace")
    assert "OK" in await run("audit", "verify", "--state", new)
    await run("restore", whole, "--state", new, "--replace", "--stop-agents", lab.policy)
    lab.stores = dataclasses.replace(lab.stores, state=new)
    monkeypatch.setenv("MAF_SECRET", SECRET)
    assert (await (await lab.start()).call("note")).code == "ERR704"


def with_manifest(source, target, **changes):
    with tarfile.open(source) as old, tarfile.open(target, "w") as new:
        for member in old:
            data = old.extractfile(member).read()
            if member.name.endswith(".json"):
                data = json.dumps(json.loads(data) | changes).encode()
            member.size = len(data)
            new.addfile(member, io.BytesIO(data))


async def test_a_restore_that_is_refused_or_interrupted_loses_nothing(embedded_lab, monkeypatch):
    lab, state = embedded_lab, embedded_lab.stores.state
    good, bad = lab.folder / "good.tar", lab.folder / "bad.tar"
    gateway = await lab.start(POLICY)
    await run("backup", good, "--state", state)
    with pytest.raises(SetupError, match="exists"):
        await run("backup", good, "--state", state)

    async def refused(reason, file=bad, replace=("--replace",)):
        with pytest.raises(SetupError, match=reason):
            await run("restore", file, "--state", state, *replace)

    await refused("A gateway is using", good)
    await gateway.call("note")
    await gateway.stop()
    async with read_ledger(lab.stores):
        await refused("is reading", good)
    files = {file: file.read_bytes() for file in state.iterdir()}
    await refused("--replace", good, ())
    await refused("No such file")
    whole = good.read_bytes()
    for data in (b"", b"text", whole[:9000], whole.replace(b"SQLite format", b"SQLite_format")):
        bad.write_bytes(data)
        await refused("damaged")
    with_manifest(good, bad, files={"ledger.sqlite3": "", "../outside": ""})
    await refused("wrong files")
    with_manifest(good, bad, format=2, files=None)
    await refused("Upgrade")
    with monkeypatch.context() as other:
        other.setenv("MAF_SECRET", "another-secret-altogether")
        await refused("not the secret", good)
    assert {file: file.read_bytes() for file in state.iterdir()} == files

    def rename(path, target, rename=Path.rename):
        if target == state / "ledger.sqlite3":
            raise OSError("power cut")
        return rename(path, target)

    with monkeypatch.context() as crash:
        crash.setattr(Path, "rename", rename)
        await refused("power cut", good)
    with pytest.raises(SetupError, match="was interrupted"):
        await lab.start()
    assert "Finished" in await run("restore", good, "--state", state)
    assert [record["action"] for record in await (await lab.start()).audit()] == ["restore_backup"]
    (replaced,) = state.glob("replaced-*")
    assert "Records: 2," in await run("audit", "verify", "--state", replaced)


async def test_postgres_is_not_secured_under_a_gateway_or_when_empty(shared_lab, postgres):
    await shared_lab.start(POLICY)
    for url, reason in ((shared_lab.stores.postgres, "Stop"), (postgres.new_database(), "No gate")):
        with pytest.raises(SetupError, match=reason):
            await run("restore", "--after-pg-restore", "--postgres", url)
