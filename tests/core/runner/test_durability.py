"""Crashes, shutdowns, and a disk that fills."""

import asyncio
import resource
import signal
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from gateway.store.engine.folder import StateFolder
from tests.support.delegate import failed, result, update
from tests.support.gateway import run_command
from tests.support.waiting import until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


def limit_files(gateway, size):
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_a_restart_keeps_the_ended_interrupts_the_running_and_runs_the_queued(launch, agent, how):
    gateway = await launch(agent.settings({"OFFERS": "load"}))
    alice = await gateway.ldp().open()
    ended = await alice.submit("say('one')", "ended")
    await alice.submit("update('tool_call', toolCallId='t'); say('half'); cancelled.wait()", "running", wait=0)
    await alice.submit("say('three')", "queued", wait=0)
    await until(lambda: gateway.said(alice.session, "half"))
    await gateway.restart(how, reboot=how == signal.SIGKILL)
    assert await alice.poll("ended") == ended
    error = (await alice.poll("running"))["error"]
    assert (error["code"], error["retryable"], error["partial_output"]["text"]) == ("INTERRUPTED", False, "half")
    assert error["partial_output"]["tool_calls"][0]["status"] == "failed"
    assert (await alice.poll("queued", wait=30))["output"]["text"] == "three"
    assert (await alice.submit("say('four')"))["output"]["text"] == "four"
    assert len(agent.prompts()) == len(set(agent.prompts())) == 4


