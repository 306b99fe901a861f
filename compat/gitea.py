"""A real Gitea on loopback, which calls itself by a public name, as one behind a proxy does."""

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
ROOT_URL = https://git.example.com/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


class Gitea(servers.Server):
    def command(self, *words):
        env = ["env", f"HOME={self.folder}", f"PATH={GITEA.parent}{os.pathsep}{os.environ['PATH']}"]
        settings = ["-c", f"{self.folder}/app.ini"]
        return [*servers.not_root(), *env, str(GITEA), *settings, *(words or ["web"])]

    def run(self, *words):
        return subprocess.check_output(self.command(*words), cwd=self.folder, text=True)

    async def api(self, method, path, **body):
        """Goes round the gateway."""
        headers = {"Authorization": f"token {self.token}"}
        options = {"json": body or None, "headers": headers, "raise_for_status": True}
        async with aiohttp.request(method, self.url + path, **options) as reply:
            return await reply.json()

    def answers(self):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/api/healthz"):
            return True
        return False


@pytest.fixture(scope="session")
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
