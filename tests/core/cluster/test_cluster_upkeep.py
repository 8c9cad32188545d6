"""Removing a node, comparing callers, and the chores that three nodes share."""

import asyncio
import json
import signal
import time
from collections import Counter

import asyncpg

from tests.core.cluster.test_cluster_faults import state_of
from tests.support.gateway import CALLERS, run_command
from tests.support.waiting import until


def nodes_command(node, *words):
    return run_command("nodes", *words, "--url", node.url, "--token", "root-token", home=node.folder)


async def test_removing_a_node_settles_what_it_held(join, agent, repo):
    gone, other = await asyncio.gather(*(join(name, agent.settings(), projects=repo.as_project) for name in "ab"))
    session = await gone.post("/v1/sessions", {"project": "app"})
    await gone.reaches(running := await gone.submit("cancelled.wait()", session=session["id"]), "running")
    queued = [await other.submit("say('a')", session=session["id"]) for _ in range(20)]
    (await other.post("/v1/nodes/a/remove", who="root")).refused(409, "NODE_ALIVE")
    (await other.post("/v1/nodes/a/remove")).refused(403, "FORBIDDEN")
    (await other.post("/v1/nodes/c/remove", who="root")).refused(404, "NOT_FOUND")
    await gone.stop(signal.SIGKILL)

    async def is_away():
        return await state_of(other, "a") == "away"

    await until(is_away)
    status, said, _ = await nodes_command(other, "remove", "a")
    assert (status, said.split("\n")[0]) == (0, "removed a; sessions closed: 1, tasks stopped: 21")
    assert f"{session['id']}: {session['workspace']['path']}" in said
    assert {(await other.ended(task))["error"]["code"] for task in queued} == {"NODE_AWAY"}
    assert (await other.ended(running))["state"] == "failed"
    closed = await other.session(session)
    assert (closed["state"], closed["kept_folder"]) == ("closed", session["workspace"]["path"])
    assert (await state_of(other, "a"), len(agent.prompts())) == (None, 1)
    assert (await other.post(f"/v1/sessions/{session['id']}/resume"))["workspace"]["node"] == "b"


async def test_claims_pass_over_the_tasks_of_an_absent_node(join, agent, repo, database_url):
    away, other = await asyncio.gather(*(join(name, agent.settings(), projects=repo.as_project) for name in "ab"))
    session = (await away.post("/v1/sessions", {"project": "app"}))["id"]
    await away.stop()
    waiting = [await other.submit(f"say('{n}')", session=session) for n in range(30)]
    store = await asyncpg.connect(database_url)

    async def are_parked():
        return await store.fetchval("SELECT count(*) FROM tasks WHERE parked IS NOT NULL") == 30

    await until(are_parked)
    await store.close()
    assert (await other.get(f"/v1/tasks/{waiting[-1]['id']}"))["waiting_for"] == "node"
    await away.start()
    assert (await other.ended(waiting[-1]))["state"] == "completed"
    assert agent.prompts() == [f"say('{n}')" for n in range(30)]


async def test_nodes_whose_callers_differ_say_so_and_a_sign_out_holds_on_all(join, delegate):
    unlike = CALLERS | {"bob": CALLERS["bob"] | {"token": "another"}, "eve": {"token": "eve-token"}}
    one, other = await join("a", delegate.settings()), await join("b", delegate.settings(), callers=unlike)
    for node, name in ((one, "b"), (other, "a")):
        [warning] = await until(lambda node=node: node.logged("callers_differ"))
        assert (warning["node"], warning["callers"]) == (name, ["bob", "eve"])
    assert "differ on node b: bob, eve" in (await nodes_command(one))[2]
    other.config["callers"] = CALLERS
    await other.reload()
    assert "differ" not in (await nodes_command(one))[2]

    used = {"Authorization": f"Bearer {(await one.post('/v1/sign-in'))['token']}"}
    await one.post("/v1/sign-out", headers=used)
    (await other.get("/v1/whoami", headers=used)).refused(401, "UNAUTHENTICATED")


async def test_three_nodes_deliver_each_notice_once_and_share_retention(join, delegate, listener):
    hooks = {"chat": {"url": listener.url, "secret": "s"}}
    nodes = await asyncio.gather(*(join(name, delegate.settings(), webhooks=hooks) for name in "abc"))
    tasks = await asyncio.gather(*(nodes[n % 3].run(n) for n in range(90)))
    await until(lambda: len(listener.got) >= 90)
    for task in tasks[1:]:
        await nodes[0].post(f"/v1/sessions/{task['session']}/close")
    await nodes[0].call("PATCH", f"/v1/sessions/{tasks[0]['session']}", {"title": "still open"})
    for node in nodes:
        node.config["limits"]["retention_days"] = 0.5 / 86_400
    await asyncio.gather(*(node.reload() for node in nodes))

    def removed():
        return sum(entry["count"] for node in nodes for entry in node.logged("sessions_removed"))

    await until(lambda: removed() >= 89)
    assert (removed(), [one["title"] for one in (await nodes[2].get("/v1/sessions"))["items"]]) == (89, ["still open"])
    told = Counter(json.loads(body)["data"]["task"] for _, body in listener.got)
    assert told == Counter(task["id"] for task in tasks)

    listener.status, listener.got = 500, []
    task = await nodes[0].run("late")
    await until(lambda: listener.got)
    await nodes[0].stop(signal.SIGKILL)
    listener.status, listener.got = 200, []
    assert json.loads((await until(lambda: listener.got))[0][1])["data"]["task"] == task["id"]


async def test_locked_tables_cost_one_deadline_and_hold_up_no_cancel(join, agent, database_url):
    node, store = await join("a", agent.settings(), limits={"lease_secs": 60}), await asyncpg.connect(database_url)
    task = await node.submit("cancelled.wait()")
    await until(agent.prompts)
    async with store.transaction():
        await store.execute("LOCK TABLE tasks, events, marks IN ACCESS EXCLUSIVE MODE")
        began, submits = time.monotonic(), asyncio.gather(*(node.submit("pass") for _ in range(40)))
        cancel = asyncio.create_task(node.ldp().send("TASK_CANCEL", task_id=task["id"]))
        await until(lambda: agent.got("session/cancel"))
        assert not cancel.done()
        assert ({reply.status for reply in await submits}, (await cancel).status) == ({503}, 503)
        assert time.monotonic() - began < 9.4  # two deadlines in a row would take that
    await store.close()
    assert (await node.ended(task))["state"] == "cancelled"
