"""A store that another program locks or holds open, or that refuses a statement."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.waiting import until


def store_of(gateway):
    return closing(sqlite3.connect(gateway.folder / "state/gateway.db", isolation_level=None))


@pytest.mark.slow
async def test_under_a_write_lock_all_are_refused_together_and_a_cancel_stops_the_work(launch, agent):
    gateway = await launch(agent.settings(tools=["delegate"]))
    talking = "while not cancelled.wait(0.02): say('.')"
    child = f"lambda: tool('delegate', skill='work', input={talking!r})"
    task = await gateway.submit(f"threading.Thread(target={child}, daemon=True).start()\n{talking}")
    await until(lambda: len(agent.prompts()) == 2)
    with store_of(gateway) as other:
        other.execute("BEGIN IMMEDIATE")
        began, submits = time.monotonic(), []
        for _ in range(40):
            submits.append(asyncio.create_task(gateway.submit("say('never')")))
            await asyncio.sleep(0.02)  # so that they are not one group
        cancel = asyncio.create_task(gateway.post(f"/v1/tasks/{task['id']}/cancel"))
        await until(lambda: len(agent.got("session/cancel")) == 2)
        assert not cancel.done()
        for reply in await asyncio.gather(*submits):
            assert "locked" in reply.refused(503, "UNAVAILABLE")
        assert "told to stop" in (await cancel).refused(503, "UNAVAILABLE")
        assert time.monotonic() - began < 10  # two deadlines in a row would take that
    assert (await gateway.ended(task))["state"] == "cancelled"
    assert (await gateway.run("say('back')"))["state"] == "completed"
    assert len(agent.prompts()) == 3


@pytest.mark.slow
async def test_a_log_that_a_reader_keeps_growing_is_measured_and_warned_of(relay):
    with store_of(relay) as other:
        other.execute("BEGIN")
        other.execute("SELECT count(*) FROM tasks").fetchall()
        for _ in range(3):
            await relay.run("x" * 2**22)
        [warning] = await until(lambda: relay.logged("store_wal_growing"))
    assert (await relay.metrics())["store_wal_bytes"] >= warning["bytes"] > 2**23


@pytest.mark.slow
async def test_no_agent_is_started_while_writes_fail(launch, agent, tmp_path):
    starting = {"ON_INITIALIZE": f"wait_for({str(tmp_path / 'go')!r})"}
    gateway = await launch(agent.settings(starting, context="task"))
    task = await gateway.submit("say('a')")
    await until(agent.pids)
    with store_of(gateway) as other:
        other.execute("BEGIN IMMEDIATE")
        (tmp_path / "go").touch()
        for _ in range(2):  # each outlasts a try at starting the task
            (await gateway.submit("pass")).refused(503, "UNAVAILABLE")
    assert ((await gateway.ended(task))["state"], len(agent.pids())) == ("completed", 1)


async def test_a_statement_that_always_fails_is_a_bug_and_no_outage(host, tmp_path):
    with store_of(host) as other:
        other.execute(
            "CREATE TRIGGER no_plans BEFORE INSERT ON events WHEN NEW.kind IN ('plan', 'attestation') "
            "BEGIN SELECT abs(-9223372036854775807 - 1); END"
        )
    task = await host.submit(f"update('plan', entries=[]); wait_for({str(tmp_path / 'go')!r}); say('a')")
    await until(lambda: host.logged("checkpoint_fault"))
    (tmp_path / "go").touch()
    task = await host.ended(task)
    assert (task["state"], "could not be stored" in task["warnings"][0]) == ("completed", True)
    (await (await host.ldp().open()).send("ATTESTATION", claim={}, evidence={})).refused(500, "INTERNAL")
    assert ((await host.get("/readyz")).status, host.logged("store_failing")) == (200, [])
    await until(lambda: host.logged("request_fault"))
    assert host.take_errors() == {"checkpoint_fault", "request_fault"}


async def test_an_agents_tool_is_answered_after_a_bug_too(launch, agent):
    gateway = await launch(agent.settings(tools=["delegate"]))
    with store_of(gateway) as other:
        other.execute(
            "CREATE TRIGGER no_children BEFORE INSERT ON tasks WHEN NEW.parent IS NOT NULL "
            "BEGIN SELECT abs(-9223372036854775807 - 1); END"
        )
    task = await gateway.run("say(tool('delegate', skill='work', input='pass'))")
    assert task["output"]["text"].startswith("INTERNAL: ")
    await until(lambda: gateway.logged("request_fault"))
    assert gateway.take_errors() == {"request_fault"}
