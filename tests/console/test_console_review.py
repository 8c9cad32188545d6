"""Reviewing, commenting on and landing a session's work, in real Chromium."""

import re
import shlex

import pytest
from playwright.async_api import expect

from tests.support.accessibility import flaws_of
from tests.support.browser import button, confirm, sign_in, tap_twice, visit, watched_page
from tests.support.sessions import done, open_session, turn, writing
from tests.support.showcase import PROPOSAL

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)

CODE = "".join(f"value_{number} = limit({number}, 'old')  # why\n" for number in range(1, 301))
EDITED = re.sub(r"\((5|150|290), 'old'", r"(\1, 'new'", CODE)


def card(page, name):
    return page.locator(".file", has=page.locator(".file-path, .file-name", has_text=name))


async def jump_to(page, name):
    await page.get_by_role("navigation", name="Files").get_by_role("button", name=name).click()
    await expect(card(page, name).locator(".file-head")).to_be_in_viewport()
    return card(page, name)


async def test_every_kind_of_change_is_visible_in_an_edit_and_in_a_review(page, workshop, repo):
    before = {"app.py": CODE, "dos.txt": "one\n", "end.txt": "last\n", "space.txt": "two\n"}
    after = {"app.py": EDITED, "dos.txt": "one\r\n", "end.txt": "last", "space.txt": "two  \n"}
    for name, text in {**before, "old.txt": "moved\n" * 9, "run.sh": "true\n"}.items():
        repo.write(name, text)
    repo.commit()
    gateway = await workshop(limits={"diff_bytes": 8000})
    session, _ = await open_session(gateway, id="s")
    edits = [{"type": "diff", "path": name, "oldText": before[name], "newText": after[name]} for name in before]
    options = [{"optionId": "o", "name": "Yes", "kind": "allow_once"}]
    tool = {"toolCallId": "t", "title": "Edit", "kind": "edit", "content": edits}
    task = await gateway.submit(
        f"call('session/request_permission', toolCall={tool!r}, options={options!r})", session="s"
    )

    async def shows_each_change():
        code = card(page, "app.py")
        await expect(code.locator(".line")).to_have_count(3 * 8)
        await expect(code.locator(".gap > span")).to_contain_text(["1 unchanged", "138 unchanged", "133 unchanged"])
        await expect(code.locator("mark")).to_have_text(["old", "new"] * 3)
        await expect(code.locator(".line.added .syntax-comment")).to_have_text(["# why"] * 3)
        await card(page, "end.txt").scroll_into_view_if_needed()
        await expect(card(page, "dos.txt").locator(".ending")).to_have_text(["LF", "CRLF"])
        await expect(card(page, "end.txt").locator(".ending")).to_have_text(["LF", "no newline"])
        await code.get_by_role("button", name="138 unchanged lines").click()
        await expect(code.locator(".gap", has_text="98 unchanged lines")).to_be_focused()
        await expect(code.locator(".line", has_text="value_28 =")).to_have_count(1)
        await card(page, "space.txt").scroll_into_view_if_needed()
        await expect(card(page, "space.txt").locator(".added mark.blank")).to_have_js_property("textContent", "  ")

    await sign_in(page, gateway)
    await shows_each_change()
    await gateway.answer(await gateway.question(), decision="allow")
    await gateway.ended(task)

    tree = repo.of(session).write("logo.bin", b"\0\1").write("very/large.txt", "a long file\n" * 1200)
    for name, text in {**after, "very/late.txt": "past the cut\n", "very/later.txt": "as well\n"}.items():
        tree.write(name, text)
    (tree.path / "run.sh").chmod(0o755)
    tree.git("mv", "old.txt", "new.txt")
    await visit(page, "/sessions/s/review")
    await expect(page.locator(".review-bar")).to_contain_text("10 files changed")
    await shows_each_change()
    await expect(await jump_to(page, "run.sh")).to_contain_text("from a regular file to an executable file")
    await expect(await jump_to(page, "new.txt")).to_contain_text(re.compile("old.txt → new.txt.*not changed"))
    await expect(await jump_to(page, "logo.bin")).to_contain_text("A binary file")
    await expect((await jump_to(page, "late.txt")).locator(".added .text")).to_have_text("past the cut")
    assert await flaws_of(page) == []

    await page.get_by_label("Filter files").fill("LARGE")
    await expect(page.locator(".file")).to_have_count(1)
    await expect(page.locator(".line")).to_have_count(0)
    await button(page, "Show it").click()
    await page.get_by_role("button", name="Show more (200 lines left)").click()
    await expect(page.locator(".line.added")).to_have_count(1200)

    # What is fetched later is never of another revision.
    tree.write("very/later.txt", "changed since\n")
    await page.get_by_label("Filter files").fill("later")
    await expect(page.get_by_role("alert")).to_contain_text("changed since you loaded them")
    await button(page, "Load the new changes").click()
    await expect(page.locator(".added .text")).to_have_text("changed since")


