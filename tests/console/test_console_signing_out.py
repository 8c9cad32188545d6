"""What the console forgets when a sign-in ends, and what it says."""

import pytest
from playwright.async_api import expect

from tests.support.accessibility import flaws_of
from tests.support.browser import button, sign_in, visit, watched_page

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)


async def test_drafts_go_with_a_sign_in_and_its_end_is_explained(page, host):
    await host.post("/v1/sessions", {"id": "s"})
    message = page.get_by_label("Message", exact=True)

    async def write_a_draft():
        await visit(await sign_in(page, host), "/sessions/s")
        await expect(message).to_have_value("")
        await message.fill("a secret plan")
        assert await is_stored()

    async def is_stored():
        return "a secret plan" in await page.evaluate("JSON.stringify([sessionStorage, localStorage])")

    await write_a_draft()
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert not await is_stored()

    await write_a_draft()
    code = (await host.post("/v1/sign-in/links", who="bob"))["code"]
    await page.goto(link := f"{host.url}/console#code={code}")
    await expect(page.get_by_label("Account")).to_contain_text("bob")
    assert not await is_stored()

    await page.goto("about:blank")
    await page.goto(link)
    await expect(page.locator(".outage")).to_contain_text(
        "has been used already, or is over 10 minutes old. You are still signed in as bob."
    )
    assert await flaws_of(page) == []
    await button(page, "Dismiss").click()
    await expect(page.locator(".outage")).to_be_empty()

    other = await page.context.new_page()
    await other.goto(f"{host.url}/console")
    await expect(other.get_by_text("Nothing needs you")).to_be_visible()
    host.config["callers"]["bob"]["token"] = "another-token"
    await host.reload()
    for tab in (page, other):
        await expect(tab.get_by_role("status")).to_contain_text("The token behind this sign-in has been changed")
    assert await flaws_of(page) == []
