import shutil

import pytest
from playwright.async_api import async_playwright, expect

MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=2</script>'
# Chromium looks up its maker's hosts at every start.
LOOPBACK_ALONE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=20_000)


@pytest.fixture
async def page(embedded):
    """Signed in as an admin. A script's error or a breach of the CSP fails the test."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[LOOPBACK_ALONE])
        page, errors = await browser.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        await page.goto(embedded.admin_url)
        await page.get_by_label("Operator token").fill(embedded.operator("admin", "ana"))
        await press(page, "Sign in")
        await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
        yield page
        await browser.close()
    assert errors == []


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
    await press(page, "Preview the rollback")
    await expect(page.get_by_text("To undo")).to_be_visible()
    assert tool.at("/take_back") == []
    await press(page, "Roll back")
    await expect(page.get_by_role("status")).to_have_text("The rollback is complete.")
    assert [seen.json for seen in tool.at("/take_back")] == [{"id": 2}]

    await press(page, "Sign out")
    await expect(page.get_by_label("Operator token")).to_be_visible()
    assert all(url.startswith(embedded.admin_url) and "mia" not in url for url in urls)
