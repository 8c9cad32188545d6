"""Retractions, subagents, attachments, work after the turn and the reach of an answer, in real Chromium."""

import pytest
from playwright.async_api import expect

from gateway.model.questions import REACH_IN_WORDS
from tests.support.browser import button, sign_in, visit, watched_page
from tests.support.scripts import DRAW, PICTURE, RETRY, RETRYING, SUBAGENT, THINK, afterwards

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)


async def test_a_transcript_shows_all_that_an_agent_did_in_and_after_its_turn(page, launch, agent, tmp_path):
    gateway, retry, later = await launch(agent.settings(env=RETRYING)), tmp_path / "retry", tmp_path / "later"
    draft = f"say('The '); {THINK}; say('ans'); wait_for({str(retry)!r}); {RETRY}"
    task = await gateway.submit(f"{draft}; say('It is 42.'); {SUBAGENT}; {DRAW}; " + afterwards(later, "ask()"))
    await visit(await sign_in(page, gateway), f"/sessions/{task['session']}")
    answers = page.locator(".turn > .markdown")
    await expect(answers).to_have_text(["The", "ans"])
    retry.touch()
    await expect(answers).to_have_text(["It is 42."])
    await page.get_by_text("What a subagent said").click()
    await expect(page.get_by_text("Found it", exact=True)).to_be_visible()
    await expect(page.locator(".tool", has_text="Search")).to_contain_text("subagent")
    async with page.expect_download() as download:
        await button(page, "Download attachment-1.svg").click()
    assert (await (await download.value).path()).read_bytes() == PICTURE
    await expect(page.locator(".turn img")).to_have_count(0)

    await gateway.ended(task)
    await gateway.run("say('Next')", session=task["session"])
    later.touch()
    always = page.locator(".afterwork").get_by_role("button", name="Always allow")
    await expect(always).to_contain_text(REACH_IN_WORDS["unknown"])
    await always.click()
    for _ in range(2):
        await expect(page.locator(".afterwork .settled")).to_contain_text(f"by alice · {REACH_IN_WORDS['unknown']}")
        await expect(answers).to_have_text(["It is 42.", "Next", "allow_always"])
        await expect(button(page, "Cancel turn")).to_have_count(0)
        await page.reload()

    in_words = "async reaches => reaches.map((await import('/console/lib/format.js')).reachInWords)"
    assert await page.evaluate(in_words, list(REACH_IN_WORDS)) == list(REACH_IN_WORDS.values())
    await visit(page, f"/tasks/{task['id']}")
    await expect(button(page, "Download attachment-1.svg")).to_be_visible()
