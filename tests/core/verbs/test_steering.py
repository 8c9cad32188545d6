"""Input for a running task."""

import asyncio
import resource
import sys

import pytest

from tests.support.delegate import result, update
from tests.support.gateway import run_command
from tests.support.waiting import until

LISTEN = "say('before'); say(' heard ' + steers.get())"


@pytest.fixture
async def steerable(launch, agent):
    return await launch(agent.settings({"OFFERS": "steering"}))


async def running(gateway, script, **fields):
    task = await gateway.submit(script, **fields)
    await until(lambda: gateway.said(task["session"], "before"))
    return task


def steer(gateway, task, input, who="alice", **fields):
    return gateway.post(f"/v1/tasks/{task['id']}/steer", {"input": input, **fields}, who=who)


async def transcript(gateway, task):
    return [
        (one["role"], one["text"]) for one in (await gateway.get(f"/v1/sessions/{task['session']}/messages"))["items"]
    ]


async def test_a_steer_joins_the_turn_once_and_is_shown_where_it_came(steerable, agent):
    task = await running(steerable, LISTEN)
    (await steer(steerable, task, "left", who="bob")).refused(404, "TASK_NOT_FOUND")
    for _ in range(2):
        steered = await steer(steerable, task, "left", id="s")
        assert (steered["delivery"], steered["task"]["id"]) == ("joined", task["id"])
    (await steer(steerable, task, "right", id="s")).refused(409, "TASK_ID_CONFLICT")
    (await steer(steerable, task, LISTEN, id=task["id"])).refused(409, "TASK_ID_CONFLICT")
    assert (await steerable.ended(task))["output"]["text"] == "before heard left"
    assert (len(agent.got("_session/steering")), len(agent.prompts())) == (1, 1)
    assert await transcript(steerable, task) == [
        *(("user", LISTEN), ("assistant", "before")),
        *(("user", "left"), ("assistant", " heard left")),
    ]
    fork = await steerable.post(f"/v1/sessions/{task['session']}/fork", {"at": task["id"]})
    assert "turn before) left" in (await steerable.run("say(context)", session=fork["id"]))["output"]["text"]
    await steerable.restart(reboot=True)
    assert (
        "(said during the turn before) left"
        in (await steerable.run("say(context)", session=task["session"]))["output"]["text"]
    )


@pytest.mark.parametrize("env", [{}, {"OFFERS": "steering", "ON_STEERING": "end(outcome='promptRequired')"}])
async def test_what_the_agent_does_not_take_is_its_next_turn_also_after_a_crash(launch, agent, tmp_path, env):
    gateway = await launch(agent.settings(env))
    task = await running(gateway, f"say('before'); wait_for({str(tmp_path / 'go')!r})")
    steered = await steer(gateway, task, "say('next')")
    assert (steered["delivery"], steered["task"]["state"]) == ("queued", "queued")
    await gateway.restart()
    (tmp_path / "go").touch()
    assert ((await gateway.ended(steered["task"]))["output"]["text"], len(agent.prompts())) == ("next", 2)
    late = await steer(gateway, task, "say('late')")
    assert (late["delivery"], (await gateway.ended(late["task"]))["output"]["text"]) == ("queued", "late")


async def test_a_queued_steer_ends_with_a_cancelled_task_and_shares_a_budget(launch, agent, tmp_path):
    gateway = await launch(agent.settings())
    task = await running(gateway, "say('before'); cancelled.wait()")
    (await steer(gateway, task, " ")).refused(400, "INVALID_MESSAGE")
    queued = (await steer(gateway, task, "say('next')"))["task"]
    await gateway.post(f"/v1/tasks/{task['id']}/cancel")
    assert ((await gateway.ended(queued))["error"]["code"], len(agent.prompts())) == ("PREREQUISITE_FAILED", 1)

    spend = "update('usage_update', used=1, size=9, cost=dict(amount=0.75, currency='USD'))"
    contract = {"policy": {"failure_policy": "fail_closed", "budget": {"max_cost_usd": 1}}}
    task = await running(gateway, f"{spend}; say('before'); wait_for({str(tmp_path / 'go')!r})", contract=contract)
    queued = (await steer(gateway, task, "say('next')"))["task"]
    (tmp_path / "go").touch()
    assert (await gateway.ended(queued))["contract"]["policy"]["budget"]["max_cost_usd"] == 0.25


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_steers_of_a_follow_up_wait_for_it_in_order(host, agent, tmp_path, is_cancelled):
    first = await host.submit(f"wait_for({str(tmp_path / 'go')!r}); say('first')")
    follower, steers = await host.submit("say('follower')", after=first["id"]), []
    for script in ("say('1')", "say('2')"):
        steers.append((await steer(host, follower, script))["task"])
        await host.waits(steers[-1], "turn")
    if is_cancelled:
        await host.post(f"/v1/tasks/{first['id']}/cancel")
    (tmp_path / "go").touch()
    errors = [(await host.ended(one))["error"] for one in steers]
    assert [error and error["code"] for error in errors] == ["PREREQUISITE_FAILED" if is_cancelled else None] * 2
    assert agent.prompts()[1:] == ([] if is_cancelled else ["say('follower')", "say('1')", "say('2')"])


