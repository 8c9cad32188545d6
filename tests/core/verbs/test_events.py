"""The log as pages, streams and messages."""

import asyncio
import json
from contextlib import aclosing

import psutil
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from gateway.client import Client
from protocol import sse
from tests.support import wire
from tests.support.delegate import result, update
from tests.support.waiting import until

RICH_TURN = """
update('agent_thought_chunk', content={'type': 'text', 'text': 'hmm'})
update('plan', entries=[{'content': 'look', 'status': 'pending'}])
say('one ')
update('tool_call', toolCallId='t', title='Read', kind='read', rawInput={'path': 'a'})
update('tool_call_update', toolCallId='t', status='completed', rawOutput='found')
update('notice', severity='warning', title='careful')
say('two')
end(usage={'inputTokens': 3, 'outputTokens': 4})
"""


def watch(gateway, session, query="", **headers):
    headers |= {"Authorization": "Bearer alice-token", "Accept": "text/event-stream"}
    return gateway.http.get(f"{gateway.url}/v1/sessions/{session}/events{query}", headers=headers, read_bufsize=2**22)


async def data_of(response):
    async for line in response.content:
        if line.startswith(b"data: "):
            yield json.loads(line[6:])


async def test_everything_is_logged_in_order_and_folds_into_one_answer(host):
    task = await host.run(RICH_TURN)
    assert " ".join(event["kind"] for event in await host.events(task["session"])) == (
        "task_accepted task_started thought plan text tool_call tool_call_update warning text usage task_ended"
    )
    asked, answered = (await host.get(f"/v1/sessions/{task['session']}/messages"))["items"]
    assert (asked["role"], asked["text"]) == ("user", RICH_TURN)
    assert (answered["text"], answered["thoughts"], answered["warnings"]) == ("one two", "hmm", ["careful"])
    assert (
        answered["tool_calls"][0].items() >= {"status": "completed", "input": {"path": "a"}, "output": "found"}.items()
    )


async def test_messages_page_through_seeds_and_turns(relay):
    seed = [{"role": "user", "text": "s1"}, {"role": "assistant", "text": "s2"}]
    session = (await relay.post("/v1/sessions", {"seed": seed}))["id"]
    for text in "ab":
        await relay.run(text, session=session)
    whole = (await relay.get(f"/v1/sessions/{session}/messages"))["items"]
    assert [message["text"] for message in whole if message["role"] == "user"] == ["s1", "a", "b"]
    for limit in (1, 3, 6):
        paged, cursor = [], ""
        while cursor is not None:
            page = await relay.get(f"/v1/sessions/{session}/messages?limit={limit}&cursor={cursor}")
            paged, cursor = paged + page["items"], page["next"]
            assert len(page["items"]) == limit
        assert paged == whole


async def test_a_reader_comes_back_with_its_cursor_after_a_restart(host):
    session = (await host.run("for n in range(16): update('vendor')\nsay('a')"))["session"]
    async with watch(host, session) as response, aclosing(data_of(response)) as events:
        assert [(await anext(events))["seq"] for _ in range(5)] == [1, 2, 3, 4, 5]
    await host.restart()
    await host.post(f"/v1/sessions/{session}/close")
    async with watch(host, session, "?after=0", **{"Last-Event-ID": "5"}) as response:
        assert [event["seq"] async for event in data_of(response)] == list(range(6, 22))
    async with watch(host, session, "?after=21") as response:
        assert response.status == 204


@pytest.mark.parametrize("ending", ["close", "shutdown"])
async def test_every_watcher_gets_heartbeats_live_text_and_the_end(launch, agent, ending):
    gateway = await launch(agent.settings(), limits={"heartbeat_secs": 0.05, "requests_per_caller": 20})
    session = (await gateway.post("/v1/sessions"))["id"]
    responses = [await watch(gateway, session) for _ in range(20)]
    assert (await watch(gateway, session)).status == 429
    for _ in range(3):
        assert (await responses[0].content.readuntil(b"\n\n")).startswith(b":")
    responses.pop().close()  # a submit counts against the same limit

    async def submitted():
        return (await gateway.submit("say('live'); cancelled.wait()", session=session)).status == 200

    await until(submitted)
    readers = [data_of(response) for response in responses]
    for reader in readers:
        assert [(await anext(reader))["kind"] for _ in range(3)][-1] == "text"
    await (gateway.stop() if ending == "shutdown" else gateway.post(f"/v1/sessions/{session}/close"))
    for reader in readers:
        assert [event["kind"] async for event in reader][-1] == "task_ended"


async def test_a_stalled_reader_holds_up_nothing_and_then_catches_up(host):
    session = (await host.post("/v1/sessions"))["id"]
    reader, writer = await asyncio.open_connection(*host.url.removeprefix("http://").split(":"))
    request = f"GET /v1/sessions/{session}/events HTTP/1.0\r\nAuthorization: Bearer alice-token\r\n"
    writer.write(f"{request}Accept: text/event-stream\r\n\r\n".encode())
    memory, sizes = psutil.Process(host.process.pid).memory_info, []
    for _ in range(30):
        script = "for _ in range(100): update('vendor', blob='x' * 30_000)\nsay('ok')"
        assert (await host.run(script, session=session))["state"] == "completed"
        sizes.append(memory().rss)
    assert sizes[-1] - sizes[4] < 30 * 2**20, "75 MB were written meanwhile"
    await host.post(f"/v1/sessions/{session}/close")
    ids = [int(line[4:]) async for line in reader if line.startswith(b"id: ")]
    assert ids == list(range(1, 30 * 104 + 2))
    writer.close()


