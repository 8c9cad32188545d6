"""What real agents say and do, in a turn and beside it. A start is dear, so each test has one process do much."""

import json
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import real_agents
from tests.support.waiting import until

every_agent = pytest.mark.parametrize("name", real_agents.NAMES)
# True of every turn: Codex does not know the fake model, and opencode counts one model call.
USUAL = ("Model metadata for `fake` not found", "cover only the turn's last model call")
COMMANDS = {
    "claude": ("/context", "Context Usage"),
    "codex": ("/status", "Model"),
    "qwen": ("/status", "Qwen Code"),
    "gemini": ("/about", "Version"),
    "opencode": ("/compact", "Fake title"),
}


def unusual(warnings):
    return [warning for warning in warnings if not any(usual in warning for usual in USUAL)]


async def text_of(gateway, task):
    """Of a task that must complete with nothing to warn of."""
    task = await gateway.ended(task)
    assert (task["state"], unusual(task["warnings"])) == ("completed", []), task
    return task["output"]["text"]


async def messages(gateway, task, role):
    page = await gateway.get(f"/v1/sessions/{task['session']}/messages")
    return [one for one in page["items"] if (one["task"], one["role"]) == (task["id"], role)]


async def allow(gateway, command):
    question = await gateway.question()
    assert command in json.dumps(question["tool_call"])
    await gateway.answer(question, decision="allow")
    return question


@every_agent
async def test_the_text_is_what_it_said(launch, independent_agent, name):
    gateway = await launch(independent_agent(name, permissions="allow"))
    session = (await gateway.post("/v1/sessions", {"instructions": "MARK-rules"}))["id"]

    async def said(input):
        return await text_of(gateway, await gateway.submit(input, session=session))

    command, sign = COMMANDS[name]
    task = await gateway.run(command, session=session)
    assert sign in task["output"]["text"]
    assert unusual(task["warnings"]) == ["a command goes alone, so the session's context follows later"]
    assert (await gateway.run("[[recall]]", session=session))["output"]["text"] == "marks: MARK-rules"

    assert await said("/tmp/a.log is long [[say No command.]]") == "No command."
    assert await said("/nosuch [[say Nor this, 世界 🙂]]") == "Nor this, 世界 🙂"
    assert await said("[[look touch a]]") == "I will look.\n\n## Result is good."
    assert await said("[[log 5000]]") == "Building.\n\nBuilt."
    stored = json.dumps(await gateway.events(session, "tool_call", "tool_call_update"))
    assert "compiling module" in stored
    assert len(stored) < 4 * 5000 * 32

    slow = await gateway.submit("[[slow 60]]", session=session)
    await until(lambda: gateway.said(session, "tick1"))
    await gateway.post(f"/v1/tasks/{slow['id']}/cancel")
    slow = await gateway.ended(slow)
    assert (slow["state"], unusual(slow["warnings"])) == ("cancelled", [])
    assert (slow["usage"] or {}).get("total_tokens") != 0

    retried = await gateway.run("[[drop]] [[look touch b]]", session=session)
    if name == "qwen":  # it does not mark where the new try begins
        assert retried["warnings"] == ["the agent retried a call to its model, so some text may appear twice"]
        assert await said("[[say Once.]]") == "Once."
    else:
        assert await text_of(gateway, retried) == "I will look.\n\n## Result is good."
        assert await said("[[drop]] [[say The answer is 42.]]") == "The answer is 42."

    if name in ("claude", "codex"):
        assert await said("/compact") == ""
    elif name == "opencode":
        assert await said("/compact") == "Fake title"  # the model's summary


@every_agent
async def test_work_beside_the_turn_is_shown_and_judged(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, cwd=str(work), permissions={"other": "allow", "think": "allow"}))
    task = await gateway.submit("[[subagent touch child]]")
    has_subagents = name not in ("gemini", "opencode")
    if has_subagents:
        await gateway.question()
        assert not (work / "child").exists()
        await allow(gateway, "touch child")
    assert await text_of(gateway, task) == "Delegating.\n\nDelegated."
    assert (work / "child").exists() == has_subagents
    [message] = await messages(gateway, task, "assistant")
    if not has_subagents:
        assert [call["status"] for call in message["tool_calls"]] == ["failed"]
        return
    [(subagent, text)] = message["subagents"].items()
    assert text.startswith("Calling a tool. \n\ntool said")
    assert [call["status"] for call in message["tool_calls"] if call["subagent"] == subagent] == ["completed"]

    async def activity_is(wanted):
        return (await gateway.session(task))["activity"] == wanted

    (work / "job.sh").write_text("for n in $(seq 900); do [ -e $1 ] && break; sleep 0.1; done\n")
    for input in ("[[background sh job.sh second]]", "[[background sh job.sh first]] [[then touch late]]"):
        task = await gateway.submit(input, session=task["session"])
        await allow(gateway, "job.sh")
        assert await text_of(gateway, task) == "Starting.\n\nStarted."
        assert await activity_is("busy")
    (work / "first").touch()
    if name != "codex":  # which only ends its call
        await gateway.question()
        assert not (work / "late").exists()
        question = await allow(gateway, "touch late")
        assert question["id"] in [entry["subject"] for entry in (await gateway.get("/v1/audit", who="root"))["items"]]

    async def has_followed_up():
        return [
            later
            for later in await messages(gateway, task, "background")
            if [call["status"] for call in later["tool_calls"]] == ["completed"]
            and (name == "codex" or "tool said" in later["text"])
        ]

    [later] = await until(has_followed_up)
    assert ((work / "late").exists(), unusual(later["warnings"])) == (name != "codex", [])
    assert later["text"].count("completed.") == (name == "qwen")  # its own notice, which it sends twice
    assert await text_of(gateway, await gateway.submit("[[say Meanwhile.]]", session=task["session"])) == "Meanwhile."
    assert await activity_is("busy")
    (work / "second").touch()
    await until(lambda: activity_is("idle"))


