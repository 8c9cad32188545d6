"""One whole job with real Codex, from the first message to a pushed branch, without leaving the console."""

import pytest
from playwright.async_api import expect

from tests.support.browser import button, confirm, send, sign_in, watched_page

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)


async def test_real_codex_from_the_first_message_to_a_pushed_branch(page, workshop, independent_agent, repo):
    remote, main = repo.with_remote(), repo.git("rev-parse", "main")
    checks = {"greets": '[ "$(cat README.md)" = hello ]'}
    gateway = await workshop(only=independent_agent("codex"), checks=checks, require_checks=True)
    await sign_in(page, gateway)
    await page.get_by_role("navigation").get_by_role("link", name="Sessions").click()
    await button(page, "New session").click()
    await page.get_by_role("dialog").get_by_label("Project").select_option("app")
    await page.get_by_label("Title").fill("Greet the reader")
    await confirm(page, "Start")

    await send(page, "[[shell echo hello >README.md]]")
    question = page.get_by_role("article", name="worker wants to run a command")
    await expect(question).to_contain_text("echo hello >README.md", timeout=60_000)
    [session] = (await gateway.get("/v1/sessions"))["items"]
    assert repo.of(session).read("README.md") == "one\n"
    await question.get_by_role("button", name="Allow once").click()
    await expect(page.get_by_role("link", name="View changes")).to_be_visible()

    await page.get_by_role("link", name="Review", exact=True).click()
    await expect(page.locator(".line:is(.removed, .added) .text")).to_have_text(["one", "hello"])
    await button(page, "Run checks").click()
    await expect(page.get_by_role("list", name="Checks").locator(".badge")).to_have_text("Passed")
    await button(page, "Push…").click()
    await page.get_by_role("dialog").get_by_label("Branch").fill("greeting")
    await confirm(page, "Push")
    assert remote.git("show", "greeting:README.md") == "hello"
    assert remote.git("log", "--format=%s", "main..greeting") == "Greet the reader"
    assert remote.git("rev-parse", "main") == repo.git("rev-parse", "main") == main
    await page.get_by_role("link", name="Conversation").click()
    await expect(page.get_by_text("origin/greeting").last).to_be_visible()

    tokens = (await gateway.get("/v1/usage"))["total_tokens"]
    await expect(page.locator(".turn-foot").first).to_contain_text(f"{tokens:,} tokens")
    await page.get_by_role("link", name="Usage").click()
    await expect(page.locator(".totals > div", has_text="Tokens")).to_contain_text(f"{tokens:,}")