async def test_comments_on_one_turn_and_on_all_go_to_the_agent_as_one_message(page, workshop, agent, repo):
    repo.write("a.txt", "one\ntwo\nthree\n").commit()
    gateway = await workshop(
        only=agent.settings(env={"ON_PROMPT": "prompt.startswith('open') and exec(prompt); say('ok')"})
    )
    session, _ = await open_session(gateway, id="s")
    first = await turn(gateway, session, writing(a="one\n2\nthree\n"))
    await turn(gateway, session, writing(b="x\ny\nz\n"))
    await visit(await sign_in(page, gateway), f"/sessions/s/review?task={first['id']}")
    await expect(page.locator(".file-path")).to_have_text(["a.txt"])
    await expect(button(page, "Merge…")).to_have_count(0)
    await button(page, "Comment on removed line 2").click()
    await page.get_by_label("Your comment on removed line 2").fill("Keep the word.")

    await page.get_by_label("Changes of").select_option(label="All turns")
    await expect(page.locator(".file-path")).to_have_text(["a.txt", "b.txt"])
    await button(card(page, "b.txt"), "Comment on line 1").focus()
    for key in ("Enter", "Escape", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
        if key == "Enter":
            await expect(card(page, "b.txt").get_by_role("textbox")).to_be_focused()
    await page.keyboard.insert_text("Sort <these>.")
    for key in ("Escape", "ArrowDown", "Shift+Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_label("Your comment on lines 2\u20133")).to_be_focused()
    await page.reload()
    await expect(page.locator(".picked")).to_have_count(3)
    assert await flaws_of(page) == []

    await button(page, "Send to the agent…").click()
    await page.get_by_label("Anything else").fill("Nearly there.")
    assert await flaws_of(page) == []
    await confirm(page, "Send")
    await expect(page.locator(".turn > .markdown")).to_have_count(3)
    assert agent.prompts()[2].split("\n\n")[1:] == [
        "Nearly there.",
        "a.txt, removed line 2:\n> -two\nKeep the word.",
        "b.txt, lines 2\u20133:\n> +y\n> +z\nSort <these>.",
    ]
    await page.get_by_role("link", name="Review", exact=True).click()
    await expect(page.locator(".file-path")).to_have_count(2)
    await expect(page.locator(".comment, .pending-comments")).to_have_count(0)


async def test_work_is_checked_pushed_updated_and_squashed(page, workshop, agent, repo):
    remote, names = repo.with_remote(), [f"part{number:02}.txt" for number in range(12)]
    resolve = f"[open(name, 'w').write('both') for name in {names!r}]; say('resolved')"
    gateway = await workshop(
        only=agent.settings(env={"ON_PROMPT": resolve}),
        checks={"test": "echo looking; cat ready.txt", "lint": "true"},
        require_checks=True,
        after_push="echo Opened a request for $LDP_BRANCH",
    )
    session, _ = await open_session(gateway, id="s", title="Split the parts")
    tree, dialog, checks = repo.of(session), page.get_by_role("dialog"), page.locator(".verdicts .badge")
    for name in names:
        tree.write(name, "theirs\n")
        repo.write(name, "ours\n")
    tree.commit("Draft")
    repo.commit("Moved on")

    async def run_checks(*results):
        await button(page, "Run checks").click()
        await expect(checks).to_have_text(list(results))

    async def refused(verb, words):
        await button(page, f"{verb}…").click()
        await button(dialog, verb).click()
        await expect(dialog.get_by_role("alert")).to_contain_text(words)
        return dialog.get_by_role("alert")

    await visit(await sign_in(page, gateway), "/sessions/s/review")
    await expect(page.locator(".review-bar")).to_contain_text("1 commit behind")
    await expect(checks).to_have_text(["Not run", "Not run"])
    await refused("Push", "Choose Run checks")
    assert await flaws_of(page) == []
    await confirm(page, "Cancel")
    await run_checks("Failed", "Passed")
    await expect(page.get_by_label("Output of test")).to_contain_text(re.compile("looking.*ready.txt", re.S))
    tree.write("ready.txt", "yes\n")
    await button(page, "Refresh").click()
    await expect(checks).to_have_text(["Failed on an earlier revision", "Passed on an earlier revision"])
    await run_checks("Passed", "Passed")

    await button(page, "Push…").click()
    await page.get_by_label("Branch", exact=True).fill("parts")
    await confirm(page, "Push")
    await expect(page.locator(".pushed")).to_contain_text(re.compile("origin/parts.*Opened a request for parts"))
    await expect(page.locator(".pushed")).not_to_contain_text("not pushed")
    assert remote.git("log", "-2", "--format=%s", "parts").splitlines() == ["Split the parts", "Draft"]

    alert = await refused("Merge", "conflict with main")
    await expect(alert.get_by_role("listitem")).to_have_text(names)
    assert await flaws_of(page) == []
    await button(alert, "Update…").click()
    await expect(dialog).to_contain_text("Update this session")
    assert await flaws_of(page) == []
    await confirm(page, "Update")
    await button(page, "Undo the update").click()
    await expect(button(page, "Undo the update")).to_have_count(0)
    assert tree.read(names[0]) == "theirs\n"
    await button(page, "Update…").click()
    await confirm(page, "Update")
    await expect(page.locator(".notice", has_text="Resolve the conflicts").get_by_role("listitem")).to_have_text(names)
    await expect(button(page, "Merge…")).to_be_disabled()
    await expect(page.locator(".pushed")).to_contain_text("later changes are not pushed")
    assert await flaws_of(page) == []
    await button(page, "Ask the agent to resolve them").click()
    await expect(page.locator(".turn > .markdown").last).to_have_text("resolved")
    await page.get_by_role("link", name="Review", exact=True).click()
    await run_checks("Passed", "Passed")

    repo.write(names[0], "my own edit\n")
    alert = await refused("Merge", f"Commit or stash them in {repo.path}")
    await expect(alert.get_by_role("listitem")).to_have_text(names[:1])
    await expect(button(alert, "Update…")).to_have_count(0)
    repo.git("stash")
    await page.get_by_label("Squash into one commit").check()
    await page.get_by_label("Commit message").fill("All of it")
    await confirm(page, "Merge")
    await expect(page.get_by_role("heading", name="Merged")).to_be_visible()
    await expect(page.locator(".review-bar")).to_contain_text("13 files changed")
    assert repo.git("log", "--format=%s").splitlines() == ["All of it", "Moved on", "First"]


async def test_proposals_open_plans_are_refreshed_and_each_rescue_works(page, studio, repo):
    repo.write("openspec/changes/old/proposal.md", "# Change: From before\n\nLong agreed.\n")
    repo.write("openspec/changes/grown/proposal.md", "# Change: Grown\n").commit()
    session, path = await open_session(studio, id="s")
    tree = repo.of(session).write("openspec/changes/new/proposal.md", PROPOSAL.encode("utf-16"))
    tree.write("openspec/changes/grown/tasks.md", "- [ ] more\n")
    await visit(await sign_in(page, studio), "/sessions/s/review")
    await expect(page.locator(".proposals .badge")).to_have_text(["Modified", "Added"])
    await page.get_by_text("Rate-limit sign-in attempts").click()
    await expect(page.locator(".reading")).to_contain_text("Nothing slows down a guesser")
    await page.get_by_text("1 proposal already on main").click()
    await page.get_by_text("From before").click()
    await expect(page.get_by_text("Long agreed.")).to_be_visible()
    assert await flaws_of(page) == []

    for name in ("first.txt", "second.txt"):
        tree.write(name, "at stake\n")
        await button(page, "Close…").click()
        await confirm(page, "Discard work and close")
        command = page.locator(".command")
        await expect(command).to_contain_text((await studio.get(path))["recovery_ref"])
        repo.git(*shlex.split(await command.inner_text())[1:])
        assert repo.read(name) == "at stake\n"
        tree = repo.of(await done(studio.post(f"{path}/resume")))

    await button(page, "Close…").click()
    await expect(button(page, "Close session")).to_be_enabled()
    tree.write("unseen.txt", "written behind the dialog\n")
    await tap_twice(button(page, "Close session"), then="Discard work and close")
    await expect(button(page, "Discard work and close")).to_be_enabled()
    assert (await studio.get(path))["state"] == "open"
    assert await flaws_of(page) == []

    folder = repo.of(await studio.post("/v1/sessions", {"id": "plan", "preset": "planning"})).write("plan.md", "One")
    await visit(page, "/sessions/plan/review")
    await button(page, "Read").click()
    await expect(page.locator(".reading")).to_have_text("One")
    folder.write("plan.md", "One, two").write("risks.txt", "few")
    await button(page, "Refresh").click()
    await expect(page.locator(".artifact .file-path")).to_have_text(["plan.md", "risks.txt"])
    await expect(page.locator(".reading")).to_have_text("One, two")
    assert await flaws_of(page) == []
