import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.test_cli import against
from tests.support.gateway import run_command
from tests.support.repository import add_tools
from tests.support.samples import attached
from tests.support.sessions import done, open_session, turn, writing
from tests.support.waiting import until

TEST = {"test": '[ "$(cat a.txt)" = right ]'}
RIGHT, WRONG = writing(a="right"), writing(a="wrong")
SLOW = "open('a.txt', 'w').write('half'); say('begun'); cancelled.wait()"


def doing(agent, **scripts):
    return {name: agent.settings({"ON_PROMPT": script}) for name, script in scripts.items()}


async def children_of(gateway, task):
    return [await gateway.get(f"/v1/tasks/{id}") for id in task["children"]]


async def test_the_first_to_pass_wins_and_the_others_work_stays_readable(workshop, agent, repo, tmp_path):
    late = f"wait_for({str(tmp_path / 'go')!r}); cost(2); {RIGHT}"
    gateway = await workshop(delegates=doing(agent, slow=SLOW, bad=f"cost(1); {WRONG}", good=late), checks=TEST)
    session, path = await open_session(gateway)
    repo.of(session).write("mine.txt", "uncommitted")
    order = {"id": "race", "session": session["id"], "verify": {}, "candidates": {"delegates": ["slow", "bad", "good"]}}
    await gateway.submit("Fix it", **order)

    async def is_set():
        found = await children_of(gateway, await gateway.get("/v1/tasks/race"))
        return len(found) == 3 and found[1]["ended_at"] and await gateway.said(found[0]["session"], "begun")

    await until(is_set)
    (tmp_path / "go").touch()
    parent = await gateway.run("Fix it", **order)
    slow, bad, good = await children_of(gateway, parent)
    assert [slow["state"], bad["error"]["code"], parent["winner"]] == ["cancelled", "CHECKS_FAILED", good["id"]]
    assert (parent["output"], parent["checks"]) == (good["output"], good["checks"])
    assert (parent["provenance"]["verification_status"], parent["provenance"]["cost_usd"]) == ("tool_verified", 3)
    assert parent["usage"]["cost_usd"] == (await gateway.get("/v1/usage"))["cost_usd"] == 3
    assert "+half" in (await gateway.get(f"/v1/sessions/{slow['session']}/diff"))["patch"]
    assert (await gateway.get(f"{path}/diff"))["files"] == ["mine.txt"]
    assert good["session"] in (await turn(gateway, session, delegate="bad"))["warnings"][0]
    await done(gateway.post("/v1/tasks/race/feedback", {"score": 1}))
    assert (await gateway.delegate(2))["standing"]["work"]["ratings"] == 1
    await done(gateway.post(f"/v1/sessions/{parent['winner_session']}/merge", {"commit": "m"}))
    assert (repo.read("a.txt"), repo.read("mine.txt")) == ("right", "uncommitted")


async def test_escalation_goes_on_only_after_a_failure(workshop, agent):
    gateway = await workshop(delegates=doing(agent, bad=WRONG, broken="os._exit(1)", good=RIGHT), checks=TEST)

    async def send(names):
        return await run_command(
            "send", "work", "Fix it", "--project", "app", "--verify", "--escalate", names, **against(gateway)
        )

    status, out, said = await send("broken, bad,good,good")
    assert (status, out, "good: won" in said, "sessions merge" in said, len(agent.prompts())) == (
        0,
        "ok\n",
        True,
        True,
        3,
    )
    status, _, said = await send("bad,broken")
    assert (status, "failed: CHECKS_FAILED: no candidate succeeded" in said, "AGENT_EXITED" in said) == (1, True, True)


async def test_with_nothing_to_verify_all_finish_with_the_conversation_and_attachments(launch, agent):
    gateway = await launch(delegates={"a": agent.settings(), "b": agent.settings()})
    session = await gateway.post("/v1/sessions")
    await turn(gateway, session, "say('earlier')", delegate="a")
    parent = await turn(
        gateway, session, "say(context)", candidates={"delegates": ["a", "b"]}, attachments=[attached("f.txt", b"x")]
    )
    assert (parent["winner"], [one["task"] for one in parent["output"]["candidates"]]) == (None, parent["children"])
    for child in await children_of(gateway, parent):
        assert ("earlier" in child["output"]["text"], "f.txt" in child["output"]["text"]) == (True, True)


async def test_an_ldp_caller_gets_a_skills_candidates_and_sees_their_questions(launch, agent, in_front_of):
    skill = {"verify": {"schema": {"type": "array"}}, "candidates": {"delegates": ["a", "b"], "run": "in_turn"}}
    delegates = doing(agent, a="say('no')", b="ask(); say('\\n' + json.dumps(['earlier' in context]))")
    front = await in_front_of(await launch(delegates=delegates, routing={"skills": {"work": skill}}))
    caller = await front.ldp().open()
    for input in ("earlier", "unrelated"):
        sending = asyncio.ensure_future(caller.submit(input, wait=60))
        await front.answer(await front.question(), decision="allow")
        assert (await sending)["output"]["data"] == [False]


@pytest.mark.parametrize("end", ["cancel", "deadline", "budget"])
async def test_candidates_share_their_parents_terms_and_end_with_it(launch, agent, end):
    gateway = await launch(agent.settings())
    contract = {"policy": {"failure_policy": "fail_closed", "budget": {"max_cost_usd": 1 if end == "budget" else 9}}}
    if end == "deadline":
        contract["deadline"] = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
    parent = await gateway.submit(
        "cost(0.6); cancelled.wait()", contract=contract, candidates={"delegates": ["worker"] * 2}
    )
    if end == "cancel":
        await until(lambda: len(agent.prompts()) == 2)
        await gateway.post(f"/v1/tasks/{parent['id']}/cancel")
    parent = await gateway.ended(parent)
    assert (
        parent["error"]["code"]
        == {"cancel": "CANCELLED", "deadline": "DEADLINE_EXCEEDED", "budget": "BUDGET_EXCEEDED"}[end]
    )
    assert all([(await gateway.ended(child))["error"] for child in await children_of(gateway, parent)])


