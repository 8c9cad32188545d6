"""A person at the console, in real Chromium."""

import re
import signal

import pytest
from playwright.async_api import expect

from tests.support.browser import button, confirm, send, sign_in, visit, watched_page
from tests.support.gateway import run_command
from tests.support.showcase import PROPOSAL

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)

PROPOSAL_PATH = "openspec/changes/limit-sign-in/proposal.md"
COUNT_ALOUD = "for n in range(2000): say(f'w{n} '); sleep(0.02)"


async def choose_action(page, name):
    await button(page, "Actions").click()
    await button(page.locator("#actions"), name).click()


async def test_signing_in_by_token_or_link_shows_only_ones_own_work(page, host, tmp_path):
    await host.post("/v1/sessions", {"id": "hers", "title": "Plans of Alice"})
    urls = []
    headers = []
    page.on("request", lambda request: urls.append(request.url))
    page.on("request", lambda request: request.url.endswith("/sign-out") and headers.append(request.headers))
    await page.goto(f"{host.url}/console#/sessions")
    await page.get_by_label("Token").fill("wrong")
    await button(page, "Sign in").click()
    await expect(page.get_by_role("alert")).to_contain_text("not known")
    await page.get_by_label("Token").fill("alice-token")
    await button(page, "Sign in").click()
    await expect(page.get_by_text("Plans of Alice")).to_be_visible()
    kept = await page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie, location.href])")
    assert "alice-token" not in str([kept, urls, host.log])
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert await page.evaluate("localStorage.length") == 0
    (await host.get("/v1/whoami", headers={"Authorization": headers[0]["authorization"]})).refused(
        401, "UNAUTHENTICATED"
    )

    _, link, _ = await run_command("console", "--url", host.url, "--token", "bob-token", home=tmp_path)
    await page.goto(link.strip())
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert page.url == f"{host.url}/console"
    assert "bob-token" not in link
    assert link.strip().partition("#code=")[2] not in str([urls, host.log])
    await visit(page, "/sessions")
    await expect(page.get_by_text("No sessions yet")).to_be_visible()
    await visit(page, "/sessions/hers")
    await expect(page.get_by_role("alert")).to_contain_text("choose one under Sessions")

    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    await page.goto(link.strip())
    await expect(page.get_by_role("alert")).to_contain_text("has been used")


async def test_what_is_typed_behind_a_cancelled_turn_does_not_run_and_can_be_sent_again(page, host, agent):
    await host.post("/v1/sessions", {"id": "talk"})
    await visit(await sign_in(page, host), "/sessions/talk")
    for count, text in enumerate(("say('working'); cancelled.wait()", "say('second')", "say('third')"), 1):
        await send(page, text)
        await expect(page.locator(".turn")).to_have_count(count)
    await expect(page.get_by_text("working", exact=True)).to_be_visible()
    await button(page, "Cancel turn").click()
    await expect(button(page, "Send again")).to_have_count(2)
    await button(page, "Send again").last.click()
    await expect(page.get_by_text("third", exact=True)).to_be_visible()
    await page.reload()
    await expect(button(page, "Send again")).to_have_count(1)
    assert agent.prompts()[1:] == ["say('third')"]


