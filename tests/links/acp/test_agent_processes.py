"""Starting, limiting and stopping agents."""

import asyncio
import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.waiting import alive, until


async def test_an_agent_sees_a_small_environment_and_an_empty_folder(launch, agent):
    env = {"PROVIDER_KEY": "k", "SIGNING_SECRET": "s", "WANTED": "w"}
    gateway = await launch(agent.settings({"GIVEN": "g"}, pass_env=["WANTED"]), env=env)
    alice = gateway.ldp()
    alice.session = (await alice.propose("../../escape"))["session_id"]
    answer = await alice.submit("say(json.dumps([dict(os.environ), os.getcwd(), os.listdir()]))")
    seen, cwd, files = json.loads(answer["output"]["text"])
    assert seen.keys() - {"__CF_USER_TEXT_ENCODING"} == {"PATH", "HOME", "LANG", "LEDGER", "GIVEN", "WANTED"}
    assert (Path(cwd).parent, files) == (gateway.folder / "work/sessions", [])


async def test_tasks_queue_for_a_process_and_idle_agents_make_room(launch, agent, tmp_path):
    gateway = await launch(agent.settings(), limits={"agent_processes": 2})
    tasks = [await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('{n}')") for n in range(6)]
    await until(lambda: len(agent.prompts()) == 2)
    assert len((await gateway.get("/v1/tasks?state=queued"))["items"]) == 4
    assert (await gateway.post(f"/v1/tasks/{tasks.pop(3)['id']}/cancel"))["state"] == "cancelled"
    (tmp_path / "go").touch()
    assert [(await gateway.ended(task))["output"]["text"] for task in tasks] == ["0", "1", "2", "4", "5"]
    assert len(agent.pids()) == 5
    assert sum(map(alive, agent.pids())) <= 2


async def test_a_conversation_runs_one_task_at_a_time_in_order(launch, agent, tmp_path):
    gateway = await launch(agent.settings(), limits={"queued_per_session": 3})
    first = await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('first')")
    await gateway.reaches(first, "running")
    rest = [await gateway.submit(f"say('{n}')", session=first["session"]) for n in range(3)]
    (await gateway.submit("say('too many')", session=first["session"])).refused(429, "RATE_LIMITED")
    (tmp_path / "go").touch()
    await gateway.ended(rest[-1])
    assert agent.prompts()[1:] == ["say('0')", "say('1')", "say('2')"]
    assert len(agent.pids()) == 1


@pytest.mark.parametrize(("context", "processes"), [("caller", 1), ("session", 2), ("task", 3)])
async def test_context_says_who_shares_an_agent(launch, agent, context, processes):
    gateway = await launch(agent.settings(context=context))
    first = await gateway.run("say('a')")
    tasks = await asyncio.gather(gateway.run("say('b')", session=first["session"]), gateway.run("say('c')"))
    assert [task["output"]["text"] for task in tasks] == ["b", "c"]
    assert len(agent.pids()) == processes


async def test_an_idle_agent_is_stopped_and_its_conversation_reopened(launch, agent):
    gateway = await launch(agent.settings({"OFFERS": "resume"}, idle_secs=0.2))
    first = await gateway.run("say('a')")
    await until(lambda: not alive(agent.pids()[0]))
    assert (await gateway.run("say('b')", session=first["session"]))["warnings"] == []
    assert agent.got("session/resume")[0]["params"]["sessionId"] == first["attempts"][0]["upstream_session"]


@pytest.mark.parametrize("ending", ["close", "sigterm", "sigkill"])
async def test_no_descendant_is_left_and_no_stranger_is_signalled(launch, agent, ending):
    gateway = await launch(agent.settings(command=["/bin/sh", "-c", '"$@"; true', "sh", *agent.command]))
    alice = await gateway.ldp().open()
    child = int((await alice.submit("ignore_stops(); say(str(stubborn_child()))"))["output"]["text"])
    with subprocess.Popen(["/bin/sleep", "100"]) as stranger:
        assert alive(child)
        if ending == "close":
            await alice.send("SESSION_CLOSE")
        else:
            await gateway.restart(signal.SIGKILL if ending == "sigkill" else signal.SIGTERM)
        survivors = [pid for pid in (child, *agent.pids(), stranger.pid) if alive(pid)]
        stranger.kill()
    assert survivors == [stranger.pid]


async def test_closing_a_session_cancels_its_tasks(host, agent):
    alice = await host.ldp().open()
    for name in ("running", "queued"):
        await alice.submit("say('so far'); cancelled.wait()", name, wait=0)
    await until(agent.prompts)
    await alice.send("SESSION_CLOSE")
    assert [(await alice.poll(name))["error"]["code"] for name in ("running", "queued")] == ["CANCELLED"] * 2
    assert len(agent.prompts()) == 1
