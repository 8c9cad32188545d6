"""The gateway as an LDP delegate sees it."""

import asyncio

import pytest
from aiohttp import web

from tests.support.delegate import FakeDelegate, failed, result, update
from tests.support.waiting import until

FRAME = {"task_type": "review", "instruction": "Check this", "labels": ["a", "b"], "depth": 3}


def first_then_usual(delegate, first):
    answers = iter([first])
    delegate.on["TASK_SUBMIT"] = lambda message: next(answers, delegate.usual)(message)


async def hang(message):
    await asyncio.Event().wait()


async def test_first_tasks_share_one_handshake_and_all_run_at_once(relay, delegate):
    everyone = asyncio.Barrier(500)

    async def together(message):
        await everyone.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = together
    alice = await relay.ldp().open()
    answers = await asyncio.gather(*(alice.submit(n) for n in range(500)))
    assert [answer["output"]["echo"] for answer in answers] == list(range(500))
    assert len(delegate.got("HELLO")) == len(delegate.got("SESSION_PROPOSE")) == 1
    status = await relay.delegate()
    assert (status["health"], status["active_sessions"], status["sessions"][0]["task_count"]) == ("healthy", 1, 500)


async def test_what_goes_upstream_suits_every_peer(relay, delegate):
    task = await relay.run(FRAME, id="mine", contract={"objective": "be right"})
    config = delegate.got("SESSION_PROPOSE")[0]["body"]["config"]
    assert (config["payload_mode"], config["preferred_payload_modes"]) == ("semantic_frame", ["semantic_frame", "text"])
    [submit] = delegate.got("TASK_SUBMIT")
    assert "nonce" not in submit
    assert submit["body"]["task_id"] == task["attempts"][0]["upstream_task"] != "mine"
    assert (task["output"], task["usage"], task["provenance"]["confidence"]) == ({"echo": FRAME}, None, None)
    assert not delegate.got("TASK_UPDATE")


@pytest.mark.parametrize(("context", "handshakes"), [("caller", 2), ("session", 3), ("task", 4)])
async def test_context_says_who_shares_a_session(launch, delegate, context, handshakes):
    gateway = await launch(delegate.settings(context=context))
    first = await gateway.run(1)
    await gateway.run(2, session=first["session"])
    await gateway.run(3)
    await gateway.run(4, who="bob")
    assert len(delegate.got("HELLO")) == handshakes
    await gateway.stop()
    assert len(delegate.got("SESSION_CLOSE")) == (0 if context == "session" else handshakes)


async def test_use_renews_a_session_and_idleness_ends_it(launch, delegate):
    gateway, clock = await launch(delegate.settings(ttl_secs=2)), asyncio.get_running_loop().time
    began = clock()
    await until(lambda: used_for(gateway, clock, began + 2.5))
    assert len(delegate.got("HELLO")) == 1
    await until(lambda: delegate.got("SESSION_CLOSE"))
    assert (await gateway.delegate())["active_sessions"] == 0
    await gateway.run(1)
    assert len(delegate.got("HELLO")) == 2


async def used_for(gateway, clock, end):
    await gateway.run(1)
    return clock() > end


async def test_a_session_is_replaced_after_its_task_count(launch, delegate):
    gateway = await launch(delegate.settings(max_session_tasks=2))
    await asyncio.gather(*(gateway.run(n) for n in range(5)))
    assert len(delegate.got("HELLO")) == 3
    await until(lambda: len(delegate.got("SESSION_CLOSE")) == 2)


async def test_a_delegate_that_forgot_us_gets_one_new_handshake(relay, delegate):
    await relay.run(0)
    await delegate.stop()
    delegate.sessions.clear()
    await delegate.start()
    tasks = await asyncio.gather(*(relay.run(n) for n in range(20)))
    assert {task["state"] for task in tasks} == {"completed"}
    assert len(delegate.got("HELLO")) == 2
    delegate.on["TASK_SUBMIT"] = lambda message: failed(message, "SESSION_EXPIRED")
    assert (await relay.run(1))["state"] == "failed"
    assert len(delegate.got("HELLO")) == 3


async def test_a_conversation_outlives_our_restart_and_its_loss_is_told(launch, delegate):
    gateway = await launch(delegate.settings(context="session"))
    alice = await gateway.ldp().open()
    await alice.submit(1)
    await gateway.restart()
    await alice.submit(2)
    assert len(delegate.got("HELLO")) == 1
    delegate.sessions.clear()
    assert "no longer knows" in (await gateway.run(3, session=alice.session))["warnings"][0]
    await alice.send("SESSION_CLOSE")
    [close] = await until(lambda: delegate.got("SESSION_CLOSE"))
    assert {close["session_id"]} == delegate.sessions


