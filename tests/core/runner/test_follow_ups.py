"""A task with `after` runs only once that task has completed."""

import asyncio
import signal
import sqlite3
from contextlib import closing

import pytest

from gateway.client import Client
from tests.support.delegate import failed
from tests.support.gateway import run_command
from tests.support.waiting import until


def gated(tmp_path, then="say('first')"):
    return f"wait_for({str(tmp_path / 'go')!r}); {then}"


def assert_unrun(task, *words):
    assert (task["state"], task["error"]["code"], task["attempts"]) == ("failed", "PREREQUISITE_FAILED", [])
    assert [word for word in words if word not in task["error"]["message"]] == []


async def test_follow_ups_keep_their_place_in_a_conversation(host, agent, tmp_path):
    first = await host.submit(gated(tmp_path))
    second = await host.submit("say('2')", session=first["session"], after=first["id"])
    third = await host.submit("say('3')", session=first["session"])
    assert (second["state"], second["after"]) == ("queued", first["id"])
    (tmp_path / "go").touch()
    assert (await host.ended(third))["state"] == "completed"
    assert agent.prompts() == [first["input"], "say('2')", "say('3')"]


async def test_a_chain_fails_unrun_and_the_delegate_is_not_blamed(host, agent, tmp_path):
    first = await host.submit(gated(tmp_path, "cancelled.wait()"), id="first")
    await host.submit("say('2')", id="second", session=first["session"], after="first")
    third = await host.submit("say('3')", after="second")
    (tmp_path / "go").touch()
    await until(agent.prompts)
    before = await host.delegate()
    await host.post("/v1/tasks/first/cancel")
    assert_unrun(await host.ended(third), "second", "failed with PREREQUISITE_FAILED")
    assert_unrun(await host.get("/v1/tasks/second"), "first", "was cancelled")
    after = await host.delegate()
    assert (after["standing"], after["health"], len(agent.prompts())) == (before["standing"], "healthy", 1)


async def test_what_after_may_name_through_each_door(relay, delegate):
    await relay.run("one", id="done")
    await relay.run("theirs", id="bobs", who="bob")
    assert "after" in (await relay.submit("x", after="bobs")).refused(404, "TASK_NOT_FOUND")
    (await relay.submit("x", after="done", who="root")).refused(404, "TASK_NOT_FOUND")
    assert "itself" in (await relay.submit("x", id="me", after="me")).refused(400, "INVALID_MESSAGE")
    for bad in ("", 7, "a\x00b"):
        (await relay.submit("x", after=bad)).refused(400, "INVALID_MESSAGE")
    assert len((await relay.get("/v1/sessions"))["items"]) == 1

    async with Client(relay.url, "alice-token") as client:
        for _ in range(2):
            task = await client.submit("work", "two", id="next", after="done", wait=60)
            assert (task.state, task.after) == ("completed", "done")
    for other in (None, "bobs", "next"):
        (await relay.submit("two", id="next", after=other)).refused(409, "TASK_ID_CONFLICT")

    delegate.on["TASK_SUBMIT"] = lambda message: failed(message, "BROKEN")
    await relay.run("three", id="broken")
    caller = await relay.ldp().open()
    order = {"task_id": "ldp", "skill": "work", "input": "x"}
    (await caller.send("TASK_SUBMIT", **order, gateway={"version": 1, "after": 7})).refused(400, "INVALID_MESSAGE")
    answer = await caller.send("TASK_SUBMIT", **order, gateway={"version": 1, "after": "broken"})
    assert answer["error"]["code"] == "PREREQUISITE_FAILED"
    place = {"home": relay.folder, "LDP_GATEWAY_URL": relay.url, "LDP_GATEWAY_TOKEN": "alice-token"}
    status, _, said = await run_command("send", "work", "x", "--after", "broken", **place)
    assert (status, "task broken, which it was to follow, failed with BROKEN" in said) == (1, True)
    assert len(delegate.got("TASK_SUBMIT")) == 4


