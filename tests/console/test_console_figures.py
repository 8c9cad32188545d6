"""The console's figures agree with /v1 and say what they are, and its messages are in plain words."""

import re

import pytest
from playwright.async_api import expect

from gateway.model.codes import Code
from tests.support.browser import sign_in, visit, watched_page
from tests.support.delegate import failed, result
from tests.support.figures import HAND_OFF, spenders

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)

JARGON = re.compile(r"[A-Z]+_[A-Z]+|limits\.|max_\w+|`|\bcaller\b|\bbreaker\b|ldp-gateway \w+|on_question")


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


async def test_a_chain_ends_at_the_delegate_that_failed(page, launch, in_front_of, delegate):
    back = await launch(delegate.settings(), gateway={"id": "back"})
    front = await in_front_of(back)
    delegate.on["TASK_SUBMIT"] = lambda message: failed(message, "OUT_OF_INK", message="the pen is dry")
    task = await front.run(1)
    await visit(await sign_in(page, front), f"/tasks/{task['id']}")
    await expect(page.locator(".chain strong")).to_have_text(
        ["alice", "ldp:delegate:alice", "back", "ldp:delegate:fake"]
    )
    await expect(page.locator(".chain small")).to_have_text(["Sent it", "This gateway", "Passed it on", "Failed here"])
    trouble = page.locator(".trouble")
    await expect(trouble.locator("p")).to_have_text(["The delegate could not do it.", "The pen is dry."])
    await expect(trouble.get_by_text("OUT_OF_INK")).to_be_hidden()
    await trouble.get_by_text("Technical details").click()
    await expect(trouble.get_by_text("OUT_OF_INK")).to_be_visible()


async def test_each_delegate_has_its_own_figures_also_after_a_restart(page, launch, agent, delegate, spare):
    spare.card["capabilities"] = delegate.card["capabilities"] = [{"name": "count"}]
    remote = {"priced": delegate.settings(), "stopped": spare.settings()}
    gateway = await launch(delegates=spenders(agent) | remote, routing=HAND_OFF, limits={"retry_secs": 1})
    gateway.keep_port()
    handed_off = await gateway.run("say('done')")
    delegate.on["TASK_SUBMIT"] = lambda message: result(message, cost_usd=message["body"]["input"])
    for cost in (0.1, 0.1, 0.1, 0):
        await gateway.run(cost, "count", delegate="priced")
    await spare.stop()
    unsent = await gateway.run(1, "count", delegate="stopped")
    assert len(unsent["attempts"]) > 2

    await visit(await sign_in(page, gateway), f"/tasks/{handed_off['id']}")
    await expect(section(page, "Attempts").locator("li")).to_contain_text(["$0.40", "$0.05"])
    await expect(section(page, "Details")).to_contain_text(re.compile(r"Cost\$0\.45.*all its attempts together"))
    await visit(page, f"/tasks/{unsent['id']}")
    await expect(section(page, "Attempts").locator("strong")).to_have_text([f"1–{len(unsent['attempts'])}. stopped"])  # noqa: RUF001
    await expect(page.locator(".chain li").last).to_contain_text("Could not take it")

    for name, cost, tasks in [("first", "$0.40", "0"), ("second", "$0.05", "1"), ("", "$0.75", "6")]:
        await visit(page, f"/usage?delegate={name}")
        totals = page.locator(".totals dt + dd")
        await expect(totals.last).to_have_text(cost)
        await expect(totals.first).to_have_text(tasks)
        if name == "first":
            await section(page, "Cost").get_by_text("As a table").click()
        if name:
            await expect(section(page, "Cost").locator(".fold td:last-child")).to_have_text([cost])
    await expect(section(page, "By delegate").locator("td:last-child")).to_have_text(["$0.40", "$0.30", "$0.05"])

    await visit(page, "/delegates")
    card = {name: page.get_by_role("article", name=name) for name in ("second", "priced", "stopped")}
    await expect(card["stopped"].locator(".standing small")).to_have_text("1 task · 0% answered")
    await expect(card["priced"].get_by_role("row", name="Observed")).to_contain_text("$0.075")
    await expect(card["second"].locator(".badge")).to_have_text(["Not sandboxed", "Healthy"])
    await gateway.stop()
    await gateway.start()
    await expect(card["second"].locator(".badge").last).to_have_text("Idle")
    await expect(card["second"].locator(".standing small")).to_have_text("1 task · 100% answered")