async def test_a_delegate_that_is_down_at_start_is_picked_up(launch, delegate):
    await delegate.stop()
    gateway = await launch(delegate.settings(), limits={"retry_secs": 0.3})
    assert (await gateway.delegate())["health"] == "down"
    assert "cannot connect" in (await gateway.submit(1)).refused(422, "NO_DELEGATE")
    await delegate.start()
    await until(lambda: gateway.logged("delegate_up"))
    assert (await gateway.run(1))["state"] == "completed"
    await delegate.stop()
    task = await gateway.run(2)
    assert (task["error"]["code"], task["error"]["retryable"]) == ("UNAVAILABLE", True)
    assert not any(attempt["sent"] for attempt in task["attempts"])
    assert (await gateway.delegate())["health"] == "down"


async def test_cards_are_found_at_either_path_and_judged_on_trust(launch):
    fake = FakeDelegate()
    fake.card_path = "/.well-known/ldp-identity"
    fake.card["trust_domain"] = {"name": "lab"}
    await fake.start()
    settings = fake.settings(url=f"ldp://127.0.0.1:{fake.port}/", context="task")
    refusal = (await (await launch(settings)).submit(1)).refused(422, "NO_DELEGATE")
    assert all(words in refusal for words in ("not trusted", "'lab'", "'default'", "gateway.trusted_domains"))
    assert "127.0.0.1" not in refusal
    assert (await (await launch(settings, gateway={"trusted_domains": ["lab"]})).run(1))["state"] == "completed"
    await fake.stop()


@pytest.mark.parametrize("how", ["card", "manifest", "accept", "refusal"])
async def test_a_frame_becomes_text_for_a_delegate_that_needs_it(launch, delegate, how):
    if how == "card":
        delegate.card["supported_payload_modes"] = ["text", "latent_capsules"]
    elif how == "manifest":
        delegate.on["HELLO"] = lambda _: {"type": "CAPABILITY_MANIFEST", "capabilities": {"supported_modes": ["text"]}}
    elif how == "accept":
        delegate.on["SESSION_PROPOSE"] = lambda message: delegate.usual(message) | {"negotiated_mode": "text"}
    else:
        first_then_usual(delegate, lambda message: failed(message, "PAYLOAD_MODE_FAILED"))
    alice = await (await launch(delegate.settings())).ldp().open()
    answer = await alice.submit(FRAME)
    assert all(part in answer["output"]["echo"] for part in ("Check this", "task_type: review", '"b"', "depth: 3"))
    assert answer["provenance"]["payload_mode_used"] == delegate.got("TASK_SUBMIT")[-1]["payload_mode"] == "text"
    assert len(delegate.got("HELLO")) == 1


async def test_an_acknowledged_task_is_polled_through_an_outage(relay, delegate):
    delegate.on["TASK_SUBMIT"] = update
    task = await relay.submit(1)
    await until(lambda: delegate.got("TASK_UPDATE"))
    answers = iter([web.Response(status=502), web.Response(status=500)])
    delegate.on["TASK_UPDATE"] = lambda message: next(answers, None) or result(message, "late", tokens_used=7)
    task = await relay.ended(task)
    assert (task["output"], task["usage"]["total_tokens"], task["usage"]["cost_usd"]) == ("late", 7, None)
    assert len(delegate.got("TASK_SUBMIT")) == 1


@pytest.mark.parametrize(
    ("poll", "code"),
    [
        (lambda _: web.json_response({"error": "Unknown task: x"}, status=500), "INTERRUPTED"),
        (lambda message: failed(message, "SESSION_NOT_FOUND"), "DELEGATE_FAILED"),
    ],
)
async def test_a_task_lost_after_its_acknowledgement_is_not_sent_again(relay, delegate, poll, code):
    delegate.on |= {"TASK_SUBMIT": update, "TASK_UPDATE": poll}
    error = (await relay.run(1))["error"]
    assert (error["code"], error["retryable"], len(delegate.got("TASK_SUBMIT"))) == (code, False, 1)


async def test_cancel_says_that_the_work_may_go_on_unless_it_had_ended(relay, delegate):
    delegate.on["TASK_SUBMIT"] = hang
    alice = await relay.ldp().open()
    for name in ("a", "b"):
        await alice.submit(1, name, wait=0)
    submits = await until(lambda: len(got := delegate.got("TASK_SUBMIT")) == 2 and got)
    error = (await alice.send("TASK_CANCEL", task_id="a"))["error"]
    assert error["code"] == "CANCELLED"
    assert "may still be running" in error["message"]
    assert delegate.got("TASK_CANCEL")[0]["body"]["task_id"] in {submit["body"]["task_id"] for submit in submits}
    delegate.on["TASK_CANCEL"] = lambda message: result(message, "just in time")
    assert (await alice.send("TASK_CANCEL", task_id="b"))["output"] == "just in time"


