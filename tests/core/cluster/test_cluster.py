"""Several gateways on one PostgreSQL, acting as one."""

import asyncio
import json
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.cli.test_cli import against
from tests.core.access.test_budgets import alice_with
from tests.support.delegate import result
from tests.support.gateway import GatewayProcess, run_command
from tests.support.postgres import FaultyWire
from tests.support.waiting import alive, until


@pytest.fixture
async def pair(join, delegate):
    return await asyncio.gather(join("a", delegate.settings()), join("b", delegate.settings()))


@pytest.fixture
async def front_and_back(join, agent, delegate, repo):
    """Only `back` has the agent and the project."""
    delegate.card["capabilities"] = [{"name": "other"}]
    back = await join("back", delegates={"coder": agent.settings()}, projects=repo.as_project)
    return await join("front", delegate.settings()), back


async def test_nodes_that_start_together_have_one_identity_and_run_a_repeated_task_once(pair, delegate):
    cards = [await node.get("/ldp/identity") for node in pair]
    assert cards[0]["delegate_id"] == cards[1]["delegate_id"]
    twins = await asyncio.gather(*(node.run(n, id=f"t{n}") for n in range(20) for node in pair))
    assert [task["output"] for task in twins] == [{"echo": n} for n in range(20) for _ in pair]
    assert sorted(message["body"]["input"] for message in delegate.got("TASK_SUBMIT")) == list(range(20))
    assert len((await pair[0].get("/v1/sessions"))["items"]) == 20
    status, out, _ = await run_command("nodes", "--json", **against(pair[1], "root"))
    assert (status, [node["name"] + node["state"] for node in json.loads(out)["items"]]) == (0, ["aup", "bup"])


async def test_a_message_is_taken_once_whichever_node_gets_it(pair, delegate):
    here, there = await pair[0].ldp().open(), pair[1].ldp()
    there.session = here.session
    submit = here.envelope("TASK_SUBMIT", {"nonce": "once"}, task_id="t", skill="work", input=1)
    assert await here.post(submit) == await there.post(submit)
    (await there.submit(2, nonce="once")).refused(409, "REPLAYED")
    for message in (
        here.envelope("SESSION_PROPOSE", config={}),
        here.envelope("TASK_UPDATE", task_id="t"),
        here.envelope("TASK_SUBMIT", task_id="u", skill="unknown", input=1),
    ):
        await here.post(message)
        (await there.post(message)).refused(409, "REPLAYED")
    assert len(delegate.got("TASK_SUBMIT")) == 1


async def test_a_node_without_the_agent_or_the_project_serves_every_request(front_and_back, agent, repo):
    front, _ = front_and_back
    assert {skill["name"] for skill in (await front.get("/ldp/identity"))["capabilities"]} == {"work", "other"}
    session = await front.post("/v1/sessions", {"project": "app", "preset": "proposal"})
    path = f"/v1/sessions/{session['id']}"
    assert session["workspace"]["node"] == "back"
    task = await front.submit("ask(); open('big.bin', 'wb').write(bytes(range(256)) * 9000)", session=session["id"])
    await front.answer(await front.question(), decision="allow")
    task = await front.ended(task)
    assert (task["output"]["text"], task["attempts"][0]["node"]) == ("allow_once", "back")
    stuck = await front.submit("say('on'); cancelled.wait()", session=session["id"])
    await until(lambda: front.said(session["id"], "onceon"))
    assert (await front.post(f"/v1/tasks/{stuck['id']}/cancel"))["state"] == "cancelled"
    (await front.submit(1, "other", session=session["id"])).refused(422, "NO_DELEGATE")

    assert (await front.get(path))["workspace"]["files"] == ["big.bin"]
    assert (await front.get(f"{path}/artifacts"))["items"][0]["name"] == "big.bin"
    assert (await front.get(f"{path}/artifacts/big.bin"))["bytes"] == bytes(range(256)) * 9000
    assert (await front.get(f"{path}/changes"))["outside_files"] == ["big.bin"]
    (await front.get(f"{path}/diff", who="bob")).refused(404, "SESSION_NOT_FOUND")
    assert (await front.post(f"{path}/close"))["files"] == ["big.bin"]
    fork = await front.post(f"{path}/fork")
    assert (await front.post(f"/v1/sessions/{fork['id']}/close", {"force": True}))["workspace"] is None
    revision = (await front.get(f"{path}/diff"))["revision"]
    merged = await front.post(f"{path}/merge", {"commit": "Add it", "revision": revision})
    assert (merged["merged_commit"], alive(agent.pids()[0])) == (repo.git("rev-parse", "main"), False)
    assert (await front.post(f"{path}/resume"))["workspace"]["node"] == "back"


