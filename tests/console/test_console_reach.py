"""The console works on a phone, by keyboard, in light and dark, and behind a path prefix."""

from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect
from yarl import URL

from tests.support.accessibility import flaws_of
from tests.support.browser import PHONE, button, send, sign_in, visit, watched_page
from tests.support.showcase import showcase

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)


async def test_every_view_fits_and_has_no_serious_axe_finding(page, tmp_path):
    """The other dialogs are checked by the tests that use them."""
    async with showcase(tmp_path) as show:
        await page.goto(f"{show.gateway.url}/console")
        await page.get_by_label("Token").wait_for()
        found = {"sign-in": await flaws_of(page)}
        async for view in show.tour(await sign_in(page, show.gateway, "root"), dialogs=("new-session",)):
            if view in ("task", "failed-task", "delegates", "usage"):
                await page.locator("details").evaluate_all("folds => folds.forEach((fold) => (fold.open = true))")
            found[view] = await flaws_of(page)
    assert {view: flaws for view, flaws in found.items() if flaws} == {}


async def test_the_keyboard_is_enough(page, host):
    async def tab_to(control, key="Tab"):
        await expect(control).to_be_enabled()
        for _ in range(25):
            if await control.evaluate("control => control === document.activeElement"):
                return
            await page.keyboard.press(key)
        pytest.fail(f"the keyboard does not reach {control}")

    async def enter(text=""):
        await page.keyboard.insert_text(text)
        await page.keyboard.press("Enter")

    await page.goto(f"{host.url}/console")
    await expect(page.get_by_label("Token")).to_be_focused()
    await enter("alice-token")
    await tab_to(page.get_by_role("navigation").get_by_role("link", name="Sessions"), "Shift+Tab")
    await enter()
    await tab_to(button(page, "New session"))
    await enter()
    await expect(page.get_by_role("dialog")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(button(page, "New session")).to_be_focused()
    await enter()
    await tab_to(button(page, "Start"))
    await enter()

    form = {"properties": {"size": {"enum": ["S", "L"]}, "days": {"type": "integer"}}, "required": ["size", "days"]}
    fill_in = f"call('elicitation/create', mode='form', message='How?', requestedSchema={form!r})['result']['content']"
    await tab_to(page.get_by_label("Message", exact=True))
    await enter(f"ask(); say(json.dumps({fill_in}))")
    await tab_to(page.get_by_role("button", name="Deny"), "Shift+Tab")
    await enter()
    await tab_to(page.get_by_role("radio", name="S"))
    await page.keyboard.press("ArrowDown")
    await tab_to(page.get_by_label("Days"))
    await expect(button(page, "Send answer")).to_be_enabled()
    await enter("7")
    await expect(page.locator(".turn > .markdown")).to_have_text(["reject_once", '{"size": "L", "days": 7}'])


@pytest.mark.parametrize("way_out", ["dialog.requestClose()", "dialog.querySelector('.buttons button').click()"])
async def test_a_press_that_closely_follows_a_dialog_is_not_lost(page, host, way_out):
    """The focus comes back at once, and the `close` event only later. A busy browser puts a key between them."""
    await visit(await sign_in(page, host), "#/sessions")
    await button(page, "New session").click()
    await page.get_by_role("dialog").evaluate(f"""async (dialog) => {{
        const closed = new Promise((done) => dialog.addEventListener("close", done));
        {way_out};
        for (let microtask = 0; microtask < 10; microtask++) await null;
        document.activeElement.click();
        await closed;
    }}""")
    await expect(button(page.get_by_role("dialog"), "Start")).to_be_enabled()


async def test_it_works_on_a_phone_behind_a_path_prefix(page, host, aiohttp_server):
    async def forward(request):
        url = URL(host.url + request.raw_path.removeprefix("/deep/prefix"), encoded=True)
        sent = {"headers": request.headers, "data": await request.read(), "allow_redirects": False}
        async with host.http.request(request.method, url, auto_decompress=False, **sent) as reply:
            response = web.StreamResponse(status=reply.status, headers=reply.headers)
            with suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                async for piece in reply.content.iter_any():
                    await response.write(piece)
        return response

    app = web.Application()
    app.router.add_route("*", "/deep/prefix/{rest:.*}", forward)
    base = str((await aiohttp_server(app)).make_url("/deep/prefix"))
    async with await page.context.browser.new_context(**PHONE) as context:
        urls, phone = [], await context.new_page()
        phone.on("request", lambda request: urls.append(request.url))
        await sign_in(phone, host, url=base)
        await host.post("/v1/sessions", {"id": "s"})
        await phone.goto(f"{base}/console/#/sessions/s")
        await send(phone, "ask()")
        await phone.get_by_role("button", name="Allow once").tap()
        await expect(phone.locator(".turn > .markdown")).to_have_text("allow_once")
        await visit(phone, "/usage")
        await expect(phone.locator("canvas").first).to_be_visible()
    assert {url.startswith(f"{base}/") for url in urls} == {True}
