"""Sessions: resume, fork and continue."""

import asyncio

import pytest

from tests.support.delegate import result

TELL = "say(context or 'nothing')"


async def told(gateway, session, **fields):
    """The context that the agent is given with its next task, and the task's warnings."""
    task = await gateway.run(TELL, session=session, **fields)
    return task["output"]["text"], " ".join(task["warnings"])


async def test_a_session_keeps_what_it_was_given_and_what_its_agent_announced(host):
    given = {"id": "s", "title": "T", "labels": {"team": "a"}, "instructions": "Be brief", "delegate": "worker"}
    await host.post("/v1/sessions", given | {"seed": "SEED"})
    text, warnings = await told(host, "s")
    assert ("Be brief" in text, "SEED" in text, warnings) == (True, True, "")
    await host.run("update('available_commands_update', availableCommands=[{'name': 'plan'}]); say('a')", session="s")
    assert await told(host, "s") == ("nothing", "")
    assert (await host.get("/v1/sessions/s"))["activity"] == "idle"
    await host.call("PATCH", "/v1/sessions/s", {"title": "New"})
    await host.restart()
    expected = given | {"title": "New", "model": "scripted-1", "commands": [{"name": "plan"}], "activity": "asleep"}
    assert (await host.post("/v1/sessions", given)).items() >= expected.items()
    (await host.post("/v1/sessions", {"id": "s"}, who="bob")).refused(409, "SESSION_ID_CONFLICT")
    (await host.post("/v1/sessions", {"delegate": "none"})).refused(422, "NO_DELEGATE")


async def test_a_closed_session_takes_no_task_until_it_is_resumed(host):
    session = (await host.run("say('FIRST')"))["session"]
    closed = await host.post(f"/v1/sessions/{session}/close")
    (await host.submit("say('a')", session=session)).refused(410, "SESSION_EXPIRED")
    (await host.post(f"/v1/sessions/{session}/continue", {"input": "x"})).refused(410, "SESSION_EXPIRED")
    assert (await host.get("/v1/sessions?state=closed"))["items"] == [closed]
    await host.post(f"/v1/sessions/{session}/resume")
    assert "FIRST" in (await told(host, session))[0]


async def test_a_task_reopens_an_expired_session(relay):
    alice = await relay.ldp().open(ttl_secs=1)
    async with relay.http.get(
        f"{relay.url}/v1/sessions/{alice.session}/events",
        headers={"Authorization": "Bearer alice-token", "Accept": "text/event-stream"},
    ) as response:
        await response.content.readuntil(b"expired")
    await relay.run(1, session=alice.session)
    assert (await relay.get(f"/v1/sessions/{alice.session}"))["state"] == "open"


@pytest.mark.parametrize("env", [{}, {"OFFERS": "load resume", "ON_LOAD": "fail(-1)", "ON_RESUME": "fail(-1)"}])
async def test_a_conversation_that_cannot_be_reopened_is_rebuilt_with_a_warning(launch, agent, env):
    gateway = await launch(agent.settings(env))
    session = (await gateway.run("say('ANS' + 'WER') # QUESTION"))["session"]
    await gateway.run("say('HA' + 'LF'); os._exit(1)", session=session)
    text, warnings = await told(gateway, session)
    assert text.index("QUESTION") < text.index("ANSWER") < text.index("HALF") < text.index("AGENT_EXITED")
    assert "rebuilt" in warnings
    assert await told(gateway, session) == ("nothing", "")


async def test_a_rebuilt_context_is_bounded_and_keeps_the_newest(launch, agent):
    gateway = await launch(agent.settings(), limits={"context_bytes": 2000})
    session = (await gateway.post("/v1/sessions", {"instructions": "RULES"}))["id"]
    for n in range(6):
        await gateway.run(f"say('TURN' + '{n}' + 'é' * 300)", session=session)
    await gateway.restart()
    text, warnings = await told(gateway, session)
    assert ("RULES" in text, "TURN5" in text, "TURN0" in text, "context_bytes" in warnings) == (True, True, False, True)
    assert len(text.encode()) < 2300
    (await gateway.post("/v1/sessions", {"seed": "x" * 2001})).refused(413, "TOO_LARGE")


