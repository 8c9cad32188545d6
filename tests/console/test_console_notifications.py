"""The inbox is pushed to all tabs over one stream, and the browser notifies of what is out of sight."""

import re

import pytest
from playwright.async_api import expect

from tests.support.browser import button, sign_in, watched_page

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)

# They are real, and a test cannot see the desktop that shows them.
KEEP_NOTIFICATIONS = """window.shown = [];
window.Notification = class extends Notification { constructor(...given) { super(...given); shown.push(this); } };"""


def is_the_stream(exchange):
    return exchange.url.endswith("/v1/inbox")


async def shown_in(tab):
    return await tab.evaluate("shown.map(({ title, body }) => `${title}: ${body}`)")


async def test_tabs_share_one_stream_and_notify_once_when_allowed(page, host):
    context, asked = page.context, []
    await context.add_init_script(KEEP_NOTIFICATIONS)
    await context.grant_permissions([])
    await host.post("/v1/sessions", {"id": "s", "title": "Tidy up"})
    await button(await sign_in(page, host), "Turn on notifications").click()
    await expect(page.get_by_role("alert")).to_contain_text("has not allowed notifications")
    await context.grant_permissions(["notifications"])
    await button(page, "Turn on notifications").click()
    await expect(button(page, "Turn off notifications")).to_be_visible()
    await page.evaluate("shown.length = 0")

    # Were each to hold a stream, six tabs would leave the browser no connection.
    newest = await context.new_page()
    async with page.expect_event("requestfailed", is_the_stream), newest.expect_response(is_the_stream):
        await newest.goto(f"{host.url}/console#/tasks")
    await host.submit("ask(command='rm -r build')", session="s")
    for tab in (page, newest):
        await expect(tab).to_have_title(re.compile(r"^\(1\) "))
    await newest.wait_for_function("() => shown.length")
    await newest.evaluate("shown[0].dispatchEvent(new Event('click'))")
    await newest.get_by_role("button", name="Allow once").click()
    await newest.wait_for_function("() => shown.length > 1")
    assert await shown_in(newest) == ["worker wants to run a command: rm -r build", "A task has completed: Tidy up"]
    assert await shown_in(page) == []

    async with page.expect_response(is_the_stream):
        await newest.close()
    await page.clock.install()
    await page.reload()
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    await host.submit("ask()", session="s")
    await expect(page.get_by_role("button", name="Allow once")).to_be_enabled()
    page.on("request", lambda request: asked.append(request.url))
    await page.clock.run_for(50_000)
    assert (await shown_in(page), asked) == ([], [])  # it was in view, and nothing is polled
