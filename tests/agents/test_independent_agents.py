"""An agent on the official SDK, and real agents against the fake model."""

import pytest

from tests.support import real_agents
from tests.support.waiting import alive, until

every_agent = pytest.mark.parametrize("name", ["sdk", *real_agents.NAMES])


@every_agent
async def test_a_text_answer_an_allowed_write_and_a_cancel(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, permissions="allow", cwd=str(work)))
    alice = await gateway.ldp().open()
    answer = await alice.submit("[[say one two three]]", wait=60)
    assert answer["output"]["text"] == "one two three"
    # Claude also counts its request for a title, in the turn during which that is answered.
    assert answer["provenance"]["tokens_used"] in ((1010, 2020) if name == "claude" else (1010,))
    assert not any("not known" in warning for warning in answer["output"]["warnings"])

    answer = await alice.submit(f"[[write {work}/allowed.txt]]", wait=60)
    assert (work / "allowed.txt").read_text().startswith("written")
    assert [call["kind"] for call in answer["output"]["tool_calls"]] == ["edit"]

    await alice.submit("[[slow 60]]", "slow", wait=0)
    await until(lambda: gateway.said(alice.session, "tick0"))
    error = (await alice.send("TASK_CANCEL", task_id="slow"))["error"]
    assert (error["code"], error["partial_output"]["stop_reason"]) == ("CANCELLED", "cancelled")
    assert error["partial_output"]["text"].startswith("tick0")

    keeper = real_agents.keeper_in(work)
    family = keeper.children(recursive=True)
    await alice.send("SESSION_CLOSE")
    assert family
    assert not [process for process in family if alive(process.pid)]
    await until(lambda: not alive(keeper.pid))  # it reports their end before its own


@every_agent
async def test_a_denied_write_does_not_happen(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, permissions="deny", cwd=str(work)))
    task = await gateway.run(f"[[write {work}/denied.txt]]")
    assert not (work / "denied.txt").exists()
    assert task["state"] == "completed"
    assert any("denied" in warning for warning in task["output"]["warnings"])
    assert [call["status"] for call in task["output"]["tool_calls"]] == ["failed"]
    if name != "sdk":
        task = await gateway.run("[[http 400]]", session=task["session"])
        assert task["error"]["code"] == "AGENT_FAILED"
        assert "scripted failure" in task["error"]["message"]


@pytest.mark.parametrize("name", real_agents.NAMES)
async def test_a_spare_asks_and_its_conversation_outlives_a_kill(launch, independent_agent, name):
    gateway = await launch(independent_agent(name, warm=1), limits={"agent_processes": 1})
    await until(lambda: gateway.logged("spare_ready"))
    [folder] = (gateway.folder / "work/sessions").iterdir()
    first = await gateway.submit(f"MARK-first [[write {folder}/one.txt]]")
    await gateway.answer(await gateway.question(), decision="allow")
    await gateway.ended(first)
    assert [path.resolve() for path in folder.parent.glob("*/one.txt")] == [folder / "one.txt"] * 2  # and by its link

    await gateway.restart()
    recalled = await gateway.run("[[recall]]", session=first["session"])
    assert recalled["output"]["text"] == "marks: MARK-first"
    assert not any("rebuilt" in warning for warning in recalled["warnings"])


@pytest.mark.parametrize("name", real_agents.NAMES)
async def test_a_spare_opens_a_second_session_for_tools(launch, independent_agent, name):
    presets = {"asking": {"tools": ["ask_human"]}}
    gateway = await launch(independent_agent(name, warm=1), limits={"agent_processes": 1}, presets=presets)
    await until(lambda: gateway.logged("spare_ready"))
    session = (await gateway.post("/v1/sessions", {"preset": "asking"}))["id"]
    task = await gateway.submit('[[mcp ask_human {"question": "Which name?"}]]', session=session)
    await gateway.answer(await gateway.question(), text="add-login")
    assert "add-login" in (await gateway.ended(task))["output"]["text"]
    assert not gateway.logged("spare_unusable")


# Other modules have the like for Codex and Qwen. Unless the rest are asked for, these tests do not exist.
if real_agents.OPTED_IN:

    @pytest.mark.parametrize("name", ["claude", *real_agents.OPTED_IN])
    async def test_tools_and_a_merge(launch, independent_agent, repo, name):
        gateway = await launch(independent_agent(name), projects=repo.as_project, limits={"tool_wait_secs": 0.5})
        session = (await gateway.post("/v1/sessions", {"project": "app", "preset": "proposal"}))["id"]
        task = await gateway.submit('[[mcp ask_human {"question": "Which name?"}]]', session=session)
        question = await gateway.question()
        assert question["text"] == "Which name?"

        async def was_told_pending():
            return "question_id" in str(await gateway.events(session, "tool_call_update"))

        await until(was_told_pending)
        await gateway.answer(question, text="add-login")
        assert "add-login" in (await gateway.ended(task))["output"]["text"]

        task = await gateway.submit("[[shell echo done > work.txt]]", session=session)
        await gateway.answer(await gateway.question(), decision="allow")
        await gateway.ended(task)
        await gateway.post(f"/v1/sessions/{session}/merge", {"commit": "Work"})
        assert repo.read("work.txt") == "done\n"

    @pytest.mark.parametrize("name", real_agents.OPTED_IN)
    async def test_after_a_kill_it_remembers_and_still_asks(launch, independent_agent, name, tmp_path):
        (work := tmp_path / "work").mkdir()
        gateway = await launch(independent_agent(name, cwd=str(work)))
        first = await gateway.submit(f"MARK-first [[write {work}/one.txt]]")
        await gateway.answer(await gateway.question(), decision="allow")
        assert (await gateway.ended(first))["usage"]["total_tokens"] == (1010 if name == "opencode" else 2020)
        assert (work / "one.txt").exists()

        await gateway.restart()
        recalled = await gateway.run("[[recall]]", session=first["session"])
        assert (recalled["output"]["text"], recalled["usage"]["total_tokens"]) == ("marks: MARK-first", 1010)
        assert not any("rebuilt" in warning for warning in recalled["warnings"])
        second = await gateway.submit(f"[[write {work}/two.txt]]", session=first["session"])
        await gateway.answer(await gateway.question(), decision="deny")
        await gateway.ended(second)
        assert not (work / "two.txt").exists()