@pytest.mark.parametrize("spends", [False, True])
async def test_the_delegate_tools_children_share_the_budget_and_end_with_their_parent(launch, agent, spends):
    gateway = await launch(agent.settings(tools=["delegate"]), limits={"tool_wait_secs": 0.1})
    start = "tool('delegate', skill='work', input='cost(0.6); cancelled.wait()'); "
    script = f"{start * 2}cancelled.wait()" if spends else f"{start}say('done')"
    parent = await gateway.run(
        script, contract={"policy": {"failure_policy": "fail_closed", "budget": {"max_cost_usd": 1}}}
    )
    assert (parent["error"] and parent["error"]["code"]) == ("BUDGET_EXCEEDED" if spends else None)
    assert [bool((await gateway.ended(child))["error"]) for child in await children_of(gateway, parent)] == [True] * (
        1 + spends
    )


async def test_a_winner_stands_if_the_end_comes_while_the_others_are_being_stopped(launch, agent, tmp_path):
    begun, told = tmp_path / "begun", tmp_path / "told"
    slow = f"open({str(begun)!r}, 'w'); cancelled.wait(); open({str(told)!r}, 'w'); wait_for({str(tmp_path / 'go')!r})"
    delegates = doing(agent, good=f"wait_for({str(begun)!r}); say('1')", slow=slow)
    gateway = await launch(delegates=delegates, limits={"cancel_secs": 2})
    parent = await gateway.submit("x", verify={"schema": True}, candidates={"delegates": [*delegates]})
    await until(told.exists)
    await gateway.post(f"/v1/tasks/{parent['id']}/cancel")
    parent = await gateway.ended(parent)
    assert (parent["state"], parent["winner"]) == ("completed", parent["children"][0])


async def test_a_winners_queued_steer_runs_and_a_candidate_cannot_put_its_work_off(launch, agent, tmp_path):
    gateway = await launch(agent.settings(tools=["continue_as"]))
    script = f"wait_for({str(tmp_path / 'go')!r}); say(str(tool('continue_as', seed='s', input='pass')))"
    parent = await gateway.submit(script, candidates={"delegates": ["worker"], "run": "in_turn"})
    await until(agent.prompts)
    [child] = (await gateway.get(f"/v1/tasks/{parent['id']}"))["children"]
    steer = await gateway.post(f"/v1/tasks/{child}/steer", {"input": f"wait_for({str(tmp_path / 'on')!r}); say('2')"})
    (tmp_path / "go").touch()
    assert "finish the work" in (await gateway.ended(parent))["output"]["text"]
    (tmp_path / "on").touch()
    assert (await gateway.ended(steer["task"]))["output"]["text"] == "2"


async def test_a_chat_goes_on_from_the_winner(launch, agent, repo):
    routing = {"skills": {"work": {"candidates": {"delegates": ["worker"], "run": "in_turn"}}}}
    gateway = await launch(agent.settings(), projects={"app": {"path": str(repo.path)}}, routing=routing)
    add_tools(gateway.folder)
    lines = f"{writing(a='first')}\nsay(open('a.txt').read())\n"
    status, out, _ = await run_command("chat", "work", "--project", "app", stdin=lines.encode(), **against(gateway))
    assert (status, out.split()) == (0, ["ok", "first"])


STAGES = ["child_task", "task_started", "command_started", "check_ended", "task_ended"]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_kill_at_each_stage_of_a_race_leaves_one_winner(request, launch, agent, repo, store):
    shared = {"database": request.getfixturevalue("database_url"), "node": "a"} if store == "postgres" else {}
    projects = {"app": {"path": str(repo.path), "checks": {"test": f"sleep 0.2; {TEST['test']}"}}}
    delegates = {
        name: agent.settings({"ON_PROMPT": script}) for name, script in {"a": RIGHT, "b": RIGHT, "slow": SLOW}.items()
    }
    gateway = await launch(delegates=delegates, projects=projects, gateway=shared, limits={"lease_secs": 1})
    add_tools(gateway.folder)
    for stage in [None, *STAGES]:
        session, _ = await open_session(gateway)
        parent = await gateway.submit(
            str(stage), session=session["id"], verify={}, candidates={"delegates": [*delegates]}
        )

        async def has_reached(parent=parent, stage=stage):
            children = (await gateway.get(f"/v1/tasks/{parent['id']}"))["children"]
            return [
                one
                for id in (children[:1] if stage != "child_task" else [parent["session"]])
                for one in await gateway.events(id, stage)
            ]

        if stage:
            await until(has_reached)
        await gateway.restart()
        parent = await gateway.ended(parent)
        children = await children_of(gateway, parent)
        winner = next(one for one in children if one["id"] == parent["winner"])
        assert (parent["state"], winner["state"], all(one["ended_at"] for one in children)) == (
            "completed",
            "completed",
            True,
        )
        sent = [sum(attempt["sent"] for attempt in one["attempts"]) for one in children]
        assert max(sent) == 1 <= agent.prompts().count(str(stage)) <= sum(sent)
        assert len(await gateway.events(parent["session"], "task_ended")) == 1
