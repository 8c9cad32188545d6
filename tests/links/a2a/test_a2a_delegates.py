import json

import pytest
from aiohttp import web

from tests.support.a2a_agent import task
from tests.support.a2a_peers import A2aCaller, message, state_of
from tests.support.gateway import run_command
from tests.support.waiting import until

NUMBERS = '{"n": 42, "big": 123456789012345678901234567890, "exact": 1.10}'


def asks(*parts):
    found = task("INPUT_REQUIRED")
    found["status"]["message"] = {"messageId": "q", "role": "ROLE_AGENT", "parts": list(parts or [{"text": "Which?"}])}
    return found


async def test_parts_artifacts_and_metadata_pass_unchanged(launch, a2a_agent, listener):
    parts = [
        {"text": "see", "metadata": {"m": "N"}},
        {"data": "N"},
        {"raw": "AAH/", "filename": "../x y.bin", "mediaType": "application/x-odd"},
        {"raw": "Ag==", "filename": "../x y.bin"},
        {"url": listener.url},
    ]

    def exactly(value):
        return json.dumps(value).replace('"N"', NUMBERS)

    made = task("COMPLETED", *parts, metadata={"of_task": "N"})
    a2a_agent.on["SendMessage"] = lambda _: web.Response(text=exactly({"result": {"task": made}}))
    gateway = await launch(a2a_agent.settings(token="theirs"))
    params = {"message": message(*parts, metadata={"of_message": "N"}), "metadata": {"of_request": "N"}}
    body = exactly({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
    async with gateway.http.post(
        f"{gateway.url}/a2a", data=body, headers={"Authorization": "Bearer alice-token"}
    ) as reply:
        answer = await reply.text()
    [(headers, sent)], wanted = a2a_agent.requests, json.loads(body)["params"]
    [got], result = a2a_agent.got("SendMessage"), json.loads(answer)["result"]["task"]
    assert (got["message"]["parts"], got["metadata"]) == (wanted["message"]["parts"], wanted["metadata"])
    assert result["artifacts"] == [{"artifactId": "a", "parts": wanted["message"]["parts"]}]
    assert (sent.count(NUMBERS), answer.count(NUMBERS)) == (4, 6)  # three of those are in its history
    assert (headers["Authorization"], listener.got) == ("Bearer theirs", [])


async def test_a_streams_updates_and_a_questions_parts_pass_unchanged(launch, a2a_agent):
    chunks = [{"artifactId": "a", "parts": [{"text": text}]} for text in ("he", "llo")]
    updates = [{"artifactUpdate": {"taskId": "t", "artifact": one, "append": n > 0}} for n, one in enumerate(chunks)]
    now = asks({"data": {"pick": [1, 2]}}) | {
        "artifacts": [{"artifactId": "a", "parts": [{"text": "he"}, {"text": "llo"}]}]
    }

    def stream(params):
        if "taskId" not in params["message"]:
            return [{"task": task("WORKING")}, *updates, {"statusUpdate": {"taskId": "t", "status": now["status"]}}]
        now["status"] = {"state": "TASK_STATE_COMPLETED"}
        return [{"task": now}]

    a2a_agent.card["capabilities"] = {"streaming": True}
    a2a_agent.on = {"SendStreamingMessage": stream, "GetTask": lambda _: now}
    caller = A2aCaller(await launch(a2a_agent.settings()))
    first, *seen, last = [one async for one, _ in caller.stream("SendStreamingMessage", message=message("go"))]
    assert [one["artifactUpdate"]["artifact"] for one in seen if "artifactUpdate" in one] == chunks
    assert last["statusUpdate"]["status"]["message"]["parts"] == [{"data": {"pick": [1, 2]}}]
    done = await caller.send(message({"data": {"picked": 2}}, taskId=first["task"]["id"]))
    assert (state_of(done), done["artifacts"]) == ("COMPLETED", now["artifacts"])
    assert a2a_agent.got("SendStreamingMessage")[1]["message"]["parts"] == [{"data": {"picked": 2}}]


@pytest.mark.parametrize(
    ("answer", "code", "fails_over"),
    [
        (web.Response(status=429), None, True),
        (web.json_response({"error": {"code": -32009, "message": "old"}}), None, True),
        (web.json_response({"error": {"code": -32602, "message": "raised by its code"}}), "DELEGATE_FAILED", False),
        (web.json_response({"error": {"code": -32602, "message": "also"}}, status=400), "DELEGATE_FAILED", False),
        (web.json_response({"error": {"code": 400, "message": "from a proxy"}}, status=400), None, True),
        (web.json_response({"code": "UNAVAILABLE"}, status=503), "DELEGATE_FAILED", False),
        (web.Response(status=307, headers={"Location": "/"}), "BAD_REPLY", False),
        (web.Response(text="<html>"), "BAD_REPLY", False),
        ([], "INTERRUPTED", False),
        ({"task": task("REJECTED")}, "AGENT_REFUSED", False),
        ({"task": task("COMPLETED", {"raw": "?"})}, "BAD_REPLY", False),
    ],
)
async def test_only_a_message_that_cannot_have_run_is_sent_elsewhere(
    launch, a2a_agent, delegate, answer, code, fails_over
):
    a2a_agent.on["SendMessage"] = lambda _: answer
    delegates = {"first": a2a_agent.settings(quality=1), "second": delegate.settings(quality=0.01)}
    gateway = await launch(delegates=delegates, routing={"explore": 0, "strategy": "quality"})
    ended = await gateway.run("x")
    assert (ended["error"] and ended["error"]["code"], len(a2a_agent.requests)) == (code, 1)
    assert bool(delegate.got("TASK_SUBMIT")) == fails_over


@pytest.mark.parametrize(("version", "header"), [("1.0", "A2A-Extensions"), ("0.3", "X-A2A-Extensions")])
async def test_a_messages_extensions_are_asked_for_in_the_header_of_the_agents_version(
    launch, a2a_agent, version, header
):
    a2a_agent.card["supportedInterfaces"][0]["protocolVersion"] = version
    a2a_agent.on["message/send"] = lambda _: task()
    gateway = await launch(a2a_agent.settings())
    await A2aCaller(gateway).result("SendMessage", message=message("x", extensions=["urn:one", "urn:two"]))
    assert a2a_agent.requests[0][0][header] == "urn:one,urn:two"


async def test_an_answer_that_may_have_been_sent_is_not_sent_again(launch, a2a_agent):
    a2a_agent.on = {
        "SendMessage": lambda params: web.Response(status=502) if "taskId" in params["message"] else {"task": asks()},
        "GetTask": lambda _: asks(),
        "CancelTask": lambda _: task("CANCELED"),
    }
    gateway = await launch(a2a_agent.settings(), limits={"stall_secs": 2, "cancel_secs": 0.2})
    sent = await gateway.submit("x")
    await gateway.answer(await gateway.question(), text="blue")
    await until(lambda: len(a2a_agent.got("SendMessage")) == 2)
    await gateway.restart()
    assert ((await gateway.ended(sent))["error"]["code"], len(a2a_agent.got("SendMessage"))) == ("STALLED", 2)


async def test_a_message_is_not_the_result_of_a_task_that_still_shows_its_question(launch, a2a_agent):
    thanks = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Thanks"}]}}
    later = iter([asks(), task("WORKING"), task("COMPLETED", {"text": "done"})])
    a2a_agent.on["SendMessage"] = lambda params: thanks if "taskId" in params["message"] else {"task": asks()}
    a2a_agent.on["GetTask"] = lambda _: next(later) if len(a2a_agent.got("SendMessage")) > 1 else asks()
    gateway = await launch(a2a_agent.settings())
    ours = await gateway.submit("go")
    await gateway.answer(await gateway.question(), text="blue")
    assert (await gateway.ended(ours))["output"]["text"] == "done"


async def test_a_question_that_nobody_answers_cancels_the_agents_task(launch, a2a_agent):
    a2a_agent.on = {
        "SendMessage": lambda _: {"task": asks()},
        "GetTask": lambda _: task("CANCELED") if a2a_agent.got("CancelTask") else asks(),
        "CancelTask": lambda _: task("CANCELED"),
    }
    ended = await (await launch(a2a_agent.settings())).run("x", on_question="deny")
    assert (ended["error"]["code"], ended["attempts"][0]["stopped"]) == ("QUESTION_UNANSWERED", True)


async def test_a_schema_is_shown_checked_and_repaired_in_one_context(launch, a2a_agent):
    answers = iter([{"text": "no"}, {"data": {"n": 1}}])
    a2a_agent.on["SendMessage"] = lambda _: {
        "message": {"role": "ROLE_AGENT", "contextId": "c", "parts": [next(answers)]}
    }
    ended = await (await launch(a2a_agent.settings())).run("x", verify={"schema": {"type": "object"}, "repairs": 1})
    first, second = (one["message"] for one in a2a_agent.got("SendMessage"))
    assert (ended["data"], "<schema>" in first["parts"][0]["text"], second["contextId"]) == ({"n": 1}, True, "c")


async def test_a_card_sends_nothing_to_an_origin_that_the_config_does_not_name(launch, a2a_agent, listener):
    a2a_agent.card["supportedInterfaces"][0]["url"] = listener.url
    gateway = await launch(a2a_agent.settings(token="theirs"))
    (await gateway.submit("x")).refused(422, "NO_DELEGATE")
    status, out, _ = await run_command("check", "--config", gateway.config_path, home=gateway.folder)
    assert (status, "add that origin to `origins`" in out, listener.got) == (1, True, [])
    gateway.config["delegates"]["worker"]["origins"] = [listener.url]
    await gateway.reload()
    await gateway.run("x")
    assert listener.got[0][0]["Authorization"] == "Bearer theirs"
    status, out, _ = await run_command("check", "--config", gateway.config_path, home=gateway.folder)
    assert (status, "speaks A2A 1.0, and offers work" in out) == (0, True)


async def test_gateways_chain_over_a2a_and_notice_a_loop(launch, agent):
    back = await launch(
        delegates={"a": agent.settings(), "b": agent.settings(skills=["other"])}, gateway={"id": "back"}
    )
    front = await launch({"url": back.url, "protocol": "a2a", "token": "alice-token"})
    sent = await front.submit("ask()")
    await front.answer(await front.question(), text="yes")
    assert (await front.ended(sent))["output"]["text"] == "allow_once"
    looped = await A2aCaller(back, path="/a2a/work").call(
        "SendMessage", {"LDP-Gateway-Hops": "x,back"}, message=message("1")
    )
    assert looped["error"]["data"][0]["metadata"]["code"] == "LOOP_DETECTED"


async def test_a_reload_that_moves_the_delegate_leaves_its_task_where_it_is(launch, a2a_agent, delegate):
    now = task("WORKING")
    a2a_agent.on = {"SendMessage": lambda _: {"task": now}, "GetTask": lambda _: now}
    gateway = await launch(delegates={"first": a2a_agent.settings()})
    sent = await gateway.submit("x")
    await until(lambda: a2a_agent.got("GetTask"))
    gateway.config["delegates"] = {"first": a2a_agent.settings(url=delegate.url), "second": delegate.settings()}
    await gateway.reload()
    now |= task("COMPLETED", {"text": "done"})
    assert ((await gateway.ended(sent))["output"]["text"], delegate.got("TASK_SUBMIT")) == ("done", [])


async def test_an_answer_reaches_only_its_own_question_and_one_that_is_refused_is_asked_for_again(launch, a2a_agent):
    now, refusal = asks({"text": "Read?"}), {"error": {"code": -32602, "message": "not a number"}}
    a2a_agent.on = {
        "SendMessage": lambda params: web.json_response(refusal) if "taskId" in params["message"] else {"task": now},
        "GetTask": lambda _: now,
    }
    gateway = await launch(a2a_agent.settings())
    await gateway.submit("x")
    first = await gateway.question()
    (await gateway.answer(first, text="no", original="{}")).refused(400, "INVALID_MESSAGE")
    now |= asks({"text": "Drop?"})
    await gateway.answer(first, text="yes")
    second = await gateway.question()
    assert (second["text"], len(a2a_agent.got("SendMessage"))) == ("Drop?", 1)
    await gateway.answer(second, text="many")
    assert "not a number" in (await gateway.question())["text"]


async def test_artifacts_that_grow_in_turn_are_told_once(launch, a2a_agent):
    chunks = [
        {"artifactId": id, "parts": [{"text": "word "}]} for _ in range(2000) for id in ("a", "ldp-gateway-checks")
    ]
    updates = [{"artifactUpdate": {"taskId": "t", "artifact": one, "append": True}} for one in chunks]
    ended = {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}
    a2a_agent.card["capabilities"] = {"streaming": True}
    a2a_agent.on["SendStreamingMessage"] = lambda _: [{"task": task("WORKING")}, *updates, ended]
    gateway = await launch(a2a_agent.settings(), limits={"output_bytes": 2**21})
    output = (await gateway.run("x"))["output"]
    assert output["text"] == "\n\n".join(["word " * 2000] * 2)
    assert [one["artifactId"] for one in output["artifacts"]] == ["a", "delegate-ldp-gateway-checks"]
