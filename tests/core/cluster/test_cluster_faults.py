"""Nodes that die or pause, and a database that goes away."""

import asyncio
import random
import signal
from collections import Counter
from contextlib import suppress
from itertools import count

import aiohttp
import psutil
import pytest

from gateway.store.engine.postgres import connection
from tests.core.access.test_budgets import contract
from tests.support.delegate import result, update
from tests.support.gateway import free_port, run_command
from tests.support.waiting import alive, until

pytestmark = pytest.mark.slow

BRIEFLY_KEPT = {"detached_secs": 1}


async def state_of(node, name):
    return {one["name"]: one["state"] for one in (await node.get("/v1/nodes", who="root")).get("items", ())}.get(name)


async def is_ready(node):
    return (await node.get("/readyz")).status == 200


async def test_a_dead_nodes_work_is_settled_by_another(join, agent, delegate):
    delegate.card["capabilities"], delegate.on["TASK_SUBMIT"] = [{"name": "far"}], update
    delegates = {"coder": agent.settings(), "far": delegate.settings()}
    doomed = await join("doomed", delegates=delegates, limits=BRIEFLY_KEPT)
    session = (await doomed.run("say('remember this')"))["session"]
    asking = await doomed.submit("ask()", session=session)
    queued = await doomed.submit("say(context)", session=session)
    acknowledged, question = await doomed.submit(1, "far"), await doomed.question()
    await until(lambda: delegate.got("TASK_UPDATE"))
    heir = await join("heir", delegates=delegates)
    await doomed.stop(signal.SIGKILL)
    delegate.on["TASK_UPDATE"] = lambda message: result(message, "picked up")

    assert (await heir.ended(asking))["error"]["code"] == "INTERRUPTED"
    assert (await heir.get(f"/v1/questions/{question['id']}"))["state"] == "withdrawn"
    queued = await heir.ended(queued)
    assert ("remember this" in queued["output"]["text"], "rebuilt" in queued["warnings"][0]) == (True, True)
    assert ((await heir.ended(acknowledged))["output"], len(delegate.got("TASK_SUBMIT"))) == ("picked up", 1)
    assert (await state_of(heir, "doomed"), len(agent.prompts())) == ("away", 3)


async def test_work_in_a_dead_nodes_workspace_says_so_and_waits(join, agent, repo):
    options = {"projects": repo.as_project, "limits": BRIEFLY_KEPT}
    owner, other = await asyncio.gather(*(join(name, agent.settings(), **options) for name in "ab"))
    session = (await owner.post("/v1/sessions", {"project": "app"}))["id"]
    await other.reaches(running := await other.submit("cancelled.wait()", session=session), "running")
    first, dropped, last = [await other.submit(f"say('{n}')", session=session) for n in range(3)]
    await owner.stop(signal.SIGKILL)

    async def warnings():
        return (await other.get(f"/v1/tasks/{last['id']}"))["warnings"]

    assert (await other.ended(running))["error"]["code"] == "INTERRUPTED"
    assert await until(warnings) == ["it waits for its workspace, whose node is away: a"]
    assert "node a" in (await other.get(f"/v1/sessions/{session}/diff")).refused(503, "NODE_AWAY")
    assert "is away" in (await other.session(last))["workspace"]["problem"]
    (await other.post(f"/v1/sessions/{session}/close")).refused(503, "NODE_AWAY")
    assert (await other.post(f"/v1/tasks/{dropped['id']}/cancel"))["state"] == "cancelled"
    await owner.start()
    assert [(await other.ended(task))["attempts"][-1]["node"] for task in (first, last)] == ["a", "a"]
    assert agent.prompts()[1:] == ["say('0')", "say('2')"]
    await owner.stop()
    closed = await other.post(f"/v1/sessions/{session}/close", {"force": True})
    assert (closed["state"], repo.of(closed).path.exists()) == ("closed", True)


