import asyncio
import json

import aiohttp
import pytest

from protocol.a2a import messages
from tests.support.a2a_peers import A2aCaller, message, state_of, text_of
from tests.support.gateway import CALLERS
from tests.support.sessions import writing
from tests.support.waiting import until

CARD = "/.well-known/agent-card.json"


def as_held(results):
    """The text of the answer, for a client that follows the rules."""
    artifacts = {}
    for result in results:
        event = messages.read_event(messages.Raw(json.dumps(result).encode()))
        if isinstance(event, messages.Task):
            artifacts = {one.artifact_id: one for one in event.artifacts or ()}
        elif isinstance(event, messages.ArtifactUpdate):
            assert not event.append or event.artifact.artifact_id in artifacts
            messages.apply(artifacts, event.artifact, event.append)
    return "".join(part.text for part in artifacts["result"].parts)


async def test_a_context_is_a_session_and_a_message_id_is_safe_to_repeat(host, agent):
    alice, said = A2aCaller(host), message("say('one'); cost(2)", contextId="mine")
    first, again = await asyncio.gather(alice.send(said), alice.send(said | {"metadata": {"try": 2}}))
    assert (first["id"], first["contextId"], text_of(again), len(agent.prompts())) == (again["id"], "mine", "one", 1)
    assert first["metadata"]["ldp-gateway"]["usage"]["cost_usd"] == 2
    assert [one["messageId"] for one in first["history"]] == [said["messageId"]]
    assert await alice.error("SendMessage", message=said | {"parts": [{"text": "say('two')"}]}) == -32602
    await alice.send(message("say('two')", contextId="mine"))
    assert (await alice.send(said | {"contextId": None}))["id"] == first["id"]
    assert (len(agent.got("session/new")), (await host.get("/v1/sessions/mine"))["title"]) == (1, "say('one'); cost(2)")
    assert await A2aCaller(host, "bob").error("SendMessage", message=message("1", contextId="mine")) == -32602
    assert await alice.error("SendMessage", message=message("1", taskId=first["id"])) == -32004
    assert await alice.error("SendMessage", message=message("1", taskId=first["id"], contextId="other")) == -32602
    assert (await alice.error("CancelTask", id=first["id"]), await alice.error("SubscribeToTask", id=first["id"])) == (
        -32002,
        -32004,
    )


async def test_an_ldp_delegate_gets_plain_values(relay, delegate):
    alice = A2aCaller(relay)
    await alice.send(message("two", "texts", metadata={"a": 1}))
    done = await alice.send(message({"data": {"n": 1}}))
    assert [one["body"]["input"] for one in delegate.got("TASK_SUBMIT")] == ["two\ntexts", {"n": 1}]
    assert done["artifacts"][0]["parts"] == [{"data": (await relay.get(f"/v1/tasks/{done['id']}"))["output"]}]
    assert await alice.error("SendMessage", message=message({"raw": "AA=="})) == -32005


async def test_a_retry_across_a_kill_runs_once_and_a_resumed_stream_misses_nothing(host, agent, tmp_path):
    host.keep_port()
    said = message(
        f"say('a'); wait_for({str(tmp_path / 'go')!r}); say('b'); wait_for({str(tmp_path / 'on')!r}); say('c')"
    )
    alice, seen = A2aCaller(host), []
    with pytest.raises(aiohttp.ClientError):
        async for result, cursor in alice.stream("SendStreamingMessage", message=said):
            seen.append((result, cursor))
            if "artifactUpdate" in result:
                await host.stop(9)
                (tmp_path / "go").touch()
    await host.start()
    id, cursor = seen[0][0]["task"]["id"], seen[-1][1]
    assert (await alice.send(said, returnImmediately=True))["id"] == id
    (tmp_path / "on").touch()
    assert text_of(await alice.send(said)) == "abc"
    rest = [result async for result, _ in alice.stream("SubscribeToTask", cursor, id=id)]
    updates = [one["artifactUpdate"] for one in (*(result for result, _ in seen), *rest) if "artifactUpdate" in one]
    assert "".join(one["artifact"]["parts"][0]["text"] for one in updates if not one["lastChunk"]) == "abc"
    assert (as_held(rest[:-2]), as_held(rest), state_of(rest[-1]["statusUpdate"])) == ("abc", "abc", "COMPLETED")
    assert len(agent.prompts()) == 1


