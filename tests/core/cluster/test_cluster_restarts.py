"""An agent's turn waits for its own node, but not for ever."""

import asyncio
import signal

import pytest

from tests.core.cluster.test_cluster_faults import state_of
from tests.support.waiting import alive, until

pytestmark = pytest.mark.slow


async def until_away(name, seen_from):
    async def is_away():
        return await state_of(seen_from, name) == "away"

    await until(is_away)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGUSR2, signal.SIGSTOP], ids=lambda number: number.name)
async def test_a_node_takes_its_turns_back_and_no_other_ends_or_repeats_them(join, agent, tmp_path, number):
    settings, go = agent.settings(idempotent=True, max_concurrent=3), tmp_path / "go"
    home = await join("home", settings, limits={"detached_secs": 120})
    talking = await home.submit(f"say('early '); wait_for({str(go)!r}); say('late')")
    session = talking["session"]
    follow_up = await home.submit("say('second')", session=session, after=talking["id"])
    asking, stuck = await home.submit("ask()"), await home.submit("say('on'); cancelled.wait()")
    question = await home.question()
    await until(lambda: home.said(session, "early"))
    await until(lambda: home.said(stuck["session"], "on"))
    other = await join("other", settings)

    home.process.send_signal(number)
    try:
        await until_away("home", other)
        go.touch()
        last = await other.submit("say('third')", session=session)
        assert (await other.answer(question, decision="allow"))["state"] == "answered"
        cancelling = asyncio.create_task(other.post(f"/v1/tasks/{stuck['id']}/cancel"))
        await other.get(f"/v1/tasks/{talking['id']}", wait=3)  # by now any node could claim a task that is not kept
        tasks = [talking, asking, stuck, follow_up, last]
        states = [(await other.get(f"/v1/tasks/{task['id']}"))["state"] for task in tasks]
        assert states == ["running"] * 3 + ["queued"] * 2
    finally:
        if number == signal.SIGSTOP:
            home.process.send_signal(signal.SIGCONT)
    if number != signal.SIGSTOP:
        await home.exited()
        await home.start()

    ended = [await other.ended(task) for task in tasks]
    await cancelling
    assert [task["state"] for task in ended] == ["completed", "completed", "cancelled", "completed", "completed"]
    texts = [(task["output"] or task["error"]["partial_output"])["text"] for task in ended]
    assert texts == ["early late", "allow_once", "on", "second", "third"]
    assert [[attempt["node"] for attempt in task["attempts"]] for task in ended] == [["home"]] * 5
    assert (agent.prompts()[3:], len(agent.pids())) == (["say('second')", "say('third')"], 3)
    assert (len(agent.got("session/cancel")), len(await other.events(asking["session"], "question_opened"))) == (1, 1)


async def test_after_detached_secs_another_node_settles_a_turn(join, agent, repo, tmp_path):
    delegates = {"once": agent.settings(), "again": agent.settings(idempotent=True, max_concurrent=2)}
    options = {"delegates": delegates, "projects": repo.as_project, "limits": {"detached_secs": 2}}
    home, go = await join("home", **options), tmp_path / "go"
    prompt = f"wait_for({str(go)!r}); say('done')"
    once, again = [await home.submit(prompt, delegate=name) for name in delegates]
    follow_up = await home.submit("say('unrun')", delegate="once", session=once["session"], after=once["id"])
    workspace = (await home.post("/v1/sessions", {"project": "app"}))["id"]
    rooted = await home.submit(prompt, delegate="again", session=workspace)
    await until(lambda: len(agent.prompts()) == 3)
    first_agents, other = agent.pids(), await join("other", **options)
    await home.stop(signal.SIGKILL)

    async def rooted_waits():
        task = await other.get(f"/v1/tasks/{rooted['id']}")
        assert not task["ended_at"], task
        return task["warnings"]

    await until(lambda: len(agent.prompts()) > 3)
    assert not any(map(alive, first_agents))
    go.touch()
    assert (await other.ended(once))["error"]["code"] == "INTERRUPTED"
    assert (await other.ended(follow_up))["error"]["code"] == "PREREQUISITE_FAILED"
    assert await until(rooted_waits) == ["it waits for its workspace, whose node is away: home"]
    await home.start()
    for task, nodes in ((again, ["home", "other"]), (rooted, ["home", "home"])):
        task = await other.ended(task)
        assert (task["output"]["text"], [attempt["node"] for attempt in task["attempts"]]) == ("done", nodes)
    assert len(agent.prompts()) == 5