async def test_a_conversation_keeps_its_order_and_its_agent_whichever_node_is_asked(join, agent):
    nodes = await asyncio.gather(join("a", agent.settings()), join("b", agent.settings()))
    session = (await nodes[0].post("/v1/sessions"))["id"]
    turns = [await nodes[n % 2].submit(f"say('{n}')", session=session) for n in range(12)]
    home = (await nodes[1].ended(turns[-1]))["attempts"][0]["node"]
    assert (agent.prompts(), len(agent.pids())) == ([f"say('{n}')" for n in range(12)], 1)
    running = await nodes[0].submit("cancelled.wait()", session=session)
    await nodes[0].reaches(running, "running")
    closed = await nodes[home == "a"].post(f"/v1/sessions/{session}/close")
    assert (closed["activity"], alive(agent.pids()[0])) == ("asleep", False)
    assert (await nodes[0].ended(running))["state"] == "cancelled"


async def test_a_budget_and_routing_evidence_are_shared(join, delegate):
    callers = alice_with(budget={"max_cost_usd": 3})
    nodes = await asyncio.gather(*(join(name, delegate.settings(), callers=callers) for name in "ab"))
    delegate.on["TASK_SUBMIT"] = lambda message: result(message, cost_usd=1)
    await asyncio.gather(*(node.submit(n, wait=30) for n in range(5) for node in nodes))
    assert len(delegate.got("TASK_SUBMIT")) == 3

    async def both_know():
        spent = [(await node.get("/v1/budgets"))["items"][0]["spent"]["cost_usd"] for node in nodes]
        return spent == [(await node.delegate())["standing"]["work"]["tasks"] for node in nodes] == [3, 3]

    await until(both_know)
    (await nodes[1].submit(1)).refused(429, "BUDGET_EXCEEDED")


async def test_queue_limits_count_tasks_on_every_node(join, agent):
    limits = {"queued_per_session": 2, "tasks_per_caller": 4}
    here, there = await asyncio.gather(*(join(name, agent.settings(), limits=limits) for name in "ab"))
    await here.reaches(first := await here.submit("cancelled.wait()"), "running")
    assert [(await node.submit("", session=first["session"])).status for node in (here, there, here)] == [200, 200, 429]
    assert [(await there.submit("cancelled.wait()")).status for _ in range(2)] == [200, 429]


async def test_lost_notifications_only_delay(join, postgres, database_url, agent, delegate, repo):
    async with FaultyWire(postgres.port) as wire:
        wire.loses_notifications = True
        url = wire.in_place_of(database_url)
        back = await join("back", delegates={"coder": agent.settings()}, projects=repo.as_project, url=url)
        front = await join("front", delegate.settings(), url=url)
        session = await front.post("/v1/sessions", {"project": "app"})
        waiting = asyncio.create_task(front.run("ask()", session=session["id"]))
        await front.answer(await front.question(), decision="allow")
        assert (await asyncio.wait_for(waiting, 30))["output"]["text"] == "allow_once"
        await asyncio.gather(front.stop(), back.stop())


@pytest.mark.parametrize("cut", ["before", "after"])
async def test_a_commit_whose_answer_is_lost_is_neither_dropped_nor_repeated(
    join, postgres, database_url, delegate, cut
):
    async with FaultyWire(postgres.port) as wire:
        node = await join("a", delegate.settings(), url=wire.in_place_of(database_url))
        await node.run("warm")
        wire.cut = cut
        task = await node.run("once")
        assert (task["state"], wire.cut, len(delegate.got("TASK_SUBMIT"))) == ("completed", None, 2)
        assert len(await node.events(task["session"], "task_accepted")) == 1
        await node.stop()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"node": "a"}, "already named a"),
        ({"id": "ldp:delegate:other"}, "the same id"),
        ({"database": "postgresql://test:hush@127.0.0.1:x/y"}, "URL cannot be read"),
        ({"database": "{url}_missing"}, "does not exist"),
    ],
)
@pytest.mark.slow
async def test_a_node_that_cannot_join_says_why_in_one_line(join, database_url, delegate, tmp_path, settings, words):
    first = await join("a", delegate.settings())
    settings = {key: value.format(url=database_url) for key, value in settings.items()}
    other = GatewayProcess(
        tmp_path, {"d": delegate.settings()}, gateway={"database": database_url, "node": "b"} | settings
    )
    other.write_config()
    status, _, err = await run_command("serve", "--config", other.config_path, home=tmp_path)
    await other.http.close()
    assert (status, words in err.splitlines()[-1], "hush" in err, "Traceback" in err) == (2, True, False, False), err
    assert (await first.run(1))["state"] == "completed"