async def test_a_queued_task_goes_to_another_delegate_when_its_own_has_no_node(join, agent, delegate):
    doomed = await join("doomed", delegates={"coder": agent.settings(max_concurrent=1)})
    await doomed.reaches(await doomed.submit("cancelled.wait()"), "running")
    free = await doomed.submit("free")
    heir = await join("heir", delegate.settings())
    named = await heir.submit("named", delegate="coder", contract=contract(within=4))
    await doomed.stop()
    assert (await heir.ended(named))["error"]["code"] == "DEADLINE_EXCEEDED"
    free = await heir.ended(free)
    assert (free["output"], free["attempts"][0]["error"]["code"]) == ({"echo": "free"}, "NODE_AWAY")


async def test_a_pause_costs_a_node_its_tasks_only_if_it_outlasts_the_lease(join, agent, tmp_path):
    paused = await join("paused", agent.settings(), limits={"lease_secs": 4, **BRIEFLY_KEPT})
    task = await paused.submit(f"say('early'); wait_for({str(tmp_path / 'go')!r}); say('late')")
    await until(lambda: paused.said(task["session"], "early"))
    other = await join("other", agent.settings())
    paused.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(1)  # well within its lease
    paused.process.send_signal(signal.SIGCONT)
    assert (await other.get(f"/v1/tasks/{task['id']}", wait=3))["state"] == "running"
    paused.process.send_signal(signal.SIGSTOP)
    try:
        settled = await other.ended(task)
        log = await other.events(task["session"])
        (tmp_path / "go").touch()
    finally:
        paused.process.send_signal(signal.SIGCONT)
    await until(lambda: paused.logged("rejoined") and not alive(agent.pids()[0]))
    await until(lambda: is_ready(paused))
    assert (settled["error"]["code"], await paused.ended(task)) == ("INTERRUPTED", settled)
    assert await paused.events(task["session"]) == log
    assert (await paused.run("say('again')", session=task["session"]))["state"] == "completed"


async def test_without_the_database_nothing_is_accepted_and_results_in_hand_are_kept(join, postgres, delegate):
    nodes, answer = await asyncio.gather(*(join(name, delegate.settings()) for name in "ab")), asyncio.Event()

    async def when_told(message):
        await answer.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = when_told
    in_hand = [await node.submit(1) for node in nodes]
    await until(lambda: len(delegate.got("TASK_SUBMIT")) == 2)
    postgres.stop()
    try:
        answer.set()
        for node in nodes:
            (await node.submit(2)).refused(503, "UNAVAILABLE")
            (await node.get("/readyz")).refused(503, "UNAVAILABLE")
        await asyncio.sleep(3)  # the outage is longer than a lease
    finally:
        await asyncio.to_thread(postgres.start)
    for node, task in zip(nodes, in_hand, strict=True):
        await until(lambda: is_ready(node))  # noqa: B023
        assert ((await node.ended(task))["state"], (await node.run(3))["state"]) == ("completed", "completed")
    assert len(delegate.got("TASK_SUBMIT")) == 4