async def test_candidates_stand_side_by_side_and_lead_to_their_reviews(page, workshop, agent, tmp_path):
    go_on = tmp_path / "go on"
    scripts = {
        "hasty": "open('wrong.txt', 'w').write('guess'); cost(0.02); say('Probably done')",
        "careful": f"wait_for({str(go_on)!r}); open('right.txt', 'w').write('proof'); cost(0.3); say('Done')",
        "reserve": "say('Me too')",
    }
    delegates = {name: agent.settings({"ON_PROMPT": script}) for name, script in scripts.items()}
    gateway = await workshop(delegates=delegates, checks={"test": "cat right.txt"})
    await gateway.post("/v1/sessions", {"id": "s", "project": "app"})
    task = await gateway.submit(
        "Fix it", session="s", verify={}, candidates={"delegates": [*scripts], "run": "in_turn"}
    )
    await visit(await sign_in(page, gateway), "/sessions/s")
    cards = page.get_by_role("list", name="Candidates").locator("> li")
    await expect(cards.locator("> header .badge")).to_have_text(["Failed", "Running", "Waiting"])
    go_on.touch()
    for place, name, changed in [
        ("/sessions/s", "careful", "right.txt"),
        (f"/tasks/{task['id']}", "hasty", "wrong.txt"),
    ]:
        await visit(page, place)
        await expect(cards.locator("> header .badge")).to_have_text(["Failed", "Winner", "Not needed"])
        await expect(cards.nth(0)).to_contain_text(
            re.compile(r"Time[\d.]+ m?sCost\$0\.02.*testFailed.*No such file", re.S)
        )
        await expect(cards.nth(1)).to_contain_text(re.compile(r"Cost\$0\.30.*testPassed"))
        one, other = [await cards.nth(number).bounding_box() for number in (0, 1)]
        assert (one["y"], one["x"] < other["x"]) == (other["y"], True)
        await page.get_by_role("link", name=f"Review the work of {name}").click()
        await expect(page.locator(".file-path")).to_have_text([changed])


async def test_every_code_and_remark_is_in_plain_words(page, launch, agent, tmp_path):
    gateway = await launch(agent.settings(max_concurrent=1), limits={"stall_secs": 600, "question_secs": 0.1})
    await sign_in(page, gateway)
    known = (
        "import('/console/lib/wording.js').then(({ REFUSALS, FAILURES }) => Object.keys({ ...REFUSALS, ...FAILURES }))"
    )
    assert set(Code) <= set(await page.evaluate(known))

    async def reads(task, words):
        """Both on the task's page and in its transcript, though the API says it in its own words."""
        said = await gateway.get(f"/v1/tasks/{task['id']}")
        assert JARGON.search(" ".join([*said["warnings"], (said["error"] or {}).get("code", "")]))
        for place in (f"/tasks/{task['id']}", f"/sessions/{task['session']}"):
            await visit(page, place)
            await page.get_by_role("link", name="Open its session" if "tasks" in place else "Details").last.wait_for()
            await expect(page.locator(".turn").last).to_contain_text(words)
            assert not JARGON.search(await page.locator("main .turn").last.locator(".notice").last.inner_text())

    await reads(await gateway.run("pass"), "The agent gave no answer.")
    await reads(await gateway.run("say('x'); end('max_tokens')"), "as its answer grew too long.")
    await reads(await gateway.run("ask()", on_question="deny"), "denied")
    await gateway.reaches(await gateway.submit("cancelled.wait()"), "running")
    waiting = await gateway.submit("pass")
    await visit(page, f"/tasks/{waiting['id']}")
    await expect(page.locator(".notice")).to_have_text(
        "It waits for delegate worker, which runs as many tasks as it may."
    )
