"""A running gateway, fuzzed from its three sides. It must give no 500, no INTERNAL and no error in its log."""

import asyncio
import http.client
import json
import re
import socket
from contextlib import closing, suppress
from urllib.parse import quote
from uuid import uuid4

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.support import hostile, samples, wire
from tests.support.delegate import SECRET
from tests.support.hostile import TEXTS, changed, damaged, encode, examples, torn

pytestmark = [pytest.mark.slow, pytest.mark.timeout(hostile.TIMEOUT_SECS)]

SEED = [{"role": "user", "text": "t"}]
BODIES = {
    "POST /v1/tasks": [
        {"skill": "relay", "input": samples.FRAME, "id": "@new", "contract": samples.CONTRACT},
        {"skill": "relay", "input": "i", "session": "known", "delegate": "remote"},
    ],
    "POST /v1/tasks/{id}/feedback": [{"score": 0.5}],
    "POST /v1/questions/{id}/answer": [{"values": {"a": "y", "n": 1, "l": ["x"]}}, {"text": "t"}, {"option": "o"}],
    "POST /v1/sessions": [
        {"id": "@new", "title": "t", "instructions": "i", "labels": {"a": "b"}, "seed": SEED, "delegate": "remote"},
        {"id": "@new", "project": "app", "preset": "proposal", "labels": ["a"], "seed": "s"},
    ],
    "PATCH /v1/sessions/{id}": [{"title": "t", "labels": {"a": "b"}}],
    "POST /v1/sessions/{id}/fork": [{"mode": "summary", "id": "@new", "delegate": "remote"}],
    "POST /v1/sessions/{id}/continue": [{"input": "i", "seed": SEED, "id": "@new", "skill": "relay"}],
    "POST /v1/sign-in": [{"code": "c"}],
    "POST /v1/sessions/{id}/resume": [{"delegate": "remote"}],
    "POST /v1/sessions/{id}/close": [{"force": False}],
    "POST /v1/sessions/{id}/merge": [{"commit": "c", "revision": "r"}, {"commit": "c"}],
}
IN_A_URL = TEXTS.map(lambda text: quote(text, safe="", errors="surrogatepass")) | st.sampled_from(
    ["%ff", "%", "%2F", "0", "1", "1.1", str(2**61), str(2**63), "open", "known"]
)
IN_A_HEADER = IN_A_URL | st.sampled_from(
    ["\xff", "wait=1e9", "wait=-1", "wait=0.01", "text/event-stream;q=", "[", ":x"]
)
HEADERS = st.dictionaries(
    st.sampled_from(
        ["Prefer", "Last-Event-ID", "Content-Type", "Host", "Origin", "Cookie", "Signature", "traceparent"]
    ),
    IN_A_HEADER,
    max_size=1,
)


def ask(gateway, method, path, body=None, headers=None):
    """The answer, which must be a result or a problem that names its cause."""
    with closing(http.client.HTTPConnection(gateway.url.removeprefix("http://"), timeout=30)) as connection:
        connection.request(method, path, body, {"Authorization": "Bearer root-token", **(headers or {})})
        response = connection.getresponse()
        data, kind = response.read(), response.headers.get_content_type()
    assert response.status < 500, data
    if response.status >= 400:
        assert kind == "application/problem+json", data
    answer = json.loads(data.decode(), parse_int=float) if "json" in kind else {}
    assert response.status < 400 or (answer["code"] and answer["detail"])
    assert b'"INTERNAL"' not in data, data
    return answer


def assert_readable(gateway, task):
    """What was stored can be given out again."""
    assert task["ended_at"]
    for path in ("", "/events", "/messages"):
        assert "code" not in ask(gateway, "GET", f"/v1/sessions/{task['session']}{path}")
    assert "code" not in ask(gateway, "GET", "/v1/usage")


async def fuzz(gateway, test):
    """In a thread, so that this loop goes on serving the delegate."""
    await asyncio.to_thread(test)
    for path in ("/readyz", "/v1/tasks", "/v1/sessions", "/v1/questions", "/v1/usage", "/v1/delegates"):
        assert (await gateway.get(path, who="root")).status == 200, path
    assert not [entry for entry in gateway.log if entry.get("level") == "error" or entry["event"] == "not_json"]


@pytest.fixture
async def gateway(launch, delegate, agent, repo):
    delegate.card["capabilities"] = [{"name": "relay"}]
    delegates = {"remote": delegate.settings(), "agent": agent.settings()}
    limits = {"retry_secs": 0, "cool_down_secs": 0.001, "workspaces_per_caller": 10**6, "question_secs": 10**6}
    return await launch(delegates=delegates, projects=repo.as_project, limits=limits)


