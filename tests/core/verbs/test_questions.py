import asyncio

import pytest

from tests.support.waiting import until

FORM = {
    "type": "object",
    "properties": {
        "colour": {"type": "string", "oneOf": [{"const": "red"}, {"const": "blue"}]},
        "count": {"type": "integer", "minimum": 1},
        "tags": {"type": "array", "items": {"enum": ["a"]}, "maxItems": 1},
        "code": {"type": "string", "minLength": 2},
    },
    "required": ["colour"],
}
ELICIT = f"say(json.dumps(call('elicitation/create', mode='form', message='Which?', requestedSchema={FORM})['result']))"


async def test_another_client_answers_after_the_caller_has_left(host, tmp_path):
    alice = await host.ldp().open()
    waiting = asyncio.create_task(alice.submit(f"wait_for({str(tmp_path / 'go')!r}); ask()", "t"))
    await until(lambda: host.logged("delegate_up"))
    waiting.cancel()
    (tmp_path / "go").touch()
    question = await host.question()
    assert (question["text"], question["tool_call"]["input"]) == ("Write notes.txt", {"path": "notes.txt"})
    session = await host.session(question)
    assert (session["activity"], session["open_questions"]) == ("waiting", [question["id"]])
    poll = await alice.poll("t")
    assert "Write notes.txt" in poll["message"]
    assert poll["gateway"]["questions"] == [question]

    assert (await host.get("/v1/questions", who="bob"))["items"] == []
    (await host.answer(question, who="bob", decision="allow")).refused(404, "QUESTION_NOT_FOUND")
    answers = await asyncio.gather(*(host.answer(question, decision=one) for one in ("allow", "deny") * 3))
    [winner] = [answer for answer in answers if answer.status == 200]
    assert all("by root" in answer.refused(409, "QUESTION_CLOSED") for answer in answers if answer is not winner)
    chosen = {"allow": "allow_once", "deny": "reject_once"}[winner["answer"]["decision"]]
    assert (await alice.poll("t", wait=30))["output"]["text"] == chosen


@pytest.mark.parametrize(
    ("script", "answer", "chosen"),
    [
        ("ask()", {"decision": "deny"}, "reject_once"),
        ("ask()", {"decision": "allow"}, "allow_once"),
        ("ask()", {"option": "o0"}, "allow_always"),
        ("ask(options=['allow_always', 'allow_once'])", {"decision": "deny"}, "cancelled"),
        (ELICIT, {"text": "red"}, '{"action": "accept", "content": {"colour": "red"}}'),
        (
            ELICIT,
            {"values": {"colour": "blue", "count": 2}},
            '{"action": "accept", "content": {"colour": "blue", "count": 2}}',
        ),
        (ELICIT, {"decision": "deny"}, '{"action": "decline"}'),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_an_answer_reaches_the_agent(host, script, answer, chosen):
    task = await host.submit(script)
    assert (await host.answer(await host.question(), who="alice", **answer))["state"] == "answered"
    assert (await host.ended(task))["output"]["text"] == chosen


async def test_an_answer_that_does_not_fit_changes_nothing(host):
    for script, misfits in [
        ("ask(options=['allow_always', 'reject_once'])", [{"decision": "allow"}, {"option": "x"}, {"text": "y"}, {}]),
        (ELICIT, [{"decision": "allow"}, {"text": "green"}, {"text": "red", "decision": "allow"}]),
        (ELICIT, [{"values": {"colour": "red", **more}} for more in ({"count": 0}, {"count": True}, {"extra": 1})]),
        (ELICIT, [{"values": {"colour": "red", **more}} for more in ({"tags": ["b"]}, {"code": "a"})]),
    ]:
        await host.submit(script)
        question = await host.question()
        for misfit in misfits:
            (await host.answer(question, **misfit)).refused(422, "INVALID_ANSWER")
        assert await host.question() == question
        await host.answer(question, decision="deny")


async def test_waiting_is_no_stall_and_expiry_denies_and_says_why(launch, agent):
    gateway = await launch(agent.settings(), limits={"stall_secs": 0.5, "question_secs": 1.5})
    task = await gateway.run(ELICIT + "; ask()")
    assert task["output"]["text"] == '{"action": "decline"}reject_once'
    assert "nobody answered within 1.5 s" in task["warnings"][0]
    closed = await gateway.events(task["session"], "question_closed")
    assert [event["data"]["state"] for event in closed] == ["expired"] * 2
    assert (await gateway.session(task))["timed_out_question"] == closed[-1]["data"]["id"]
    (await gateway.answer(closed[-1]["data"], decision="allow")).refused(409, "QUESTION_CLOSED")
    await gateway.run("say('next')", session=task["session"])
    assert (await gateway.session(task))["timed_out_question"] is None


@pytest.mark.parametrize(("how", "code"), [("kill", "INTERRUPTED"), ("cancel", "CANCELLED"), ("exit", "AGENT_EXITED")])
async def test_a_question_is_withdrawn_when_its_task_ends(host, agent, tmp_path, how, code):
    task = await host.submit(
        f"threading.Thread(target=lambda: (wait_for({str(tmp_path / 'go')!r}), os._exit(1))).start(); ask()"
    )
    question = await host.question()
    if how == "kill":
        await host.restart(reboot=True)
    elif how == "cancel":
        assert (await host.post(f"/v1/tasks/{task['id']}/cancel"))["error"]["partial_output"]["text"] == "cancelled"
    else:
        (tmp_path / "go").touch()
    assert (await host.ended(task))["error"]["code"] == code
    assert (await host.get("/v1/questions?state=open"))["items"] == []
    assert "withdrawn" in (await host.answer(question, decision="allow")).refused(409, "QUESTION_CLOSED")
    assert (await host.events(task["session"]))[-1]["kind"] == "task_ended"


async def test_an_agent_can_take_its_question_back(host, tmp_path):
    await host.submit(
        "send(id=7, method='session/request_permission', params={'toolCall': {'toolCallId': 't'}, 'options': []}); "
        f"wait_for({str(tmp_path / 'go')!r}); "
        f"send(method='$/cancel_request', params={{'requestId': 7}}); cancelled.wait()"
    )
    question = await host.question()
    (tmp_path / "go").touch()
    [closed] = await until(lambda: host.events(question["session"], "question_closed"))
    assert closed["data"]["state"] == "withdrawn"


@pytest.mark.parametrize("name", ["codex", "qwen"])
async def test_a_real_agent_asks_and_after_a_kill_remembers_and_still_asks(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, cwd=str(work)))
    first = await gateway.submit(f"MARK-first [[write {work}/one.txt]]")
    question = await gateway.question()
    assert not (work / "one.txt").exists()
    await gateway.answer(question, decision="allow")
    assert (await gateway.ended(first))["usage"]["total_tokens"] == 2020
    assert (work / "one.txt").exists()

    await gateway.restart()
    recalled = await gateway.run("[[recall]]", session=first["session"])
    assert (recalled["output"]["text"], recalled["usage"]["total_tokens"]) == ("marks: MARK-first", 1010)
    assert not any("rebuilt" in warning for warning in recalled["warnings"])
    second = await gateway.submit(f"[[write {work}/two.txt]]", session=first["session"])
    await gateway.answer(await gateway.question(), decision="deny")
    await gateway.ended(second)
    assert not (work / "two.txt").exists()
    session = await gateway.session(first)
    assert session["commands"]
    assert "fake" in session["model"]
