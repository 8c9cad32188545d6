"""The inbox, read and pushed."""

import asyncio
import json
import signal
from contextlib import aclosing

import pytest

from gateway.client import Client, EndedTask, Inbox
from tests.support.gateway import COMMAND, bare_environment, run_command


async def reaches(watch, holds):
    async with asyncio.timeout(30):
        while not holds(inbox := await anext(watch)):
            pass
    return inbox


@pytest.fixture(params=["sqlite", pytest.param("cluster", marks=pytest.mark.slow)])
async def nodes(request, launch, agent, delegate):
    """The gateway that runs the agent, and the one that is watched."""
    if request.param == "sqlite":
        return [await launch(agent.settings())] * 2
    join = request.getfixturevalue("join")
    return await join("north", agent.settings()), await join("south", delegates={"other": delegate.settings()})


async def test_each_caller_is_pushed_its_own_and_an_operator_all_questions(nodes):
    worker, watched = nodes
    watched.keep_port()
    async with (
        Client(watched.url, "alice-token") as alice,
        Client(watched.url, "root-token") as root,
        aclosing(alice.watch_inbox()) as hers,
        aclosing(root.watch_inbox()) as everyones,
    ):
        assert await anext(hers) == await anext(everyones) == Inbox(0, [], [])
        await worker.submit("ask()", delegate="worker", id="his", who="bob")
        [his] = (await reaches(everyones, lambda inbox: inbox.questions)).questions
        first = await worker.submit("ask()", delegate="worker", id="first")
        [asked] = (await anext(hers)).questions
        assert (await reaches(everyones, lambda inbox: inbox.open_questions == 2)).questions == [asked, his]
        assert (await root.inbox(caller="bob")).questions == [his]
        (await watched.get("/v1/inbox?caller=bob", headers={"Accept": "text/event-stream"})).refused(403, "FORBIDDEN")

        second = await worker.run("fail(-32603)", delegate="worker", id="second")
        await root.answer(his, "deny")
        await alice.answer(asked, "allow")
        ended = [EndedTask("first", first["session"], "completed"), EndedTask("second", second["session"], "failed")]
        assert await reaches(hers, lambda inbox: len(inbox.ended) == 2) == Inbox(0, [], ended)
        assert await reaches(everyones, lambda inbox: not inbox.questions) == Inbox(0, [], [])

        await watched.restart(signal.SIGTERM)
        await worker.run("say('a')", delegate="worker", id="third")
        assert [task.id for task in (await anext(hers)).ended] == ["third", "first", "second"]


async def test_a_quiet_stream_has_heartbeats_and_counts_as_an_open_request(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"heartbeat_secs": 0.1, "requests_per_caller": 1})
    for number in range(21):
        await gateway.run("a", id=str(number))
    stream = {"Accept": "text/event-stream"}
    signed = stream | {"Authorization": "Bearer alice-token"}
    async with gateway.http.get(f"{gateway.url}/v1/inbox", headers=signed) as response:
        name, data = (await response.content.readuntil(b"\n\n")).strip().split(b"\n")
        assert name == b"event: inbox"
        ended = json.loads(data.removeprefix(b"data:"))["ended"]
        assert [task["id"] for task in ended] == [str(number) for number in range(20, 0, -1)]
        assert await response.content.readuntil(b"\n\n") == b": heartbeat\n\n"
        (await gateway.get("/v1/inbox", headers=stream)).refused(429, "RATE_LIMITED")


async def test_the_command_line_tells_of_each_once(host, tmp_path):
    command = ["inbox", "--url", host.url, "--token", "alice-token"]
    task = await host.submit("ask()", id="t")
    question = await host.question()
    asked = f"question {question['id']} from worker: Write notes.txt\n"
    assert (await run_command(*command, home=tmp_path))[:2] == (0, asked)
    following = await asyncio.create_subprocess_exec(
        COMMAND, *command, "--follow", stdout=-1, stderr=-1, env=bare_environment(tmp_path)
    )
    try:
        assert (await following.stdout.readline()).decode() == asked
        await host.run("say('a')", id="u", session=(other := await host.post("/v1/sessions", {}))["id"])
        assert (await following.stdout.readline()).decode() == f"task u completed, in session {other['id']}\n"
        await host.answer(question, decision="allow")
        assert (await following.stdout.readline()).decode() == f"task t completed, in session {task['session']}\n"
    finally:
        following.terminate()
        await following.communicate()
