"""Finding a session in real Chromium, reading its turns in order, and coming back to one's place."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support.accessibility import flaws_of
from tests.support.browser import button, sign_in, visit, watched_page
from tests.support.waiting import until

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)


def chunks(letter, count=300):
    """The updates between them keep them from being stored as one event."""
    return f"for n in range({count}): say(f'{letter}{{n}} '); update('vendor')"


async def test_queued_turns_keep_their_order_after_a_reload(page, host, tmp_path):
    gate = tmp_path / "gate"
    for id in ("s", "long"):
        await host.post("/v1/sessions", {"id": id})
    tasks = [await host.submit(f"wait_for({str(gate)!r})\n{chunks(letter)}", session="s") for letter in "ABC"]
    gate.touch()
    await host.ended(tasks[-1])
    await visit(await sign_in(page, host), "/sessions/s")
    whole = [" ".join(f"{letter}{number}" for number in range(300)) for letter in "ABC"]
    await expect(page.locator(".turn > .markdown")).to_have_text(whole)
    await expect(page.get_by_text("The start of this answer is not shown")).to_have_count(0)

    # This turn is too long to be loaded whole, and all that is known of the next lies at its start.
    gate.unlink()
    await host.submit(f"wait_for({str(gate)!r})\n{chunks('D', 2800)}\ncancelled.wait()", session="long")
    await host.submit("say('E')", session="long")
    gate.touch()
    await until(lambda: host.said("long", "D2799"))
    await host.submit("say('F')", session="long")
    await visit(page, "/sessions/long")
    await expect(page.locator(".markdown")).to_contain_text("D500 ")
    await expect(page.locator(".said")).to_contain_text(["D{n}", "say('E')", "say('F')"])
    await expect(page.locator(".turn-foot .badge")).to_have_text(["Running", "Queued", "Queued"])


async def test_sessions_are_told_apart_searched_and_returned_to(page, host):
    await host.post("/v1/sessions", {"id": "old", "title": "The oldest"})
    await asyncio.gather(*(host.post("/v1/sessions", {"title": f"Chore {number}"}) for number in range(147)))
    for turn in range(5):
        await host.run(f"say('A turnip, {turn}.' + '\\n\\nMore.' * 12)", session="old")
    forks = [await host.post("/v1/sessions/old/fork") for _ in range(2)]
    await host.run("say('The last word')", session="old")
    await visit(await sign_in(page, host), "/sessions")
    rows, back = page.locator(".rows a"), page.get_by_role("link", name="Back")
    top = ["The oldest", *(f"The oldestfork {fork['id'][-6:]}" for fork in reversed(forks))]
    await expect(page.locator(".rows li:nth-child(-n+3) .titled")).to_have_text(top)
    assert await flaws_of(page) == []

    await page.get_by_label("State").select_option("open")
    for count in (60, 90):
        await button(page, "Show more").click()
        await expect(rows).to_have_count(count)
    for go_back in (back.click, page.go_back):
        await rows.nth(70).click()
        await expect(page.get_by_label("Message", exact=True)).to_be_visible()
        await go_back()
        await expect(rows.nth(70)).to_be_focused()
        await expect(rows.nth(70)).to_be_in_viewport()
        await expect(page.get_by_label("State")).to_have_value("open")

    search = page.get_by_role("searchbox")
    await search.fill("parsnip")
    await expect(page.get_by_text("A search looks for whole words")).to_be_visible()
    await search.fill("TURNIP")
    await expect(rows).to_have_count(1)
    await rows.click()
    await expect(page.locator(".said", has_text="The last word")).to_be_in_viewport()
    details = page.get_by_role("link", name="Task details").nth(1)
    await details.scroll_into_view_if_needed()
    await expect(button(page, "Latest")).to_be_visible()
    await details.click()
    await expect(page.get_by_label("Message", exact=True)).to_have_count(0)
    await back.click()
    await expect(page.locator(".said", has_text="The last word")).not_to_be_in_viewport()
    await expect(page.locator(".said .verbatim")).to_have_count(6)
    await expect(details).to_be_in_viewport()
    await page.reload()
    await back.click()
    await expect(search).to_have_value("TURNIP")
    await expect(rows).to_have_count(1)

    await visit(page, "/tasks?state=completed")
    await page.get_by_role("link", name="The last word").click()
    await back.click()
    await expect(page.get_by_label("State")).to_have_value("completed")
