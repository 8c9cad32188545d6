"""Pauses of the gateway, and steps of its wall clock."""

import asyncio
import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from tests.support import wire
from tests.support.delegate import SECRET, result
from tests.support.gateway import CALLERS
from tests.support.waiting import until

HOUR = 3600


class Clock:
    """The gateway's, and its peers'."""

    def __init__(self, folder):
        self._file = folder / "clock"
        self.env = {"PYTHONPATH": str(Path(wire.__file__).with_name("stepped_clock")), "CLOCK_FILE": str(self._file)}
        self.set(0)

    def set(self, secs_ahead):
        self._ahead = secs_ahead
        self._file.with_suffix(".new").write_text(str(secs_ahead))
        self._file.with_suffix(".new").rename(self._file)

    def stamp(self):
        return (datetime.now(UTC) + timedelta(seconds=self._ahead)).isoformat()


@pytest.fixture
def clock(tmp_path, delegate):
    stepped = Clock(tmp_path)
    delegate.seal = lambda body, _: wire.envelope(body, SECRET, "ldp:delegate:fake", timestamp=stepped.stamp())
    return stepped


@pytest.mark.slow
async def test_a_result_that_came_during_a_pause_is_taken(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"clock_skew_secs": 2, "task_secs": 4})
    is_paused = asyncio.Event()

    async def answer(message):
        await is_paused.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = answer
    task = await gateway.submit(1)
    await until(lambda: delegate.got("TASK_SUBMIT"))
    gateway.process.send_signal(signal.SIGSTOP)
    is_paused.set()
    await asyncio.sleep(6)  # the pause itself
    gateway.process.send_signal(signal.SIGCONT)
    assert (await gateway.ended(task))["output"] == {"echo": 1}
    assert (await until(lambda: gateway.logged("paused")))[0]["secs"] > 5


@pytest.mark.slow
async def test_a_pause_of_the_whole_tree_stalls_no_agent_and_expires_no_question(launch, agent, tmp_path):
    gateway = await launch(agent.settings(), limits={"stall_secs": 4, "question_secs": 4})
    working, asking = [await gateway.submit(one) for one in (f"wait_for({str(tmp_path / 'go')!r}); say('a')", "ask()")]
    question = await gateway.question()
    await until(lambda: len(agent.prompts()) == 2)
    tree = [gateway.process.pid, *agent.pids(), *(psutil.Process(pid).ppid() for pid in agent.pids())]
    for number, secs in ((signal.SIGSTOP, 6), (signal.SIGCONT, 0.3)):
        for pid in tree:
            os.kill(pid, number)
        await asyncio.sleep(secs)
    (tmp_path / "go").touch()
    assert (await gateway.answer(question, decision="allow"))["state"] == "answered"
    assert [(await gateway.ended(task))["state"] for task in (working, asking)] == ["completed"] * 2


async def test_work_goes_on_after_fast_clocks_are_corrected_and_nothing_can_be_replayed(launch, delegate, clock):
    callers = {"alice": CALLERS["alice"] | {"rate_per_sec": 100}}
    gateway = await launch(delegate.settings(), env=clock.env, callers=callers)
    caller = await gateway.ldp().open()
    captured = caller.envelope("SESSION_PROPOSE", config={})
    assert (await caller.post(captured))["type"] == "SESSION_ACCEPT"
    for ahead in (HOUR / 2, HOUR, 0, -HOUR, 0):
        clock.set(ahead)
        assert (await gateway.run(ahead))["state"] == "completed"
        assert (await caller.submit(ahead, timestamp=clock.stamp()))["output"] == {"echo": ahead}
    (await caller.post(captured)).refused(409, "REPLAYED")


async def test_a_step_forward_ends_no_task_and_closes_no_question(launch, agent, clock):
    gateway = await launch(agent.settings(), env=clock.env, limits={"queue_secs": HOUR})
    asking = await gateway.submit("ask()")
    queued, question = await gateway.submit("say('a')", session=asking["session"]), await gateway.question()
    clock.set(8 * HOUR)
    await gateway.submit("say('a')", session=asking["session"])  # which wakes all that watch the session
    assert (await gateway.answer(question, decision="allow"))["state"] == "answered"
    assert (await gateway.ended(asking))["output"]["text"] == "allow_once"
    assert (await gateway.ended(queued))["state"] == "completed"


@pytest.mark.slow
async def test_retention_removes_nothing_early_for_a_step_forward(launch, delegate, clock):
    gateway = await launch(delegate.settings(), env=clock.env)
    for name, ahead in (("old", -40 * 24 * HOUR), ("recent", 0)):
        clock.set(ahead)
        await gateway.post(f"/v1/sessions/{(await gateway.run(1, id=name))['session']}/close")
    await gateway.restart(signal.SIGTERM)
    clock.set(365 * 24 * HOUR)
    await until(lambda: gateway.logged("sessions_removed"))
    assert [task["id"] for task in (await gateway.get("/v1/tasks"))["items"]] == ["recent"]


@pytest.mark.slow
async def test_a_task_that_is_sent_to_a_paused_gateway_is_signed_anew(launch, delegate):
    back = await launch(delegate.settings(), limits={"clock_skew_secs": 2})
    onward = {"url": back.url, "secret": "alice-secret"}
    front = await launch(onward, limits={"clock_skew_secs": 2}, gateway={"id": "ldp:delegate:alice"})
    await front.run(0, session=(session := (await front.post("/v1/sessions", {}))["id"]))
    back.process.send_signal(signal.SIGSTOP)
    task = await front.submit(1, session=session)
    await asyncio.sleep(4)  # the pause itself
    back.process.send_signal(signal.SIGCONT)
    assert ((await front.ended(task))["output"], len(delegate.got("TASK_SUBMIT"))) == ({"echo": 1}, 2)