async def test_what_a_load_replays_is_not_the_next_answer_and_is_not_counted(launch, agent):
    gateway = await launch(agent.settings({"OFFERS": "load", "ON_LOAD": "say('OLD'); cost(1)"}))
    first = await gateway.run("say('OLD'); cost(1)")
    await gateway.restart()
    task = await gateway.run("say('NEW' + context); cost(1.5)", session=first["session"])
    assert (task["output"]["text"], task["usage"]["cost_usd"], task["warnings"]) == ("NEW", 0.5, [])
    assert (await gateway.session(task))["usage"]["cost_usd"] == 1.5


async def test_a_session_moves_between_delegates_and_each_catches_up(launch, agent):
    gateway = await launch(delegates={"a": agent.settings(), "b": agent.settings()})
    first = await gateway.run("say('FROM' + '-A')", delegate="a")
    session, lineage = first["session"], (await gateway.session(first))["cache_lineage"]
    moved = await gateway.post(f"/v1/sessions/{session}/resume", {"delegate": "b"})
    assert (moved["delegate"], moved["cache_lineage"] == lineage) == ("b", False)
    task = await gateway.run("say('FROM' + '-B' * ('FROM-' + 'A' in context))", session=session)
    assert (task["delegate"], task["output"]["text"], "rebuilt" in task["warnings"][0]) == ("b", "FROM-B", True)
    text, _ = await told(gateway, session, delegate="a")
    assert ("FROM-B" in text, "FROM-A" in text) == (True, False)


async def test_delegates_that_merely_share_an_ldp_session_see_nothing_of_each_other(launch, agent, delegate):
    gateway = await launch(delegates={"a": delegate.settings(), "b": agent.settings(skills=["code"])})
    alice = await gateway.ldp().open()
    await alice.submit("PRIVATE")
    assert (await alice.submit(TELL, skill="code"))["output"]["text"] == "nothing"
    assert (await alice.submit("again"))["output"] == {"echo": "again"}


@pytest.mark.parametrize(("model", "kept"), [("scripted-1", True), ("another", False)])
async def test_the_cache_lineage_lasts_while_the_model_does(launch, agent, model, kept):
    gateway = await launch(agent.settings({"OFFERS": "resume"}))
    first = await gateway.run("say('a')")
    lineage = (await gateway.session(first))["cache_lineage"]
    child = await gateway.post(f"/v1/sessions/{first['session']}/fork", {"mode": "full"})
    gateway.config["delegates"]["worker"]["env"]["MODEL"] = model
    await gateway.restart()
    for session in (first["session"], child["id"]):
        task = await gateway.run("say('b')", session=session)
        assert ((await gateway.session(task))["cache_lineage"] == lineage) == kept


async def test_a_full_fork_has_the_past_and_leaves_its_parent_untouched(launch, agent, delegate):
    gateway = await launch(delegates={"agent": agent.settings(), "ldp": delegate.settings()})
    first = await gateway.run("say('BEF' + 'ORE')", delegate="agent")
    parent, path = await gateway.session(first), f"/v1/sessions/{first['session']}/fork"
    (await gateway.post(path, {"mode": "full"}, who="bob")).refused(404, "SESSION_NOT_FOUND")
    child = await gateway.post(path, {"mode": "full", "id": "child"})
    assert child["parent"] == {"session": parent["id"], "seq": parent["head"], "mode": "full", "task": None}
    assert await gateway.post(path, {"mode": "full", "id": "child"}) == child
    (await gateway.post(path, {"mode": "summary", "id": "child"})).refused(409, "SESSION_ID_CONFLICT")
    other = await gateway.post(path, {"mode": "full", "delegate": "ldp"})
    echoed = (await gateway.run({"ask": 1}, session=other["id"]))["output"]["echo"]
    assert (echoed["ask"], "BEFORE" in echoed["prior_context"]) == (1, True)
    assert (await gateway.run({"ask": 2}, session=other["id"]))["output"]["echo"] == {"ask": 2}
    assert await gateway.session(first) == parent
    await gateway.run("say('AFT' + 'ER')", session=parent["id"])
    text, _ = await told(gateway, "child")
    assert ("BEFORE" in text, "AFTER" in text, other["cache_lineage"] == parent["cache_lineage"]) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize("survives", [True, False])
