"""How each limit is reached. A check says whether the gateway drew the line at an amount."""

import asyncio
import json
import shutil
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from aiohttp import web

from tests.support.delegate import failed, result
from tests.support.waiting import until

_LINE = """
def line(size):
    chunk = dict(sessionUpdate='agent_message_chunk', content=dict(type='text', text='@'))
    text = json.dumps(dict(jsonrpc='2.0', method='session/update', params=dict(sessionId=state['session'], update=chunk)))
    write(text.replace('@', 'x' * (size - len(text) + 1)).encode() + b'\\n')
"""  # noqa: E501


def refused(reply, code, naming):
    """False for a success. Any other failure than the limit's own fails the test."""
    error = reply.get("error") or (reply if reply.status != 200 else None)
    if error:
        assert (error["code"], naming in (error.get("detail") or error["message"])) == (code, True), str(error)[:500]
    return bool(error)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


async def body_with_a_length(rig, size):
    body = b'{"skill": "relay", "input": "%s"}' % (b"x" * (size - 31))
    assert len(body) == size
    return refused(await rig.gateway.post("/v1/tasks", data=body, wait=60), "TOO_LARGE", "body_bytes")


async def body_in_chunks(rig, size):
    async def chunks():
        yield json.dumps(rig.gateway.ldp().envelope("HELLO", delegate_id="d")).encode().ljust(size)

    return refused(await rig.gateway.post("/ldp/messages", data=chunks(), who=None), "TOO_LARGE", "body_bytes")


async def request_depth(rig, depth):
    caller = await rig.gateway.ldp().open()
    return refused(await caller.submit(nested(depth - 2), skill="relay"), "TOO_LARGE", "json_depth")


async def reply_depth(rig, depth):
    rig.delegate.on["TASK_SUBMIT"] = lambda message: result(message, nested(depth - 2))
    return refused(await rig.gateway.run(0, "relay"), "BAD_REPLY", "nested deeper")


async def task_id(rig, length):
    return refused(await rig.gateway.submit(0, "relay", id="é" * length), "TOO_LARGE", "id_chars")


async def session_id(rig, length):
    return refused(await rig.gateway.post("/v1/sessions", {"id": "é" * length}), "TOO_LARGE", "id_chars")


async def agent_line(rig, size):
    return refused(await rig.gateway.run(f"{_LINE}line({size})"), "TOO_LARGE", "agent_line_bytes")


async def agent_output(rig, size):
    script = f"{_LINE}for _ in range(31): line({size // 32})\nline({size - size // 32 * 31})"
    return refused(await rig.gateway.run(script), "TOO_LARGE", "output_bytes")


async def delegate_reply(rig, size):
    def answer(message):
        text = json.dumps(rig.delegate.seal(result(message, "@"), message))
        return web.json_response(text=text.replace("@", "x" * (size - len(text) + 1)))

    rig.delegate.on["TASK_SUBMIT"] = answer
    return refused(await rig.gateway.run(0, "relay"), "TOO_LARGE", "output_bytes")