async def test_a_stream_in_0_3_has_the_answer_once(host):
    seen = [
        result async for result, _ in A2aCaller(host).stream("message/stream", message=message("say('a'); say('b')"))
    ]
    assert [one["artifact"]["parts"] for one in seen if "artifact" in one] == [[{"kind": "text", "text": "ab"}]]
    assert [one["final"] for one in seen if "final" in one][-2:] == [False, True]


async def test_a_subscription_in_0_3_ends_at_a_question(host):
    asking = await (caller := A2aCaller(host)).send("ask()")
    *_, last = [result async for result, _ in caller.stream("tasks/resubscribe", id=asking["id"])]
    assert (last["status"]["state"], last["final"]) == ("input-required", True)


async def test_an_answer_that_failed_its_check_is_taken_back_in_a_stream(launch, agent):
    script = "say('1' if 'did not pass' in prompt else 'wrong')"
    alice = A2aCaller(await launch(agent.settings({"ON_PROMPT": script})))
    said = message("x", metadata={"ldp-gateway": {"verify": {"schema": {"type": "integer"}, "repairs": 1.0}}})
    seen = [result async for result, _ in alice.stream("SendStreamingMessage", message=said)]
    whole = next(n for n, one in enumerate(seen) if one.get("artifactUpdate", {}).get("lastChunk"))
    assert (as_held(seen[:whole]), seen[whole + 1]["artifactUpdate"]["artifact"]["parts"]) == ("1", [{"data": 1}])


@pytest.mark.parametrize(
    ("answer", "chosen"),
    [
        (" Yes!\r\n", "allow_once"),
        ({"data": {"decision": "allow"}}, "allow_once"),
        ({"data": {"option": "o0"}}, "allow_always"),
        ("no", "reject_once"),
        ("yes, but only the first", "reject_once"),
        ("yes?", "reject_once"),
        ("o0", "reject_once"),
    ],
)
async def test_only_an_unmistakable_yes_allows(host, answer, chosen):
    alice = A2aCaller(host)
    asked = await alice.send("ask()")
    assert (state_of(asked), "Write notes.txt" in asked["status"]["message"]["parts"][0]["text"]) == (
        "INPUT_REQUIRED",
        True,
    )
    assert (
        await alice.error("SendMessage", message=message({"data": {"decision": "sure"}}, taskId=asked["id"])) == -32602
    )
    done = await alice.send(message(answer, taskId=asked["id"]))
    assert (text_of(done), [one["role"] for one in done["history"]]) == (
        chosen,
        ["ROLE_USER", "ROLE_AGENT", "ROLE_USER"],
    )


async def test_a_yes_never_allows_a_question_that_it_was_not_meant_for(host):
    alice = A2aCaller(host)
    id = (await alice.send("ask(); ask(); ask()"))["id"]
    second = await alice.send(yes := message("yes", taskId=id))
    assert (await alice.send(yes))["status"] == second["status"]
    assert await alice.error("SendMessage", message=yes | {"parts": [{"text": "no"}]}) == -32602
    await host.answer(await host.question(), decision="deny")
    await host.question()
    third = (await alice.send(message("yes", taskId=id)))["status"]["message"]
    assert f'"yes {third["messageId"][:6]}"' in third["parts"][0]["text"]
    stale = message(f"yes {second['status']['message']['messageId'][:6]}", taskId=id)
    assert await alice.error("SendMessage", message=stale) == -32602
    done = await alice.send(last := message(f"yes {third['messageId'][:6]}", taskId=id))
    assert text_of(done) == text_of(await alice.send(last)) == "allow_oncereject_onceallow_once"