async def test_a_steer_from_before_a_follow_up_began_is_not_passed_by_a_later_one(host, agent, tmp_path):
    first = await host.submit(f"wait_for({str(tmp_path / 'go')!r}); say('first')")
    follower = await host.submit("say('follower')", after=first["id"])
    early = await steer(host, follower, "say('1')")
    await host.waits(early["task"], "turn")
    await running(host, f"say('before'); wait_for({str(tmp_path / 'on')!r})", session=follower["session"])
    (tmp_path / "go").touch()
    await host.waits(follower, "turn")
    late = await steer(host, follower, "say('2')")
    (tmp_path / "on").touch()
    await asyncio.gather(host.ended(early["task"]), host.ended(late["task"]))
    assert agent.prompts()[2:] == ["say('follower')", "say('1')", "say('2')"]


async def test_a_turn_that_is_tried_again_hears_what_had_joined_it(launch, agent):
    gateway = await launch(agent.settings({"OFFERS": "steering"}, idempotent=True))
    task = await running(
        gateway, "say(context) if 'added' in context else (say('before'), steers.get(), sleep(0.2), os._exit(1))"
    )
    assert (await steer(gateway, task, "go left"))["delivery"] == "joined"
    assert "<added>\ngo left" in (await gateway.ended(task))["output"]["text"]


async def test_a_steer_that_is_taken_as_the_turn_ends_is_in_its_transcript(launch, agent, tmp_path):
    taking = f"open({str(tmp_path / 'go')!r}, 'w').close(); sleep(0.5); end(outcome='injected')"
    gateway = await launch(agent.settings({"OFFERS": "steering", "ON_STEERING": taking}, settle_secs=0))
    task = await running(gateway, f"say('before'); wait_for({str(tmp_path / 'go')!r})")
    assert (await steer(gateway, task, "left"))["delivery"] == "joined"
    await gateway.ended(task)
    assert ("user", "left") in await transcript(gateway, task)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_it_has_not_joined_until_the_turns_log_has_it(steerable, agent, tmp_path):
    """The store has room for the steer's own small commits, and not for the turn's events."""
    pid, go = steerable.process.pid, tmp_path / "go"
    task = await running(steerable, f"say('before'); wait_for({str(go)!r}); say('x' * 900_000); cancelled.wait()")
    most = (steerable.folder / "state/gateway.db-wal").stat().st_size + 600_000
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
    go.touch()
    await until(lambda: steerable.logged("checkpoint_failed"))

    async def is_answered():
        return (await steer(steerable, task, "left", id="s")).status == 200

    asking = asyncio.create_task(until(is_answered))
    await until(lambda: agent.got("_session/steering"))
    assert (await steerable.get("/v1/tasks/s", wait=1))["state"] == "running"
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    await asking
    assert [event["data"]["text"] for event in await steerable.events(task["session"], "steer")] == ["left"]


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_crash_while_it_joins_does_not_have_it_run_too(launch, agent, tmp_path, idempotent):
    gateway = await launch(agent.settings({"OFFERS": "steering", "ON_STEERING": "sleep(100)"}, idempotent=idempotent))
    task = await running(gateway, f"say('before'); wait_for({str(tmp_path / 'go')!r})")
    asking = asyncio.create_task(steer(gateway, task, "say('twice')", id="s"))
    await until(lambda: agent.got("_session/steering"))
    asking.cancel()
    await gateway.restart()
    (tmp_path / "go").touch()
    assert "may be done" in (await steer(gateway, task, "say('twice')", id="s")).refused(500, "INTERRUPTED")
    assert ((await gateway.ended(task))["state"], len(agent.prompts())) == ("completed", 1)