async def test_awkward_text_and_numbers_come_back_as_from_sqlite(join, launch, delegate):
    payload = rb'["\u0000", "\ud800", 1e400, 123456789012345678901234567890]'
    delegate.on["TASK_SUBMIT"] = lambda message: result(message, "a\0b", model_version="m\0\ud800", tokens_used=2**80)
    answers = []
    for node in await asyncio.gather(join("a", delegate.settings()), launch(delegate.settings())):
        session = await node.post("/v1/sessions", {"id": "s", "title": "t\0\ud800", "labels": ["\0"]})
        await node.post(
            "/v1/tasks", data=b'{"skill": "work", "id": "t", "session": "s", "input": %s}' % payload, wait=30
        )
        task, ledger = await node.get("/v1/tasks/t"), await node.get("/v1/usage")
        missing = [(await node.get(f"/v1/{path}")).status for path in ("tasks/%00", "sessions?project=%00")]
        answers.append([session.get("title"), session.get("labels"), task["input"], task["output"], ledger, missing])
    assert answers[0] == answers[1]
    assert answers[0][2][0::3] == ["\0", 123456789012345678901234567890]


@pytest.mark.slow
async def test_a_sqlite_store_moves_in_whole_and_comes_out_again_as_a_backup(postgres, database_url, studio, agent):
    async def command(*words):
        return await run_command(*words, "--json", "--config", studio.config_path, home=studio.folder)

    session = await studio.post("/v1/sessions", {"project": "app"})
    done = await studio.run("open('new.txt', 'w').write('n'); cost(1); say('\\0')", session=session["id"])
    go = studio.folder / "go"
    running = await studio.submit(f"say('early '); wait_for({str(go)!r}); say('late')", session=session["id"])
    await until(lambda: studio.said(session["id"], "early"))
    queued = await studio.submit("say('later')", session=session["id"])
    studio.config["gateway"] |= {"database": database_url, "node": "a"}
    studio.write_config()
    assert "move-store" in (await command("check"))[1]
    assert "another ldp-gateway is using" in (await command("move-store"))[2]
    log = await studio.events(session["id"])
    await studio.stop(signal.SIGKILL)
    assert "move-store" in (await run_command("serve", "--config", studio.config_path, home=studio.folder))[2]
    status, out, err = await command("move-store")
    assert (status, json.loads(out)["rows"]["tasks"], (studio.folder / "state/gateway.db").exists()) == (0, 3, False), (
        err
    )

    await studio.start()
    go.touch()
    assert (await studio.ended(running))["output"]["text"] == "early late"
    assert (await studio.ended(done), (await studio.ended(queued))["output"]["text"]) == (done, "later")
    assert (await studio.events(session["id"]))[: len(log)] == log
    assert (await studio.session(session))["workspace"] == session["workspace"] | {
        "node": "a",
        "dirty": True,
        "files": ["new.txt"],
    }
    assert ((await studio.run("say('new')"))["state"], len(agent.prompts())) == ("completed", 4)
    backup = studio.folder / "copy.db"
    assert (await command("check"))[0] == (await command("backup", backup))[0] == 0
    with closing(sqlite3.connect(backup)) as copy:
        assert copy.execute("SELECT count(*) FROM tasks").fetchone() == (4,)
    await studio.stop()
    assert "already holds a store" in (await command("restore", backup))[2]
    studio.config["gateway"]["database"] = postgres.new_database()
    studio.write_config()
    assert (await command("restore", backup))[0] == 0
    assert await (await studio.start()).ended(done) == done
