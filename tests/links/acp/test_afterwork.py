"""Work beside the turn: subagents, and jobs that go on after it."""

from tests.support.waiting import until


def from_engine(subtype, **fields):
    message = {"type": "system", "subtype": subtype, **fields}
    return f"send(method='_claude/sdkMessage', params={{'sessionId': state['session'], 'message': {message}}})"


def jobs(count):
    return from_engine("background_tasks_changed", tasks=[{"task_id": "j"}] * count)


IDLE = from_engine("session_state_changed", state="idle")


async def messages(gateway, task):
    return (await gateway.get(f"/v1/sessions/{task['session']}/messages"))["items"]


async def test_a_subagent_is_in_the_transcript_and_not_in_the_answer(launch, agent):
    gateway = await launch(agent.settings(permissions="deny"))
    script = (
        "say('mine '); own, state['session'] = state['session'], 'child'; ask(); state['session'] = own; say('end')"
    )
    task = await gateway.run(script)
    answer = (await messages(gateway, task))[1]
    assert (task["output"]["text"], answer["subagents"]) == ("mine end", {"child": "reject_once"})
    assert [(call["subagent"], call["status"]) for call in answer["tool_calls"]] == [("child", "completed")]


async def test_a_job_after_the_turn_is_shown_judged_and_counted(launch, agent, tmp_path):
    settings = agent.settings(agent="claude", idle_secs=0.2)
    gateway = await launch(settings, limits={"agent_processes": 1})
    go = tmp_path / "go"
    task = await gateway.run(
        f"say('Started.'); {jobs(1)}; cost(1); end(); wait_for({str(go)!r}); {jobs(0)}; "
        f"say('Done: '); ask(); cost(1.5); {IDLE}"
    )
    other = await gateway.submit("say('other')")
    assert (await gateway.get(f"/v1/tasks/{other['id']}", wait=0.6))["state"] == "queued"  # it is at work, and not idle
    assert (await gateway.session(task))["activity"] == "busy"
    go.touch()
    question = await gateway.question()
    assert (question["task"], question["options"][0]["reach"]) == (task["id"], "unknown")
    assert (await gateway.answer(question, option="o0"))["reach"] == "unknown"
    assert (await gateway.ended(other))["state"] == "completed"
    assert [(one["role"], one["text"]) for one in (await messages(gateway, task))[1:]] == [
        ("assistant", "Started."),
        ("background", "Done: allow_always"),
    ]
    events = await gateway.events(task["session"])
    assert [event["kind"] for event in events if event["task"]][-1] == "task_ended"
    [decided] = [
        event["data"]["data"]
        for event in events
        if event["data"].get("kind") == "permission" and event["kind"] == "background"
    ]
    assert (decided["decision"], decided["reach"]) == ("allow", "unknown")
    assert "as the agent decides" in (await gateway.get("/v1/audit"))["items"][0]["detail"]
    assert (await gateway.ended(task), (await gateway.session(task))["usage"]["cost_usd"]) == (task, 1.5)


async def test_a_call_that_goes_on_is_no_failure_and_its_end_reaches_no_later_task(launch, agent):
    gateway = await launch(agent.settings(agent="codex"))
    first = await gateway.run("update('tool_call', toolCallId='job', kind='execute', status='in_progress')")
    assert (first["output"]["tool_calls"][0]["status"], first["warnings"]) == ("background", [])
    await gateway.run("say('between')", session=first["session"])
    ending = "update('tool_call_update', toolCallId='job', status='completed'); say('third')"
    assert (await gateway.run(ending, session=first["session"]))["output"]["tool_calls"] == []

    async def has_ended():
        return (await messages(gateway, first))[2]["tool_calls"][0]["status"] == "completed"

    await until(has_ended)
    assert (await gateway.session(first))["activity"] == "idle"


async def test_a_job_that_is_cut_off_says_so_and_its_question_does_not_stay_open(launch, agent):
    gateway = await launch(agent.settings(agent="claude"))
    closed = await gateway.run(f"say('a'); {jobs(1)}")
    await gateway.post(f"/v1/sessions/{closed['session']}/close")
    [warning] = await until(lambda: gateway.events(closed["session"], "background"))
    assert warning["data"]["data"]["code"] == "BACKGROUND_STOPPED"
    await gateway.run("say('a'); end(); ask()")
    question = await gateway.question()
    await gateway.restart()
    assert (await gateway.get(f"/v1/questions/{question['id']}"))["state"] == "withdrawn"


async def test_late_floods_and_strays_cost_the_next_task_nothing(launch, agent):
    limits = {"output_bytes": 100_000, "agent_processes": 1}
    gateway = await launch(agent.settings(agent="codex"), limits=limits)
    first = await gateway.run("update('tool_call', toolCallId='job', kind='execute')")
    script = """
for n in range(50): update('tool_call_update', toolCallId='job', _meta={'terminal_output_delta': {'data': 'x' * 9999}})
update('tool_call_update', toolCallId='job', status='completed')
say('fine'); end(); update('tool_call_update', toolCallId='stray')
"""
    assert (await gateway.run(script, session=first["session"]))["output"]["text"] == "fine"
    assert (await gateway.run("say('room')"))["state"] == "completed"
    assert "limits.output_bytes" in (await messages(gateway, first))[2]["warnings"][0]


async def test_a_job_does_not_keep_a_later_task_on_the_settings_before_a_reload(launch, agent):
    gateway = await launch(agent.settings({"K": "old"}, agent="codex"))
    first = await gateway.run("update('tool_call', toolCallId='job', kind='execute')")
    gateway.config["delegates"]["worker"]["env"]["K"] = "new"
    await gateway.reload()
    assert (await gateway.run("say(os.environ['K'])", session=first["session"]))["output"]["text"] == "new"
    assert "BACKGROUND_STOPPED" in str(await gateway.events(first["session"], "background"))
