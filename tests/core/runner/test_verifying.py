"""Checks, schemas, repairs and the gate."""

import asyncio
import json

import pytest
from msgspec import Raw

from gateway.model.answers import data_in
from tests.cli.test_cli import against
from tests.support.gateway import run_command
from tests.support.sessions import done, open_session, turn, writing
from tests.support.waiting import alive, until

TEST = 'echo "found $(cat a.txt)"; [ "$(cat a.txt)" = right ]'
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def mending(agent, mend, **more):
    """An agent that runs `mend` when it is told of a failure."""
    return agent.settings({"ON_PROMPT": f"exec({mend!r} if 'did not pass' in prompt + context else prompt)"}, **more)


async def test_only_a_pass_is_tool_verified_and_a_failure_keeps_the_work(workshop, repo):
    gateway = await workshop(checks={"test": TEST, "lint": "true"})
    session, path = await open_session(gateway)
    failed = await gateway.run(writing(a="wrong"), session=session["id"], verify={})
    revision = (await gateway.get(f"{path}/diff"))["revision"]
    assert [
        (one["name"], one["passed"], one["exit_code"], one["output"], one["revision"]) for one in failed["checks"]
    ] == [
        ("test", False, 1, "found wrong\n", revision),
        ("lint", True, 0, "", revision),
    ]
    assert (failed["error"]["code"], failed["error"]["partial_output"]["text"]) == ("CHECKS_FAILED", "ok")
    assert (failed["provenance"]["verification_status"], repo.of(session).read("a.txt")) == ("unverified", "wrong")
    assert (await turn(gateway, session, writing(a="right")))["provenance"]["verification_status"] == "unverified"
    passed = (await turn(gateway, session, verify={"checks": ["test"]}))["provenance"]
    assert (passed["verified"], passed["verification_status"]) == (True, "tool_verified")
    assert ([one["source"] for one in passed["evidence"]], passed["lineage"][0]["verification_status"]) == (
        ["test"],
        "tool_verified",
    )
    assert (await gateway.delegate())["standing"]["work"]["pass_rate"] == 0.5


async def test_a_repair_goes_to_the_same_conversation_within_one_usage(workshop, agent):
    gateway = await workshop(only=mending(agent, "cost(3); " + writing(a="right")), checks={"test": TEST})
    session, path = await open_session(gateway)
    task = await gateway.submit(
        "cost(1); say('first '); " + writing(a="wrong"), session=session["id"], verify={"repairs": 2}
    )
    behind = await turn(gateway, session, "say(open('a.txt').read())")
    task = await gateway.ended(task)
    assert (task["state"], task["repairs"], task["output"]["text"], behind["output"]["text"]) == (
        "completed",
        1,
        "ok",
        "right",
    )
    assert ("found wrong" in agent.prompts()[1], len(agent.pids())) == (True, 1)
    assert (
        task["usage"]["cost_usd"] == task["provenance"]["cost_usd"] == (await gateway.get("/v1/usage"))["cost_usd"] == 3
    )
    messages = (await gateway.get(f"{path}/messages"))["items"][:4]
    assert ([one["role"] for one in messages], messages[1]["text"]) == (
        ["user", "assistant", "repair", "assistant"],
        "first ok",
    )
    assert (await gateway.delegate())["standing"]["work"]["cost_per_pass_usd"] == 3


@pytest.mark.parametrize(("budget", "turns"), [(None, 3), (1.5, 2)])
async def test_repairs_end_with_their_number_or_the_contract(workshop, agent, budget, turns):
    gateway = await workshop(only=mending(agent, "cost(2); say('tried')"), checks={"test": "false"})
    session, _ = await open_session(gateway)
    contract = budget and {"policy": {"budget": {"max_cost_usd": budget}}}
    task = await gateway.run("cost(1); say('a')", session=session["id"], verify={"repairs": 2}, contract=contract)
    assert (task["error"]["code"], len(agent.prompts()), "budget" in task["error"]["message"]) == (
        "CHECKS_FAILED",
        turns,
        bool(budget),
    )