async def test_three_nodes_under_load_lose_and_double_nothing(join, postgres, delegate, agent):
    delegate.card["capabilities"] = [{"name": "relay"}]
    delegates = {"far": delegate.settings(), "coder": agent.settings()}
    nodes = await asyncio.gather(*(join(name, delegates=delegates) for name in "abc"))
    sessions = [(await nodes[0].post("/v1/sessions"))["id"] for _ in range(6)]
    dice, numbers, acknowledged, enough = random.Random(8), count(), {}, asyncio.Event()

    async def client(session, skill):
        """Behind a balancer that knows nothing: it asks any node, and asks again under the same id."""
        while not enough.is_set():
            id = f"t{next(numbers)}"
            while id not in acknowledged:
                with suppress(aiohttp.ClientError, TimeoutError):
                    asking = dice.choice(nodes).submit(f"say('{id}')", skill, wait=1, id=id, session=session)
                    reply = await asyncio.wait_for(asking, 1.5)
                    assert reply.status in (200, 503), reply
                    acknowledged.update({id: reply} if reply.status == 200 else {})
                await asyncio.sleep(0.01)

    async def progress():
        goal = len(acknowledged) + 40
        await until(lambda: len(acknowledged) > goal or any(one.done() for one in clients))

    async def is_away(name):
        return await state_of(nodes[2], name) == "away"

    work = [(session, "work") for session in sessions[:2]] + [(session, "relay") for session in sessions[2:] * 2]
    clients = [asyncio.create_task(client(*job)) for job in work]
    await progress()
    await nodes[0].stop(signal.SIGKILL)
    await until(lambda: is_away("a"))
    await nodes[0].start()
    await progress()
    nodes[1].process.send_signal(signal.SIGSTOP)
    try:
        await until(lambda: any(one["node"] == "b" for node in nodes for one in node.logged("node_lost")))
    finally:
        nodes[1].process.send_signal(signal.SIGCONT)
    await progress()
    postgres.stop()
    await asyncio.to_thread(postgres.start)
    await progress()
    enough.set()
    await asyncio.gather(*clients)

    for node in nodes:
        await until(lambda: is_ready(node))  # noqa: B023
    outcomes = [await nodes[2].ended(task) for task in acknowledged.values()]
    runs = Counter([*agent.prompts(), *(message["body"]["input"] for message in delegate.got("TASK_SUBMIT"))])
    assert max(runs.values()) == 1
    assert {task["state"] for task in outcomes if task["skill"] == "work"} == {"completed"}
    for task in outcomes:
        assert runs[task["input"]] == 1 if task["state"] == "completed" else task["error"]["code"] == "INTERRUPTED"
    logs = [event for session in sessions for event in await nodes[2].events(session, "task_ended")]  # gapless
    assert sorted(event["task"] for event in logs) == sorted(acknowledged)
    print(Counter(task["state"] for task in outcomes))  # for the manual, with `-s`


async def test_a_busy_heir_still_settles_a_dead_nodes_task(join, agent):
    doomed, heir = await asyncio.gather(
        *(join(name, agent.settings(max_concurrent=1, context="task"), limits={"detached_secs": 0}) for name in "ab")
    )
    orphan, own = [await node.submit("cancelled.wait()") for node in (doomed, heir)]
    await until(lambda: len(agent.prompts()) == 2)
    await doomed.stop(signal.SIGKILL)
    assert (await heir.ended(orphan))["error"]["code"] == "INTERRUPTED"
    assert (await heir.get(f"/v1/tasks/{own['id']}"))["state"] == "running"


async def test_a_draining_node_lets_its_idle_conversations_go(join, agent):
    draining = await join("a", agent.settings(), limits={"drain_secs": 600})
    session = (await draining.run("say('one')"))["session"]
    await draining.reaches(await draining.submit("cancelled.wait()"), "running")
    other = await join("b", agent.settings())
    draining.process.terminate()
    await until(lambda: draining.logged("draining"))
    assert (await other.run("say('two')", session=session))["attempts"][0]["node"] == "b"
    assert await state_of(other, "a") == "draining"


async def test_a_writer_that_stalls_after_preparing_a_statement_loses_its_locks(join, database_url, delegate):
    node = await join("a", delegate.settings())
    session = (await node.post("/v1/sessions"))["id"]
    stalled = await connection.connect(database_url, connection.WRITER, 1)
    await stalled.execute("BEGIN")
    await connection.PostgresSql(stalled).lock(session)
    await stalled.prepare("SELECT 1")
    assert ((await node.run(1, session=session))["state"], stalled.is_closed()) == ("completed", True)


async def test_a_frozen_database_hangs_no_request_and_a_start_without_one_may_be_tried_again(join, postgres, delegate):
    node = await join("a", delegate.settings())
    task, server = await node.run(1), psutil.Process(postgres.process.pid)
    server.suspend()
    frozen = [server, *server.children()]
    try:
        for process in frozen:
            process.suspend()
        (await node.get(f"/v1/tasks/{task['id']}")).refused(503, "UNAVAILABLE")
        await until(lambda: node.logged("store_failing"))
    finally:
        for process in frozen:
            process.resume()
    await until(lambda: is_ready(node))
    await node.stop()
    node.config["gateway"]["database"] = f"postgresql://test@127.0.0.1:{free_port()}/none"
    node.write_config()
    assert (await run_command("serve", "--config", node.config_path, home=node.folder))[0] == 1
