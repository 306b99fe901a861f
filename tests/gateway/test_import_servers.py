"""`import mcp --config`. compat/test_mcp_servers.py covers what needs npm or PyPI."""

import asyncio
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.agents import NewAgent
from maf_gateway.policy.importers.mcp import import_server, write_policy
from maf_gateway.policy.importers.openapi.importer import import_openapi
from maf_gateway.policy.importers.servers.config_file import Server, read_entries, read_server
from maf_gateway.policy.importers.servers.importer import Importer
from maf_gateway.policy.importers.servers.remote import remote_entry, without_bridge
from maf_gateway.policy.importers.servers.stdio import Options, StdioEntry
from maf_gateway.policy.importers.servers.values import SecretFiles, is_setting
from tests.support import files_server
from tests.support.scripted_mcp import ScriptedServer

TOKEN = "planted-Xk7mQz9vT2pLw4Rb"
PEM = "-----BEGIN KEY-----\ncGxhbnRlZCBrZXk0Mg\n-----END KEY-----\n"


@pytest.fixture(autouse=True)
def _data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


async def test_a_clients_file_becomes_a_working_policy(embedded_lab, tool, bubblewrap):
    lab, folder = embedded_lab, embedded_lab.folder
    for name in ("work", "docs"):
        (folder / name).mkdir()
    shutil.copy(files_server.__file__, folder / "server.py")
    ScriptedServer(tool, [{"name": "ping"}])
    env = {"API_TOKEN": TOKEN, "PEM": PEM, "DEBUG": True, "SITE": "https://a.example/x", "E": ""}
    servers = {
        "My files.v2": {
            "command": sys.executable,
            "args": ["server.py", "./work", "{name}", "--api-key", f"{TOKEN}2"],
            "env": env,
        },
        "reader": {"command": "python", "args": ["server.py", "--root=${workspaceFolder}/docs"]},
        "broken": {"command": "python", "args": ["-c", "import absent"], "env": {"KEY": TOKEN}},
        "off": {"command": "absent", "disabled": True},
        "web": {"serverUrl": f"{tool.url}/mcp", "headers": {"Authorization": f"Bearer {TOKEN}3"}},
    }
    (config := folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    command = [sys.executable, "-m", "maf_gateway", "import", "mcp", "--config", str(config)]
    command += ["--writable", "work", "--agent", "bot", "--level", "5"]
    ran = await asyncio.to_thread(
        subprocess.run, command, cwd=folder, capture_output=True, text=True
    )

    assert ran.returncode == 1
    assert "FAILED to import broken.\n" in ran.stderr
    assert "No module named 'absent'" in ran.stderr
    assert "Left out off" in ran.stderr
    assert "(save) have nowhere to write" in ran.stderr
    assert f"--writable {folder}/docs" in ran.stderr
    assert "# FAILED to import broken." in ran.stdout
    for value in (TOKEN, "cGxhbnRlZ", "a.example", "No module"):
        assert value not in ran.stdout
    saved = [path for path in (folder / "data").rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in saved} == {0o600}
    assert not [path for path in saved if path.parent.name.startswith("broken")]

    gateway = await lab.start(ran.stdout)
    given = (await gateway.call("My_files_v2_given")).json
    assert given["args"] == [str(folder / "work"), "{name}", "--api-key", "<SECRET>"]
    assert [given["env"][name] for name in ("API_TOKEN", "DEBUG", "SITE", "E")] == [
        *("<SECRET>", "true", "https://a.example/x", ""),
    ]
    assert {len(TOKEN), len(PEM)} <= set(given["lengths"])
    await gateway.call("My_files_v2_save", {"path": str(folder / "work/a"), "text": "saved"})
    assert (folder / "work/a").read_text() == "saved"
    for path in (config, folder / "work/a", saved[0]):
        assert "No such file" in (await gateway.call("reader_look", {"path": str(path)})).json
    assert tool.seen[-1].headers["Authorization"] == f"Bearer {TOKEN}3"


async def test_a_server_that_can_reach_the_clients_file_is_named(tmp_path, bubblewrap):
    (home := tmp_path / "home").mkdir()
    (alias := tmp_path / "alias").symlink_to(home)
    server = {"command": "python", "args": [files_server.__file__, str(alias)]}
    (file := home / "mcp.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    for writable, verb in (([], "read"), ([alias], "change")):
        importer = Importer(Options(writable, config=file), tmp_path / "state")
        await importer.add_file(file)
        assert f"It can {verb} {file}" in "".join(importer.report(with_errors=True))


def test_a_folder_that_holds_the_gateways_files_is_refused_before_any_work(tmp_path):
    for name in ("state", "policy", "data"):
        (tmp_path / name).mkdir()
        options = Options(writable=[tmp_path / name])
        with pytest.raises(SetupError, match="would expose the gateway's"):
            Importer(options, tmp_path / "state/.maf", tmp_path / "policy/main.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("section", ['"mcpServers": %s', '"servers": %s', '"mcp": {"servers": %s}'])
def test_comments_and_commas_never_change_a_value(tmp_path, encoding, section):
    choose = random.Random(section)
    pieces = ["//", "/*", "*/", '"', "\\", ",]", ", }", "\n", "é", "a"]
    for _ in range(30):
        args = ["".join(choose.choices(pieces, k=5)) for _ in range(3)]
        gaps = [choose.choice(['// "x", \r\n', '/* "\n, ] */', "\r\n\r\n"]) for _ in args]
        listed = "".join(f"{json.dumps(arg)},{gap}" for arg, gap in zip(args, gaps, strict=True))
        text = "// mine\r\n{" + section % f'{{"a": {{"args": [{listed}],}},}}' + "}"
        (file := tmp_path / "mcp.json").write_bytes(text.encode(encoding))
        assert read_entries(file) == {"a": {"args": args}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('/*\n*/\n{"mcpServers": {"a" 1}}', "line 3"),
        ('{"mcpServers": {"a": {"url": "x"}, "a": {}}}', "'a' is given twice"),
        ('{"mcpServers": {}}', "lists no server"),
        ("[" * 100_000, "as JSON"),
        ('{"servers": {"a": []}}', "not an object"),
        ('{"servers": {"a": {}}}', "either a 'command' or a 'url'"),
        ('{"servers": {"a": {"command": "a", "args": "b"}}}', "'args' is not a list"),
        ('{"servers": {"a": {"command": "a", "env": {"A": []}}}}', "'env' holds a value"),
        ('{"servers": {"a": {"url": "http://a/sse", "type": "sse"}}}', "Streamable HTTP"),
        ('{"servers": {"a": {"command": "docker run -i x"}}}', "container cannot start"),
        ('{"servers": {"a": {"command": "no-such-program"}}}', "Cannot find the program"),
        ('{"servers": {"a": {"command": "npx", "args": ["-c", "x"]}}}', "-c of npx"),
        ('{"servers": {"a": {"command": "uvx", "args": ["-q"]}}}', "nothing to run"),
    ],
    ids=range(13),
)
def test_what_cannot_be_imported_is_named(tmp_path, text, message):
    (file := tmp_path / "mcp.json").write_text(text)
    with pytest.raises(SetupError, match=message):
        StdioEntry(read_server("a", read_entries(file)["a"], file), Options(), None)


def test_variables_and_paths_are_read_as_the_client_would(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    for name in (".vscode", "home/notes", "app/data", "app/src", "stdio"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("app/pyproject.toml", "app/main.py"):
        (tmp_path / name).touch()
    (tmp_path / ".env").write_text('\ufeff# mine\r\n\r\nexport MODE="a b" # c\r\nDB=x # y\r\n')
    entry = {
        "command": sys.executable,
        "args": ["app/main.py", "stdio", "~/notes", "${HOME}/notes", "--base-path", "/", "/v1/x"],
        "env": {"A": "${env:MY_TOKEN}", "B": "${input:api-key}", "C": "${UNSET:-./app/data/db}"},
        "envFile": "${workspaceFolder}/.env",
    }
    server = read_server("a", entry, tmp_path / ".vscode/mcp.json")
    assert (server.env["MODE"], server.env["DB"]) == ("a b", "x")
    stdio = StdioEntry(server, Options([data := tmp_path / "app/data"]), SecretFiles.of("a", ""))
    assert stdio.names(data)
    written, notes = stdio.written(), str(tmp_path / "home/notes")
    assert written["command"][2:] == ["stdio", notes, notes, "--base-path", "/", "/v1/x"]
    sandbox = written["sandbox"]
    assert [sandbox["env"][name] for name in "ABC"] == [
        *("${env:MY_TOKEN}", "${env:API_KEY}", str(data / "db")),
    ]
    own = {Path(path).name for path in sandbox["code"] if path.startswith(str(tmp_path))}
    assert own == {"main.py", "pyproject.toml", "src"}
    assert sandbox["readable"] == [notes]


def test_no_credential_of_a_url_stays_in_the_policy(tmp_path):
    url = f"https://ana:{TOKEN}@a.example/s/{TOKEN}/mcp?api_key={TOKEN}&profile=work"
    bridge = ["npx", "-y", "mcp-remote@1", url, "--header", "X-Key:${env:K}"]
    server = without_bridge(Server("a", tmp_path, bridge, {"K": TOKEN}))
    entry = remote_entry(server, secrets := SecretFiles.of("a", ""))
    assert entry == {
        "name": "a",
        "url": f"https://a.example/s/${{file:{secrets.folder}/url}}/mcp?profile=work",
        "query": {"api_key": f"${{file:{secrets.folder}/api_key}}"},
        "headers": {
            "X-Key": f"${{file:{secrets.folder}/X-Key}}",
            "Authorization": f"Basic ${{file:{secrets.folder}/Authorization}}",
        },
    }
    assert (secrets.folder / "X-Key").read_text() == f"{TOKEN}\n"


def test_a_setting_is_told_from_a_secret():
    settings = {
        "LOG_LEVEL": "debug", "AWS_REGION": "us-east-1", "TZ": "Europe/Paris", "N": "30",
        "JIRA_URL": "https://shop.atlassian.net", "USE_AUTH": "true", "GIT_AUTHOR_NAME": "Ana Li",
    }  # fmt: skip
    secrets = {
        "DB_PASSWORD": "postgres", "GITHUB_PAT": "abc", "X": "planted-value", "CLIENT_ID": TOKEN,
        "DATABASE": "postgres://ana:pw@db/shop", "HOOK": f"https://a.example/{TOKEN}",
    }  # fmt: skip
    assert {k for k, v in (settings | secrets).items() if is_setting(k, v)} == settings.keys()


async def test_schemas_that_libraries_write_are_imported_and_still_checked(embedded_lab, tool):
    zod = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+\w+$"
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "to": {"type": "string", "format": "email", "pattern": zod},
            "note": {"type": "string", "nullable": True},
            "size": {"$ref": "#/definitions/size"},
        },
        "definitions": {"size": {"enum": ["s", "l"], "enumNames": ["Small", "Large"]}},
    }
    listed = [{"name": "mail", "inputSchema": schema, "annotations": {"readOnlyHint": True}}]
    server = ScriptedServer(tool, [*listed, {"name": "send"}])
    server.results["tools/call"] = {"content": [{"type": "text", "text": "done"}]}
    imported = await import_server({"name": "s", "url": f"{tool.url}/mcp"})
    assert ["is not enforced" in note for note in imported.notes] == [True]
    gateway = await embedded_lab.start(write_policy([imported], agent=NewAgent("bot", 1)))
    fits = {"to": "ana@example.com", "note": None, "size": "s"}
    changes = ({}, {"to": "ana"}, {"note": 1}, {"size": "m"})
    codes = [(await gateway.call("mail", fits | change)).code for change in changes]
    assert codes == ["ok", "ERR722", "ERR722", "ERR722"]
    assert "send" not in (await gateway.get("/v1/tools")).text


def test_an_openapi_import_can_add_an_agent_too(tmp_path):
    paths = {"/a": {"get": {"operationId": "read"}, "post": {"operationId": "write"}}}
    (file := tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    policy = import_openapi(file, "http://localhost", agent=NewAgent("bot", 2)).policy
    agents = YAML(typ="safe").load(policy)["agents"]
    assert agents == [{"name": "bot", "level": 2, "tools": ["read", "write"]}]