async def test_bad_cursors_are_refused(host):
    task = await host.run("say('a')")
    path = f"/v1/sessions/{task['session']}/events"
    assert await host.get(f"{path}?after=4") == {"items": [], "next": None}
    for headers in ({}, {"Accept": "text/event-stream"}):
        (await host.get(f"{path}?after=5", headers=headers)).refused(400, "INVALID_CURSOR")
        (await host.get(path, headers=headers | {"Last-Event-ID": "x"})).refused(400, "INVALID_MESSAGE")
        (await host.get(path, headers=headers, who="bob")).refused(404, "SESSION_NOT_FOUND")


async def test_the_clients_iterator_reconnects_by_itself(host):
    host.keep_port()
    async with Client(host.url, "alice-token") as client:
        first = await client.submit("work", "say('a'); cancelled.wait()")
        second = await client.submit("work", "say('b')", session=first.session)
        seen = []
        async for event in client.events(first.session):
            seen.append(event)
            if event.data == {"text": "a"}:
                await host.restart(reboot=True)
            elif (event.kind, event.task) == ("task_ended", second.id):
                await client.close_session(first.session)
        assert seen == (await client.event_page(first.session)).items
        of_second = [event async for event in client.events(first.session, task=second.id)]
        assert of_second == [event for event in seen if event.task == second.id]


async def test_ldp_stream_gives_signed_updates_and_then_the_result(host, agent):
    alice = await host.ldp().open()
    for expected in (["one ", "two"], []):  # the second time, the task is known
        submit = alice.envelope("TASK_SUBMIT", task_id="t", skill="work", input=RICH_TURN)
        async with host.http.post(f"{host.url}/ldp/stream", json=submit) as response:
            *updates, last = messages = [message async for message in data_of(response)]
        for message in messages:
            wire.assert_rust_can_parse(message)
            assert message["signature"] == wire.signature(message, alice.secret)
        bodies = [message["body"] for message in updates]
        assert [body["message"] for body in bodies if body["gateway"]["events"][0]["kind"] == "text"] == expected
        assert last["body"]["output"]["text"] == "one two"
    assert len(agent.prompts()) == 1
    (await host.post("/ldp/stream", submit | {"signature": "0"}, who=None)).refused(401, "UNAUTHENTICATED")


async def test_a_gateway_streams_from_another(launch, host, tmp_path):
    host.config["callers"] = {"alice": {"id": "*", "secret": "s", "token": "alice-token"}}
    await host.restart()
    front = await launch({"url": host.url, "secret": "s"})
    task = await front.submit(f"say('early '); wait_for({str(tmp_path / 'go')!r}); say('late')")
    await until(lambda: front.said(task["session"], "early "))
    (tmp_path / "go").touch()
    await front.ended(task)
    assert (await front.get(f"/v1/sessions/{task['session']}/messages"))["items"][1]["text"] == "early late"


def claim_streaming(delegate, make_bytes):
    delegate.card["capabilities"] = [{"name": "work", "quality": {"supports_streaming": True}}]

    async def stream(message):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(delegate.last_request)
        for piece in make_bytes(
            lambda body: f"data: {json.dumps(delegate.seal(body, message), ensure_ascii=False)}\r\n\r\n".encode(),
            message,
        ):
            await response.write(piece)
            await asyncio.sleep(0)
        return response

    delegate.on_stream = make_bytes and stream


async def test_a_large_upstream_event_split_inside_a_character_is_relayed_whole(launch, delegate):
    def pieces(frame, message):
        data = frame(update(message)) + frame(result(message, "é" * 1_000_000))
        middle = data.index("é".encode(), 1_000_000) + 1
        return data[:middle], data[middle:]

    claim_streaming(delegate, pieces)
    assert (await (await launch(delegate.settings())).run(1))["output"] == "é" * 1_000_000
    assert not delegate.got("TASK_UPDATE")


@pytest.mark.parametrize(
    ("pieces", "state"),
    [(None, "completed"), (lambda frame, message: [frame(update(message))], "completed"), (lambda *_: [], "failed")],
    ids=["claimed but not served", "broken after an update", "broken before any"],
)
async def test_a_missing_or_broken_stream_never_runs_a_task_twice(launch, delegate, pieces, state):
    claim_streaming(delegate, pieces)
    delegate.on["TASK_UPDATE"] = result
    assert (await (await launch(delegate.settings())).run(1))["state"] == state
    assert len(delegate.got("TASK_SUBMIT")) == 1


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9))
def test_events_are_read_however_they_are_cut_and_ended(newline, size):
    data = "\ufeffdata: é\n\n: note\nid: 1\ndata:a\ndata: b\n\n\ndata: unfinished".replace("\n", newline).encode()
    reader = sse.Reader(100)
    events = [event for at in range(0, len(data), size) for event in reader.feed(data[at : at + size])]
    assert events == ["é".encode(), b"a\nb"]


async def test_a_gateway_that_restarts_in_mid_stream_misses_and_repeats_nothing(launch, host, tmp_path):
    host.config["callers"] = {"alice": {"id": "*", "secret": "s"}}
    await host.restart()
    front = await launch({"url": host.url, "secret": "s"})
    finish = f"wait_for({str(tmp_path / 'go')!r}); update('tool_call_update', toolCallId='t', status='completed')"
    task = await front.submit(f"update('tool_call', toolCallId='t'); say('early'); {finish}")
    await until(lambda: front.said(task["session"], "early"))
    await front.restart()
    (tmp_path / "go").touch()
    await front.ended(task)
    assert [event["data"]["text"] for event in await front.events(task["session"], "text")] == ["early"]
    assert (await front.events(task["session"], "tool_call_update"))[-1]["data"]["status"] == "completed"
