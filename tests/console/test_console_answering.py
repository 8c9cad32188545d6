"""Answering agents in real Chromium: permissions, forms, and questions that close elsewhere."""

import json
import re
import signal

import pytest
from playwright.async_api import expect

from gateway.model.questions import REACH_IN_WORDS
from gateway.processes.sandbox.confine import why_impossible
from tests.support.accessibility import flaws_of
from tests.support.browser import PHONE, button, require, sign_in, tap_twice, visit, watched_page
from tests.support.sandbox import confined, equip, program, value_of

pytestmark = pytest.mark.slow

page = pytest.fixture(watched_page)

LONG = 2**53 + 1
FORM = {
    "properties": {
        "release_name": {"type": "string", "minLength": 5},
        "owner": {"type": "string"},
        "size": {"enum": ["Small", "Large"]},
        "build": {"type": "integer", "maximum": LONG},
        **{f"note_{number}": {"type": "string"} for number in range(6)},
    },
    "required": ["release_name", "owner", "build"],
}


def form(schema):
    asking = f"call('elicitation/create', mode='form', message='How?', requestedSchema={schema!r})"
    return f"say(json.dumps({asking}['result']))"


def option(card, label):
    """The agent's name for it follows its label."""
    return card.get_by_role("button", name=label)


async def test_a_permission_is_read_before_it_is_allowed_remembered_or_denied(page, host):
    commands = ["make", "rm -r data", "npm test", "npm test", "npm publish"]
    task = await host.submit("; ".join(f"ask(command={command!r})" for command in commands))
    await visit(await sign_in(page, host), f"/sessions/{task['session']}")
    card = page.get_by_role("article")
    await tap_twice(option(card, "Allow once"))
    await expect(card.locator(".code")).to_have_text(["rm -r data"])
    await expect(option(card, "Allow once")).to_be_enabled()
    await expect(card.get_by_role("button", name="Always allow")).to_contain_text(REACH_IN_WORDS["unknown"])

    await button(card, "Add a reason…").click()
    await page.keyboard.insert_text("say('kept')")
    assert await flaws_of(page) == []
    await option(card, "Deny with this reason").click()
    await card.filter(has_text="npm test").get_by_role("button", name="Allow for this session").click()
    await expect(card.locator(".code")).to_have_text(["npm publish"])
    assert await host.said(task["session"], "allow_oncereject_onceallow_onceallow_once")
    settled = page.locator(".settled")
    await expect(settled).to_contain_text(
        [
            "makeAllowedby alice",
            "rm -r dataDeniedby alice · “say('kept')”",
            "npm testAllowedby alice · for this session",
        ]
    )
    [steer] = await host.events(task["session"], "steer")
    assert steer["data"]["text"].endswith("The reason: say('kept')")
    await button(page, "Ask me again").click()
    await expect(settled.last).to_contain_text("no longer allowed")
    assert (await host.get(f"/v1/sessions/{task['session']}/approvals"))["items"] == []


async def test_a_sandbox_asks_for_a_host_and_is_let_through_for_a_turn_or_the_session(page, launch, agent, listener):
    """The listener plays the next proxy, so that nothing is sent or looked up anywhere else."""
    require(not (why := why_impossible()), why)
    env = {"HTTP_PROXY": listener.url, "RES_OPTIONS": "attempts:0"}
    gateway = equip(await launch(confined(agent, env=env)))
    fetch = program("get('http://registry.invalid/')[0]")
    first = await gateway.submit(fetch)
    card = (await sign_in(page, gateway)).get_by_role("article", name="worker wants to use the network")
    await expect(card).to_have_count(1)
    lookalike = await gateway.submit(program("get('http://xn--pple-43d.invalid/')[0]"))
    await expect(card.locator(".address")).to_have_text(["registry.invalid port 80", "xn--pple-43d.invalid port 80"])
    await expect(card.filter(has_text="look like another")).to_contain_text("xn--pple")
    assert await flaws_of(page) == []

    await tap_twice(button(card.first, "Allow for this turn"))  # the next card slides into its place
    await button(card, "Deny").click()
    assert [value_of(await gateway.ended(task)) for task in (first, lookalike)] == [200, 403]

    await visit(page, f"/sessions/{first['session']}")
    await gateway.submit(fetch, session=first["session"])
    await option(card, "Allow for this session").click()
    assert value_of(await gateway.run(fetch, session=first["session"])) == 200
    await expect(page.locator(".settled")).to_contain_text(["Connect to registry.invalid:80Allowed", "this session"])
    assert len(listener.got) == 3
    await visit(page, "/delegates")
    await expect(page.get_by_role("article", name="worker").locator(".badge").first).to_have_text("Sandboxed")