async def test_a_task_has_a_deadline(launch, delegate):
    delegate.on["TASK_SUBMIT"] = hang
    gateway = await launch(delegate.settings(), limits={"task_secs": 0.3})
    assert (await gateway.run(1))["error"]["code"] == "DEADLINE_EXCEEDED"
    assert delegate.got("TASK_CANCEL")


async def test_a_bad_answer_fails_that_task_alone_and_is_never_retried(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"output_bytes": 10_000})

    def hang_up(message):
        delegate.last_request.transport.abort()
        return web.Response()

    def unsigned(message):
        return web.json_response(delegate.seal(result(message), message) | {"signature": None})

    for answer, code in [
        (lambda _: web.Response(body=b"\x00\xff garbage"), "BAD_REPLY"),
        (lambda _: web.Response(text="<html>Sign in</html>", content_type="text/html"), "BAD_REPLY"),
        (lambda _: web.Response(status=307, headers={"Location": delegate.url + "/ldp/messages"}), "BAD_REPLY"),
        (lambda message: result(message) | {"task_id": "another"}, "BAD_REPLY"),
        (lambda message: result(message, "x" * 10_000), "TOO_LARGE"),
        (lambda _: web.Response(status=503), "DELEGATE_FAILED"),
        (lambda _: web.Response(status=403), "FORBIDDEN"),
        (lambda message: failed(message, "TASK_EXECUTION_ERROR"), "TASK_EXECUTION_ERROR"),
        (hang_up, "INTERRUPTED"),
        (unsigned, "UNAUTHENTICATED"),
    ]:
        delegate.received.clear()
        first_then_usual(delegate, answer)
        error = (await gateway.run(1))["error"]
        assert (error["code"], error["retryable"], len(delegate.got("TASK_SUBMIT"))) == (code, False, 1)
        assert (await gateway.run(2))["state"] == "completed"


@pytest.mark.parametrize(
    ("first", "settings"),
    [
        (lambda _: web.Response(status=429), {}),
        (lambda _: web.json_response({"code": "UNAVAILABLE", "detail": "full"}, status=503), {}),
        (lambda message: failed(message, "WARMING_UP"), {"never_started_codes": ["WARMING_UP"]}),
        (lambda _: web.Response(status=500), {"idempotent": True}),
    ],
)
async def test_what_is_safe_is_sent_again_under_a_new_id(launch, delegate, first, settings):
    first_then_usual(delegate, first)
    task = await (await launch(delegate.settings(**settings))).run(1)
    assert task["state"] == "completed"
    assert [attempt["sent"] for attempt in task["attempts"]] == ["idempotent" in settings, True]
    assert len({submit["body"]["task_id"] for submit in delegate.got("TASK_SUBMIT")}) == 2


async def test_a_body_that_breaks_its_framing_midway_ends_the_task(relay, delegate):
    async def bad_chunk(_):
        response = web.StreamResponse()
        await response.prepare(delegate.last_request)
        await response.write(b"{")
        await relay.get("/healthz")  # by when the gateway has read that much
        delegate.last_request.transport.write(b"zz\r\n")
        await asyncio.Event().wait()

    delegate.on["TASK_SUBMIT"] = bad_chunk
    assert "badly framed" in (await relay.run(1))["error"]["message"]


async def test_a_delegate_that_drops_idle_connections_interrupts_no_task(relay, delegate):
    """Its close crosses the request on the network, so the gateway cannot see it coming."""
    clock, answered = asyncio.get_running_loop().time, {}

    def answer(message):
        connection = delegate.last_request.transport
        if clock() - answered.get(connection, clock()) >= 1.9:  # gunicorn's 2 s, less the network's delay
            connection.abort()
        answered[connection] = clock()
        return result(message)

    delegate.on["TASK_SUBMIT"] = answer
    await relay.run(1)
    await asyncio.sleep(max(answered.values()) + 1.9 - clock())
    assert (await relay.run(2))["state"] == "completed"


async def test_large_headers_are_read_up_to_a_limit_that_is_named(relay, delegate):
    def with_header(size):
        return lambda message: web.json_response(delegate.seal(result(message), message), headers={"A": "a" * size})

    delegate.on["TASK_SUBMIT"] = with_header(9000)
    assert (await relay.run(1))["state"] == "completed"
    delegate.on["TASK_SUBMIT"] = with_header(70_000)
    error = (await relay.run(2))["error"]
    assert (error["code"], error["retryable"]) == ("BAD_REPLY", False)
    assert "headers are larger than the limit of 65536 bytes" in error["message"]
