"""A real OpenID provider on loopback: npm's oidc-provider. Its people are ana, li and mia."""

import base64
import hashlib
import re
import secrets
import shutil
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from compat.programs import ROOT
from testbed import servers

PACKAGES = ROOT / ".tools/identity"
APPLICATION = "http://127.0.0.1:1/signed-in"


class IdentityServer(servers.Server):
    @property
    def url(self):
        """Its issuer identifier. Its token endpoint is /token."""
        return f"http://127.0.0.1:{self.port}"

    def command(self):
        node = shutil.which("node", path=ROOT / ".tools/conformance/node/bin") or "node"
        return [node, str(Path(__file__).with_suffix(".mjs")), str(PACKAGES), str(self.port)]

    def answers(self):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/jwks"):
            return True
        return False

    async def register(self, **metadata):
        """A new client (RFC 7591), with its `client_id` and `client_secret`."""
        metadata = {"redirect_uris": [APPLICATION]} | metadata
        async with aiohttp.request("POST", f"{self.url}/reg", json=metadata) as reply:
            assert reply.status == 201, await reply.text()
            return await reply.json()

    async def authorize(self, url, login):
        """Signs in and consents, as a browser would. Returns where the browser is sent back to."""
        url, form = URL(url, encoded=True), None
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
            while url.port == self.port:
                method = "POST" if form else "GET"
                async with http.request(method, url, data=form, allow_redirects=False) as reply:
                    if "Location" in reply.headers:
                        url, form = url.join(URL(reply.headers["Location"], encoded=True)), None
                        continue
                    prompt = re.search(r'name="prompt" value="(\w+)"', await reply.text())
                    assert prompt, await reply.text()
                    form = {"prompt": prompt[1], "login": login, "password": "any"}
        return url

    async def tokens(self, client, login, resource=None):
        """What an application gets. With `resource`, `access_token` is a JWT for that audience."""
        verifier = secrets.token_urlsafe(32)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
        both = {"redirect_uri": APPLICATION} | ({"resource": resource} if resource else {})
        query = both | {
            "client_id": client["client_id"],
            "response_type": "code",
            "scope": "openid email profile api",
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        back = await self.authorize(str(URL(f"{self.url}/auth").with_query(query)), login)
        form = both | {"grant_type": "authorization_code", "code_verifier": verifier}
        form |= {"code": back.query["code"]}
        pair = base64.b64encode("{client_id}:{client_secret}".format_map(client).encode()).decode()
        options = {"data": form, "headers": {"Authorization": f"Basic {pair}"}}
        async with aiohttp.request("POST", f"{self.url}/token", **options) as reply:
            assert reply.status == 200, await reply.text()
            return await reply.json()


@pytest.fixture(scope="session")
def identity_server():
    if not (PACKAGES / "node_modules/oidc-provider").exists():
        pytest.skip("oidc-provider is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = IdentityServer(Path(folder))
        server.start()
        yield server
        server.kill()
