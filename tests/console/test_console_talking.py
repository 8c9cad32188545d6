"""Writing to an agent in real Chromium: files, options, commands, steering, and going back to a turn."""

import base64
import re
import struct
import zlib

import pytest
from playwright.async_api import expect

from gateway.model.attachments import NewAttachment
from tests.support.accessibility import flaws_of
from tests.support.browser import button, confirm, send, sign_in, visit, watched_page
from tests.support.waiting import until

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)

COMMANDS = [
    {"name": "review", "description": "Review the changes", "input": {"hint": "what to look for"}},
    {"name": "compact", "description": "Shorten the conversation"},
    {"name": "preview", "description": "<b>Show it</b>"},
]
SVG = b"<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9' onload='alert(1)'/>"

_GIVE = """(box, [kind, files]) => {
    const data = new DataTransfer();
    for (const [name, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name));
    const about = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    box.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, about) : new DragEvent(kind, about));
}"""
_ENCODED = """([type, quality]) => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 300, height: 200 });
    canvas.getContext("2d").fillRect(0, 0, 300, 200);
    return canvas.toDataURL(type, quality).split(",")[1];
}"""
_SIZE_AND_COLOUR = """canvas =>
    [canvas.width, canvas.height, ...canvas.getContext("2d").getImageData(0, 0, 1, 1).data.slice(0, 3)]"""
# The second tap comes just when the button has passed to the next turn, however slow the machine is.
_TAP_UNTIL_THE_NEXT_TURN = """async (cancel) => {
    cancel.click();
    const state = () => document.querySelector(".turn-foot .badge").textContent;
    while (state() !== "Cancelled") await new Promise(requestAnimationFrame);
    cancel.click();
}"""