async def test_a_question_that_closes_elsewhere_stays_and_disturbs_nothing(page, host):
    await sign_in(page, host)
    cards, notes = page.get_by_role("article"), {"properties": {"notes": {"type": "string"}}}
    for count, script in enumerate(("ask(command='first')", "ask(command='second')", form(notes)), 1):
        task = await host.submit(script)
        await expect(cards).to_have_count(count)
    _, second, first = (await host.get("/v1/questions"))["items"]
    await page.get_by_label("Notes").press_sequentially("half of ")
    await host.answer(first, decision="deny", text="Not today")
    await expect(cards.first.get_by_role("alert")).to_have_text("Denied by root: Not today")
    await page.keyboard.type("a thought")
    await expect(page.get_by_label("Notes")).to_have_value("half of a thought")

    async def lose_the_race(route):
        await host.answer(second, who="alice", decision="allow")
        await route.continue_()

    await page.route("**/answer", lose_the_race, times=1)
    await option(cards.nth(1), "Deny").click()
    await expect(cards.nth(1).get_by_role("alert")).to_have_text("Allowed by you (alice) somewhere else.")
    await host.post(f"/v1/tasks/{task['id']}/cancel")
    await expect(cards.last.get_by_role("alert")).to_contain_text("withdrawn")
    await expect(page).to_have_title("Inbox · ldp-gateway")
    assert await flaws_of(page) == []
    await button(cards.first, "Dismiss").click()
    await expect(cards).to_contain_text(["second", "How?"])

    # In a transcript. The gateway is frozen while the form is filled in, so that it cannot expire before.
    await visit(page, f"/sessions/{task['session']}")
    await expect(page.locator(".settled")).to_contain_text("Withdrawn")
    host.config["limits"]["question_secs"] = 3
    await host.reload()
    await host.submit(form(notes), session=task["session"])
    await page.get_by_label("Notes").wait_for()
    host.process.send_signal(signal.SIGSTOP)
    try:
        await page.get_by_label("Notes").fill("too late")
    finally:
        host.process.send_signal(signal.SIGCONT)
    await expect(cards.get_by_role("alert")).to_contain_text("expired before anyone answered")
    await expect(page.get_by_label("Notes")).to_have_value("too late")
    await expect(page.get_by_label("Notes")).to_be_focused()


async def test_a_form_says_at_the_field_what_is_wrong_and_sends_what_was_typed(page, host):
    await page.set_viewport_size(PHONE["viewport"])
    task = await host.submit(form(FORM))
    await sign_in(page, host)
    name, owner, build = (page.get_by_label(label) for label in ("Release name", "Owner", "Build"))
    await name.fill("abc")
    await owner.fill("   ")
    await build.fill(str(LONG + 1))
    await page.get_by_label("Large").check()
    await page.get_by_label("No answer").check()
    await button(page, "Send answer").click()
    await expect(name).to_be_focused()
    await expect(page.get_by_text("Enter at least 5 characters.")).to_be_in_viewport()
    await expect(name).to_have_accessible_description("Enter at least 5 characters.")
    await expect(owner).to_have_accessible_description("Fill this in.")
    await expect(build).to_have_accessible_description(f"Enter {LONG} or less.")
    assert await flaws_of(page) == []

    await name.fill("abcde")
    await owner.fill(" Ada ")
    await build.fill(str(LONG))
    await expect(page.locator(".fault")).to_have_count(0)
    await button(page, "Send answer").click()
    sent = json.loads((await host.ended(task))["output"]["text"])["content"]
    assert sent == {"release_name": "abcde", "owner": " Ada ", "build": LONG}
    await visit(page, f"/sessions/{task['session']}")
    await expect(page.locator(".settled")).to_contain_text(str(LONG))


async def test_real_codex_shows_its_command_once_and_a_denial_once(page, launch, independent_agent):
    gateway = await launch(independent_agent("codex"))
    task = await gateway.submit("[[shell touch made.txt]]")
    await visit(await sign_in(page, gateway), f"/sessions/{task['session']}")
    card = page.get_by_role("article")
    await expect(card.get_by_role("button", name="Always allow")).to_contain_text(REACH_IN_WORDS["user"])
    await expect(card.get_by_text("touch made.txt", exact=True)).to_have_count(1)
    await expect(card).not_to_contain_text("{")
    await option(card, "Allow once").click()

    edit = await gateway.submit("[[write notes.txt]]", session=task["session"])
    await option(card.filter(has_text="notes.txt"), "Deny").click()
    warnings = [text for text in (await gateway.ended(edit))["warnings"] if "metadata" not in text]
    assert warnings == ["'Edit files' was denied by alice"]
    await page.reload()
    turn = page.locator(".turn").last
    await expect(turn.locator(".badge")).to_have_text(["Denied"])
    await expect(turn.locator(".notice")).to_have_text([re.compile("Model metadata")])
    await expect(turn.locator(".tool")).to_have_count(1)
