import asyncio
import shutil
import signal
import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import async_playwright, expect

MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=2</script>'
# Chromium looks up its maker's hosts at every start.
LOOPBACK_ALONE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=20_000)


@pytest.fixture
async def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[LOOPBACK_ALONE])
        yield browser
        await browser.close()


@pytest.fixture
async def page(embedded, browser):
    """Signed in as an admin. A script's error or a breach of the CSP fails the test."""
    page, errors = await (await browser.new_context()).new_page(), []
    page.on("pageerror", errors.append)
    page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
    await sign_in(page, embedded, embedded.admin_url)
    await page.goto(f"{embedded.admin_url}/console/approvals")
    yield page
    assert errors == []


async def sign_in(page, gateway, url):
    await page.goto(url)
    await page.get_by_label("Operator token").fill(gateway.operator("admin", "ana"))
    await press(page, "Sign in")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()


async def click_twice(page, target, pause_s):
    """With a pause, the browser takes them for two separate clicks."""
    await target.scroll_into_view_if_needed()
    box = await target.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    await page.mouse.click(x, y, click_count=1 if pause_s else 2)
    if pause_s:
        await asyncio.sleep(pause_s)
        await page.mouse.click(x, y)
    await asyncio.sleep(0.3)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def press(within, name):
    await button(within, name).click()


async def test_a_held_call_is_approved_while_the_queue_changes_around_it(page, embedded, tool):
    await page.set_viewport_size({"width": 375, "height": 2000})
    payment = {"amount": 500, "note": f"{MARKUP}\u202e"}
    first = await embedded.call("wire", agent="clerk")
    await embedded.call("pay", payment, agent="clerk")
    cards = page.get_by_role("article")
    wire, pay = cards.filter(has_text="wire"), cards.filter(has_text="pay")
    await expect(pay.locator("pre")).to_contain_text(MARKUP.replace('"', '\\"') + "U+202E")
    assert await page.locator("main img, main script").count() == 0

    await pay.get_by_label("Reason").fill("Checked with")
    place = await button(pay, "Approve").bounding_box()
    await embedded.decide(first, "reject", name="someone with a very long name " * 3)
    await embedded.call("bonus", agent="clerk")
    await expect(cards).to_have_count(3)
    await expect(button(wire, "Approve")).to_be_disabled()
    assert await button(pay, "Approve").bounding_box() == place
    await page.keyboard.type(" the bank")

    await press(pay, "Approve")
    await expect(pay.locator(".state")).to_contain_text("Approved")
    assert await button(pay, "Approve").bounding_box() == place
    assert (await embedded.call("pay", payment, agent="clerk")).code == "ok"
    assert [seen.json for seen in tool.at("/pay")] == [payment]
    decision = (await embedded.audit(kind="action"))[-1]
    assert (decision["operator"], decision["arguments"]["reason"]) == (
        "ana",
        "Checked with the bank",
    )
    await press(page, "Clear decided")
    await expect(cards).to_have_count(1)

    await page.context.clear_cookies()
    await expect(page.get_by_role("status")).to_contain_text("Signed out")


async def test_a_lineage_is_followed_to_its_task_which_is_rolled_back(page, embedded, tool):
    await embedded.call("get_customer", task="order-7")
    await embedded.call("pay", {"amount": 5, "to": "mia@example.com"}, task="order-7")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    await page.get_by_role("link", name="Lineage").click()
    await page.get_by_label("Value").fill("mia@example.com")
    await press(page, "Follow")
    await expect(page.locator(".node text:not(.note)")).to_have_text(["get_customer", "bot", "pay"])

    await page.get_by_role("link", name="order-7").first.click()
    await page.go_back()
    await expect(page.get_by_text("in 2 moves")).to_be_visible()
    await page.go_forward()
    await press(page, "Preview the rollback")
    await page.get_by_role("link", name="1. pay").click()
    await page.go_back()
    await expect(page.get_by_text("To undo", exact=True)).to_be_visible()
    assert tool.at("/take_back") == []
    await press(page, "Roll back")
    await expect(page.get_by_role("status")).to_have_text("Complete, 1 of 1 undone.")
    assert [seen.json for seen in tool.at("/take_back")] == [{"id": 2}]

    await press(page, "Sign out")
    await expect(page.get_by_label("Operator token")).to_be_visible()
    assert all(url.startswith(embedded.admin_url) and "mia" not in url for url in urls)


