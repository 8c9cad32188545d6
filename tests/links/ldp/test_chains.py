"""Three real gateways, in a chain and in a ring."""

import signal

import pytest

from tests.support.delegate import failed, update
from tests.support.gateway import CALLERS, COMMAND, free_port, run_command
from tests.support.waiting import until


async def new_key(folder, name):
    status, public, _ = await run_command("keygen", folder / name, home=folder)
    assert status == 0
    return {"file": str(folder / name)}, public.strip()


@pytest.fixture(params=["hmac", pytest.param("full", marks=pytest.mark.slow)])
def signing(request):
    return request.param


@pytest.fixture
def ends():
    """The command of a chain's first and last gateway."""
    return COMMAND


@pytest.fixture
async def chain(signing, ends, launch, agent, tmp_path):
    """Front, middle and back; the back one runs the agent."""
    trust, own = {"secret": "s"}, {}
    if signing == "full":
        private, public = await new_key(tmp_path, "key")
        trust, own = trust | {"signing": "full", "public_key": public}, {"private_key": private}
    gateways, upstream = [], agent.settings()
    callers = {**CALLERS, "peer": {"id": "*", **trust}}
    for name, command in (("back", ends), ("middle", COMMAND), ("front", ends)):
        gateway = await launch(upstream, gateway={"id": name, **own}, callers=callers, command=command)
        gateway.keep_port()
        gateways.insert(0, gateway)
        upstream = {"url": gateway.url, **trust}
    return gateways


async def test_events_questions_answers_and_cancel_cross_every_hop(chain, agent):
    front, middle, back = chain
    task = await front.submit("say('before '); ask(); cost(0.5)")
    question = await front.question()
    assert (question["text"], await front.said(task["session"], "before ")) == ("Write notes.txt", True)
    await front.answer(question, option="o0")
    task = await front.ended(task)
    assert (task["output"]["text"], task["usage"]["cost_usd"]) == ("before allow_always", 0.5)
    assert [hop["delegate_id"] for hop in task["provenance"]["lineage"]] == ["front", "middle", "back"]
    assert task["provenance"]["produced_by"] == "acp:worker"

    second = await front.submit("ask(); cancelled.wait()", session=task["session"])
    await front.question()
    await back.answer(await back.question(), decision="deny")
    await until(lambda: front.said(task["session"], "reject_once"))
    assert (await front.get("/v1/questions?state=open"))["items"] == []
    assert (await front.post(f"/v1/tasks/{second['id']}/cancel"))["error"]["partial_output"][
        "stop_reason"
    ] == "cancelled"
    assert "may still be running" not in (await front.ended(second))["error"]["message"]
    [relayed] = (await middle.get("/v1/tasks?state=cancelled", who="root"))["items"]
    assert relayed["attempts"][0]["stopped"] is True
    assert len(agent.pids()) == 1


async def test_a_cancel_that_the_last_delegate_may_ignore_is_doubtful_at_every_hop(launch, delegate):
    back = await launch(delegate.settings(), callers={"peer": {"id": "*", "secret": "s"}})
    front = await launch({"url": back.url, "secret": "s"})
    delegate.on["TASK_SUBMIT"] = update
    task = await front.submit(1)
    await until(lambda: delegate.got("TASK_UPDATE"))
    task = await front.post(f"/v1/tasks/{task['id']}/cancel")
    assert (task["attempts"][0]["stopped"], "may still be running" in task["error"]["message"]) == (False, True)


async def test_a_gateway_is_believed_by_its_facts_and_the_first_release_by_its_words(launch, delegate):
    delegate.card["metadata"] = {"ldp_gateway": "1"}
    delegate.on["TASK_SUBMIT"] = update
    front, doubt = await launch(delegate.settings()), "cancelled by x; the delegate may still be running it"
    for words, facts, stopped in [
        (doubt, {}, False),
        ("cancelled by x", {}, True),
        (doubt, {"gateway": {"version": 1, "stopped": True}}, True),
        ("cancelled by x", {"gateway": {"version": 1, "stopped": False}}, False),
    ]:
        delegate.received.clear()
        delegate.on["TASK_CANCEL"] = lambda asked, words=words, facts=facts: (
            failed(asked, "CANCELLED", message=words) | facts
        )
        task = await front.submit(1)
        await until(lambda: delegate.got("TASK_UPDATE"))
        assert (await front.post(f"/v1/tasks/{task['id']}/cancel"))["attempts"][0]["stopped"] is stopped


async def test_a_middle_gateway_that_is_killed_picks_its_task_up_again(chain, agent):
    front, middle, _ = chain
    task = await front.submit("say('before '); ask(); say(' after')")
    question = await front.question()
    await middle.restart()
    assert (await front.answer(question, decision="allow"))["state"] == "answered"
    assert (await front.ended(task))["output"]["text"] == "before allow_once after"
    assert [event["data"]["text"] for event in await front.events(task["session"], "text")] == [
        "before ",
        "allow_once",
        " after",
    ]
    assert len(agent.prompts()) == 1


class TestBetweenTwoOfTheLastRelease:
    @pytest.fixture
    def ends(self, release):
        return release

    async def test_everything_crosses_every_hop(self, chain, agent):
        await test_events_questions_answers_and_cancel_cross_every_hop(chain, agent)


