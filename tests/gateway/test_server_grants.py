"""What a stdio MCP server can read and write on the host, and what it can never be granted."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest

import maf_gateway
from maf_gateway.doctor import diagnose
from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.upstreams.mcp.pinning import pin_of
from maf_gateway.upstreams.sandbox.grants import Grants, Route, packages_folder
from maf_gateway.upstreams.sandbox.mounts import NotGranted, mounts_for
from tests.support import files_server

ABSENT, READ_ONLY = "No such file or directory", "Read-only file system"


@pytest.fixture(autouse=True)
def _data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def policy_with(**sandbox):
    script = files_server.__file__
    sandbox["code"] = [script, *sandbox.get("code", ())]
    server = {"name": "s", "command": ["python", script], "sandbox": sandbox}
    tools = [
        {
            "name": tool["name"],
            "permission_level": 3,
            "mcp": {"server": "s", "tool": tool["name"], "pin": pin_of(tool)},
        }
        for tool in files_server.TOOLS
    ]
    agents = [{"name": "bot", "level": 3, "tools": ["look", "save"]}]
    return json.dumps({"mcp_servers": [server], "tools": tools, "agents": agents}, default=str)


def grants_of(lab, **sandbox):
    lab.write(policy_with(**sandbox))
    return Grants.of(load_policy(lab.policy.parent), lab.stores.state, [lab.policy.parent])


def folders(lab, *names):
    for name in names:
        (lab.folder / name).mkdir(mode=0o700, parents=True)
    return [lab.folder / name for name in names]


async def test_a_server_writes_where_granted_and_keeps_its_state(embedded_lab, bubblewrap):
    lab = embedded_lab
    work, docs = folders(lab, "work", "docs")
    (docs / "a").write_text("public")
    (key := docs / "key").write_text("planted-credential")
    (link := lab.folder / "link").symlink_to(work)
    if os.geteuid() == 0:
        for path in (work, docs):
            os.chown(path, 4321, 4321)
    policy = policy_with(writable=[link], readable=[lab.folder], env={"K": f"${{file:{key}}}"})
    gateway = await lab.start(policy)

    async def run(tool, path, **more):
        return (await gateway.call(tool, {"path": str(path), **more})).json

    assert await run("save", link / "new", text="kept") == (work / "new").read_text() == "kept"
    assert (work / "new").stat().st_uid == work.stat().st_uid
    assert await run("look", docs / "a") == "public"
    for path in (docs / "a", docs / "b", lab.folder / "c"):
        assert await run("save", path, text="x") == READ_ONLY
    # An editor replaces a file, which would take off a mount that covered it.
    (docs / "draft").write_text("planted-credential")
    (docs / "draft").replace(key)
    for path in (key, lab.policy, lab.stores.state / "servers", work / "../state"):
        assert await run("look", path) == ABSENT
    for path in ("~/home", "here"):
        await run("save", path, text=path)

    await gateway.stop()
    gateway = await lab.start(policy_with())
    assert [await run("look", path) for path in ("~/home", "here")] == ["~/home", "here"]
    assert await run("save", "here", text="again") == "again"
    assert await run("look", work / "new") == ABSENT


async def test_the_gateways_own_files_are_never_writable(embedded_lab, bubblewrap):
    lab = embedded_lab
    keys, code, elsewhere, links, _ = folders(lab, "keys", "app/code", "other", "links", "state/in")
    (keys / "key").write_text("planted-credential")
    (links / "key").symlink_to(keys / "key")
    (alias := lab.folder / "alias").symlink_to(lab.stores.state)
    (elsewhere / "more.yaml").write_text("limits: {}")
    (lab.policy.parent / "more.yaml").symlink_to(elsewhere / "more.yaml")
    given = {"env": {"K": f"${{file:{links / 'key'}}}"}, "code": [code]}
    for path in (
        *(lab.folder, lab.folder.parent, "/", "/proc/1", "/etc", "/usr/local", sys.prefix),
        *(lab.stores.state, lab.stores.state / "in", alias, alias / "in", "../state", "."),
        *(keys, links, elsewhere, code, code.parent, code / "x", packages_folder().parent),
        Path(maf_gateway.__file__).parent / "cli",
    ):
        error, *_ = grants_of(lab, writable=[path], **given).forbidden()
        assert "'s' cannot write to" in error
    for path in (alias / "in", lab.policy, links / "key", keys / "key"):
        (error,) = grants_of(lab, readable=[path], **given).forbidden()
        assert "would expose the gateway's" in error
    assert grants_of(lab, writable=[lab.folder / "state-2"], **given).forbidden() == []

    with pytest.raises(SetupError, match="would expose the gateway's state"):
        await lab.start(policy_with(writable=[alias]))
    findings = await diagnose(lab.policy.parent, lab.stores)
    assert ["expose" in one.text for one in findings if one.verdict == "FAIL"] == [True]
    status, output = await lab.command("check", str(lab.policy.parent))
    assert (status, "would expose the gateway's state" in output) == (1, True)


async def test_a_path_that_is_swapped_later_stops_its_server_and_nothing_else(embedded_lab):
    lab = embedded_lab
    work, inner, lone, private = folders(lab, "work", "work/inner", "lone", "private")
    grants = grants_of(lab, writable=[work, lone], readable=[inner])
    (paths,) = grants.servers
    assert set(mounts_for(paths, grants).inodes) >= {str(work), str(lone)}

    inner.rmdir()
    for target in (private, lab.stores.state):
        inner.symlink_to(target)
        with pytest.raises(NotGranted, match="a server can change the link"):
            mounts_for(paths, grants)
        assert grants.forbidden() == []
        inner.unlink()
    with pytest.raises(NotGranted, match="does not exist"):
        mounts_for(paths, grants)
    with socket.socket(socket.AF_UNIX) as listener, pytest.MonkeyPatch.context() as patch:
        patch.chdir(work)
        listener.bind("inner")
        with pytest.raises(NotGranted, match="neither a folder nor a file"):
            mounts_for(paths, grants)
    lone.rmdir()
    lone.symlink_to(lab.stores.state)
    with pytest.raises(NotGranted, match="expose the gateway's state"):
        mounts_for(paths, grants)


def test_a_route_ends_where_the_kernel_would(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "down").symlink_to("a/b")
    (tmp_path / "a/up").symlink_to(tmp_path / "down/..")
    (tmp_path / "loop").symlink_to("loop")
    for written in ("down/../b", "a/up/up/b", "absent/x"):
        assert Route.of(tmp_path / written).real == (tmp_path / written).resolve()
    assert set(Route.of(tmp_path / "a/up").links) == {tmp_path / "a/up", tmp_path / "down"}
    assert Route.of(tmp_path / "loop").real == tmp_path / "loop"


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (policy_with(cwd="/srv"), "cannot see this folder"),
        (policy_with(writable=["${env:DIR}"]), "no reference"),
        (policy_with(plain_env=["DEBUG"]), "unknown variable"),
        (
            "tools: [{name: t, permission_level: 1, command: [ls], sandbox: {writable: /srv}}]",
            "is for an MCP server",
        ),
    ],
    ids=["cwd", "reference", "variable", "tool"],
)
def test_a_grant_that_means_nothing_does_not_load(tmp_path, policy, message):
    (file := tmp_path / "policy.yaml").write_text(policy)
    with pytest.raises(PolicyError, match=message):
        load_policy(file)
