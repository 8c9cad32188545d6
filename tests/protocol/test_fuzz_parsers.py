"""Whatever a parser of ours is given, it ends with a result or with its own typed error."""

import json
import tomllib
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.cli.editor.connection import EditorError
from gateway.cli.editor.prompts import read_prompt
from gateway.config.load import load_config
from gateway.model.codes import SetupError
from gateway.workspaces import proposals
from protocol import jsontext, ldp, sse
from protocol.a2a import cards
from protocol.acp import jsonrpc
from protocol.ldp import extension, handshake
from protocol.ldp.negotiation import convert
from protocol.lines import LineTooLong
from tests.support import hostile, samples, wire
from tests.support.hostile import changed, damaged, examples, torn

pytestmark = [pytest.mark.slow, pytest.mark.timeout(hostile.TIMEOUT_SECS)]

NOW = datetime(2020, 1, 1, tzinfo=UTC)
ENVELOPES = [
    wire.envelope(body, "secret", message_id="m", timestamp=NOW.isoformat(), nonce="n")
    for body in (*samples.REQUESTS, *samples.TASK_REPLIES[:4], *samples.HANDSHAKE_REPLIES)
]
CUTS = st.lists(st.integers(0, 300), max_size=4).map(sorted)


def pieces(data, cuts):
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def read_parts(body):
    match body:
        case ldp.TaskSubmit():
            text = ldp.as_text(body.input), convert(body.input, "semantic_frame", "text")
            same = jsontext.same(body.input, jsontext.raw(samples.FRAME))
            return text, same, extension.unpack(body.gateway), ldp.read_contract(body.contract)
        case ldp.TaskResult():
            return ldp.read_provenance(body.provenance)
        case ldp.TaskFailed() | ldp.SessionReject():
            return ldp.read_error(body.error)
        case ldp.SessionPropose():
            return (proposal := handshake.read_proposal(body)).mode, proposal.distrust(ldp.TrustDomain())
        case ldp.CapabilityManifest():
            return handshake.propose(ldp.IdentityCard(), body, "default", 1)
        case ldp.SessionAccept():
            return handshake.accepted(body, "proposed")
    return None


@examples(300)
@given(damaged(*ENVELOPES))
def test_envelopes(data):
    try:
        envelope = ldp.read_envelope(data)
    except ldp.InvalidMessage as error:
        assert str(error).encode()
        return
    with suppress(ldp.ProtocolError):
        ldp.Gate(b"secret").admit(envelope, NOW)
    with suppress(ldp.InvalidMessage):
        jsontext.validated(jsontext.encode(read_parts(envelope.body)))
    resealed = ldp.read_envelope(ldp.Gate(b"other").seal(envelope))
    assert resealed.body == envelope.body
    with suppress(ldp.InvalidMessage, ldp.StaleMessage):
        assert ldp.Gate(b"other").admit(resealed, NOW)


@examples(150)
@given(damaged(samples.CARD))
def test_cards(data):
    with suppress(ldp.InvalidMessage):
        wire.assert_rust_can_parse_card(json.loads(jsontext.encode(ldp.read_card(data))))


@examples(100)
@given(st.lists(damaged(*samples.AGENT_CALLS, *({"id": 1, **end} for end in samples.AGENT_ENDINGS)), max_size=3), CUTS)
def test_a_damaged_rpc_line_spoils_no_other(lines, cuts):
    peer = jsonrpc.Peer(2**20)
    peer.request("first", {}, "first"), peer.request("second", {}, "second")
    data = b"\n".join([*lines, b'{"id": 2, "result": {"whole": true}}\n'])
    *before, last = [message for piece in pieces(data, cuts) for message in peer.feed(piece)]
    assert last == jsonrpc.Reply("second", {"whole": True}, None)
    for message in before:
        if isinstance(message, jsonrpc.Call):
            assert json.loads(jsonrpc.result(message, message.params))["id"] == json.loads(jsontext.encode(message.id))
        elif isinstance(message, jsonrpc.Reply):
            assert str(message.error).encode()


@pytest.mark.parametrize("id", ["true", "1.5", '"1"', "[1]", "null"])
def test_only_its_own_id_answers_a_request(id):
    peer = jsonrpc.Peer(100)
    peer.request("method", {}, "waiter")
    assert [type(message) for message in peer.feed(b'{"id": %s, "result": {}}\n' % id.encode())] == [jsonrpc.Noise]


def events_by_the_standard(stream):
    """The HTML standard's algorithm, on a whole stream. We drop events that are only white space."""
    *lines, _ = stream.removeprefix(jsontext.BOM).replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
    data = []
    for line in lines:
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif not line:
            yield from filter(bytes.strip, [b"\n".join(data)])
            data = []


SSE_WORDS = [
    b"data:",
    b"data: ",
    b"data",
    b":",
    b"id: 1",
    b"\n",
    b"\n\n",
    b"\r",
    b"\r\n",
    b" ",
    b"\0",
    b"\xc3",
    b"x" * 9,
]


