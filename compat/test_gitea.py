"""An agent edits a file and an issue in a real Gitea, and nothing that was masked is lost."""

import base64
import os
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from compat.programs import ROOT
from testbed import servers

GITEA = ROOT / ".tools/gitea/bin/gitea"
SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""
POLICY = """
tools:
  - &file
    name: get_file
    endpoint: $GITEA/repos/ana/shop/contents/{path}
    method: GET
    permission_level: 1
    headers: {Authorization: token $TOKEN}
  - {<<: *file, name: put_file, method: PUT, permission_level: 4}
  - {<<: *file, name: get_issue, endpoint: '$GITEA/repos/ana/shop/issues/{index}'}
  - <<: *file
    name: edit_issue
    endpoint: $GITEA/repos/ana/shop/issues/{index}
    method: PATCH
    permission_level: 4
agents:
  - {name: bot, level: 2, tools: [get_file, put_file, get_issue, edit_issue]}
"""
PASSWORD = "Xk7mQz9vT2pLw4"
COMPOSE = f"""services:
  db:
    image: postgres:16
    ports:
      - "5432:5432"
    environment:
      POSTGRES_PASSWORD: {PASSWORD}
"""
REPORT = "The export fails. Reach me at ines.duarte@example.com"


class Gitea(servers.Server):
    def command(self, *words):
        env = ["env", f"HOME={self.folder}", f"PATH={GITEA.parent}{os.pathsep}{os.environ['PATH']}"]
        settings = ["-c", f"{self.folder}/app.ini"]
        return [*servers.not_root(), *env, str(GITEA), *settings, *(words or ["web"])]

    def run(self, *words):
        return subprocess.check_output(self.command(*words), cwd=self.folder, text=True)

    def answers(self):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/api/healthz"):
            return True
        return False


@pytest.fixture(scope="module")
def gitea():
    if not GITEA.exists():
        pytest.skip("Gitea is not installed, since micromamba was not found")
    with tempfile.TemporaryDirectory() as folder:
        server = Gitea(Path(folder))
        (server.folder / "app.ini").write_text(SETTINGS.format(folder=folder, port=server.port))
        server.run("migrate")
        login = [
            "--username",
            "ana",
            "--password",
            "planted-password",
            "--email",
            "ana@example.com",
        ]
        server.run("admin", "user", "create", *login, "--must-change-password=false")
        token = ["generate-access-token", "--username", "ana", "--scopes", "all", "--raw"]
        server.token = server.run("admin", "user", *token).split()[-1]
        server.url = f"http://127.0.0.1:{server.port}/api/v1"
        server.start()
        yield server
        server.kill()


def b64(text):
    return base64.b64encode(text.encode()).decode()


async def test_edits_keep_a_secret_and_an_address(gitea, embedded_lab):
    async def api(method, path, **body):
        headers = {"Authorization": f"token {gitea.token}"}
        options = {"json": body or None, "headers": headers, "raise_for_status": True}
        async with aiohttp.request(method, gitea.url + path, **options) as reply:
            return await reply.json()

    async def approved(tool, arguments):
        await gateway.decide(await gateway.call(tool, arguments))
        return await gateway.call(tool, arguments)

    await api("POST", "/user/repos", name="shop", auto_init=True)
    await api("POST", "/repos/ana/shop/contents/compose.yaml", content=b64(COMPOSE))
    await api("POST", "/repos/ana/shop/issues", title="Export", body=REPORT)
    policy = POLICY.replace("$GITEA", gitea.url).replace("$TOKEN", gitea.token)
    gateway = await embedded_lab.start(policy)

    file = (await gateway.call("get_file", {"path": "compose.yaml"})).json
    text = base64.b64decode(file["content"]).decode()
    assert "POSTGRES_PASSWORD: <SECRET_" in text
    assert "/ana/shop/" in file["html_url"]
    edit = {
        "path": "compose.yaml",
        "sha": file["sha"],
        "content": b64(text.replace('"5432', '"5433')),
    }
    assert (await gateway.call("put_file", edit | {"message": text})).code == "ERR725"
    saved = await approved("put_file", edit)
    assert PASSWORD not in base64.b64decode(saved.json["content"]["content"]).decode()
    stored = await api("GET", "/repos/ana/shop/contents/compose.yaml")
    assert stored["content"] == b64(COMPOSE.replace('"5432', '"5433'))

    body = (await gateway.call("get_issue", {"index": 1})).json["body"]
    assert "ines" not in body
    assert (await approved("edit_issue", {"index": 1, "body": body + " please"})).code == "ok"
    assert (await api("GET", "/repos/ana/shop/issues/1"))["body"] == REPORT + " please"
