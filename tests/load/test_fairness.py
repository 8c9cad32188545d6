"""One caller's share of readers, git, agents and requests; and what a queued task says and does."""

import asyncio
import json

import psutil
import pytest

from tests.support import raw_http
from tests.support.agents import ScriptedAgent
from tests.support.delegate import failed, result
from tests.support.gateway import CALLERS, run_command
from tests.support.waiting import alive, until

BUSY = "say('a'); cancelled.wait()"


@pytest.mark.slow
async def test_reads_of_a_long_log_stop_when_their_client_hangs_up(host):
    flood = "[(say('x'), update('agent_thought_chunk', content={'text': 'x'})) for _ in range(50_000)]"
    task = await host.submit(f"{flood}; cancelled.wait()")

    async def is_stored():
        return (await host.session(task))["head"] > 100_000

    await until(is_stored)
    path, process = f"/v1/sessions/{task['session']}/messages", psutil.Process(host.process.pid)
    before = sum(process.cpu_times()[:2])
    await host.get(path)
    one_read = sum(process.cpu_times()[:2]) - before

    readers = [await raw_http.begin(host, "GET", path, "alice") for _ in range(16)]
    assert (await host.run("say('mine')", who="bob"))["state"] == "completed"
    assert not all(reader._buffer for reader, _ in readers)
    raw_http.hang_up(readers)
    before = sum(process.cpu_times()[:2])
    await host.get(path)  # which comes after all of theirs that go on
    assert sum(process.cpu_times()[:2]) - before < 5 * one_read


async def test_diffs_stuck_in_a_filter_hold_up_no_task_and_end_with_their_client(studio, repo, tmp_path):
    sessions = [await studio.post("/v1/sessions", {"project": "app"}) for _ in range(4)]
    (pids := tmp_path / "pids").touch()
    repo.git("config", "filter.slow.clean", f"echo $$ >> {pids}; exec /bin/sleep 100")
    for session in sessions:
        repo.of(session).write(".gitattributes", "*.big filter=slow\n").write("a.big", "a")
    diffs = [await raw_http.begin(studio, "GET", f"/v1/sessions/{one['id']}/diff", "alice") for one in sessions]
    await until(lambda: len(pids.read_text().split()) >= 3)

    for who in ("root", "alice"):
        mine = await studio.post("/v1/sessions", {"project": "app"}, who=who)
        assert (await studio.run("say('a')", session=mine["id"], who=who))["state"] == "completed"
    assert all(alive(int(pid)) for pid in pids.read_text().split())
    raw_http.hang_up(diffs)
    await until(lambda: not any(alive(int(pid)) for pid in pids.read_text().split()))


async def test_one_caller_cannot_take_every_agent_and_its_wait_says_why(launch, agent):
    gateway = await launch(agent.settings(), limits={"agent_processes": 4})
    *running, fourth = [await gateway.submit(BUSY) for _ in range(4)]
    waiting = await gateway.waits(fourth, "process")
    assert "limits.agents_per_caller" in waiting["warnings"][0]
    [said] = await gateway.events(fourth["session"], "task_waiting")
    assert said["data"] == {"for": "process", "message": waiting["warnings"][0]}
    assert (await (await gateway.ldp().open()).poll(fourth["id"]))["gateway"]["waiting_for"] == "process"
    _, listed, _ = await run_command("tasks", "--url", gateway.url, "--token", "alice-token", home=gateway.folder)
    assert "queued (process)" in listed
    bobs = await gateway.run("import os; say(str(os.getpid()))", who="bob")

    await gateway.post(f"/v1/tasks/{running[0]['id']}/cancel")  # its agent is idle now, and gives way
    await gateway.reaches(fourth, "running")
    started = await gateway.get(f"/v1/tasks/{fourth['id']}")
    assert (started["waiting_for"], started["warnings"], alive(int(bobs["output"]["text"]))) == (None, [], True)


