"""Signing in to the console through a real OpenID provider, in a real browser.

The provider is another site than the console, which is behind a proxy that ends TLS and sends
requests to two replicas in turn.
"""

import itertools
import re
import shutil
import ssl

import pytest
import trustme
from aiohttp import web
from playwright.async_api import async_playwright, expect

from tests.support.lab import eventually
from tests.support.mock_tool import MockTool

POLICY = """
tools:
  - name: wire
    endpoint: $TOOL/wire
    permission_level: 4
    approvers: [group:staff]
    self_approval: forbid
  - {{name: buy, endpoint: $TOOL/buy, permission_level: 4, self_approval: confirm}}
agents:
  - {{name: bot, level: 2, tools: [wire, buy], require_user: true}}
console: {{url: "{console}"}}
identity:
  - issuer: {issuer}
    name_claim: email
    user_id_claim: sub
    users: {{audience: "{shop}"}}
    sign_in: {{client_id: "{client_id}", {secret}}}
    map: [{{claims: {{groups: staff}}, role: approver}}]
webhooks:
  - {{name: chat, url: $TOOL/slack, format: slack, events: approval.requested}}
"""
LOOPBACK_ALONE = "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
SECRETS = {
    "client_secret_basic": 'client_secret: "{client_secret}"',
    "client_secret_post": 'client_secret: "{client_secret}", send_secret_in: body',
    "none": "",
}

expect.set_options(timeout=20_000)


class ReverseProxy(MockTool):
    async def _answer(self, request):
        replica = next(self.replicas)
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        url, body = replica.admin_url + request.raw_path, await request.read() or None
        reply = await replica.send(request.method, url, None, body, headers, allow_redirects=False)
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)


@pytest.fixture
async def proxy():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("localhost").configure_cert(tls)
    async with ReverseProxy().serving(tls) as proxy:
        yield proxy


@pytest.fixture
async def sign_in():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[LOOPBACK_ALONE])

        async def sign_in(url, login):
            page = await browser.new_page(ignore_https_errors=True)
            await page.goto(url)
            await page.get_by_role("link", name="Sign in with SSO").click()
            await page.locator("[name=login]").fill(login)
            await page.locator("[name=password]").fill("any")
            await page.get_by_role("button", name="Sign-in").click()
            await page.get_by_role("button", name="Continue").click()
            await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
            return page

        yield sign_in
        await browser.close()


@pytest.mark.parametrize("method", SECRETS)
async def test_people_sign_in_and_decide(method, identity_server, shared_lab, proxy, sign_in, tool):
    shop = await identity_server.register()
    client = await identity_server.register(
        redirect_uris=[f"{proxy.url}/console/sign-in/sso/callback"],
        token_endpoint_auth_method=method,
    )
    names = {"console": proxy.url, "issuer": identity_server.url, "shop": shop["client_id"]}
    secret = SECRETS[method].format_map(client)
    gateway = await shared_lab.start(POLICY.format(**names, **client, secret=secret))
    proxy.replicas = itertools.cycle([gateway, await shared_lab.start()])

    async def call(name, login):
        token = (await identity_server.tokens(shop, login))["id_token"]
        return await gateway.call(name, {}, headers={"MAF-User-Token": token})

    def approve(page):
        return page.get_by_role("button", name="Approve", exact=True)

    assert (await call("wire", "ana")).code == "ERR751"
    (message,) = await eventually(lambda: tool.at("/slack"))
    link = re.search(r"<(\S+)\|", message.json["blocks"][-1]["text"]["text"])[1]

    ana = await sign_in(link, "ana")
    assert ana.url == link
    await expect(ana.get_by_text("another person must approve it")).to_be_visible()
    await expect(approve(ana)).to_be_disabled()

    assert (await call("buy", "mia")).code == "ERR751"
    mia = await sign_in(proxy.url, "mia")
    await expect(mia.get_by_role("article")).to_have_count(1)
    for page in (mia, await sign_in(link, "li")):
        await approve(page).click()
        await expect(page.locator(".state")).to_contain_text("Approved")

    for name, login, approver in (("wire", "ana", "li@corp.example"), ("buy", "mia", "mia")):
        record = await gateway.record(await call(name, login))
        assert (record["decision"], record["approvers"]) == ("allow", [approver])

    await mia.get_by_role("button", name="Sign out").click()
    await expect(mia.get_by_label("Operator token")).to_be_visible()
