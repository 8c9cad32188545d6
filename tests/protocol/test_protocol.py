import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from protocol import jsontext, ldp
from protocol.acp import jsonrpc
from protocol.ids import new_id
from protocol.lines import LineTooLong
from tests.support import wire

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('[]{}"\\é a'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('[}"\\k', max_size=3), inner, max_size=3),
    max_leaves=25,
)

# Signed by the Rust crate with the secret "capture-secret": message id, session, to, time, body, signature.
RUST_SESSION, RUST_TASK = "88749ebf-13b5-4faa-84ef-bdb62203429f", "2b125f06-c9f5-4960-9e04-053234f4eea3"
RECORDED = [
    (
        *("ac845620-8f9b-4c6b-9402-e6fcc776bbe0", "", "http://127.0.0.1:37145", "917879030"),
        {"type": "HELLO", "delegate_id": "ldp:delegate:rust-client", "supported_modes": ["semantic_frame", "text"]},
        "d5902c127ac7461ed9225ee1e31f24fbb2199455cc94d0d93b1dae024a627973",
    ),
    (
        *("278ea0e7-f8fe-4c41-87c5-4a94d2273462", RUST_SESSION, "ldp:delegate:echo", "923153314"),
        {"type": "SESSION_PROPOSE", "config": {"payload_mode": "semantic_frame"}},
        "d19b91607b009b2a66f23a9148287c75eb9944764f553b861598e4de4441284c",
    ),
    (
        *("4117fa0f-66b7-49ae-9897-a8171ceef47b", RUST_SESSION, "ldp:delegate:echo", "925071653"),
        {"type": "TASK_SUBMIT", "task_id": RUST_TASK, "skill": "echo", "input": {"text": "héllo"}},
        "d9d68c8ca4f70ff5e764cefaac5840c414c9f6f3d8461f3393ebe2032a8da7ac",
    ),
    (
        *("63da9bbb-6920-4cdd-866f-0de4ff8f5e8e", "", "http://127.0.0.1:37145", "932644872"),
        {"type": "TASK_CANCEL", "task_id": RUST_TASK},
        "5478d2ea7c96979f417e5cc2d83c499da412a53910b42e40d15e342da25f5b5c",
    ),
]


def read(message):
    return ldp.read_envelope(json.dumps(message).encode())


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


@pytest.mark.parametrize(("message_id", "session", "to", "nanos", "body", "signature"), RECORDED)
def test_signatures_made_by_rust_are_admitted(message_id, session, to, nanos, body, signature):
    fields = {"message_id": message_id, "session_id": session, "to": to, "signature": signature}
    message = wire.envelope(body, None, "ldp:delegate:rust-client", **fields)
    message["timestamp"] = f"2026-12-25T05:53:11.{nanos}+00:00"
    then = datetime(2026, 12, 25, 5, 53, 12, tzinfo=UTC)
    assert ldp.Gate(b"capture-secret").admit(read(message), then)
    with pytest.raises(ldp.BadSignature):
        ldp.Gate(b"another").admit(read(message), then)


def test_a_replay_is_caught_even_after_the_gate_has_had_to_forget():
    gate, start = ldp.Gate(b"s", remembered=4), datetime.now(UTC)
    stamps = [(start + timedelta(milliseconds=n)).isoformat() for n in range(30)]
    messages = [read(wire.envelope({"type": "SESSION_CLOSE"}, "s", timestamp=stamp)) for stamp in stamps]
    assert all(gate.admit(message, start) for message in messages)
    assert not any(gate.admit(message, start) for message in messages)


@given(JSON, st.integers(0, 5))
def test_the_depth_limit_is_exact_whatever_strings_hold(value, limit):
    text = json.dumps(value).encode()
    if depth(value) > limit:
        with pytest.raises(jsontext.TooDeep):
            jsontext.loads(text, limit)
    else:
        assert jsontext.loads(text, limit) == value


@given(st.binary(max_size=40) | JSON.map(lambda value: json.dumps({"delegate_id": "d", "body": value}).encode()))
def test_anything_gives_a_value_or_a_typed_error(data):
    with pytest.raises(ldp.InvalidMessage):
        ldp.read_envelope(data)


@given(st.dictionaries(st.sampled_from(["capabilities", "skills", "trust_domain", "metadata", "name"]), JSON))
def test_a_flawed_field_does_not_spoil_a_card(fields):
    assert ldp.read_card(json.dumps({"delegate_id": "d", **fields}).encode()).delegate_id == "d"


def test_cards_in_the_rfcs_dialect_are_read():
    skills = [{"name": "a", "quality_hint": 0.7, "latency_hint_ms_p50": 9, "cost_hint": "low"}, "b", {"name": 3}]
    card = ldp.read_card(json.dumps({"delegate_id": "d", "trust_domain": "lab", "skills": skills}).encode())
    assert card.trust_domain.name == "lab"
    assert card.capabilities == (ldp.Capability("a", quality=ldp.Quality(0.7, 9)), ldp.Capability("b"))


@pytest.mark.parametrize(
    ("initiator", "responder", "mode"),
    [
        (["semantic_graph", "new_thing", "semantic_frame"], ["semantic_graph", "semantic_frame"], "semantic_frame"),
        (["text", "semantic_frame"], ldp.MODES, "text"),
        (["semantic_frame"], ["cache_slices"], "text"),
    ],
)
def test_negotiation_takes_the_first_implemented_shared_mode(initiator, responder, mode):
    assert ldp.negotiate(initiator, responder) == mode
    assert ldp.fallback_chain(mode) == (("text",) if mode == "semantic_frame" else ())


def test_a_frame_as_text_loses_no_field_and_no_digit():
    frame = rb'{"task_type":"sum","instruction":"Add","n":[0.10000000000000000001],"none":null,"who":{"a":"Ren\u00e9"}}'
    text = ldp.as_text(Raw(frame))
    assert text.startswith("Add\n\ntask_type: sum\n")
    assert all(part in text for part in ("0.10000000000000000001", "none: null", '"a": "René"'))


def test_errors_are_read_in_every_dialect():
    assert ldp.read_error(Raw(b'"it broke"')).message == "it broke"
    error = ldp.read_error(jsontext.raw(wire.error("X", category="security", partial_output=[1])))
    assert (error.code, error.category, bytes(error.partial_output)) == ("X", "identity", b"[1]")


@given(st.lists(st.integers(0, 200), max_size=8))
def test_rpc_messages_come_out_in_order_however_the_bytes_are_cut(cuts):
    peer = jsonrpc.Peer(100)
    peer.request("ask", {}, "waiter")
    data = 'banner\n{"method":"é","params":{}}\r\n\n{"id":1,"result":{"a":1}}\n{"id":1,"result":{}}\n'.encode()
    edges = [0, *sorted(cuts), len(data) + 200]
    got = [message for start, end in pairwise(edges) for message in peer.feed(data[start:end])]
    assert [type(message).__name__ for message in got] == ["Noise", "Call", "Reply", "Noise"]
    assert (got[1].method, got[2].waiter, got[2].result) == ("é", "waiter", {"a": 1})
    with pytest.raises(LineTooLong):
        list(peer.feed(b"x" * 101))


def test_ids_are_distinct_version_4_uuids():
    ids = [new_id() for _ in range(1000)]
    assert len({id for id in ids if str(UUID(id)) == id and UUID(id).version == 4}) == 1000