async def test_sigterm_lets_a_running_task_finish_and_keeps_the_queue(launch, agent, tmp_path):
    gateway = await launch(agent.settings(), limits={"drain_secs": 30})
    running = await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('drained')")
    queued = await gateway.submit("say('later')", session=running["session"])
    await gateway.reaches(running, "running")
    gateway.process.terminate()
    await until(lambda: gateway.logged("draining"))
    (await gateway.get("/readyz")).refused(503, "UNAVAILABLE")
    (await gateway.submit("say('new')")).refused(503, "UNAVAILABLE")
    (tmp_path / "go").touch()
    assert await gateway.exited() == 0
    assert len(agent.prompts()) == 1
    await gateway.start()
    assert [(await gateway.ended(task))["output"]["text"] for task in (running, queued)] == ["drained", "later"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_an_acknowledged_task_is_polled_again_after_a_restart(launch, delegate, how):
    relay = await launch(delegate.settings(context="task"))
    delegate.on["TASK_SUBMIT"] = update
    task = await relay.submit(1)
    await until(lambda: delegate.got("TASK_UPDATE"))
    await relay.restart(how)
    delegate.on["TASK_UPDATE"] = lambda message: result(message, "picked up")
    assert (await relay.ended(task))["output"] == "picked up"
    assert [len(delegate.got(kind)) for kind in ("TASK_SUBMIT", "TASK_CANCEL", "SESSION_CLOSE")] == [1, 0, 0]


async def test_an_attempt_that_was_acknowledged_under_format_1_is_rejoined(launch, delegate):
    relay = await launch(delegate.settings(context="task"))
    delegate.on["TASK_SUBMIT"] = update
    task = await relay.submit(1)
    await until(lambda: delegate.got("TASK_UPDATE"))
    await relay.stop()
    with closing(sqlite3.connect(relay.folder / "state/gateway.db")) as store, store:
        assert store.execute("UPDATE tasks SET handle = NULL WHERE handle IS NOT NULL").rowcount == 1
    delegate.on["TASK_UPDATE"] = lambda message: result(message, message["session_id"])
    await relay.start()
    assert (await relay.ended(task))["output"] == delegate.got("TASK_SUBMIT")[0]["session_id"]


@pytest.mark.parametrize(("idempotent", "state", "runs"), [(False, "failed", 1), (True, "completed", 2)])
async def test_a_task_in_flight_runs_again_only_on_an_idempotent_delegate(launch, delegate, idempotent, state, runs):
    gateway = await launch(delegate.settings(idempotent=idempotent))
    delegate.on["TASK_SUBMIT"] = lambda _: asyncio.Event().wait()
    task = await gateway.submit(1)
    await until(lambda: delegate.got("TASK_SUBMIT"))
    delegate.on.clear()
    await gateway.restart()
    assert ((await gateway.ended(task))["state"], len(delegate.got("TASK_SUBMIT"))) == (state, runs)


async def test_a_queued_task_whose_delegate_was_removed_says_so(host, agent):
    running = await host.submit("cancelled.wait()")
    queued = await host.submit("say('a')", session=running["session"])
    await host.reaches(running, "running")
    host.config["delegates"] = {"other": {"agent": "echo"}}
    await host.restart()
    assert [(await host.ended(task))["error"]["code"] for task in (running, queued)] == ["INTERRUPTED", "NO_DELEGATE"]


@linux_only
async def test_a_full_disk_refuses_new_work_holds_results_and_recovers(host, agent, tmp_path):
    go = tmp_path / "go"
    held = await host.submit(f"say('a'); wait_for({str(go)!r}); say('b'); wait_for({str(go) + '2'!r}); say('c')")
    queued = await host.submit("say('next')", session=held["session"])
    await until(lambda: host.said(held["session"], "a"))
    limit_files(host, 1)
    (await host.submit("say('refused')", id="refused")).refused(503, "UNAVAILABLE")
    (await host.get("/readyz")).refused(503, "UNAVAILABLE")
    go.touch()
    await until(lambda: host.logged("checkpoint_failed"))
    (tmp_path / "go2").touch()
    assert (await host.get(f"/v1/tasks/{held['id']}", wait=1))["state"] == "running"
    assert len(agent.prompts()) == 1
    limit_files(host, resource.RLIM_INFINITY)
    assert [(await host.ended(task))["output"]["text"] for task in (held, queued)] == ["abc", "next"]
    assert await host.said(held["session"], "abcnext")
    assert (await host.get("/readyz")).status == 200
    (await host.get("/v1/tasks/refused")).refused(404, "TASK_NOT_FOUND")


@linux_only
async def test_readiness_returns_without_any_traffic(relay):
    limit_files(relay, 1)
    (await relay.submit(1)).refused(503, "UNAVAILABLE")
    await until(lambda: relay.logged("store_failing"))
    limit_files(relay, resource.RLIM_INFINITY)
    await until(lambda: relay.logged("store_recovered"))
    assert (await relay.get("/readyz")).status == 200


async def test_a_state_folder_has_one_daemon_and_no_newer_format(relay):
    status, _, said = await run_command("serve", "--config", relay.config_path, home=relay.folder)
    assert (status, "another ldp-gateway" in said) == (2, True)
    await relay.stop()
    with closing(sqlite3.connect(path := relay.folder / "state/gateway.db")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        database.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    status, _, said = await run_command("serve", "--config", relay.config_path, home=relay.folder)
    assert (status, "format 99, which is newer" in said, path.read_bytes()) == (2, True, before)


async def test_a_session_that_ran_out_while_the_gateway_was_down_takes_no_task(relay):
    alice = await relay.ldp().open(ttl_secs=1)
    deadline = time.time() + 1.1
    await relay.stop()
    await until(lambda: time.time() > deadline)
    await relay.start()
    (await alice.submit(1)).refused(410, "SESSION_EXPIRED")


async def test_a_daemon_waits_for_a_command_that_holds_its_folder(relay):
    await relay.stop()
    stopped, command = relay.process, StateFolder(relay.folder / "state")
    starting = asyncio.create_task(relay.start())
    await until(lambda: relay.process is not stopped and relay.logged("waiting_for_state_folder"))
    command.release()
    assert (await (await starting).get("/readyz")).status == 200


async def test_a_running_task_is_settled_even_if_an_older_one_is_queued_in_its_lane(launch, agent, delegate):
    refuse = asyncio.Event()

    async def refuse_when_told(message):
        await refuse.wait()
        return failed(message, "UNAVAILABLE")

    delegate.on["TASK_SUBMIT"] = refuse_when_told
    delegates = {"far": delegate.settings(), "coder": agent.settings(skills=["code"])}
    gateway = await launch(delegates=delegates)
    older = await gateway.submit("say('older')")
    gateway.config["delegates"]["coder"]["skills"] = ["code", "work"]
    await gateway.reload()
    await gateway.reaches(
        newer := await gateway.submit("cancelled.wait()", "code", session=older["session"]), "running"
    )
    refuse.set()
    await gateway.reaches(older, "queued")
    await gateway.restart(reboot=True)
    assert (await gateway.ended(newer))["error"]["code"] == "INTERRUPTED"
    assert (await gateway.ended(older))["output"]["text"] == "older"