@pytest.mark.slow
async def test_a_fetch_that_is_replayed_after_a_restart_takes_no_steer(launch, agent, tmp_path):
    """The thoughts make the replay last until the steer has come."""
    gateway, fetch = await launch(agent.settings(agent="qwen")), "call('craft/drainMidTurnQueue')"
    task = await running(
        gateway,
        "for n in range(20_000): update('agent_thought_chunk', content=dict(type='text', text='t'), messageId=str(n))\n"
        f"{fetch}; say('before'); wait_for({str(tmp_path / 'go')!r}); say(str({fetch}))",
    )
    await gateway.restart()
    steering = asyncio.create_task(steer(gateway, task, "say('LEFT')", id="s"))

    async def is_under_way():
        return steering.done() or (await gateway.get("/v1/tasks/s")).get("attempts")

    await until(is_under_way)
    (tmp_path / "go").touch()
    assert "LEFT" in (await gateway.ended((await steering)["task"]))["output"]["text"]


async def test_a_plain_delegate_gets_it_after_the_task(relay, delegate):
    delegate.on["TASK_SUBMIT"] = lambda message: update(message) if message["body"]["input"] == 1 else result(message)
    await relay.reaches(task := await relay.submit(1), "running")
    steered = await steer(relay, task, 2)
    await until(lambda: len(delegate.got("TASK_UPDATE")) > 3)
    assert (steered["delivery"], len(delegate.got("TASK_SUBMIT"))) == ("queued", 1)
    delegate.on["TASK_UPDATE"] = result
    assert (await relay.ended(steered["task"]))["output"] == {"echo": 2}


async def test_a_denials_reason_reaches_the_agent_before_the_denial(steerable):
    task = await steerable.submit("ask(); say(steers.get_nowait())")
    closed = await steerable.answer(await steerable.question(), decision="deny", text="use the helper")
    said = (await steerable.ended(task))["output"]["text"]
    assert (closed["answer"]["text"], said.startswith("reject_once"), said.endswith("use the helper")) == (
        "use the helper",
        True,
        True,
    )


async def test_a_reason_is_the_next_turn_of_an_agent_that_takes_no_steering(launch, agent):
    gateway = await launch(agent.settings({"ON_PROMPT": "ask() if prompt == 'go' else say(prompt)"}))
    task = await gateway.submit("go")
    await gateway.answer(await gateway.question(), decision="deny", text="use the helper")
    await gateway.ended(task)
    [told] = await gateway.events(task["session"], "steer")
    following = await gateway.ended(task | {"id": told["data"]["id"]})
    assert (told["data"]["delivery"], following["output"]["text"].endswith("use the helper")) == ("queued", True)


@pytest.mark.parametrize(("offers", "delivery", "prompts"), [("steering", "joined", 1), ("", "queued", 2)])
async def test_it_crosses_a_chain(launch, agent, in_front_of, tmp_path, offers, delivery, prompts):
    front = await in_front_of(await launch(agent.settings({"OFFERS": offers})))
    task = await running(front, f"say('before'); wait_for({str(tmp_path / 'go')!r})")
    words = "tasks", "steer", task["id"][:8], "say('next')", "--id", "s", "--url", front.url, "--token", "alice-token"
    assert (await run_command(*words, home=tmp_path))[1].split()[0] == delivery
    (tmp_path / "go").touch()
    assert [(await front.ended(one))["state"] for one in (task, task | {"id": "s"})] == ["completed"] * 2
    assert len(agent.prompts()) == prompts


async def test_any_node_takes_a_steer(join, agent):
    home, other = [await join(name, agent.settings({"OFFERS": "steering"})) for name in "ab"]
    task = await running(home, LISTEN)
    away = other if (await home.get(f"/v1/tasks/{task['id']}"))["attempts"][0]["node"] == "a" else home
    assert (await steer(away, task, "left"))["delivery"] == "joined"
    assert (await other.ended(task))["output"]["text"] == "before heard left"


async def test_a_steer_that_another_node_takes_waits_for_its_task(join, delegate):
    delegate.on["TASK_SUBMIT"] = lambda message: update(message) if message["body"]["input"] == 1 else result(message)
    home, other = [await join(name, delegate.settings()) for name in "ab"]
    await home.reaches(task := await home.submit(1), "running")
    await other.waits((steered := await steer(other, task, 2))["task"], "turn")
    assert len(delegate.got("TASK_SUBMIT")) == 1
    delegate.on["TASK_UPDATE"] = result
    assert (await home.ended(steered["task"]))["output"] == {"echo": 2}
