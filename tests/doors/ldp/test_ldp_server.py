"""The gateway as callers see it over LDP."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import wire
from tests.support.delegate import result
from tests.support.gateway import CALLERS
from tests.support.waiting import until


async def test_the_card_has_the_skills_of_all_delegates(launch, delegate, agent):
    delegate.card["capabilities"] = [{"name": "review", "quality_hint": 0.8}]
    gateway = await launch(delegates={"a": delegate.settings(), "b": agent.settings(skills=["code"])})
    card = await gateway.get("/.well-known/ldp-identity", who=None)
    wire.assert_rust_can_parse_card(card)
    assert card == await gateway.get("/ldp/identity", who=None)
    assert [skill["name"] for skill in card["capabilities"]] == ["review", "code"]
    assert (await gateway.get("/ldp/capabilities", who=None))["capabilities"] == card["capabilities"]
    await gateway.restart()
    assert (await gateway.get("/ldp/identity"))["delegate_id"] == card["delegate_id"]


async def test_a_whole_conversation_in_the_rust_clients_way(relay, delegate):
    rust = relay.ldp()
    hello = await rust.send("HELLO", {"to": relay.url}, delegate_id=rust.sender, supported_modes=["text"])
    assert hello["capabilities"]["supported_modes"] == ["semantic_frame", "text"]
    accept = await rust.propose("proposed", payload_mode="semantic_frame", trust_domain="default", ttl_secs=3600)
    assert (accept["session_id"], accept["negotiated_mode"]) == ("proposed", "semantic_frame")
    rust.session = "proposed"
    policy = {"failure_policy": "fail_open", "budget": {"max_tokens": 500}, "safety_constraints": []}
    contract = {"contract_id": "c", "objective": "o", "success_criteria": [], "policy": policy}
    contract["created_at"] = "2026-12-25T05:53:11.917815275+00:00"
    await rust.send("TASK_SUBMIT", {"nonce": "n1"}, task_id="t", skill="work", input="héllo", contract=contract)
    assert (await rust.poll("t"))["output"] == {"echo": "héllo"}
    assert delegate.got("TASK_SUBMIT")[0]["body"]["contract"]["policy"]["budget"]["max_tokens"] == 500
    assert (await rust.send("TASK_CANCEL", {"session_id": ""}, task_id="t"))["type"] == "TASK_RESULT"
    (await rust.post(wire.envelope({"type": "SESSION_CLOSE"}, None, session_id="proposed"))).refused(
        401, "UNAUTHENTICATED"
    )
    assert (await rust.submit("still open"))["type"] == "TASK_RESULT"


async def test_a_proposed_id_never_takes_over_a_session(relay):
    alice, bob = await relay.ldp().open(), relay.ldp("bob")
    assert (await bob.propose(alice.session))["session_id"] != alice.session
    (await bob.submit("x", session_id=alice.session)).refused(404, "SESSION_NOT_FOUND")
    (await bob.send("SESSION_CLOSE", {"session_id": alice.session})).refused(404, "SESSION_NOT_FOUND")
    assert (await alice.submit("x"))["type"] == "TASK_RESULT"


async def test_proposals_are_judged_on_trust_and_ttl(launch, delegate):
    callers = {**CALLERS, "bob": {**CALLERS["bob"], "trust_domain": "stranger"}}
    gateway = await launch(delegate.settings(), gateway={"trusted_domains": ["friend"]}, callers=callers)
    for who, config, verdict in [
        ("alice", {}, "SESSION_ACCEPT"),
        ("alice", {"trust_domain": "friend", "required_trust_domain": "default"}, "SESSION_ACCEPT"),
        ("alice", {"trust_domain": "stranger"}, "SESSION_REJECT"),
        ("alice", {"required_trust_domain": "friend"}, "SESSION_REJECT"),
        ("alice", {"ttl_secs": 604_801}, "SESSION_REJECT"),
        ("bob", {"trust_domain": "default"}, "SESSION_REJECT"),
        ("bob", {}, "SESSION_REJECT"),
    ]:
        assert (await gateway.ldp(who).propose(**config))["type"] == verdict, (who, config)


async def test_only_hello_passes_unsigned(relay, delegate):
    alice = await relay.ldp().open()
    hello = wire.envelope({"type": "HELLO", "delegate_id": "x"}, None, "nobody")
    assert (await alice.post(hello))["type"] == "CAPABILITY_MANIFEST"
    body = {"type": "TASK_SUBMIT", "task_id": "t", "skill": "work", "input": 1}
    stale = (datetime.now(UTC) - timedelta(seconds=90)).isoformat()
    for message in [
        wire.envelope(body, None, session_id=alice.session),
        wire.envelope(body, "wrong", session_id=alice.session),
        wire.envelope(body, "alice-secret", "ldp:delegate:stranger", session_id=alice.session),
        wire.envelope(body, "alice-secret", session_id=alice.session, timestamp=stale),
        wire.envelope(body, "alice-secret", session_id=alice.session) | {"nonce": "added later"},
        wire.envelope(body, "alice-secret", session_id=alice.session) | {"signature": "é"},
    ]:
        (await alice.post(message)).refused(401, "UNAUTHENTICATED")
    with_token = await relay.post("/ldp/messages", wire.envelope(body, None, session_id=alice.session))
    with_token.refused(401, "UNAUTHENTICATED")
    assert not delegate.got("TASK_SUBMIT")


async def test_replays_are_refused_unless_they_name_a_known_task(relay, delegate):
    alice = await relay.ldp().open()
    submit = alice.envelope("TASK_SUBMIT", {"nonce": "once"}, task_id="t", skill="work", input=1)
    assert await alice.post(submit) == await alice.post(submit)
    (await alice.submit(2, message_id=submit["message_id"])).refused(409, "REPLAYED")
    (await alice.submit(2, nonce="once")).refused(409, "REPLAYED")
    attestation = alice.envelope("ATTESTATION", claim={"a": 1}, evidence=[2])
    assert await alice.post(attestation) == attestation["body"]
    (await alice.post(attestation)).refused(409, "REPLAYED")
    assert len(delegate.got("TASK_SUBMIT")) == 1


async def test_one_task_id_is_one_run_for_each_caller(relay, delegate):
    alice, bob = await relay.ldp().open(), await relay.ldp("bob").open()
    answers = await asyncio.gather(*(alice.submit({"a": 1, "b": 2}, "same") for _ in range(10)))
    await relay.restart()
    answers.append(await alice.submit({"b": 2, "a": 1}, "same"))
    await alice.send("SESSION_CLOSE")
    answers.append(await alice.submit({"a": 1, "b": 2}, "same"))
    assert all(answer == answers[0] for answer in answers)
    assert len(delegate.got("TASK_SUBMIT")) == 1
    (await alice.submit({"a": True, "b": 2}, "same")).refused(409, "TASK_ID_CONFLICT")
    (await alice.submit("new", "other")).refused(410, "SESSION_EXPIRED")
    (await bob.poll("same")).refused(404, "TASK_NOT_FOUND")
    assert (await bob.submit("bob's", "same"))["output"] == {"echo": "bob's"}
    assert await alice.poll("same") == answers[0]


async def test_a_long_task_gives_its_id_in_time_and_its_result_to_a_poll(launch, delegate):
    finish = asyncio.Event()

    async def slow(message):
        await finish.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = slow
    alice = await (await launch(delegate.settings(), gateway={"wait_secs": 0.2})).ldp().open()
    assert (await alice.submit("x", "long")).items() >= {"type": "TASK_UPDATE", "task_id": "long"}.items()
    assert (await alice.poll("long"))["type"] == "TASK_UPDATE"
    finish.set()
    assert (await alice.poll("long", wait=30))["output"] == {"echo": "x"}


async def test_an_idle_session_expires_but_a_busy_one_does_not(host, tmp_path):
    busy = await host.ldp().open(ttl_secs=1)
    await busy.submit(f"wait_for({str(tmp_path / 'go')!r}); say('done')", "long", wait=0)
    idle = await host.ldp().open(ttl_secs=1)
    await until(lambda: any(entry["session"] == idle.session for entry in host.logged("session_expired")))
    (await idle.submit("say('x')")).refused(410, "SESSION_EXPIRED")
    (tmp_path / "go").touch()
    assert (await busy.submit("say('next')"))["output"]["text"] == "next"


async def test_a_mode_that_nobody_implements_fails_the_payload_and_not_the_session(relay):
    alice = await relay.ldp().open()
    (await alice.submit([0.1], "t", payload_mode="embedding_hints")).refused(422, "PAYLOAD_MODE_FAILED")
    assert (await alice.submit("plain", "t", payload_mode="text"))["provenance"]["payload_mode_used"] == "text"


async def test_bad_input_is_refused_with_its_cause(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"body_bytes": 300_000})
    alice = await gateway.ldp().open()

    def submit(payload, **body):
        message = alice.envelope("TASK_SUBMIT", **{"task_id": "t", "skill": "work", "input": "@", **body})
        return json.dumps(message).encode().replace(b'"@"', payload)

    async def chunks():
        for _ in range(4):
            yield b" " * 100_000

    for data, status, code, cause in [
        (b"", 400, "INVALID_MESSAGE", "truncated"),
        (b"{nope", 400, "INVALID_MESSAGE", "malformed"),
        (b"[]", 400, "INVALID_MESSAGE", "object"),
        (submit(b'"\xff"'), 400, "INVALID_MESSAGE", "UTF-8"),
        (submit(b"NaN"), 400, "INVALID_MESSAGE", "malformed"),
        (json.dumps(alice.envelope("DANCE")), 400, "INVALID_MESSAGE", "DANCE"),
        (json.dumps(alice.envelope("TASK_RESULT", task_id="t")), 400, "INVALID_MESSAGE", "is a reply"),
        (submit(b"1", contract={"deadline": "soon"}), 400, "INVALID_MESSAGE", "deadline"),
        (submit(b"1", task_id="a\nb"), 400, "INVALID_MESSAGE", "printable"),
        (submit(b"1", task_id="x" * 257), 413, "TOO_LARGE", "id_chars"),
        (submit(b"[" * 63 + b"]" * 63), 413, "TOO_LARGE", "json_depth"),
        (submit(b"[" * 140_000 + b"]" * 140_000), 413, "TOO_LARGE", "json_depth"),
        (submit(b'"' + b"x" * 300_000 + b'"'), 413, "TOO_LARGE", "body_bytes"),
        (chunks(), 413, "TOO_LARGE", "body_bytes"),
        (submit(b"1", skill="juggle"), 422, "NO_DELEGATE", "worker offers work"),
    ]:
        assert cause in (await gateway.post("/ldp/messages", data=data, who=None)).refused(status, code)
    assert not delegate.got("TASK_SUBMIT")
    assert (await gateway.get("/v1/tasks"))["items"] == []


@pytest.mark.parametrize("payload", [None, "\x00 \ud800 \U0001f600", 10**40, {"a": [[]]}])
async def test_odd_payloads_round_trip_through_the_store(relay, delegate, payload):
    delegate.on["TASK_SUBMIT"] = lambda message: result(message) | {"output": message["body"]["input"]}
    alice = await relay.ldp().open()
    assert (await alice.submit(payload, "t"))["output"] == payload
    assert (await alice.poll("t"))["output"] == payload
    assert (await relay.get("/v1/tasks/t"))["input"] == payload