@every_agent
async def test_a_turn_outlives_the_gateway_but_not_a_reboot(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, cwd=str(work)))
    task = await gateway.submit("MARK-first [[look echo ran >> runs]]")
    question = await gateway.question()
    await gateway.restart()
    assert (await allow(gateway, "runs"))["id"] == question["id"]
    assert await text_of(gateway, task) == "I will look.\n\n## Result is good."
    assert (work / "runs").read_text() == "ran\n"

    lost = await gateway.submit("[[slow 60]]", session=task["session"])
    await until(lambda: gateway.said(task["session"], "tick1"))
    await gateway.restart(reboot=True)
    assert (await gateway.ended(lost))["error"]["code"] == "INTERRUPTED"
    assert await text_of(gateway, await gateway.submit("[[recall]]", session=task["session"])) == "marks: MARK-first"


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_after_its_engine_has_died_the_next_task_has_its_context(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, cwd=str(work)))

    async def kill_engine():
        engines = []  # Claude runs a second one for a side request
        for process in real_agents.keeper_in(work).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if Path(process.exe()).name == name:
                    process.kill()
                    engines.append(process)
        assert engines
        await until(lambda: not any(one.is_running() for one in engines))

    session = (await gateway.run("MARK-first [[say Noted.]]"))["session"]
    await kill_engine()
    assert await text_of(gateway, await gateway.submit("[[recall]]", session=session)) == "marks: MARK-first"

    task = await gateway.submit("[[slow 60]]", session=session)
    await until(lambda: gateway.said(session, "tick1"))
    await kill_engine()
    task = await gateway.ended(task)
    assert task["error"]["code"] == "AGENT_EXITED", task["error"]
    assert await text_of(gateway, await gateway.submit("[[recall]]", session=session)) == "marks: MARK-first"


@pytest.mark.parametrize("name", real_agents.QUICK)
async def test_an_always_says_how_far_it_reaches(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    asking = independent_agent(name, cwd=str(work))
    gateway = await launch(delegates={"asking": asking, "strict": asking | {"skills": ["deny"], "permissions": "deny"}})
    (work / "mark.sh").write_text("touch marked\n")
    task = await gateway.submit("[[shell sh mark.sh]]")
    question = await gateway.question()
    option = next(one for one in question["options"] if one["kind"] == "allow_always")
    reach = {"claude": "project", "qwen": "project", "codex": "user"}.get(name, "session")
    assert option["reach"] == reach, question["options"]
    assert (await gateway.answer(question, option=option["id"]))["reach"] == reach
    await text_of(gateway, task)
    [entry] = (await gateway.get("/v1/audit", who="root"))["items"]
    assert ("this agent's session" if reach == "session" else "for good") in entry["detail"]

    (work / "marked").unlink()
    await gateway.run("[[shell sh mark.sh]]", "deny")
    assert (work / "marked").exists() == (reach != "session")


async def test_claudes_always_for_edits_ends_with_its_session(launch, independent_agent, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent("claude", cwd=str(work)))
    task = await gateway.submit(f"[[write {work}/first]]")
    question = await gateway.question()
    option = next(one for one in question["options"] if one["kind"] == "allow_always")
    assert (await gateway.answer(question, option=option["id"]))["reach"] == "session"
    await text_of(gateway, task)

    await gateway.run(f"[[write {work}/second]]", session=task["session"], on_question="deny")
    await gateway.run(f"[[write {work}/third]]", on_question="deny")
    assert [path.name for path in sorted(work.iterdir())] == ["first", "second"]


if real_agents.OPTED_IN:

    async def test_the_users_bans_hold_in_opencode(launch, independent_agent, tmp_path):
        (work := tmp_path / "work").mkdir()
        (work / "opencode.json").write_text(json.dumps({"permission": {"bash": {"*": "allow", "touch *": "deny"}}}))
        gateway = await launch(independent_agent("opencode", cwd=str(work), permissions="allow"))
        banned = await gateway.run("[[shell touch banned]]")
        assert [call["status"] for call in banned["output"]["tool_calls"]] == ["failed"]
        await text_of(gateway, await gateway.submit("[[shell env > free]]", session=banned["session"]))
        assert not (work / "banned").exists()
        assert "npm_config_fetch" not in (work / "free").read_text()  # ours is for opencode alone
        assert len(await gateway.events(banned["session"], "permission")) == 1  # what the user allows is asked about
        [log] = (tmp_path / "agent-home/.local/share/opencode/log").iterdir()
        assert "schema rejection" not in log.read_text()  # of the config that the plugin left