def png(width, height, colour):
    """One bit for each pixel, so that a large one is a small file."""
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 1, 3, 0, 0, 0),
        b"PLTE": bytes(colour),
        b"IDAT": zlib.compress(bytes((1 + (width + 7) // 8) * height)),
        b"IEND": b"",
    }
    chunks = (len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4) for kind, data in parts.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def draw(content, media_type="image/png"):
    image = {"type": "image", "mimeType": media_type, "data": NewAttachment.of("", content).data}
    return f"update('agent_message_chunk', content={image!r})"


async def give(target, kind, *files):
    await target.evaluate(_GIVE, [kind, [(name, list(content)) for name, content in files]])


def message(page):
    return page.get_by_label("Message", exact=True)


async def test_files_are_pasted_dropped_and_picked_and_only_rasters_are_shown(page, launch, agent, delegate):
    delegates = {"worker": agent.settings({"OFFERS": "image"}), "plain": delegate.settings()}
    gateway = await launch(delegates=delegates, limits={"body_bytes": 200_000})
    for name in delegates:
        await gateway.post("/v1/sessions", {"id": name, "delegate": name})
    await visit(await sign_in(page, gateway), "/sessions/worker")
    red, blue, held = png(480, 300, (200, 40, 40)), png(40, 30, (40, 40, 200)), page.locator(".draft-files li")
    await expect(button(page, "Attach files")).to_be_visible()
    for count, content in enumerate((red, blue), 1):
        await give(message(page), "paste", ("image.png", content))
        await expect(held).to_have_count(count)
    await give(page.locator("h1"), "dragover", ("notes.txt", b""))
    await expect(page.get_by_text("Drop the files")).to_be_visible()
    await give(page.locator("h1"), "drop", ("notes.txt", b"Some notes"), ("fake.png", SVG), ("spare", b""))
    await button(page, "Remove spare").click()
    async with page.expect_file_chooser() as chooser:
        await button(page, "Attach files").click()
    await (await chooser.value).set_files({"name": "huge.bin", "mimeType": "x/y", "buffer": bytes(150_000)})
    await expect(page.get_by_role("alert")).to_contain_text("Nothing was attached. A message's files can take 134")
    await page.locator("input[type=file]").set_input_files({"name": "photo.txt", "mimeType": "x/y", "buffer": blue})
    names = ["image.png", "image-2.png", "notes.txt", "fake.png", "photo.txt"]
    await expect(held).to_contain_text(names)

    await visit(page, "/sessions/plain")
    await expect(page.get_by_placeholder("Message plain")).to_be_visible()
    await expect(page.locator(".composer").get_by_role("button")).to_have_text(["Send"])
    await visit(page, "/sessions/worker")
    await expect(held.locator("canvas")).to_have_count(3)
    assert await flaws_of(page) == []

    await send(page, "say('Seen')")
    await expect(page.get_by_text("Seen", exact=True)).to_be_visible()
    await expect(held).to_have_count(0)
    images = [base64.b64decode(block["data"]) for block in agent.blocks() if block["type"] == "image"]
    assert images == [red, blue, blue]
    pictures = page.locator(".turn canvas")
    await expect(pictures).to_have_count(3)
    assert await pictures.first.evaluate(_SIZE_AND_COLOUR) == [480, 300, 200, 40, 40]
    await expect(page.locator(".given").get_by_role("button", name="Download")).to_contain_text(names)

    kinds = [("image/jpeg", 0.8), ("image/webp", 0.8), ("image/webp", 1)]
    others = [base64.b64decode(await page.evaluate(_ENCODED, kind)) for kind in kinds]
    gif = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
    drawn = [SVG, red[:40], png(9000, 9000, (0, 0, 0)), *others, gif, png(2400, 1200, (40, 160, 90))]
    await gateway.run("; ".join(map(draw, drawn)), session="worker")
    answer = page.locator(".turn").last.locator(".attachment")
    for number in range(len(drawn)):
        await answer.nth(number).scroll_into_view_if_needed()
        await expect(answer.nth(number).locator("canvas")).to_have_count(int(number >= 3))
    await expect(pictures).to_have_count(8)
    assert await pictures.last.evaluate(_SIZE_AND_COLOUR) == [1200, 600, 40, 160, 90]
    assert await flaws_of(page) == []
    await page.get_by_role("button", name="Enlarge").last.click()
    await expect(page.get_by_role("dialog").get_by_role("img")).to_have_attribute("width", "2400")
    assert await flaws_of(page) == []


async def test_a_model_a_mode_and_a_command_are_chosen(page, launch, agent):
    announce = f"update('available_commands_update', availableCommands={COMMANDS!r})"
    env = {
        "OFFERS": "options",
        "ON_PROMPT": f'{announce}; say(f\'{{prompt}}: {{chosen["model"]}} {{chosen["mode"]}}\')',
    }
    gateway = await launch(agent.settings(env, mode="careful", modes=["plan"]))
    await gateway.post("/v1/sessions", {"id": "s", "delegate": "worker"})
    await visit(await sign_in(page, gateway), "/sessions/s")
    answer, dialog = page.locator(".turn > .markdown").last, page.get_by_role("dialog")

    await button(page, "Model and mode").click()
    await dialog.get_by_label("Model", exact=True).fill("large")
    await confirm(page, "Use")
    await page.reload()
    await expect(button(page, "Model and mode: large")).to_be_visible()
    await send(page, "One")
    await expect(answer).to_have_text("One: large careful")

    await button(page, "Model and mode: large · careful").click()
    await expect(dialog.get_by_label("Mode").last.locator("option")).to_have_text(["careful", "plan"])
    await dialog.get_by_label("Mode").last.select_option(label="plan")
    await dialog.get_by_label("Fast").select_option(label="on")
    assert await flaws_of(page) == []
    await confirm(page, "Use")
    await send(page, "Two")
    await expect(answer).to_have_text("Two: large plan")
    await expect(page.locator(".turn-foot").last).to_contain_text("mode plan · fast on")
    await expect(button(page, "Cancel turn")).to_have_count(0)
    assert (await gateway.get("/v1/sessions/s"))["options"] == {"model": "large", "mode": "plan", "fast": True}

    offered = page.get_by_role("listbox").get_by_role("option")
    await message(page).fill("/")
    await expect(offered).to_contain_text(["/review", "/compact", "<b>Show it</b>"])
    assert await flaws_of(page) == []
    await page.keyboard.press("Escape")
    await expect(offered).to_have_count(0)
    await page.keyboard.type("rev")
    await expect(offered.locator("code")).to_have_text(["/review", "/preview"])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(message(page)).to_have_value("/review ")
    await expect(page.get_by_text("/review what to look for")).to_be_visible()
    await page.keyboard.type("races\n")
    await expect(answer).to_have_text("/review races: large plan")
    await message(page).fill("/c")
    await offered.first.click()
    await expect(message(page)).to_have_value("/compact ")
    await expect(message(page)).to_be_focused()


async def test_a_turn_is_steered_or_queued_behind_and_a_double_tap_cancels_one(page, launch, agent):
    delegates = {"worker": agent.settings({"OFFERS": "steering options"}), "deaf": agent.settings()}
    gateway = await launch(delegates=delegates)
    for id, name in [("s", "worker"), ("deaf", "deaf")]:
        await gateway.post("/v1/sessions", {"id": id, "delegate": name})
    wait = "say('working'); cancelled.wait()"
    first = await gateway.submit(f"say('Heard: ' + steers.get() + '. '); {wait}", session="s")
    await gateway.reaches(first, "running")
    await visit(await sign_in(page, gateway), "/sessions/s")
    await until(agent.prompts)
    await message(page).fill("Leave the API alone")
    await expect(page.get_by_text("Steer adds it to the turn now")).to_be_visible()
    assert await flaws_of(page) == []
    await button(page, "Steer").click()
    said = [first["input"], "Leave the API alone", "Heard: Leave the API alone. working"]
    await expect(page.locator(".turn > :is(.said, .markdown)")).to_have_text(said)

    second = await gateway.submit(wait, session="s")
    await give(message(page), "paste", ("notes.txt", b"Some notes"))
    await page.get_by_role("button", name="Model and mode").click()
    await page.get_by_role("dialog").get_by_label("Model").select_option(label="large")
    await confirm(page, "Use")
    await message(page).fill("say(chosen['model'])")
    await expect(button(page, "Steer")).to_be_disabled()
    await button(page, "Send").click()
    await expect(page.locator(".turn-foot .badge")).to_have_text(["Running", "Queued", "Queued"])
    await expect(page.get_by_role("button", name="Model and mode: large")).to_be_visible()
    await send(page, "say('never')")
    await expect(button(page, "Take back")).to_have_count(3)
    await button(page, "Take back").last.click()

    cancel = button(page, "Cancel turn")
    await expect(page.locator(".turn-foot .badge").last).to_have_text("Cancelled")
    await expect(cancel).to_be_enabled()
    await cancel.evaluate(_TAP_UNTIL_THE_NEXT_TURN)
    await expect(cancel).to_be_enabled()
    await expect(page.locator(".turn-foot .badge")).to_have_text(["Cancelled", "Running", "Queued", "Cancelled"])
    await cancel.click()
    assert (await gateway.ended(second))["state"] == "cancelled"
    await button(page, "Send again").click()
    await expect(page.locator(".markdown").last).to_have_text("large")
    assert "notes.txt" in str(agent.blocks())

    await gateway.submit(wait, session="deaf")
    await visit(page, "/sessions/deaf")
    await expect(page.locator(".markdown")).to_have_text("working")
    await message(page).fill("say('later')")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator(".turn").last).to_contain_text("could not take this during its turn, so it was queued")


async def test_a_turn_shows_its_commands_and_is_reverted_and_forked_from(page, workshop, repo):
    checks = {"test": "cat notes.txt; test $(cat notes.txt) != bad"}
    gateway = await workshop(setup="echo installed 7 packages", checks=checks)
    session = await gateway.post("/v1/sessions", {"id": "s", "project": "app", "title": "Notes"})
    first = await gateway.run("open('notes.txt', 'w').write('one'); say('Wrote one')", session="s")
    await gateway.run("say('Nothing changed')", session="s")
    await gateway.run("open('notes.txt', 'w').write('bad'); say('Wrote it')", session="s", verify={})
    await visit(await sign_in(page, gateway), "/sessions/s")
    turns, files = page.locator(".turn[data-task]"), repo.of(session)
    await turns.first.get_by_text("Setting up the worktree").click()
    await expect(turns.first.locator(".code").last).to_have_text("installed 7 packages")
    await expect(turns.last.get_by_role("list", name="Checks")).to_contain_text(re.compile("test.*Failed.*bad"))
    await expect(turns.last.locator(".command")).to_have_count(0)
    await expect(page.get_by_role("link", name="View changes")).to_have_count(2)
    link = turns.first.get_by_role("link", name="View changes")
    await expect(link).to_have_attribute("href", f"#/sessions/s/review?task={first['id']}")
    assert await flaws_of(page) == []

    await button(turns.last, "Revert…").click()
    assert await flaws_of(page) == []
    await confirm(page, "Revert")
    await expect(page.locator(".deed")).to_contain_text("alice put the files back as they were before “open(")
    assert files.read("notes.txt") == "one"
    await button(page, "Undo…").click()
    assert await flaws_of(page) == []
    await confirm(page, "Undo")
    await expect(page.locator(".deed").last).to_contain_text("alice undid a revert")
    await expect(button(page, "Undo…")).to_have_count(1)
    assert files.read("notes.txt") == "bad"

    await button(turns.first, "Fork from here…").click()
    await page.get_by_label("Title").fill("Another way")
    assert await flaws_of(page) == []
    await confirm(page, "Fork")
    await expect(page.locator("h1")).to_have_text("Another way")
    await expect(page.locator(".seed .markdown")).to_have_text(["Wrote one"])
    await expect(page.locator(".divider")).to_have_text("Forked from Notes")
    assert repo.of((await gateway.get("/v1/sessions"))["items"][0]).read("notes.txt") == "one"
    assert await flaws_of(page) == []

    await page.get_by_role("link", name="Notes").click()
    for name, label in [
        ("Details", "Details"),
        ("Rename", "Rename…"),
        ("Continue", "Continue afresh…"),
        ("Change", "Change delegate…"),
    ]:
        await button(page, "Actions").click()
        await button(page.locator("#actions"), label).click()
        await expect(page.get_by_role("dialog")).to_contain_text(name)
        assert await flaws_of(page) == []
        await page.keyboard.press("Escape")


async def test_checks_are_followed_as_they_run_and_through_a_repair(page, workshop, agent, repo, tmp_path):
    gate = tmp_path / "gate"
    mend = "open('tries', 'a').write('x'); say('Tried')"
    check = f"echo found $(cat tries); until test -e {gate}; do sleep 0.05; done; test $(cat tries) = xx"
    repo.with_remote()
    gateway = await workshop(only=agent.settings({"ON_PROMPT": mend}), checks={"test": check}, after_push="echo opened")
    await gateway.post("/v1/sessions", {"id": "s", "project": "app"})
    task = await gateway.submit("Mend it", session="s", verify={"repairs": 1})
    await visit(await sign_in(page, gateway), "/sessions/s")
    run = page.locator(".command")
    await run.get_by_text("Check: test").click()
    await expect(run).to_contain_text(re.compile("running.*Outputfound x$"))
    await message(page).fill("Too late")
    await expect(button(page, "Steer")).to_be_disabled()
    gate.touch()
    await expect(page.get_by_role("list", name="Checks")).to_contain_text("Passed")
    await expect(run).to_contain_text(re.compile("failed.*status 1"))
    await expect(page.get_by_text("The agent was asked to mend what failed")).to_be_visible()

    await gateway.ended(task)
    await gateway.post("/v1/sessions/s/check", wait=60)
    await gateway.post("/v1/sessions/s/push", {"commit": "Mend it"})
    await expect(page.get_by_text("The project's checks")).to_be_visible()
    await expect(page.locator(".deed")).to_contain_text(re.compile(r"alice pushed \w{8} to origin/session/s"))
    await expect(run.last).to_have_text("After the pushdone")
    await expect(page.locator(".said")).to_have_text(["Mend it"])
    assert await flaws_of(page) == []
