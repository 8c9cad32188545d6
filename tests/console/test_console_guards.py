"""What an agent writes stays text in the console, and another site gets nothing from it."""

from pathlib import Path
from urllib.parse import quote

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.support.browser import FOREIGN_NAME, button, sign_in, visit, watched_page
from tests.support.waiting import until

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)

MARKUP = "<img src=x id=planted onerror=alert(1)>"
PAGE = "<script>localStorage.clear()</script>"


@pytest.fixture
async def elsewhere(aiohttp_server):
    """Another site, which notes the paths that it is asked for."""

    async def answer(request):
        server.asked.append(request.path)
        return web.Response(text="<!doctype html><body>", content_type="text/html")

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    server = await aiohttp_server(app)
    server.asked, server.origin = [], f"http://{FOREIGN_NAME}:{server.port}"
    return server


async def unfold(page):
    while await (folded := page.locator("details:not([open]) > summary")).count():
        await folded.first.click()


async def test_what_an_agent_writes_stays_text(page, studio, elsewhere):
    markdown = (
        f"**bold** {MARKUP}\n\n{PAGE}\n\n![pixel]({elsewhere.origin}/pixel) [plain]({elsewhere.origin}/plain) "
        "[script](javascript:alert(1)) [coded](java&#115;cript:alert(1)) <javascript:alert(1)> "
        f"[data](data:text/html,x) [near](/v1/whoami) [own]({studio.url}/console#code=x)\n\n| {MARKUP} |\n|-|\n| a |"
    )
    files = {MARKUP: MARKUP, "page.html": PAGE, "openspec/changes/x/proposal.md": f"# Change: {MARKUP}\n\n{markdown}"}
    diff = {"type": "diff", "path": MARKUP, "oldText": "", "newText": MARKUP}
    tool = {"toolCallId": "t", "title": MARKUP, "rawInput": {"command": "ls \u202e fr- mr"}, "content": [diff]}
    script = f"""
os.makedirs("openspec/changes/x")
for name, text in {files!r}.items(): open(name, "w").write(text)
say({markdown!r})
update("agent_thought_chunk", content={{"type": "text", "text": {markdown!r}}})
update("plan", entries=[{{"content": {MARKUP!r}, "status": {MARKUP!r}}}])
update("tool_call", toolCallId="odd", title={MARKUP!r}, content=[None, 1, {{"type": "diff"}}], rawOutput={MARKUP!r})
call("session/request_permission", toolCall={tool!r}, options=[dict(optionId="o", name={MARKUP!r}, kind="allow_once")])
"""
    await studio.post("/v1/sessions", {"id": "s", "project": "app", "title": MARKUP})
    task = await studio.submit(script, session="s")
    await studio.question()
    page.on("dialog", lambda dialog: page.faults.append("a script ran"))
    await sign_in(page, studio)

    async def shows_as_text(*places):
        await page.locator(places[0]).first.wait_for()
        await unfold(page)
        for place in places:
            await expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        await expect(page.locator("#planted, main :is(img, script, iframe)")).to_have_count(0)
        await expect(page.get_by_text("This part cannot be shown")).to_have_count(0)
        links = await page.locator("main a:not([href^='#/'])").evaluate_all("links => links.map(link => link.href)")
        assert set(links) <= {f"{elsewhere.origin}/pixel", f"{elsewhere.origin}/plain"}

    await shows_as_text(".ask", ".source", ".file-name", ".line.added", ".options")
    await expect(page.locator(".code")).to_have_text("ls \u2039U+202E\u203a fr- mr")
    await visit(page, "/sessions/s")
    await shows_as_text(".question", "h1", ".turn > .markdown", ".thought", ".plan", ".tool", "th")
    await expect(page.locator(".turn > .markdown strong")).to_have_text("bold")
    await expect(page.locator(".turn > .markdown a")).to_have_text(["[image: pixel]", "plain"])
    await page.get_by_role("button", name="Allow once").click()
    await studio.ended(task)
    await visit(page, f"/tasks/{task['id']}")
    await shows_as_text(".card.turn .markdown", ".said")
    await visit(page, "/sessions/s/review")
    await button(page, "Read").click()
    await shows_as_text(".reading .markdown", ".file .file-path", ".line.added", ".proposals strong", ".file-list")

    async with page.expect_download() as download:
        await button(page, "Download page.html").click()
    assert Path(await (await download.value).path()).read_text() == PAGE
    assert (await page.evaluate("localStorage.length"), len(page.context.pages), elsewhere.asked) == (1, 1, [])

    # Marked would take minutes over this.
    await studio.run("say('**a* ' * 39000)", session="s")
    await visit(page, "/sessions/s")
    await expect(page.locator(".markdown > .verbatim").last).to_have_text("**a* " * 39000)