async def test_a_crash_repeats_at_most_a_check(workshop, agent, tmp_path):
    log, go = tmp_path / "log", tmp_path / "go"
    checks = {"quick": f"echo quick >>{log}", "slow": f"echo slow >>{log}; [ -e {go} ] || sleep 100; {TEST}"}
    gateway = await workshop(only=mending(agent, "say(context); " + writing(a="right")), checks=checks)
    session, _ = await open_session(gateway)
    task = await gateway.submit(writing(a="wrong"), session=session["id"], verify={"repairs": 1})
    await until(lambda: log.exists() and "slow" in log.read_text())
    go.touch()
    await gateway.restart()
    task = await gateway.ended(task)
    assert (task["state"], log.read_text().split()) == ("completed", ["quick", "slow", "slow", "quick", "slow"])
    assert len(agent.prompts()) == 2  # the agent cannot resume, so it is told the task again, with the failure
    assert (agent.prompts()[1], "found wrong" in agent.blocks()[0]["text"]) == (writing(a="wrong"), True)


async def test_after_a_crash_no_queued_turn_passes_a_check_or_another_turn(workshop, agent, tmp_path):
    began, go = tmp_path / "began", tmp_path / "go"
    gateway = await workshop(checks={"slow": f"touch {began}; [ -e {go} ] || sleep 100; sleep 1; {TEST}"})
    session = (await open_session(gateway))[0]["id"]
    checked = await gateway.submit(writing(a="right"), session=session, verify={})
    later = [writing(a=str(number)) for number in range(10)]
    behind = [await gateway.submit(one, session=session) for one in later]
    await until(began.exists)
    go.touch()
    await gateway.restart()
    checked, behind = await gateway.ended(checked), [await gateway.ended(one) for one in behind]
    assert (checked["state"], agent.prompts()[1:]) == ("completed", later)
    assert checked["ended_at"] <= behind[0]["started_at"]


async def test_files_that_change_during_a_check_void_its_pass(workshop):
    gateway = await workshop(checks={"format": "echo tidy >a.txt"})
    task = await gateway.run(writing(a="untidy"), session=(await open_session(gateway))[0]["id"], verify={})
    [check] = task["checks"]
    assert (check["passed"], check["exit_code"], "a.txt" in check["problem"]) == (False, 0, True)


async def test_a_cancel_stops_a_check_and_keeps_the_answer(workshop, tmp_path):
    gateway = await workshop(checks={"hang": f"sleep 100 & echo $! >{tmp_path}/pid; wait"})
    task = await gateway.submit("say('done')", session=(await open_session(gateway))[0]["id"], verify={})
    pid = await until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    ended = await gateway.post(f"/v1/tasks/{task['id']}/cancel")
    assert (ended["state"], ended["error"]["partial_output"]["text"], alive(int(pid))) == ("cancelled", "done", False)


async def test_the_gate_takes_only_files_that_have_passed(workshop, repo):
    repo.with_remote()
    gateway = await workshop(checks={"test": TEST, "lint": "true"}, require_checks=True)
    session, path = await open_session(gateway)
    await turn(gateway, session, writing(a="right"), verify={"checks": ["test"]})
    for verb in ("merge", "push"):
        assert "lint (not run)" in (await gateway.post(f"{path}/{verb}", {"commit": "m"})).refused(409, "CHECKS_FAILED")
    status, _, said = await run_command("sessions", "check", session["id"], **against(gateway))
    assert (status, "check lint passed" in said) == (0, True)
    await done(gateway.post(f"{path}/push", {"commit": "m"}))
    repo.of(session).write("a.txt", "wrong")
    assert [one["is_current"] for one in (await gateway.get(f"{path}/diff"))["checks"]] == [False, False]
    (await gateway.post(f"{path}/merge", {"commit": "m"})).refused(409, "CHECKS_FAILED")
    repo.of(session).write("a.txt", "right")
    await done(gateway.post(f"{path}/merge"))


async def test_a_merged_change_cannot_lift_a_repositorys_own_gate(workshop, repo):
    repo.write(".ldp-gateway.toml", 'require_checks = true\nchecks.test = "true"').commit()
    gateway = await workshop()

    async def check(path, decision):
        task = await gateway.post(f"{path}/check")
        await gateway.answer(await gateway.question(), decision=decision)
        return await gateway.ended(task)

    session, path = await open_session(gateway)
    repo.of(session).git("rm", "--quiet", ".ldp-gateway.toml")
    assert "no operator has allowed" in (await check(path, "deny"))["error"]["message"]
    assert (await check(path, "allow"))["state"] == "completed"
    await done(gateway.post(f"{path}/merge", {"commit": "m"}))
    _, path = await open_session(gateway)
    (await gateway.post(f"{path}/merge")).refused(409, "CHECKS_FAILED")
    await check(path, "allow")
    await done(gateway.post(f"{path}/merge"))