async def test_a_proposal_goes_from_start_to_merge_through_a_restart(page, studio, repo, agent):
    studio.keep_port()
    await visit(await sign_in(page, studio), "/sessions")
    await button(page, "New session").click()
    await page.get_by_role("dialog").get_by_label("Project").select_option("app")
    await page.get_by_label("Preset").select_option("proposal")
    await page.get_by_label("Title").fill("Limit sign-in")
    await confirm(page, "Start")
    [session] = (await studio.get("/v1/sessions"))["items"]
    assert (session["project"], session["preset"], session["delegate"]) == ("app", "proposal", "worker")

    write = f"os.makedirs(os.path.dirname({PROPOSAL_PATH!r})); open({PROPOSAL_PATH!r}, 'w').write({PROPOSAL!r})"
    await send(page, f"ask(); {write}")
    await expect(page).to_have_title(re.compile(r"^\(1\) "))
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.get_by_role("article")).to_contain_text("notes.txt")
    await expect(page.get_by_role("timer")).to_have_text(re.compile(r"\d:\d\d left"))
    await page.get_by_role("button", name="Allow once").click()
    await expect(page).to_have_title("Inbox · ldp-gateway")
    await page.go_back()
    answers = page.locator(".turn > .markdown")
    await expect(answers).to_have_text(["allow_once"])

    await send(page, COUNT_ALOUD)
    await expect(answers.last).to_contain_text("w5 ")
    await page.reload()
    await expect(answers.last).to_contain_text("w30 ")
    await studio.stop(signal.SIGKILL)
    await expect(page.get_by_text("The gateway does not answer.")).to_be_visible()
    await page.get_by_label("Message", exact=True).fill("say('back')")
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("Check that it is running")
    await studio.stop_keepers()
    await studio.start()
    await expect(page.get_by_text("The work was interrupted.")).to_be_visible()
    await button(page, "Send").click()
    await button(page, "Send again").click()  # it was typed behind the turn that was lost
    await expect(answers.last).to_have_text("back")
    stored = "".join(event["data"]["text"] for event in await studio.events(session["id"], "text"))
    words = stored.removeprefix("allow_once").removesuffix("back").split()
    assert words == [f"w{number}" for number in range(len(words))]
    await expect(answers.nth(-2)).to_have_text(" ".join(words))  # the first turn may lie before what the reload took
    assert agent.prompts()[1:] == [COUNT_ALOUD, "say('back')"]

    await page.get_by_role("link", name="Review").click()
    await expect(page.locator("section.section", has_text="Proposals")).to_contain_text("Rate-limit sign-in attempts")
    await expect(page.locator(".line.added .text")).to_have_text(PROPOSAL.splitlines())
    repo.of(session).write("unseen.txt", "written after the review\n")
    before = repo.state()
    await button(page, "Merge…").click()
    await button(page, "Merge").click()
    await expect(page.get_by_role("alert")).to_contain_text("Nothing was merged. The files have changed")
    assert repo.state() == before
    await confirm(page, "Cancel")
    await button(page, "Load the new changes").click()
    await expect(page.get_by_text("written after the review")).to_be_visible()
    await button(page, "Merge…").click()
    await expect(page.get_by_role("dialog")).to_contain_text("did not expect these files to change:unseen.txt")
    await confirm(page, "Merge")
    await expect(page.get_by_role("heading", name="Merged")).to_be_visible()
    assert (repo.read(PROPOSAL_PATH), repo.git("log", "-1", "--format=%s")) == (PROPOSAL, "Limit sign-in")


async def test_a_session_is_cancelled_continued_forked_closed_and_resumed(page, studio, repo):
    session = await studio.post("/v1/sessions", {"id": "a/b #1", "project": "app", "title": "First"})
    await studio.post("/v1/sessions", {"title": "No project"})
    await visit(await sign_in(page, studio), "/sessions")
    await expect(page.locator(".rows strong")).to_have_text(["No project", "First"])
    await page.get_by_label("Project").select_option("app")
    await expect(page.locator(".rows strong")).to_have_text(["First"])
    await page.get_by_label("State").select_option("closed")
    await page.get_by_role("link", name="Clear the filters").click()
    await page.get_by_role("link", name="First").click()

    await send(page, "say('waiting'); cancelled.wait(60)")
    await expect(page.locator(".markdown")).to_have_text("waiting")
    await button(page, "Cancel turn").click()
    await expect(page.locator(".turn-foot .badge")).to_have_text("Cancelled")

    await choose_action(page, "Continue afresh…")
    await page.get_by_label("What it should know").fill("the password is swordfish")
    await page.get_by_label("What it should do").fill("say(str('swordfish' in context))")
    await confirm(page, "Continue")
    await expect(page.locator(".turn > .markdown").last).to_have_text("True")

    repo.of(session).write("draft.txt", "not merged\n")
    await choose_action(page, "Fork…")
    await confirm(page, "Fork")
    fork = (await studio.get("/v1/sessions"))["items"][0]
    assert fork["parent"]["session"] == session["id"]
    await expect(page).to_have_url(re.compile(fork["id"]))

    await choose_action(page, "Close…")
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile("will be discarded.*draft.txt"))
    await confirm(page, "Discard work and close")
    assert not repo.of(fork).path.exists()
    await expect(page.get_by_text("git switch -c rescued")).to_be_visible()
    await button(page.locator(".composer"), "Resume…").click()
    await confirm(page, "Resume")
    await send(page, "say('again')")
    await expect(page.locator(".turn > .markdown").last).to_have_text("again")


