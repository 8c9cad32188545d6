"""Permissions that no person has to give: by a rule, a remembered approval, or `on_question`."""

import asyncio
import json
import signal

from tests.support.gateway import COMMAND, bare_environment, run_command
from tests.support.waiting import until

RULES = [{"kind": "execute", "match": "rm *", "decision": "deny"}, {"match": "npm test*", "decision": "allow"}]


def where(gateway):
    return "--url", gateway.url, "--token", "alice-token"


async def test_rules_decide_before_permissions_and_are_named(launch, agent):
    gateway = await launch(agent.settings(rules=RULES))
    task = await gateway.submit(
        "ask(command='npm test -u'); ask(command='npm test; rm a'); ask(command='npm test > a')"
    )
    question = await gateway.question()
    assert question["text"] == "npm test > a"
    await gateway.answer(question, decision="deny")
    task = await gateway.ended(task)
    assert task["output"]["text"] == "allow_once" + "reject_once" * 2
    names = ["rule 2 of worker (allow npm test*)", "rule 1 of worker (deny execute rm *)"]
    assert [one["data"].get("decided_by") for one in await gateway.events(task["session"], "permission")] == [
        *names,
        None,
    ]
    assert [one["by"] for one in (await gateway.get("/v1/audit"))["items"]] == ["root", *names[::-1]]
    assert names[1] in task["warnings"][0]


async def test_an_approval_is_remembered_for_one_request_and_session_until_it_is_withdrawn(host, tmp_path):
    async def is_asked(script, **fields):
        task = await host.run(script, on_question="deny", **fields)
        return {"allow_once": False, "reject_once": True}[task["output"]["text"]]

    first = await host.submit(make := "ask(command='make')")
    question, session = await host.question(), first["session"]
    (await host.answer(question, decision="deny", remember="session")).refused(422, "INVALID_ANSWER")
    await run_command("questions", "answer", question["id"][:6], "allow", "--remember", *where(host), home=tmp_path)
    assert (await host.ended(first))["output"]["text"] == "allow_once"
    await host.restart(reboot=True)
    asked = [await is_asked(make, session=session), await is_asked("ask(command='make all')", session=session)]
    assert [*asked, await is_asked(make)] == [False, True, True]
    assert question["id"] in (await host.events(session, "permission"))[1]["data"]["decided_by"]

    listed = (await run_command("sessions", "approvals", session[:8], *where(host), home=tmp_path))[1]
    assert listed.splitlines()[1].split()[::5] == [question["id"], "make"]
    withdrawing = "sessions", "withdraw", session, question["id"][:5], *where(host)
    assert [(await run_command(*withdrawing, home=tmp_path))[0] for _ in range(2)] == [0, 1]
    assert await is_asked(make, session=session)


async def test_an_unattended_task_is_denied_or_fails_at_once(launch, agent):
    gateway = await launch(agent.settings(tools=["ask_human", "delegate"], rules=RULES))
    script = "ask(command='npm test'); ask(); say(tool('ask_human', question='Which?')['status'])"
    task = await gateway.run(script, on_question="deny")
    assert (task["output"]["text"], len(task["warnings"])) == ("allow_once" + "reject_once" + "unanswered", 2)
    for script in ("ask(); say('went on')", "tool('ask_human', question='Which?'); cancelled.wait()"):
        assert (await gateway.run(script, on_question="fail"))["error"]["code"] == "QUESTION_UNANSWERED"
    task = await gateway.run("say(tool('delegate', skill='work', input='ask()')['output'])", on_question="deny")
    assert (task["output"]["text"], (await gateway.get("/v1/questions"))["items"]) == ("reject_once", [])


async def test_they_hold_at_the_front_of_a_chain(host, in_front_of):
    front = await in_front_of(host)
    first = await front.submit("ask(); ask()")
    await front.answer(await front.question(), decision="allow", remember="session")
    assert (await front.ended(first))["output"]["text"] == "allow_once" * 2
    assert (await front.run("ask()", on_question="fail"))["error"]["code"] == "QUESTION_UNANSWERED"


async def test_a_killed_job_stops_spending_and_a_terminated_one_says_so(host, agent, tmp_path):
    async def terminated(script, *limit):
        words = "send", "work", script, *limit, *where(host)
        job = await asyncio.create_subprocess_exec(
            COMMAND, *words, stdin=-3, stdout=-1, stderr=-1, env=bare_environment(tmp_path)
        )
        await job.stdout.read(1)
        job.terminate()
        said, [task] = (await job.communicate())[1].decode(), (await host.get("/v1/tasks?limit=1"))["items"]
        assert (job.returncode, f"session {task['session']}" in said) == (-signal.SIGTERM, True)
        assert f"task {task['id']} goes on" in said
        return task

    task = await terminated("say('a'); cancelled.wait()", "--timeout", "4")
    assert (await host.ended(task))["error"]["code"] == "DEADLINE_EXCEEDED"
    task = await terminated(
        f"say('a'); wait_for({str(tmp_path / 'go')!r}); cost(2); cancelled.wait()", "--max-cost", "1"
    )
    (tmp_path / "go").touch()
    assert (await host.ended(task))["error"]["code"] == "BUDGET_EXCEEDED"


async def test_a_notice_has_the_warnings_and_a_link(launch, agent, listener):
    gateway = await launch(agent.settings(), webhooks={"chat": {"url": listener.url, "secret": "s"}})
    task = await gateway.run("ask()", on_question="deny")
    told = json.loads((await until(lambda: listener.got))[0][1])["data"]
    assert (told["warnings"], told["url"]) == (task["warnings"], f"{gateway.url}/console#/sessions/{task['session']}")