async def test_an_only_caller_may_take_every_agent(launch, agent):
    gateway = await launch(agent.settings(), limits={"agent_processes": 4}, callers={"alice": CALLERS["alice"]})
    for task in [await gateway.submit(BUSY) for _ in range(4)]:
        await gateway.reaches(task, "running")
    assert len(agent.living()) == 4


async def test_each_wait_is_named(launch, agent):
    gateway = await launch(agent.settings(max_concurrent=1))
    await gateway.reaches(first := await gateway.submit(BUSY), "running")
    waiting = {
        "turn": await gateway.submit("pass", session=first["session"]),
        "prerequisite": await gateway.submit("pass", after=first["id"]),
        "slot": await gateway.submit("pass"),
    }
    for reason, task in waiting.items():
        assert (await gateway.waits(task, reason))["warnings"][0].startswith("it waits for")
    cancelled = await gateway.post(f"/v1/tasks/{waiting['slot']['id']}/cancel")
    assert (cancelled["waiting_for"], cancelled["warnings"]) == (None, [])


async def test_a_queued_task_moves_to_the_delegate_that_comes_free(launch, delegate, spare):
    ends = {name: asyncio.Event() for name in "ab"}

    async def hold(message):
        if name := message["body"]["input"]:
            await ends[name].wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = spare.on["TASK_SUBMIT"] = hold
    gateway = await launch(delegates={"a": delegate.settings(max_concurrent=1), "b": spare.settings(max_concurrent=1)})
    for name in "ab":
        await gateway.reaches(await gateway.submit(name, delegate=name), "running")
    queued, named = [await gateway.submit("") for _ in range(6)], await gateway.submit("", delegate="a")
    assert {task["delegate"] for task in queued} == {"a", "b"}

    ends["b"].set()
    ended = [await gateway.ended(task) for task in queued]
    assert {(task["state"], task["delegate"], len(task["attempts"])) for task in ended} == {("completed", "b", 1)}
    assert "it came free while a was at max_concurrent" in {task["route"]["reason"] for task in ended}
    assert (len(delegate.got("TASK_SUBMIT")), len(spare.got("TASK_SUBMIT"))) == (1, 7)
    ends["a"].set()
    assert (await gateway.ended(named))["delegate"] == "a"


async def test_a_new_conversation_moves_but_one_that_has_begun_stays(launch, agent, tmp_path_factory):
    gateway = await launch(delegates={"a": agent.settings(max_concurrent=1)})
    begun = await gateway.run("say('hello')")
    await gateway.reaches(busy := await gateway.submit(BUSY), "running")
    staying, moving = await gateway.submit("say('a')", session=begun["session"]), await gateway.submit("say('a')")
    gateway.config["delegates"]["b"] = ScriptedAgent(tmp_path_factory.mktemp("b")).settings()
    await gateway.reload()
    assert (await gateway.ended(moving))["delegate"] == "b"
    assert (await gateway.run("say('a')", session=moving["session"]))["delegate"] == "b"
    await gateway.waits(staying, "slot")
    await gateway.post(f"/v1/tasks/{busy['id']}/cancel")
    assert (await gateway.ended(staying))["delegate"] == "a"


@pytest.mark.parametrize(
    ("settings", "limits", "named"),
    [({"max_concurrent": 1}, {}, "max_concurrent"), ({}, {"agents_per_caller": 1}, "limits.agents_per_caller")],
)
async def test_an_agent_cannot_wait_for_a_child_that_needs_its_own_place(launch, agent, settings, limits, named):
    gateway = await launch(agent.settings(tools=["delegate"], **settings), limits=limits)
    said = (await gateway.run("say(str(tool('delegate', skill='work', input='pass')))"))["output"]["text"]
    assert (said.startswith("RATE_LIMITED"), named in said, len(agent.prompts())) == (True, True, 1)