async def test_one_that_waits_holds_nothing_and_can_be_cancelled_or_time_out(launch, agent, tmp_path):
    delegates = {"slow": agent.settings(skills=["slow"]), "worker": agent.settings(max_concurrent=1)}
    gateway = await launch(delegates=delegates)
    first = await gateway.submit(gated(tmp_path), "slow")
    waiting = await gateway.submit("say('never')", after=first["id"])
    assert (await gateway.run("say('passes')", session=waiting["session"]))["state"] == "completed"
    assert (await gateway.post(f"/v1/tasks/{waiting['id']}/cancel"))["state"] == "cancelled"
    await until(lambda: first["input"] in agent.prompts())
    gateway.config["limits"]["queue_secs"] = 0.2
    await gateway.reload()
    assert "queue_secs" in (await gateway.run("say('never')", after=first["id"]))["error"]["message"]
    assert "say('never')" not in agent.prompts()


async def test_one_that_was_passed_is_told_to_the_conversation_once(launch, agent, tmp_path):
    gateway = await launch(agent.settings())
    first = await gateway.submit(gated(tmp_path))
    waiting = await gateway.submit("say('late' + context)", after=first["id"])
    await gateway.run("say('passes')", session=waiting["session"])
    (tmp_path / "go").touch()
    assert (await gateway.ended(waiting))["output"]["text"] == "late"
    assert (await gateway.run("say('next' + context)", session=waiting["session"]))["output"]["text"] == "next"


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_prerequisite_may_move_into_the_lane_of_its_follow_up(request, launch, agent, tmp_path, store):
    broken = agent.settings(env={"ON_INITIALIZE": gated(tmp_path, "os._exit(1)")})
    shared = {"database": request.getfixturevalue("postgres").new_database(), "node": "a"} if store != "sqlite" else {}
    gateway = await launch(delegates={"broken": broken}, gateway=shared)
    first = await gateway.submit("say('1')")
    gateway.config["delegates"]["worker"] = agent.settings()
    await gateway.reload()
    second = await gateway.submit("say('2')", session=first["session"], delegate="worker", after=first["id"])
    await gateway.run("say('0')", session=first["session"], delegate="worker")
    (tmp_path / "go").touch()
    assert (await gateway.ended(second))["state"] == "completed"
    assert agent.prompts() == ["say('0')", "say('1')", "say('2')"]


async def test_the_wait_outlasts_a_crash_and_a_removed_prerequisite_is_not_guessed(relay, delegate):
    delegate.on["TASK_SUBMIT"] = lambda _: asyncio.Event().wait()
    for name in ("lost", "removed"):
        await relay.submit(name, id=name)
    follow_ups = [await relay.submit("never", after=name) for name in ("lost", "removed")]
    await until(lambda: len(delegate.got("TASK_SUBMIT")) == 2)
    await relay.stop(signal.SIGKILL)
    with closing(sqlite3.connect(relay.folder / "state/gateway.db")) as store, store:
        store.execute("DELETE FROM tasks WHERE id = 'removed'")
    await relay.start()
    assert_unrun(await relay.ended(follow_ups[0]), "lost", "INTERRUPTED")
    assert_unrun(await relay.ended(follow_ups[1]), "removed", "no longer kept")
    assert len(delegate.got("TASK_SUBMIT")) == 2


async def test_a_prerequisite_on_another_node_and_a_node_that_loses_the_delegate(join, agent, tmp_path):
    slow, worker = agent.settings(skills=["slow"]), agent.settings()
    a, b = await join("a", delegates={"slow": slow}), await join("b", worker)
    first = await a.submit(gated(tmp_path), "slow")
    second = await b.submit("say('2')", after=first["id"])
    await b.run("say('passes')", session=second["session"])
    c = await join("c", worker)
    b.config["delegates"] = {"other": agent.settings(skills=["other"])}
    await b.reload()
    assert (await c.run("say('passes')", session=second["session"]))["attempts"][-1]["node"] == "c"
    assert (await c.get(f"/v1/tasks/{second['id']}"))["state"] == "queued"
    (tmp_path / "go").touch()
    assert (await c.ended(second))["output"]["text"] == "2"