async def test_a_summary_is_a_recorded_task_that_the_next_one_waits_for(launch, delegate, survives):
    gateway, write = await launch(delegate.settings()), asyncio.Event()
    first = await gateway.run("LONG STORY")

    async def summarise(message):
        if "Summarise" not in message["body"]["input"]:
            return result(message)
        await write.wait()
        return result(message, "GIST")

    delegate.on["TASK_SUBMIT"] = summarise
    child = await gateway.post(f"/v1/sessions/{first['session']}/fork", {"mode": "summary"})
    task = await gateway.submit("go on", session=child["id"])
    _, summary = (await gateway.get(f"/v1/tasks?session={child['id']}"))["items"]
    assert "LONG STORY" in summary["input"]
    await gateway.reaches(summary, "running")
    await (gateway.reaches(task, "queued") if survives else gateway.restart())
    write.set()
    task = await gateway.ended(task)
    assert ("GIST" in task["output"]["echo"], "LONG STORY" in task["output"]["echo"]) == (survives, not survives)
    assert any("no summary" in warning for warning in task["warnings"]) != survives


@pytest.mark.parametrize("context", ["session", "caller"])
async def test_continue_starts_a_fresh_frame_and_earlier_ones_stay_readable(launch, agent, tmp_path, context):
    gateway = await launch(agent.settings({"OFFERS": "resume"}, context=context))
    old = await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('OL' + 'D')")
    path, body = f"/v1/sessions/{old['session']}", {"input": TELL, "seed": "SEED", "id": "fresh"}
    await gateway.post(f"{path}/continue", body)
    (tmp_path / "go").touch()
    fresh = await gateway.post(f"{path}/continue", body, wait=30)
    assert (fresh["frame"], "SEED" in fresh["output"]["text"], "OLD" in fresh["output"]["text"]) == (1, True, False)
    assert (await gateway.ended(old))["attempts"][0]["upstream_session"] != fresh["attempts"][0]["upstream_session"]
    await gateway.restart()
    assert await told(gateway, old["session"]) == ("nothing", "")
    assert agent.got("session/resume")[0]["params"]["sessionId"] == fresh["attempts"][0]["upstream_session"]
    assert [message["text"] for message in (await gateway.get(f"{path}/messages?frame=0"))["items"]][1:] == ["OLD"]
    assert (await gateway.get(f"{path}/messages?frame=1"))["items"][0]["text"] == "SEED"
    racing = await asyncio.gather(*(gateway.post(f"{path}/continue", {"input": TELL}) for _ in range(3)))
    assert sorted(task["frame"] for task in racing) == [2, 3, 4]


async def test_a_turn_that_was_running_during_a_move_is_told_later(launch, agent, tmp_path):
    gateway = await launch(delegates={"a": agent.settings(), "b": agent.settings()})
    slow = await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('SL' + 'OW')", delegate="a")
    await gateway.post(f"/v1/sessions/{slow['session']}/resume", {"delegate": "b"})
    assert "has not ended" in (await told(gateway, slow["session"]))[1]
    (tmp_path / "go").touch()
    await gateway.ended(slow)
    await gateway.run("fail(-32603)", session=slow["session"])
    assert "SLOW" in (await told(gateway, slow["session"]))[0]
    assert await told(gateway, slow["session"]) == ("nothing", "")


async def test_each_session_that_shared_a_lost_conversation_is_told(launch, agent):
    gateway = await launch(agent.settings(context="caller"))
    sessions = {word: (await gateway.run(f"say('{word}')"))["session"] for word in ("ONE", "TWO")}
    await gateway.restart()
    for word, session in sessions.items():
        text, warnings = await told(gateway, session)
        assert ({one for one in sessions if one in text}, "rebuilt" in warnings) == ({word}, True)


async def test_continue_with_the_id_of_another_task_is_a_conflict(host):
    task = await host.run("say('a')", id="t")
    body = {"id": "t", "input": "say('a')", "seed": "NEW"}
    (await host.post(f"/v1/sessions/{task['session']}/continue", body)).refused(409, "TASK_ID_CONFLICT")