async def test_v1(gateway):
    await gateway.post("/v1/sessions", {"id": "known", "project": "app"}, who="root")
    await gateway.run(1, "relay", id="known", session="known", who="root")
    await gateway.submit(f"call('elicitation/create', message='m', requestedSchema={samples.FORM})", who="root")
    question, paths = await gateway.question(), (await gateway.get("/v1/openapi.json"))["paths"]
    operations = [(method.upper(), path, facts) for path, of_path in paths.items() for method, facts in of_path.items()]
    with_bodies = [one for one in operations if f"{one[0]} {one[1]}" in BODIES]
    assert len(with_bodies) == len(BODIES)

    @examples(500)
    @given(st.sampled_from(operations + with_bodies * 2), HEADERS, st.data())
    def test(operation, headers, more):
        method, path, facts = operation
        known = st.just(question["id"] if "questions" in path else "known")
        target = re.sub(r"{\w+}", lambda _: more.draw([known, known, IN_A_URL][more.draw(st.integers(0, 2))]), path)
        names = [one["name"] for one in facts.get("parameters", ()) if one["in"] == "query"]
        query = more.draw(st.dictionaries(st.sampled_from(names or ["other"]), IN_A_URL, max_size=2))
        body = more.draw(damaged(*BODIES.get(f"{method} {path}", [{}]))) if method != "GET" else b""
        target += "?" + "&".join(map("=".join, query.items()))
        if len(target) < 8000:  # beyond which aiohttp refuses it itself
            ask(gateway, method, target, body.replace(b"@new", uuid4().hex.encode()), headers)

    await fuzz(gateway, test)


async def test_ldp(gateway):
    await gateway.run(1, "relay", id="known", who="root")

    @examples(250)
    @given(st.sampled_from(samples.REQUESTS), st.sampled_from(["/ldp/messages", "/ldp/stream"]), HEADERS, st.data())
    def test(body, door, headers, more):
        proposal = wire.envelope({"type": "SESSION_PROPOSE"}, "root-secret")
        session = ask(gateway, "POST", "/ldp/messages", encode(proposal))["session_id"]
        body = body | {"task_id": uuid4().hex} if body.get("task_id") == "@new" else body
        message = wire.envelope(body, None, session_id=session, nonce=uuid4().hex, timestamp="@now")
        message = more.draw(changed(message))
        if message.get("timestamp") == "@now":
            message = message | {"timestamp": proposal["timestamp"]}
        with suppress(KeyError, TypeError, AttributeError, UnicodeError):  # signed, so that it gets past the gate
            message = message | {"signature": wire.signature(message, "root-secret")}
        ask(gateway, "POST", door, more.draw(torn(encode(message))), headers)

    await fuzz(gateway, test)


async def test_http_itself(gateway):
    request = b"POST /v1/sessions?a=b HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer root-token\r\n"
    request += b"Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"

    @examples(60)
    @given(st.integers(0, len(request)), st.sampled_from([b"", b"\0", b"\xff", b" ", b"\r\n", b":", b"[", b"f" * 9000]))
    def test(at, put):
        with socket.create_connection(gateway.url.removeprefix("http://").split(":"), timeout=0.05) as client:
            client.sendall(request[:at] + put + request[at + 1 :])
            with suppress(TimeoutError, ConnectionError):  # it may rightly wait for the rest
                assert not re.match(rb"HTTP/1.. 5", client.recv(100))

    await fuzz(gateway, test)


async def test_what_a_delegate_answers(gateway, delegate):
    def answer_with(body):
        def answer(message):
            ours = body | {"task_id": message["body"]["task_id"]} if body.get("task_id") == "@task" else body
            reply = wire.envelope(ours, None, "ldp:delegate:fake")
            with suppress(KeyError, TypeError, AttributeError, UnicodeError):
                reply["signature"] = wire.signature(reply, SECRET)
            return web.json_response(body=encode(reply))

        return answer

    @examples(120)
    @given(st.sampled_from(samples.TASK_REPLIES + samples.TASK_REPLIES[:2] * 4).flatmap(changed), st.booleans())
    def test(body, under_contract):
        delegate.on = {"TASK_SUBMIT": answer_with(body), "TASK_UPDATE": answer_with(samples.TASK_REPLIES[0])}
        order = {"skill": "relay", "input": 1, "contract": samples.CONTRACT if under_contract else None}
        assert_readable(gateway, ask(gateway, "POST", "/v1/tasks", encode(order), {"Prefer": "wait=20"}))

    await fuzz(gateway, test)