async def test_a_ring_ends_at_once_and_lets_a_withdrawn_skill_die(launch, delegate):
    ports, ring = [free_port() for _ in range(3)], []
    for number, port in enumerate(ports):
        delegates = {"next": {"url": f"http://127.0.0.1:{ports[(number + 1) % 3]}", "secret": "s"}}
        settings = {"id": f"g{number}", "listen": f"127.0.0.1:{port}"}
        callers = {**CALLERS, "peer": {"id": "*", "secret": "s"}}
        delegates |= {} if number else {"real": delegate.settings()}
        ring.append(await launch(delegates=delegates, gateway=settings, callers=callers, limits={"card_secs": 0.1}))

    async def offered_by():
        return sum([bool((await gateway.get("/ldp/identity"))["capabilities"]) for gateway in ring])

    async def looping():
        return (await ring[0].submit(1, delegate="next")).get("code") == "LOOP_DETECTED"

    await until(looping)
    assert (await offered_by(), len((await ring[1].run(1))["provenance"]["lineage"])) == (3, 3)
    alice = await ring[1].ldp().open()
    for hops in (["g1"], [str(number) for number in range(9)]):
        refusal = await alice.send(
            "TASK_SUBMIT", task_id="t", skill="work", input=1, gateway={"version": 1, "hops": hops}
        )
        refusal.refused(409, "LOOP_DETECTED")
    answer = await alice.send("TASK_SUBMIT", task_id="t", skill="work", input=1, gateway={"version": 1, "hops": ["g0"]})
    assert (answer["error"]["code"], len(delegate.got("TASK_SUBMIT"))) == ("LOOP_DETECTED", 1)

    async def gone():
        return await offered_by() == 0

    delegate.card["capabilities"] = []
    await until(gone)


async def test_work_that_a_gateway_could_not_start_fails_over_before_it(launch, delegate, spare):
    middle = await launch(delegate.settings(), callers={"peer": {"id": "*", "secret": "s"}}, limits={"retry_secs": 0})
    delegates = {"middle": {"url": middle.url, "secret": "s", "quality": 1}, "spare": spare.settings(quality=0)}
    front = await launch(delegates=delegates, routing={"explore": 0, "strategy": "quality"})
    await delegate.stop()
    task = await front.run(1)
    assert [(attempt["delegate"], attempt["sent"]) for attempt in task["attempts"]] == [
        ("middle", False),
        ("spare", True),
    ]


async def test_a_poll_neither_gets_nor_waits_for_the_kinds_that_it_skips(launch, agent):
    relay = await launch(agent.settings())
    caller, skip = await relay.ldp().open(), ["task_accepted", "task_started", "task_ended"]
    await caller.send("TASK_SUBMIT", task_id="t", skill="work", input="say('hello')")

    async def poll(**members):
        return await caller.send("TASK_UPDATE", task_id="t", gateway={"version": 1, **members})

    events = (await poll(after=0))["gateway"]["events"]
    wanted = [event for event in events if event["kind"] not in skip]
    assert (events[0]["kind"], wanted[0]["kind"]) == ("task_accepted", "text")
    assert (await poll(after=0, skip=skip))["gateway"]["events"] == wanted
    assert (await poll(after=0, skip=[*skip, *(event["kind"] for event in wanted)]))["type"] == "TASK_RESULT"


async def test_a_briefed_first_turn_keeps_its_conversation_through_a_restart(host, in_front_of, tmp_path):
    front = await in_front_of(host)
    host.config["delegates"]["worker"]["env"]["ON_PROMPT"] = "exec(prompt.splitlines()[-1])"
    await host.reload()
    session = (await front.post("/v1/sessions", {"instructions": "Be brief."}))["id"]
    task = await front.submit(f"open('made', 'w'); say('a'); wait_for({str(tmp_path / 'go')!r})", session=session)
    await until(lambda: front.said(session, "a"))
    await front.restart()
    (tmp_path / "go").touch()
    await front.ended(task)
    later = await front.run("say(str(os.path.exists('made')))", session=session)
    assert (later["output"]["text"], later["warnings"]) == ("True", [])


async def test_work_from_before_a_restart_waits_for_the_card_of_a_gateway_that_is_away(host, in_front_of, tmp_path):
    host.keep_port()
    front, go = await in_front_of(host), tmp_path / "go"
    image = "update('agent_message_chunk', content=dict(type='image', mimeType='image/png', data='aGk='))"
    session = (await front.run("say('a')"))["session"]
    running = await front.submit(f"say('a'); wait_for({str(go)!r}); {image}")
    await until(lambda: front.said(running["session"], "a"))
    await host.stop(signal.SIGKILL)
    queued = await front.submit("say('b')", session=session, attachments=[{"name": "a.txt", "data": "aGk="}])
    await front.restart(signal.SIGUSR2)  # a kill could fall within one of its tries
    go.touch()
    await host.start()
    ended = [await front.ended(task) for task in (running, queued)]
    assert [(task["error"], len(task["attachments"])) for task in ended] == [(None, 1)] * 2


async def test_sessions_stay_apart_while_a_moved_gateway_has_yet_to_answer(host, in_front_of):
    front = await in_front_of(host)
    front.config["delegates"]["worker"]["url"] = f"http://127.0.0.1:{free_port()}"
    await front.reload()
    assert (await front.submit("say('a')"))["context"] == "session"


async def test_a_limit_that_is_lowered_past_a_sessions_tasks_still_ends_it(relay, delegate):
    for most in (100, 2):
        relay.config["delegates"]["worker"]["max_session_tasks"] = most
        await relay.reload()
        for number in range(3):
            await relay.run(number)
    assert len(delegate.got("SESSION_PROPOSE")) == 2
