"""A real browser on a gateway's console: Chromium, or the Firefox that LDP_TEST_FIREFOX names."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.real_agents import INSTALLED

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FIREFOX = os.environ.get("LDP_TEST_FIREFOX")
AXE = INSTALLED / "axe/node_modules/axe-core/axe.min.js"
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}
# It leads to loopback, as a site's own name does when the site points it there. No other name resolves.
FOREIGN_NAME = "elsewhere.test"

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    # Parts of the window, which take longer to start than the console does.
    "--disable-features=InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,"
    "SpareRendererForSitePerProcess,HttpsUpgrades,OptimizationHints,MediaRouter,Translate",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP *{FOREIGN_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

# The second tap comes at the worst moment: as soon as there is something new to hit.
_TAP_AND_TAP_WHAT_FOLLOWS = """(first, label) => new Promise((done) => {
    const labelled = () => [...document.querySelectorAll("button")].filter((one) => one.textContent === label);
    const before = labelled();
    const isNew = (one) => !before.includes(one) || (!first.isConnected && one !== first);
    const watch = new MutationObserver(() => {
        const next = labelled().find(isNew);
        if (!next) return;
        watch.disconnect();
        next.click();
        done();
    });
    watch.observe(document.body, { childList: true, characterData: true, subtree: true });
    first.click();
})"""

expect.set_options(timeout=30_000)


def require(present, otherwise):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(otherwise)


@asynccontextmanager
async def running_browser():
    async with async_playwright() as playwright:
        if FIREFOX:  # this channel drives a stock build, through WebDriver BiDi
            browser = await playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


def faults_of(context):
    """A list that gains each uncaught exception and logged error, which includes breaches of the page's policy."""
    faults = []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    context.on("console", note)
    context.on("weberror", lambda fault: faults.append(fault.error.stack or fault.error.message))
    return faults


async def watched_page():
    """For a fixture: a page whose test fails on any fault that the test does not take out of `page.faults`."""
    require(FIREFOX or CHROMIUM, "Chromium is not on PATH")
    async with running_browser() as browser:
        context = await browser.new_context(**DESKTOP)
        faults, page = faults_of(context), await context.new_page()
        page.faults = faults
        yield page
        assert not faults, faults


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def send(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await button(page, "Send").click()
    await expect(page.get_by_label("Message", exact=True)).to_have_value("")


async def confirm(page, verb):
    await button(page.get_by_role("dialog"), verb).click()
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def tap_twice(control, then=None):
    """The second tap hits the button labelled `then`, or the next that is labelled as `control` is."""
    await expect(control).to_be_enabled()
    await control.evaluate(_TAP_AND_TAP_WHAT_FOLLOWS, then or await control.text_content())


async def sign_in(page, gateway, who="alice", url=None):
    link = await gateway.post("/v1/sign-in/links", who=who)
    await page.goto(f"{url or gateway.url}/console#code={link['code']}")
    await page.get_by_role("heading", name="Inbox").wait_for()
    return page


async def visit(page, place):
    await page.evaluate("place => { location.hash = place }", place)