async def test_an_older_text_cannot_lift_a_gate_and_a_new_one_cannot_be_skipped(workshop, repo):
    loose, gated = 'checks.a = "true"\n', 'checks.a = "true"\nrequire_checks = true\n'
    gateway = await workshop()
    session, path = await open_session(gateway)
    for text in (loose, gated):
        repo.write(".ldp-gateway.toml", text).commit()
        if text == gated:
            (await gateway.post(f"{path}/merge")).refused(409, "CHECKS_FAILED")
        task = await gateway.post(f"{path}/check")
        await gateway.answer(await gateway.question(), decision="allow")
        assert (await gateway.ended(task))["state"] == "completed"
    repo.of(session).write("unchecked.txt", "x")
    repo.write(".ldp-gateway.toml", loose).commit()
    (await gateway.post(f"{path}/merge", {"commit": "m"})).refused(409, "CHECKS_FAILED")
    for text in (f'{gated}checks.b = "false"', f"{gated}chekcs = 1"):
        repo.write(".ldp-gateway.toml", text).commit()
        task = await gateway.run("say('1')", session=session["id"], verify={}, on_question="deny")
        assert (task["error"]["code"], task["attempts"]) == ("CHECKS_FAILED", [])


async def test_a_delegate_that_cannot_see_the_worktree_earns_no_pass(workshop, delegate):
    gateway = await workshop(delegates={"far": delegate.settings()}, checks={"test": "true"})
    session, _ = await open_session(gateway)
    (await gateway.submit("Fix it", session=session["id"], verify={})).refused(409, "NO_WORKSPACE")


async def test_a_repair_that_dies_keeps_the_answer_and_counts_as_a_failure(workshop, agent):
    gateway = await workshop(only=mending(agent, "os._exit(1)"), checks={"test": "false"})
    session, _ = await open_session(gateway)
    error = (await gateway.run("say('first')", session=session["id"], verify={"repairs": 1}))["error"]
    assert (error["code"], error["partial_output"]["text"]) == ("AGENT_EXITED", "first")
    assert (await gateway.delegate())["standing"]["work"]["pass_rate"] == 0


async def test_a_check_is_not_held_to_the_time_for_queueing(workshop):
    gateway = await workshop({"queue_secs": 3}, checks={"test": "sleep 3.1"})
    session, _ = await open_session(gateway)
    assert (await gateway.run("say('ok')", session=session["id"], verify={}))["state"] == "completed"


async def test_what_cannot_be_verified_is_refused_before_anything_runs(workshop, agent, listener):
    gateway = await workshop({"repairs": 2, "candidates": 2}, checks={"test": "true"})
    session, _ = await open_session(gateway)
    for fields, cause in [
        ({"verify": {"checks": ["rm -rf x"]}}, "there are: test"),
        ({"verify": {"checks": []}}, "no check"),
        ({"verify": {}, "session": None}, "need a session with a project"),
        ({"verify": {"command": "true"}}, "command"),
        ({"verify": {"repairs": 3}}, "limits.repairs"),
        ({"verify": {"schema": {"type": "thing"}}}, "no JSON Schema"),
        ({"verify": {"schema": {"pattern": "("}}}, "no JSON Schema"),
        ({"verify": {"schema": {"$schema": listener.url}}}, "no draft"),
        ({"verify": {"schema": {"items": {"$ref": listener.url}}}}, "nothing is fetched"),
        ({"verify": {"schema": {"$ref": "#"}}}, "circle"),
        ({"candidates": {"delegates": ["worker"] * 3}}, "limits.candidates"),
        ({"candidates": {"delegates": []}}, "delegates"),
        ({"candidates": {"delegates": ["worker"]}, "delegate": "worker"}, "not both"),
    ]:
        refusal = await gateway.submit("say('a')", **{"session": session["id"], **fields})
        assert cause in refusal.refused(400, "INVALID_MESSAGE"), fields
    (await gateway.submit("say('a')", candidates={"delegates": ["worker", "nobody"]})).refused(422, "NO_DELEGATE")
    assert (agent.pids(), listener.got) == ([], [])
    await turn(gateway, session, verify={"repairs": 2}, candidates={"delegates": ["worker"] * 2})


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ('{"n": 1.10}', '{"n": 1.10}'),
        ("\ufeff [1]\r\n", "[1]"),
        ('Look:\n```py\nx\n```\nSo:\r\n```json\r\n{"n": 1}\r\n```\r\nDone.', '{"n": 1}'),
        ('[a link] first\n{\n"n": [\n{"m": 2}]}', '{\n"n": [\n{"m": 2}]}'),
        ('```json\n{"draft": 1}\n```\nFinal:\n{"n": 1}', '{"n": 1}'),
        ('```json\n{"draft": 1}\n```\nFinal:\n{"n": ', None),
        ('```json\n{"n": 1}\n```\nRun:\n```sh\nls\n```\n[1] a note', '{"n": 1}'),
        ('It is {"n": 1}, I think', None),
        ('{"n": NaN}', None),
    ],
)
def test_the_json_in_an_agents_answer(text, data):
    found = data_in(Raw(json.dumps({"text": text, "stop_reason": "end_turn"}).encode()), {})
    assert (found and bytes(found).decode()) == data