@pytest.mark.parametrize("has_script", [True, False])
async def test_a_double_click_makes_one_decision(browser, embedded, tool, has_script):
    phone = {"width": 375, "height": 667}
    page = await browser.new_page(java_script_enabled=has_script, viewport=phone)
    await sign_in(page, embedded, embedded.admin_url)
    console, tool.answers["/pay"] = f"{embedded.admin_url}/console", tool.drop
    lost = [
        await embedded.call("pay", {"amount": n}, agent="clerk", task=f"t{n}") for n in range(4)
    ]

    async def decided():
        records = await embedded.audit(kind="action", decision="allow")
        return [record["action"] for record in records if record.get("operator")][1:]

    for number, pause_s in enumerate((0, 0.5)):
        before = await decided()
        await page.goto(f"{console}/unknown")
        await click_twice(page, button(page, "It did not happen").first, pause_s)
        await expect(
            page.get_by_text(f"({lost[number].id}) did not happen").last
        ).to_be_in_viewport()

        held = await embedded.call("pay", {"amount": 500 + number}, agent="clerk")
        await page.goto(f"{console}/approvals/{held.json['approval_id']}")
        await click_twice(page, button(page, "Approve"), pause_s)
        await expect(page.get_by_text("Approved by ana").last).to_be_in_viewport()

        await page.goto(f"{console}/tools/{('wire', 'mail')[number]}")
        await click_twice(page, button(page, "Disable"), pause_s)
        await expect(page.locator("header .badge")).to_have_text("Disabled")
        assert await decided() == [*before, "resolve", "approve", "disable"]


async def test_cards_stay_true_and_keep_what_was_typed(page, embedded, tool):
    held = [await embedded.call("pay", {"amount": 500 + n}, agent="clerk") for n in range(3)]
    first, second, third = (page.get_by_role("article").nth(n) for n in range(3))
    await third.get_by_label("Reason").fill("Not yet sent")
    for card in (first, second):
        await press(card, "Approve")
        await expect(card.locator(".state")).to_contain_text("Approved")
    tool.answers["/pay"] = tool.status(400)
    await embedded.call("pay", {"amount": 500}, agent="clerk")
    await embedded.decide(held[1], "reject", name="li")
    await expect(first.locator(".state")).to_contain_text("Refused by the tool")
    await expect(second).to_contain_text("Then rejected by li")
    await expect(page.get_by_role("status")).to_have_text("Live · 1 waiting")
    await page.get_by_label("Tool", exact=True).fill("Pay")
    await press(page, "Filter")
    await expect(page.get_by_label("Reason")).to_have_value("Not yet sent")

    other = await page.context.new_page()
    await other.goto(f"{embedded.admin_url}/console/calls")
    await press(page, "Sign out")
    await expect(other.locator("body")).to_have_text("Signed out. Sign in")


async def test_a_page_says_when_the_gateway_hangs(browser, embedded_lab, policy):
    gateway, page = await embedded_lab.spawn(policy), await browser.new_page()
    await sign_in(page, gateway, gateway.admin_url)
    await page.get_by_role("link", name="Approvals", exact=True).click()
    await expect(page.get_by_role("status")).to_contain_text("Live")
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        await expect(page.get_by_text("This page is out of date")).to_be_visible()
        await expect(page.get_by_role("status")).not_to_contain_text("Live")
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    await expect(page.get_by_role("status")).to_contain_text("Live")


@pytest.mark.parametrize("tls_ends_at", ["the gateway", "a proxy"])
async def test_sign_in_works_behind_tls(browser, embedded_lab, policy, tls_ends_at):
    certificate = trustme.CA().issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := embedded_lab.folder / "tls.pem")
    is_own = tls_ends_at == "the gateway"
    gateway = await embedded_lab.start(policy, tls_cert=pem if is_own else None)

    async def forward(request):
        """Like many proxies by default, it sends its upstream's own name as the Host."""
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        url, body = gateway.admin_url + request.raw_path, await request.read()
        reply = await gateway.send(request.method, url, None, body, headers, allow_redirects=False)
        return web.Response(status=reply.status, body=reply.body, headers=reply.headers)

    certificate.configure_cert(tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
    await (proxy := RawTestServer(forward)).start_server(ssl=tls)
    try:
        page = await browser.new_page(ignore_https_errors=True)
        await sign_in(
            page, gateway, url := gateway.admin_url if is_own else str(proxy.make_url(""))
        )
        assert [cookie["secure"] for cookie in await page.context.cookies()] == [True]
        await page.goto(f"{url}/console/agents/bot")
        await press(page, "Stop")
        await expect(page.locator("header .badge")).to_have_text("Stopped")
    finally:
        await proxy.close()