@examples(300)
@given(st.sampled_from([b"", jsontext.BOM]), st.lists(st.sampled_from(SSE_WORDS), max_size=30).map(b"".join), st.data())
def test_server_sent_events(start, rest, more):
    stream, limit = start + rest, more.draw(st.sampled_from([20, 1000]))
    cuts = sorted(more.draw(st.lists(st.integers(0, len(stream)), max_size=6)))
    reader, events, expected = sse.Reader(limit), [], list(events_by_the_standard(stream))
    try:
        for piece in pieces(stream, cuts):
            events.extend(reader.feed(piece))
    except LineTooLong:
        assert len(stream) > limit
        expected = expected[: len(events)]
    assert events == expected
    assert all(len(event) <= limit for event in events)


MARKDOWN = [
    "---",
    "...",
    "# Change: Title",
    "#",
    "# #",
    "## Dependencies",
    "- `a`: b",
    "  * [c](d)",
    "1. **",
    "- :",
    "```",
]
YAML = [
    "priority: High",
    "priority: [a]",
    "dependencies: [a, b]",
    "dependencies:",
    "- a",
    "? [a]",
    "a: &a [*a]",
    "b: *b",
]
YAML += ['priority: "\\ud800"', 'priority: "\\U0011ffff"', 'priority: "\\x00"', "a: !!python/name:os.x", "%YAML 9.9"]
YAML += ["a: " + "[" * 600, "a: |9", "<<: *a", "\t", "a: !<%ff> b"]


def lines_of(samples):
    return st.lists(st.sampled_from(samples) | hostile.TEXTS, max_size=6).map("\n".join)


@examples(150)
@given(lines_of(YAML), lines_of(MARKDOWN), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.data())
def test_proposal_files(front, body, encoding, more):
    data = more.draw(torn((f"---\n{front}\n---\n{body}" if front else body).encode(encoding, "surrogatepass")))
    proposal = json.loads(jsontext.encode(proposals.parse("id", data)))
    assert proposal["title"]


@pytest.mark.parametrize("word", [" ", "*", "_", "[", "`", "#", "1", "\t", "- ", "a:", "\n"])
def test_a_proposal_of_one_word_over_and_over_does_not_hang(word):
    """A quadratic pattern would take hours on these."""
    for lead in ("", "# ", "# change", "## Dependencies\n", "## Dependencies\n- "):
        assert proposals.parse("id", (lead + word * (2**14 if word == "\n" else 2**19)).encode()).id == "id"


CONFIG = """
gateway = { listen = ["127.0.0.1:0", "unix:s"], id = "g", state_dir = "s", workspace_dir = "w", wait_secs = 1 }
limits = { body_bytes = 9, json_depth = 9, task_secs = 1.5 }
routing = { strategy = "cost", explore = 0.5, skills = { a = { hand_off = true } } }
callers.a = { id = "*", secret = { file = "secret" }, token = "t", budget = { max_tokens = 5 }, rate_per_sec = 1 }
delegates.l = { url = "https://127.0.0.1:1", token = { file = "secret" }, tls_ca = "ca", ttl_secs = 1 }
delegates.a = { command = ["./a", "b"], permissions = { edit = "ask" }, env = { A = "b" }, cwd = "c", tools = [] }
projects.p = { path = "p", base = "main" }
presets.p = { workspace = "folder", branch_prefix = "a/b", paths = ["d"] }
"""


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, hostile.Verbatim):
        return value.lower()
    return "1979-05-27" if value is None else json.dumps(value, ensure_ascii=False)


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    (folder / "secret").write_text("s")
    (folder / "config.toml").write_text(CONFIG)
    assert load_config(folder / "config.toml").projects
    return folder / "config.toml"


@examples(200)
@given(changed(tomllib.loads(CONFIG)), st.data())
def test_config_files(config_path, document, more):
    text = "".join(f"{as_toml(key)} = {as_toml(value)}\n" for key, value in document.items())
    config_path.write_bytes(more.draw(torn(text.encode(errors="surrogatepass"))))
    try:
        load_config(config_path)
    except SetupError as error:
        assert str(error).startswith(str(config_path))


@examples(200)
@given(
    damaged(
        {
            "name": "n",
            "url": "u",
            "protocolVersion": "0.3.0",
            "supportedInterfaces": [{"url": "u"}],
            "capabilities": {"extensions": [{"uri": cards.GATEWAY_EXTENSION, "params": {"id": "g"}}]},
        }
    )
)
def test_a2a_cards(data):
    with suppress(jsontext.JsonError):
        card = cards.read_card(data, 64)
        assert all(one.url and one.version in ("1.0", "0.3") for one in card.interfaces)
        assert isinstance(card.gateway_id, str | None)


@examples(200)
@given(
    hostile.changed(
        [
            {"type": "text", "text": "t"},
            {"type": "resource", "resource": {"uri": "file:///a", "blob": "AA==", "mimeType": "a/b"}},
            {"type": "resource_link", "uri": "u"},
        ]
    )
)
def test_an_editors_prompts(blocks):
    with suppress(EditorError, jsontext.JsonError):
        text, files = read_prompt(jsontext.loads(hostile.encode(blocks)))
        assert (bool(text.encode()), all(one.name and "/" not in one.name for one in files)) == (True, True)