async def test_an_answer_is_held_to_its_schema_and_given_as_data(launch, agent, tmp_path):
    gateway = await launch(mending(agent, "say('{\"n\": 2}')"))
    task = await gateway.run('say(\'{"n": "two"}\')', verify={"schema": NUMBER, "repairs": 1})
    assert (task["output"]["data"], task["data"], "$.n" in agent.prompts()[1]) == ({"n": 2}, {"n": 2}, True)
    assert '"required"' in agent.got("session/prompt")[0]["params"]["prompt"][0]["text"]
    (tmp_path / "schema.json").write_text(json.dumps(NUMBER), "utf-16")
    send = ("send", "work", "--schema", tmp_path / "schema.json")
    assert (await run_command(*send, "say('So:\\n{\"n\": 3}')", **against(gateway)))[:2] == (0, '{"n":3}\n')
    status, out, said = await run_command(*send, "say('three')", **against(gateway))
    assert (status, out, "valid JSON" in said) == (1, "", True)


async def test_an_ldp_delegates_output_is_checked_and_stays_as_it_is(relay):
    for input in ({"n": 1}, '{"n": 1}'):
        plain, task = await relay.run(input), await relay.run(input, verify={"schema": {}})
        assert (task["output"], task["provenance"]["verification_status"]) == (plain["output"], "tool_verified")
        assert task["data"] == task["output"]
    failed = await relay.run({"n": 1}, verify={"schema": {"type": "array"}, "repairs": 1})
    assert (failed["error"]["code"], "did not pass" in json.dumps(failed["error"]["partial_output"])) == (
        "CHECKS_FAILED",
        True,
    )


async def test_a_slow_schema_stalls_nobody(launch, agent):
    gateway = await launch(agent.settings(), limits={"schema_secs": 1})
    slow = await gateway.submit("say(json.dumps('a' * 60 + '!'))", verify={"schema": {"pattern": "^(a+)+$"}})
    await until(lambda: gateway.events(slow["session"], "turn_ended"))
    other, slow = await asyncio.gather(gateway.run("say('1')", who="bob", verify={"schema": True}), gateway.ended(slow))
    assert (other["data"], "limits.schema_secs" in slow["error"]["message"]) == (1, True)


async def test_a_skills_verify_reaches_an_ldp_caller_through_a_chain(launch, agent, in_front_of):
    routing = {"skills": {"work": {"verify": {"schema": NUMBER, "repairs": 1}}}}
    back = await launch(mending(agent, "say('{\"n\": 2}')"), routing=routing)
    caller = await (await in_front_of(back)).ldp().open()
    result = await caller.submit("say('two')", wait=60)
    assert (result["output"]["data"], result["provenance"]["verification_status"]) == ({"n": 2}, "tool_verified")
    assert [hop["verification_status"] for hop in result["provenance"]["lineage"]] == ["unverified", "tool_verified"]