async def test_a_long_transcript_opens_at_its_end_and_gives_the_rest_on_demand(page, host):
    await host.post("/v1/sessions", {"id": "long"})
    for turn in range(4):
        await host.run(f"for n in range(150): say(f'{turn}.{{n}} '); n < 75 and update('vendor')", session="long")
    assert (await host.get("/v1/sessions/long"))["head"] > 600
    whole = [" ".join(f"{turn}.{number}" for number in range(150)) for turn in range(4)]
    await visit(await sign_in(page, host), "/sessions/long")
    await expect(page.locator(".markdown")).to_have_text(whole[2:])
    await expect(page.locator(".turn-foot").last).to_be_in_viewport()
    await button(page, "Show earlier").click()
    await expect(page.locator(".markdown")).to_have_text(whole)
    await expect(button(page, "Show earlier")).to_have_count(0)


async def test_a_task_tells_where_it_went_and_takes_feedback(page, launch, delegate):
    inner = await launch(delegate.settings(), gateway={"id": "ldp:delegate:inner"})
    onward = {"url": inner.url, "secret": "bob-secret", "token": "bob-token"}
    outer = await launch(delegates={"next": onward}, gateway={"id": "ldp:delegate:bob"})
    task = await outer.run("Count the stars")
    await visit(await sign_in(page, outer, "root"), "/tasks")
    await page.get_by_role("link", name="Count the stars").click()
    hops = ["alice", "ldp:delegate:bob", "ldp:delegate:inner", "ldp:delegate:fake"]
    await expect(page.locator(".chain strong")).to_have_text(hops)
    await expect(page.locator("section", has_text="Why next")).to_contain_text(
        task["route"]["reason"], ignore_case=True
    )
    await button(page, "Good").click()
    await expect(button(page, "Good")).to_have_attribute("aria-pressed", "true")
    assert (await outer.ended(task))["feedback"] == 0.75

    await page.get_by_role("link", name="Delegates").click()
    await expect(page.get_by_role("row", name="Observed")).to_contain_text("75%")
    await page.get_by_role("link", name="Usage").click()
    await expect(page.locator(".totals dd").first).to_have_text("1")
    await expect(page.get_by_role("img", name="Tasks over time").locator("canvas")).to_be_visible()


async def test_nodes_are_named_and_one_that_is_away_is_waited_for(page, join, agent, delegate, repo):
    north = await join("north", agent.settings(), projects=repo.as_project)
    await north.post("/v1/sessions", {"id": "far", "project": "app"}, who="root")
    task = await north.run("open('found.txt', 'w').write('ice')", session="far", who="root")
    south = await join("south", delegates={"other": delegate.settings()})
    await visit(await sign_in(page, south, "root"), f"/tasks/{task['id']}")
    await expect(page.locator("section", has_text="Attempts")).to_contain_text("on north")
    await visit(page, "/sessions/far/review")
    await expect(page.locator(".session-name")).to_contain_text("on north")
    await expect(page.locator(".line.added .text")).to_have_text("ice")

    await north.stop()
    await visit(page, "/delegates")
    nodes = page.locator("section", has_text="Nodes").locator("li")
    await expect(nodes).to_contain_text(["northAway", "southUp"])
    waiting = await south.submit("pass", session="far", who="root")
    await visit(page, f"/tasks/{waiting['id']}")
    await expect(page.locator(".notice")).to_contain_text("whose node is away")
    await visit(page, "/sessions/far/review")
    await expect(page.get_by_role("alert")).to_contain_text(re.compile("node north.*Wait for the node"))
    await choose_action(page, "Close…")
    await expect(page.get_by_role("dialog")).to_contain_text("The machine with this session's files is away")
    await expect(button(page, "Close session")).to_be_disabled()
    await north.start()
    await expect(button(page, "Discard work and close")).to_be_enabled()
    await expect(page.locator(".line.added .text")).to_have_text("ice")
