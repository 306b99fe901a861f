"""The reference MCP servers, imported from a client's file and driven by the MCP SDK's client."""

import asyncio
import base64
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from compat.programs import ROOT
from maf_gateway.demo.process import GatewayProcess
from testbed import servers
from tests.support import files_server

INSTALLED = ROOT / ".tools/mcp-servers"
NODE = ROOT / ".tools/conformance/node/bin/node"
NPM, PYPI = "2026.8.31", "2026.10.19"
PASSWORD, API_KEY = "Xk7mQz9vT2pLw4", "planted-Qm3xV8rT5nKd"
SETTINGS = f"port: 5432\npassword: {PASSWORD}\n"
PAGE = (ROOT / "docs/mcp-servers.md").read_text("utf-8")


class Desk:
    """A user's home, and the folder in which they run the gateway."""

    def __init__(self, root):
        self.home, self.folder = root / "home", root / "gateway"
        self.notes = self.home / "notes"
        self.notes.mkdir(parents=True)
        self.folder.mkdir()
        bwrap = Path(servers.program("bwrap")).parent
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], str(bwrap)])
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("MAF_", "XDG_DATA"))}
        self.env |= {
            "PATH": path,
            "HOME": str(self.home),
            # The installers keep the user's own settings and caches.
            "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "npm_config_userconfig": str(Path.home() / ".npmrc"),
            "npm_config_cache": str(Path.home() / ".npm"),
        }

    def run(self, script):
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True}
        ran = subprocess.run(["sh", "-ec", script], check=False, **options)
        assert ran.returncode == 0, ran.stderr
        return ran

    @asynccontextmanager
    async def serving(self):
        places = {"MAF_POLICY": "policy.yaml", "MAF_STATE": ".maf"}
        env = self.env | {name: str(self.folder / path) for name, path in places.items()}
        gateway = await GatewayProcess.start(self.folder / "log", env)
        try:
            yield gateway
        finally:
            await gateway.stop()

    @asynccontextmanager
    async def client(self, gateway, **options):
        headers = {"Authorization": f"Bearer {(self.folder / 'token').read_text().strip()}"}
        async with httpx2.AsyncClient(headers=headers, timeout=120) as http:
            transport = streamable_http_client(f"{gateway.url}/mcp", http_client=http)
            async with Client(transport, **options) as client:
                yield client

    async def approved(self, gateway, client, tool, **arguments):
        held = await client.call_tool(tool, arguments)
        assert held.structured_content["code"] == "ERR751", held
        await asyncio.to_thread(
            self.run,
            "export MAF_OPERATOR_TOKEN=$(maf-gateway token --operator ana --role approver)\n"
            f"export MAF_ADMIN_URL={gateway.admin_url}\n"
            f"maf-gateway approvals approve {held.structured_content['approval_id']}",
        )
        return await text_of(client, tool, **arguments)


async def text_of(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Follows the manual's walk-through, with pinned versions and two more servers."""
    desk = Desk(tmp_path_factory.mktemp("desk"))
    listed = re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1]
    listed = re.sub(r'(protocol/server-\w+)"', rf'\1@{NPM}"', listed)
    config = json.loads(listed.replace("mcp-server-git", f"mcp-server-git@{PYPI}"))
    everything = INSTALLED / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    config["mcpServers"] |= {
        "time": {"command": str(INSTALLED / "venv/bin/mcp-server-time")},
        "everything": {"command": "node", "args": [str(everything)], "env": {"API_KEY": API_KEY}},
    }
    (desk.home / "mcp.json").write_text(json.dumps(config))
    (desk.home / ".gitconfig").write_text("[user]\nname = Ana Lima\nemail = ana@example.com\n")
    desk.run("git init --quiet ~/notes")
    importing, token, _ = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    desk.run(importing.replace(" > ", " --binary-type image/png > ") + "\n" + token)
    return desk