async def test_a_yes_that_was_put_aside_allows_nothing_when_it_comes_again(host, in_front_of):
    alice = A2aCaller(front := await in_front_of(host))
    id = (await alice.send("ask(); ask(); ask()"))["id"]
    await front.answer(await front.question(), decision="deny")
    await front.question()
    await alice.send(yes := message("yes", taskId=id))
    await alice.send(message("no", taskId=id))
    assert state_of(await alice.send(yes)) == "INPUT_REQUIRED"
    assert text_of(await alice.send(message("no", taskId=id))) == "reject_once" * 3


@pytest.mark.parametrize(("answer", "told"), [("2", "{'n': 2}"), ({"data": {"n": 2.0}}, "{'n': 2}"), ("no", "None")])
async def test_a_form_is_filled_or_declined(host, answer, told):
    form = "requestedSchema={'properties': {'n': {'type': 'integer'}}}"
    alice = A2aCaller(host)
    id = (await alice.send(f"say(str(call('elicitation/create', message='?', {form})['result'].get('content')))"))["id"]
    assert await alice.error("SendMessage", message=message("many", taskId=id)) == -32602
    assert text_of(await alice.send(message(answer, taskId=id))) == told


async def test_a_late_answer_is_no_steer(host):
    id = (await (alice := A2aCaller(host)).send("ask(); cancelled.wait()"))["id"]
    await host.answer(question := await host.question(), decision="deny")
    for late in (f"yes {question['id'][:6]}", {"data": {"decision": "allow", "question": question["id"]}}):
        reply = await alice.call(
            "SendMessage", message=message(late, taskId=id), configuration={"returnImmediately": True}
        )
        assert "no open question" in reply["error"]["message"]


async def test_a_yes_confirms_no_form_that_it_was_not_meant_for(host):
    form = "requestedSchema={'properties': {'sure': {'type': 'boolean'}}}"
    script = f"for _ in 'ab': say(str(call('elicitation/create', message='?', {form})['result'].get('content')))"
    id = (await (alice := A2aCaller(host)).send(script))["id"]
    await host.answer(await host.question(), values={"sure": False})
    yes = f"yes {(await host.question())['id'][:6]}"
    assert f'"{yes}"' in (await alice.send(message("yes", taskId=id)))["status"]["message"]["parts"][0]["text"]
    assert text_of(await alice.send(message(yes, taskId=id))) == "{'sure': False}{'sure': True}"


async def test_the_opening_message_is_a_repeat_also_with_its_tasks_id(host):
    asking = await (alice := A2aCaller(host)).send(opening := message("ask()"))
    again = await alice.send(opening | {"taskId": asking["id"], "contextId": asking["contextId"]})
    assert (again["id"], again["status"]) == (asking["id"], asking["status"])


async def test_a_message_that_opens_a_worktree_can_be_refused_corrected_and_repeated(studio, repo):
    alice = A2aCaller(studio)
    repo.git("branch", "feature")

    def said(**more):
        return message(
            "say('a')", messageId="m", metadata={"ldp-gateway": {"project": "app", "base": "feature", **more}}
        )

    assert await alice.error("SendMessage", message=said(delegate="typo")) == -32602
    assert (await studio.get("/v1/sessions"))["items"] == []
    refusal = (await alice.call("SendMessage", message=said(verify={"checks": ["typo"]})))["error"]["message"]
    done = await alice.send(said())
    assert done["contextId"] in refusal
    repo.git("branch", "--delete", "feature")
    assert (await alice.send(said()))["id"] == done["id"]


async def test_a_push_has_the_data_that_was_verified(launch, agent, listener):
    alice = A2aCaller(await launch(agent.settings(), gateway={"push_hosts": [f"127.0.0.1:{listener.port}"]}))
    said = message("say('[1]')", metadata={"ldp-gateway": {"verify": {"schema": {"type": "array"}}}})
    done = await alice.send(said, taskPushNotificationConfig={"url": listener.url})
    assert json.loads((await until(lambda: listener.got))[-1][1])["task"]["artifacts"] == done["artifacts"]