async def instructions(rig, size):
    reply = await rig.gateway.post("/v1/sessions", {"instructions": "é" * (size // 2) + "x" * (size % 2)})
    return refused(reply, "TOO_LARGE", "context_bytes")


async def patch(rig, size):
    session = await rig.gateway.post("/v1/sessions", {"project": "app"})

    async def diff_of(length):
        rig.repo.of(session).write("long.txt", "x" * length + "\n")
        return await rig.gateway.get(f"/v1/sessions/{session['id']}/diff")

    framing = len((await diff_of(1))["patch"]) - 1
    diff = await diff_of(size - framing)
    assert "diff_bytes" in diff["patch"] if diff["truncated"] else len(diff["patch"]) == size
    return diff["truncated"]


async def hops(rig, count):
    caller, added = await rig.gateway.ldp().open(), {"version": 1, "hops": [f"g{n}" for n in range(count)]}
    reply = await caller.send("TASK_SUBMIT", task_id=str(uuid4()), skill="relay", input=0, gateway=added)
    return refused(reply, "LOOP_DETECTED", "delegation_depth")


async def proposed_ttl(rig, secs):
    return refused(await rig.gateway.ldp().propose(ttl_secs=secs), "SESSION_REJECTED", "longest TTL")


async def clock_ahead(rig, secs):
    sent = {"timestamp": (datetime.now(UTC) + timedelta(seconds=secs)).isoformat()}
    return refused(await rig.gateway.ldp().send("HELLO", sent, delegate_id="d"), "UNAUTHENTICATED", "skew")


async def clock_behind(rig, secs):
    return await clock_ahead(rig, -secs)


async def busy_agents(rig, count):
    *first, last = [await rig.gateway.submit("say('a'); cancelled.wait()") for _ in range(count)]
    for task in first:
        await until(lambda task=task: rig.gateway.said(task["session"], "a"))
    with suppress(AssertionError):  # beyond the limit, this shows only that it had time to start
        await until(lambda: rig.gateway.said(last["session"], "a"), 45 if count <= rig.limit else 1)
    waits = (await rig.gateway.get(f"/v1/tasks/{last['id']}"))["state"] == "queued"
    for task in first:
        await rig.gateway.post(f"/v1/tasks/{task['id']}/cancel")
    await rig.gateway.reaches(last, "running")
    await rig.gateway.post(f"/v1/tasks/{last['id']}/cancel")
    return waits


async def queued_tasks(rig, count):
    running = await rig.gateway.submit("cancelled.wait()")
    await rig.gateway.reaches(running, "running")
    replies = [await rig.gateway.submit("pass", session=running["session"]) for _ in range(count)]
    return _last_refused(replies, "queued_per_session")


async def unfinished_tasks(rig, count):
    rig.delegate.on["TASK_SUBMIT"] = lambda _: asyncio.Event().wait()
    replies = [await rig.gateway.submit(0, "relay") for _ in range(count)]
    assert (await rig.gateway.submit(0, "relay", who="bob")).status == 200
    for task in replies[: rig.limit]:
        await rig.gateway.post(f"/v1/tasks/{task['id']}/cancel")
    return _last_refused(replies, "tasks_per_caller")


async def open_streams(rig, count):
    who = ["alice", "bob"][count % 2]
    session = await rig.gateway.post("/v1/sessions", {}, who=who)
    async with AsyncExitStack() as stack:
        *first, last = [await stack.enter_async_context(_watch(rig.gateway, session)) for _ in range(count)]
        assert {stream.status for stream in first} == {200}
        return last.status != 200 and "requests_per_caller" in (await last.json())["detail"]


async def idle_connections(rig, count):
    async with AsyncExitStack() as stack:
        opened = []
        for _ in range(count):
            opened.append(is_served := await stack.enter_async_context(_connection(rig.gateway)))
            assert await is_served()
        return not await opened[0]()


async def slow_client(rig, secs):
    async with _connection(rig.gateway) as is_served:
        await asyncio.sleep(secs)
        return not await is_served()


async def open_workspaces(rig, count):
    replies = [await rig.gateway.post("/v1/sessions", {"project": "app"}) for _ in range(count)]
    for session in replies[: rig.limit]:
        await rig.gateway.post(f"/v1/sessions/{session['id']}/close")
    return _last_refused(replies, "workspaces_per_caller")


async def slow_task(rig, secs):
    _answer_after(rig, "TASK_SUBMIT", secs)
    return refused(await rig.gateway.run(0, "relay"), "DEADLINE_EXCEEDED", "task_secs")


async def wait_in_the_queue(rig, secs):
    first = await rig.gateway.run("say('started')")
    await rig.gateway.submit(f"sleep({secs}); say('a')", session=first["session"])
    return refused(await rig.gateway.run("say('b')", session=first["session"]), "DEADLINE_EXCEEDED", "queue_secs")


async def silent_agent(rig, secs):
    return refused(await rig.gateway.run(f"cancelled.wait({secs}); say('a')"), "STALLED", "stall_secs")


async def slow_handshake(rig, secs):
    _answer_after(rig, "SESSION_PROPOSE", secs)
    rig.delegate.sessions.clear()
    return refused(await rig.gateway.run(0, "relay"), "UNAVAILABLE", "connect_secs")


async def slow_agent_start(rig, secs):
    (rig.folder / "ready-at").write_text(str(time.time() + secs))
    return refused(await rig.gateway.run("say('a')"), "UNAVAILABLE", "agent_start_secs")


async def slow_cancel(rig, secs):
    task = await rig.gateway.submit(f"say('a'); cancelled.wait(); sleep({secs})")
    await until(lambda: rig.gateway.said(task["session"], "a"))
    return "ignored the cancel" in (await rig.gateway.post(f"/v1/tasks/{task['id']}/cancel"))["error"]["message"]


async def refusing_delegate(rig, secs):
    end = time.monotonic() + secs
    rig.delegate.on["TASK_SUBMIT"] = lambda sent: (
        result(sent) if time.monotonic() > end else failed(sent, "UNAVAILABLE")
    )
    return refused(await rig.gateway.run(0, "relay"), "UNAVAILABLE", "scripted")


async def slow_person(rig, secs):
    await rig.gateway.submit("ask()")
    question = await rig.gateway.question()
    await asyncio.sleep(secs - (datetime.now(UTC) - datetime.fromisoformat(question["created_at"])).total_seconds())
    return refused(await rig.gateway.answer(question, decision="allow"), "QUESTION_CLOSED", "")


async def slow_tool(rig, secs):
    _answer_after(rig, "TASK_SUBMIT", secs)
    task = await rig.gateway.run("say(tool('delegate', skill='relay', input='a')['status'])")
    return {"completed": False, "pending": True}[task["output"]["text"]]


async def rest_of_an_agent(rig, secs):
    """True once it is over."""

    async def begin_a_rest():
        return (await rig.gateway.run("fail(429)"))["attempts"][-1]["sent"]

    await until(begin_a_rest)
    assert await begin_a_rest()  # the one probe that a rest lets through at once
    await asyncio.sleep(secs)
    return not refused(await rig.gateway.run("say('a')"), "AGENT_LIMIT_REACHED", "rests")


async def age_of_a_card(rig, secs):
    await until(lambda: len(rig.delegate.card_reads) > 2)
    return rig.delegate.card_reads[2] - rig.delegate.card_reads[1] < secs


async def silent_stream(rig, secs):
    async with _watch(rig.gateway, await rig.gateway.post("/v1/sessions", {})) as stream:
        await stream.content.readuntil(b"\n\n")
        with suppress(TimeoutError):
            return (await asyncio.wait_for(stream.content.readline(), secs)).startswith(b":")
    return False


async def slow_git(rig, secs):
    (git := rig.gateway.folder / "bin/git").unlink()
    once = f'{shutil.which("mkdir")} "$0.{secs}" 2>/dev/null && {shutil.which("sleep")} {secs}'
    git.write_text(f'#!/bin/sh\n{once}\nexec {shutil.which("git")} "$@"\n')
    git.chmod(0o700)
    return refused(await rig.gateway.post("/v1/sessions", {"project": "app"}), "WORKSPACE_FAILED", "git_secs")


async def task_at_shutdown(rig, secs):
    task = await rig.gateway.submit(f"say('a'); wait_for({str(go := rig.folder / str(secs))!r}); sleep({secs})")
    await until(lambda: rig.gateway.said(task["session"], "a"))
    go.touch()
    await rig.gateway.stop()
    await rig.gateway.start()
    return refused(await rig.gateway.ended(task), "INTERRUPTED", "stopped")


def _last_refused(replies, naming):
    assert {reply.status for reply in replies[:-1]} == {200}
    return refused(replies[-1], "RATE_LIMITED", naming)


def _answer_after(rig, kind, secs):
    async def answer(message):
        await asyncio.sleep(secs)
        return rig.delegate.usual(message)

    rig.delegate.on[kind] = answer


def _watch(gateway, session):
    headers = {"Authorization": f"Bearer {session['caller']}-token", "Accept": "text/event-stream"}
    return gateway.http.get(f"{gateway.url}/v1/sessions/{session['id']}/events", headers=headers)


@asynccontextmanager
async def _connection(gateway):
    """Gives a function that says whether a request on it is still answered."""
    reader, writer = await asyncio.open_connection(*gateway.url.removeprefix("http://").split(":"))

    async def is_served():
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            return await reader.readuntil(b"}")
        return False

    with closing(writer):
        yield is_served