async def test_a_file_is_edited_and_committed_through_the_stdio_bridge(desk):
    (file := desk.notes / "db.yaml").write_text(SETTINGS)
    path, repository = str(file), str(desk.notes)
    async with desk.serving() as gateway:
        words = ["connect", f"{gateway.url}/mcp", "--token-file", str(desk.folder / "token")]
        bridge = StdioServerParameters(command="maf-gateway", args=words, env=desk.env)
        async with Client(bridge) as client:
            text = await text_of(client, "read_text_file", path=path)
            assert "password: <SECRET_" in text
            changed = text.replace("5432", "5433")
            await desk.approved(gateway, client, "write_file", path=path, content=changed)
            assert file.read_text() == SETTINGS.replace("5432", "5433")

            text = await text_of(client, "read_text_file", path=path)
            edits = [{"oldText": text, "newText": f"{text}pool: 4\n"}]
            diff = await desk.approved(gateway, client, "edit_file", path=path, edits=edits)
            assert PASSWORD not in diff
            assert file.read_text() == SETTINGS.replace("5432", "5433") + "pool: 4\n"

            await desk.approved(gateway, client, "git_add", repo_path=repository, files=["db.yaml"])
            await desk.approved(gateway, client, "git_commit", repo_path=repository, message="Pool")
            assert "Pool" in await text_of(client, "git_log", repo_path=repository)
            assert "nothing to commit" in await text_of(client, "git_status", repo_path=repository)
    assert desk.run("git -C ~/notes log --format='%an: %s'").stdout == "Ana Lima: Pool\n"


async def test_memory_survives_a_restart(desk):
    entity = {"name": "Atlas", "entityType": "project", "observations": ["ships in May"]}
    async with desk.serving() as gateway, desk.client(gateway) as client:
        await desk.approved(gateway, client, "create_entities", entities=[entity])
    async with desk.serving() as gateway, desk.client(gateway) as client:
        assert (await client.call_tool("read_graph", {})).structured_content["entities"] == [entity]


async def test_time_and_the_everything_server_answer(desk):
    async def answer(_, question):
        assert "name" in question.requested_schema["properties"]
        return ElicitResult(action="accept", content={"name": "Atlas"})

    async with (
        desk.serving() as gateway,
        desk.client(gateway, elicitation_callback=answer) as client,
    ):
        times = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        assert "21:00" in await text_of(client, "convert_time", **times)

        assert "Everything" in client.instructions
        uris = [str(resource.uri) for resource in (await client.list_resources()).resources]
        (uri,) = (uri for uri in uris if uri.endswith("/features.md"))
        assert "Features" in (await client.read_resource(uri)).contents[0].text
        prompt = await client.get_prompt("args-prompt", {"city": "Lyon"})
        assert "Lyon" in prompt.messages[0].content.text
        parts = (await client.call_tool("get-tiny-image", {})).content
        assert [part.type for part in parts] == ["text", "image", "text"]
        assert base64.b64decode(parts[1].data).startswith(b"\x89PNG")
        assert json.loads(await text_of(client, "get-env"))["API_KEY"].startswith("<SECRET")

        tool = "trigger-elicitation-request"
        assert "provided" in await desk.approved(gateway, client, tool)
    assert API_KEY not in (desk.folder / "policy.yaml").read_text()


@pytest.mark.parametrize(
    "command",
    [
        f"uvx --from mcp-server-time=={PYPI} mcp-server-time",
        f"uv run --with mcp-server-time=={PYPI} -m mcp_server_time",
        "uv --directory ~/project run server.py",
        "uv run ~/script.py",
        f"npx --yes --package=@modelcontextprotocol/server-memory@{NPM} mcp-server-memory",
        f"{INSTALLED}/venv/bin/python -m mcp_server_time",
        f"{INSTALLED}/node_modules/.bin/mcp-server-everything stdio",
        f"{NODE} {INSTALLED}/node_modules/.bin/mcp-server-everything",
    ],
    ids=["from", "with", "project", "script", "package", "module", "bin", "own-node"],
)
def test_other_ways_to_start_a_server_import(tmp_path, command):
    desk = Desk(tmp_path)
    (project := desk.home / "project").mkdir()
    shutil.copy(files_server.__file__, project / "files_server.py")
    needs = 'dependencies = ["six==1.17.0"]'
    (project / "pyproject.toml").write_text(f'[project]\nname = "a"\nversion = "1"\n{needs}\n')
    (project / "server.py").write_text(
        "import runpy, six\nrunpy.run_module('files_server', run_name='__main__')\n"
    )
    source = Path(files_server.__file__).read_text()
    (desk.home / "script.py").write_text(f"# /// script\n# {needs}\n# ///\nimport six\n{source}")
    policy = desk.run(f"maf-gateway import mcp -- {command}").stdout
    assert "pin: " in policy
    assert not re.search(r"(?m)^ +(- |command: \[)(\S*/)?(npx|uvx?)\b(?!/)", policy)