async def test_a_message_for_a_running_task_steers_it_once(launch, agent):
    alice = A2aCaller(gateway := await launch(agent.settings({"OFFERS": "steering"})))
    running = await alice.send("say('begun'); say(steers.get()); cancelled.wait()", returnImmediately=True)
    await until(lambda: gateway.said(running["contextId"], "begun"))
    assert await alice.error("SendMessage", message=message("yes", taskId=running["id"])) == -32602
    steer = message("left", taskId=running["id"])
    assert [(await alice.send(steer, returnImmediately=True))["id"] for _ in "ab"] == [running["id"]] * 2
    assert len(await gateway.events(running["contextId"], "steer")) == 1


async def test_files_a_project_its_diff_and_its_checks(workshop, agent):
    alice = A2aCaller(await workshop(checks={"test": "test -e a.txt"}))
    wishes = {"ldp-gateway": {"project": "app", "verify": {}}}
    said = message(writing(a="new"), {"raw": "aGk", "filename": "notes.txt"}, metadata=wishes)
    done = await alice.send(said)
    _, diff, checks = done["artifacts"]
    assert ("+new" in diff["parts"][0]["text"], checks["parts"][0]["data"]["checks"][0]["passed"]) == (True, True)
    assert done["metadata"]["ldp-gateway"]["provenance"]["verification_status"] == "tool_verified"
    link = done["history"][0]["parts"][1]["url"].removeprefix(alice.gateway.url)
    assert ((await alice.gateway.get(link))["bytes"], (await alice.send(said))["id"]) == (b"hi", done["id"])
    assert (await A2aCaller(alice.gateway, "bob").call("SendMessage", message=said))["error"]


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
async def test_lists_and_pushes(request, launch, agent, listener, store):
    shared = {"database": request.getfixturevalue("database_url"), "node": "a"} if store == "postgres" else {}
    settings = {"push_hosts": [f"127.0.0.1:{listener.port}"], **shared}
    alice = A2aCaller(gateway := await launch(agent.settings(), gateway=settings, limits={"lease_secs": 1}))
    for url in ("http://127.0.0.1:9/", listener.url.replace("//", "//u:p@"), "file:///x", ""):
        refused = await alice.error(
            "SendMessage", message=message("1"), configuration={"taskPushNotificationConfig": {"url": url}}
        )
        assert refused == -32602
    push = {"url": listener.url, "authentication": {"scheme": "Bearer", "credentials": "c"}}
    asking = await alice.send("ask()", taskPushNotificationConfig=push)
    later = await alice.send("say('x')")

    async def listed(**filters):
        return [one["id"] for one in (await alice.result("ListTasks", **filters))["tasks"]]

    page = await alice.result("ListTasks", pageSize=1)
    assert (page["totalSize"], page["tasks"][0]["id"], "artifacts" in page["tasks"][0]) == (2, later["id"], False)
    assert (
        await listed(pageToken=page["nextPageToken"])
        == await listed(status="TASK_STATE_INPUT_REQUIRED")
        == [asking["id"]]
    )
    assert (
        await listed(contextId=later["contextId"])
        == await listed(statusTimestampAfter=later["status"]["timestamp"])
        == [later["id"]]
    )
    assert await listed(status="TASK_STATE_REJECTED") == await listed(status="TASK_STATE_WORKING") == []
    headers, body = (await until(lambda: listener.got))[0]
    assert (headers["Authorization"], state_of(json.loads(body)["task"])) == ("Bearer c", "INPUT_REQUIRED")
    listener.status = 503
    await alice.send(message("yes", taskId=asking["id"]))
    assert await listed() == [asking["id"], later["id"]]
    await gateway.stop(9)
    listener.status, listener.got[:] = 200, []
    gateway.config["limits"]["connect_secs"] = 1
    await gateway.start()
    assert text_of(json.loads((await until(lambda: listener.got))[0][1])["task"]) == "allow_once"


