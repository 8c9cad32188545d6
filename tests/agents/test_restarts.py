"""Real agents' turns go on while their gateway is restarted."""

import signal

import pytest

from tests.support.waiting import until


@pytest.mark.parametrize("name", ["codex", "claude"])
@pytest.mark.timeout(240)
async def test_a_turn_outlives_its_gateway_in_mid_stream_at_a_permission_and_in_a_command(
    launch, independent_agent, name, tmp_path
):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, cwd=str(work)), limits={"detached_secs": 120})

    async def completed_once(task):
        task = await gateway.ended(task)
        assert (task["state"], len(task["attempts"])) == ("completed", 1), task
        assert not any("rebuilt" in warning for warning in task["warnings"])
        texts = [event for event in await gateway.events(session, "text") if event["task"] == task["id"]]
        assert "".join(event["data"]["text"] for event in texts) == task["output"]["text"]
        return task

    streaming = await gateway.submit("MARK-first [[slow 6]]")
    session = streaming["session"]
    await until(lambda: gateway.said(session, "tick1"))
    await gateway.stop(signal.SIGKILL)
    assert not gateway.logged("task_ended")
    await gateway.start()
    streamed = await completed_once(streaming)
    assert streamed["output"]["text"].split() == [f"tick{n}" for n in range(24)]

    command = "echo ran >> runs.txt; until test -e go; do sleep 0.1; done; echo the-end"
    looking = await gateway.submit(f"[[look {command}]]", session=session)
    question = await gateway.question()
    await gateway.restart(signal.SIGUSR2)
    assert (await gateway.question(), (work / "runs.txt").exists()) == (question, False)
    await gateway.answer(question, decision="allow")
    await until((work / "runs.txt").exists)
    await gateway.restart()
    (work / "go").touch()
    looked = await completed_once(looking)
    assert looked["output"]["text"] == "I will look.\n\n## Result is good."
    [call] = looked["output"]["tool_calls"]
    assert (call["status"], (work / "runs.txt").read_text()) == ("completed", "ran\n")
    if name == "codex":  # Claude also counts calls that it makes on the side
        assert [task["usage"]["total_tokens"] for task in (streamed, looked)] == [1010, 2020]
    kinds = [event["kind"] for event in await gateway.events(session, "question_opened", "permission")]
    assert kinds == ["question_opened", "permission"]

    recalled = await completed_once(await gateway.submit("[[recall]]", session=session))
    assert recalled["output"]["text"] == "marks: MARK-first"