async def test_what_an_agent_writes(gateway):
    await gateway.post("/v1/sessions", {"id": "talk"}, who="root")

    @examples(60)
    @given(st.lists(damaged(*samples.AGENT_CALLS), max_size=4), st.sampled_from(samples.AGENT_ENDINGS).flatmap(changed))
    def test(calls, ending):
        lines = b"\n".join([*calls, encode({"id": "@id", **ending}), b'{"id": "@id", "result": {}}\n'])
        script = f"""
request_id = str(sys._getframe(1).f_locals['request']['id']).encode()
write({lines!r}.replace(b'@session', state['session'].encode()).replace(b'"@id"', request_id))
raise Answered
"""
        order = {"skill": "work", "input": script, "session": "talk"}
        task = ask(gateway, "POST", "/v1/tasks", encode(order), {"Prefer": "wait=20"})
        assert_readable(gateway, task)

    await fuzz(gateway, test)


PARTS = [
    {"text": "t", "metadata": {"a": 1}},
    {"data": {"n": 1}},
    {"raw": "AA==", "filename": "f", "mediaType": "a/b"},
    {"kind": "file", "file": {"uri": "u", "name": "n", "mimeType": "a/b"}},
]
A2A_MESSAGE = {"messageId": "@new", "role": "user", "parts": PARTS, "metadata": {"ldp-gateway": {"delegate": "worker"}}}
PUSH = {"url": "http://127.0.0.1:9/", "token": "t", "authentication": {"schemes": ["Bearer"], "credentials": "c"}}
A2A_CALLS = [
    ("SendMessage", {"message": A2A_MESSAGE | {"contextId": "c"}, "configuration": {"historyLength": 1}}),
    ("message/stream", {"message": A2A_MESSAGE, "metadata": {"skill": "work"}}),
    ("message/send", {"message": A2A_MESSAGE | {"taskId": "known"}}),
    ("GetTask", {"id": "known", "historyLength": 1}),
    ("SubscribeToTask", {"id": "known"}),
    (
        "ListTasks",
        {"contextId": "c", "pageSize": 1, "pageToken": "1e10_5", "statusTimestampAfter": "2020-01-01T00:00:00Z"},
    ),
    ("tasks/pushNotificationConfig/set", {"taskId": "unreal", "pushNotificationConfig": PUSH}),
    ("DeleteTaskPushNotificationConfig", {"taskId": "known", "id": "p"}),
]


def ask_a2a(gateway, body, headers=None):
    with closing(http.client.HTTPConnection(gateway.url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("POST", "/a2a", body, {"Authorization": "Bearer root-token", **(headers or {})})
        data = connection.getresponse().read()
    events = [line.removeprefix(b"data: ") for line in data.splitlines() if line.startswith((b"data: ", b"{"))]
    answers = [json.loads(one, parse_int=float) for one in events]
    assert answers
    assert all("result" in one or one.get("code") or one["error"]["code"] != -32603 for one in answers), data
    assert b'"INTERNAL"' not in data, data
    return answers[-1]


async def test_a2a(launch, a2a_agent):
    gateway = await launch(a2a_agent.settings(), gateway={"push_hosts": ["127.0.0.1:9"]})
    await gateway.run("x", id="known", who="root")
    calls = [{"jsonrpc": "2.0", "id": 1, "method": method, "params": params} for method, params in A2A_CALLS]

    @examples(400)
    @given(damaged(*calls), HEADERS)
    def test(body, headers):
        ask_a2a(gateway, body.replace(b"@new", uuid4().hex.encode()), headers)

    await fuzz(gateway, test)


async def test_what_an_a2a_agent_answers(launch, a2a_agent):
    said, artifact = (
        {"messageId": "m", "role": "agent", "parts": PARTS},
        {"artifactId": "a", "parts": PARTS, "name": "n"},
    )
    ended = {"id": "t", "contextId": "c", "status": {"state": "completed", "message": said}, "artifacts": [artifact]}
    stream = [
        {"statusUpdate": {"taskId": "t", "status": {"state": "working", "message": said}, "metadata": {"a": 1}}},
        {"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": True}},
    ]
    a2a_agent.card["capabilities"] = {"streaming": True}
    a2a_agent.on = dict.fromkeys(("GetTask", "CancelTask"), lambda _: ended)
    gateway = await launch(a2a_agent.settings())

    @examples(120)
    @given(st.sampled_from([stream, [{"task": ended}], [{"message": said}]]).flatmap(changed))
    def test(events):
        body = b"".join(b'data: {"result": %s}\n\n' % encode(one) for one in events)
        a2a_agent.on["SendStreamingMessage"] = lambda _: web.Response(body=body, content_type="text/event-stream")
        message = {"messageId": uuid4().hex, "role": "user", "parts": PARTS[:1]}
        last = ask_a2a(
            gateway, encode({"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": message}})
        )
        assert_readable(gateway, ask(gateway, "GET", f"/v1/tasks/{last['result']['taskId']}"))

    await fuzz(gateway, test)