async def test_a_callers_streams_do_not_keep_it_from_answering_or_cancelling(launch, agent):
    gateway = await launch(agent.settings(), limits={"requests_per_caller": 3})
    task = await gateway.submit("ask(); cancelled.wait()")
    question, path = await gateway.question(), f"/v1/sessions/{task['session']}/events"

    async def watch():
        streams.append(stream := await raw_http.begin(gateway, "GET", path, "alice", Accept="text/event-stream"))
        return await raw_http.status_of(stream[0])

    streams = []
    assert [await watch() for _ in range(4)] == [200, 200, 200, 429]
    assert (await gateway.answer(question, who="alice", decision="allow"))["state"] == "answered"
    assert (await gateway.ldp().send("TASK_CANCEL", task_id=task["id"]))["error"]["code"] == "CANCELLED"

    async def has_room():
        return await watch() == 200

    raw_http.hang_up(streams)
    await until(has_room, secs=10)  # sooner than a heartbeat would show that they have gone
    raw_http.hang_up(streams)


async def test_a_task_whose_client_hangs_up_still_runs(host, tmp_path):
    body = json.dumps(
        {"id": "kept", "skill": "work", "input": f"wait_for({str(tmp_path / 'go')!r}); say('a')"}
    ).encode()
    client = await raw_http.begin(host, "POST", "/v1/tasks", "alice", len(body), body, Prefer="wait=60")
    await until(lambda: host.logged("delegate_up"))
    raw_http.hang_up([client])
    (tmp_path / "go").touch()
    assert (await host.get("/v1/tasks/kept", wait=60))["state"] == "completed"


@pytest.mark.parametrize("line", ["a log line", "", '{"jsonrpc": damaged'])
async def test_whatever_an_agent_writes_counts_against_its_limit(launch, agent, line):
    gateway = await launch(agent.settings(), limits={"output_bytes": 10_000})
    task = await gateway.run(f"write({line.encode()!r} .join([b'\\n'] * 20_000)); cancelled.wait()")
    assert task["error"]["code"] == "TOO_LARGE"
    assert len(json.dumps(await gateway.events(task["session"]))) < 2000


async def test_an_idle_agent_that_floods_its_output_is_stopped(launch, agent, tmp_path):
    gateway = await launch(agent.settings(), limits={"output_bytes": 1_000_000})
    flood = f"wait_for({str(tmp_path / 'go')!r})\nwhile True: write(b'a log line\\n' * 100)"
    task = await gateway.run(f"say('a'); end(); {flood}")
    (tmp_path / "go").touch()
    await until(lambda: not agent.living())
    assert (await gateway.run("say('again')", session=task["session"]))["state"] == "completed"


async def test_a_task_is_counted_once_against_the_rate(launch, delegate):
    gateway = await launch(delegate.settings(), callers={"alice": CALLERS["alice"] | {"rate_per_sec": 0.01}})
    session = (await gateway.post("/v1/sessions", {}))["id"]
    await gateway.call("PATCH", f"/v1/sessions/{session}", {"title": "renamed"})
    assert (await gateway.run(1, session=session))["state"] == "completed"
    (await gateway.submit(2, session=session)).refused(429, "RATE_LIMITED")


async def test_a_task_does_not_move_back_to_a_delegate_that_refused_it(launch, delegate, spare):
    may_end = asyncio.Event()

    async def hold(message):
        await may_end.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"], spare.on["TASK_SUBMIT"] = lambda message: failed(message, "PAYLOAD_MODE_FAILED"), hold
    gateway = await launch(delegates={"a": delegate.settings(), "b": spare.settings(max_concurrent=1)})
    await gateway.reaches(await gateway.submit("first", delegate="b"), "running")
    await gateway.waits(task := await gateway.submit("second"), "slot")
    may_end.set()
    assert [attempt["delegate"] for attempt in (await gateway.ended(task))["attempts"]] == ["a", "b"]