async def test_the_policy_holds_and_another_site_cannot_frame_reach_or_answer(page, host, elsewhere):
    await host.submit("ask()")
    question = await host.question()
    await sign_in(page, host)
    policy = (await host.get("/console", who=None)).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    breaches = [
        "document.body.innerHTML = '<b>'",
        "document.head.append(Object.assign(document.createElement('script'), { text: 'window.ran = 1' }))",
        f"await fetch('{elsewhere.origin}/fetch', {{ mode: 'no-cors' }})",
        f"await Object.assign(new Image(), {{ src: '{elsewhere.origin}/image' }}).decode()",
    ]
    for breach in breaches:
        assert await page.evaluate(f"async () => {{ try {{ {breach} }} catch {{ return 'refused' }} }}"), breach
    assert elsewhere.asked == []

    # The same browser, still signed in, now shows the other site.
    await page.goto(elsewhere.origin)
    answer = f"{host.url}/v1/questions/{question['id']}/answer"
    post = """([url, more]) =>
        fetch(url, { method: "POST", body: '{"decision": "allow"}', ...more }).then(() => true, () => false)"""
    assert await page.evaluate(post, [answer, {"mode": "no-cors", "credentials": "include"}])
    assert not await page.evaluate(post, [answer, {"headers": {"Authorization": "Bearer alice-token"}}])
    assert (await host.get(f"/v1/questions/{question['id']}"))["state"] == "open"
    await until(lambda: [entry for entry in host.logged("refused") if entry["code"] == "UNAUTHENTICATED"])

    frame = """src => new Promise(onload =>
        document.body.append(Object.assign(document.createElement("iframe"), { src, onload: () => onload() })))"""
    await page.evaluate(frame, f"{host.url}/console")
    await until(lambda: any("frame-ancestors" in fault for fault in page.faults))
    assert not page.frames[1].url.startswith(host.url)

    for path in ("/console", "/console/main.js", "/v1/questions"):
        response = await page.goto(host.url.replace("127.0.0.1", FOREIGN_NAME) + path)
        assert (response.status, (await response.json())["code"]) == (403, "FORBIDDEN")
    page.faults.clear()  # each breach above was logged


async def test_only_the_consoles_own_files_are_served_and_they_revalidate(host):
    for name in ("../app.py", "%2e%2e/app.py", quote("../http/console.py", safe=""), "/etc/passwd", "lib", "a%00.js"):
        (await host.get(f"/console/{name}", who=None)).refused(404, "NOT_FOUND")
    zipped = await host.get("/console/main.js", who=None, headers={"Accept-Encoding": "gzip"})
    plain = await host.get("/console/main.js", who=None, headers={"Accept-Encoding": "gzip;q=0"})
    assert (zipped.headers["Content-Encoding"], plain.headers.get("Content-Encoding")) == ("gzip", None)
    assert zipped["bytes"] == plain["bytes"]
    assert (
        await host.get("/console/main.js", who=None, headers={"If-None-Match": plain.headers["ETag"]})
    ).status == 304