async def test_cards(launch, agent):
    callers = CALLERS | {"bob": CALLERS["bob"] | {"skills": ["a/b"]}}
    settings = agent.settings(skills=["work", "a/b"])
    gateway = await launch(settings, gateway={"public_url": "https://agents.example/gw"}, callers=callers)
    either, new = [await gateway.get(CARD, who=None, headers=headers) for headers in ({}, {"A2A-Version": "1.0"})]
    assert (either["url"], "url" in new, either.headers["Vary"]) == (
        "https://agents.example/gw/a2a",
        False,
        "A2A-Version",
    )
    assert (await gateway.get(CARD, who=None, headers={"If-None-Match": either.headers["ETag"]})).status == 304
    assert (await gateway.get(f"/a2a/a%2Fb{CARD}", who=None))["url"] == "https://agents.example/gw/a2a/a%2Fb"
    assert (await gateway.get(f"/a2a/unreal{CARD}", who=None)).status == 404
    bob = A2aCaller(gateway, "bob")
    assert [one["id"] for one in (await bob.result("GetExtendedAgentCard"))["skills"]] == ["a/b"]
    assert "/a2a/SKILL" in (await A2aCaller(gateway).call("SendMessage", message=message("1")))["error"]["message"]
    for caller, said in (
        (bob, {}),
        (A2aCaller(gateway, path="/a2a/a%2Fb/"), {}),
        (A2aCaller(gateway), {"skill": "a/b"}),
    ):
        assert (await caller.send(message("say('x')", metadata=said)))["metadata"]["ldp-gateway"]["skill"] == "a/b"


def call(method="SendMessage", **params):
    return json.dumps({"jsonrpc": "2.0", "id": "i", "method": method, "params": params})


REFUSALS = [
    ("{", {}, 200, -32700),
    ("[]", {}, 200, -32600),
    ('{"jsonrpc": "2.0", "method": "GetTask"}', {}, 200, -32600),
    (call("Unreal"), {}, 200, -32601),
    (call("tasks/get", id="x"), {"A2A-Version": "1.0"}, 200, -32601),
    (call("GetTask", id="x"), {"A2A-Version": "2.0"}, 200, -32009),
    (call("GetTask", id="x\0"), {"A2A-Version": "1.0.1"}, 200, -32001),
    (call("GetTask", id="x", historyLength=-1), {}, 200, -32602),
    (call("ListTasks", pageToken="x"), {}, 200, -32602),
    (call("ListTaskPushNotificationConfigs", taskId="x"), {}, 200, -32003),
    (call(message=message()), {}, 200, -32602),
    (call(message=message({"text": "a", "url": "b"})), {}, 200, -32602),
    (call(message=message({"raw": "?"})), {}, 200, -32602),
    (call(message=message("a", role="ROLE_AGENT")), {}, 200, -32602),
    (call(message=message("a", metadata={"ldp-gateway": {"projet": "app"}})), {}, 200, -32602),
    (call(message=message("a" * 5000)), {}, 413, -32600),
    (call(message=message({"data": json.loads("[" * 70 + "]" * 70)})), {}, 413, -32600),
]


async def test_each_refusal_is_typed_and_in_the_callers_form(launch, agent):
    callers = CALLERS | {"bob": CALLERS["bob"] | {"rate_per_sec": 0.001}}
    gateway = await launch(agent.settings(), limits={"body_bytes": 4000}, callers=callers)
    for body, headers, status, code in REFUSALS:
        reply = await gateway.post("/a2a", data=body, headers=headers)
        assert (reply.status, reply["error"]["code"]) == (status, code), body[:200]
    assert not agent.prompts()
    old = await gateway.post("/a2a", data=call("tasks/resubscribe", id="x"))
    assert json.loads(old["bytes"].removeprefix(b"data: "))["error"]["code"] == -32001
    rest = await gateway.get("/a2a/tasks/x")
    assert (rest.status, rest["error"]["status"], rest["error"]["details"][0]["reason"]) == (
        404,
        "NOT_FOUND",
        "TASK_NOT_FOUND",
    )
    assert (await gateway.post("/a2a/work/message:send", {"message": message("a" * 5000)})).status == 413
    sent = [await gateway.post("/a2a/message:send", {"message": message("say('x')")}, who="bob") for _ in "ab"]
    assert ([one.status for one in sent], "Retry-After" in sent[1].headers) == ([200, 429], True)
