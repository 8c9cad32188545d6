"""The budget for bytes in flight. conftest.py checks each gateway's peak memory."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from random import Random

import pytest
from aiohttp import web

from gateway.fairness.memory import NoRoom, Stage
from gateway.fairness.shares import Shares
from tests.support import raw_http
from tests.support.delegate import result
from tests.support.waiting import until

MIB = 2**20
LARGE = "x" * int(7.5 * MIB)


async def in_flight(gateway):
    figures = (await gateway.metrics()).items()
    return {name.partition("/")[2]: size for name, size in figures if name.startswith("bytes_in_flight") and size}


async def holds(gateway, *stages):
    async def is_so():
        return set(await in_flight(gateway)) == set(stages)

    await until(is_so)


@pytest.mark.slow
async def test_many_large_tasks_at_once_all_complete(relay, delegate):
    def echo(message):
        delegate.received.clear()
        return result(message, message["body"]["input"])

    async def relayed(number):
        if number % 2:
            return (await caller.submit(LARGE, wait=120))["output"] == LARGE
        task = await relay.submit(LARGE, wait=120)
        return task["input"] == task["output"] == LARGE

    delegate.on["TASK_SUBMIT"], caller = echo, await relay.ldp().open()
    assert await asyncio.gather(*map(relayed, range(80))) == [True] * 80
    await holds(relay)


async def test_a_task_that_runs_for_long_keeps_no_room_for_its_input(launch, delegate):
    gateway, may_end = await launch(delegate.settings(), limits={"bytes_in_flight": MIB}), asyncio.Event()

    async def slowly(message):
        await may_end.wait()
        return result(message, len(message["body"]["input"]))

    delegate.on["TASK_SUBMIT"] = slowly
    tasks = asyncio.gather(*(gateway.run("x" * MIB) for _ in range(12)))
    await until(lambda: len(delegate.got("TASK_SUBMIT")) == 12)
    await holds(gateway)
    may_end.set()
    assert {(len(task["input"]), task["output"]) for task in await tasks} == {(MIB, MIB)}


@pytest.mark.slow
async def test_slow_readers_of_a_large_result_wait_and_hold_up_no_other_caller(relay, delegate):
    delegate.on["TASK_SUBMIT"] = lambda message: result(message, "x" * message["body"]["input"])
    task = await relay.run(30 * MIB)
    readers = [await raw_http.begin(relay, "GET", f"/v1/tasks/{task['id']}", "alice") for _ in range(30)]
    await holds(relay, "response")
    assert len((await relay.run(30 * MIB, who="bob"))["output"]) == 30 * MIB
    assert (await relay.run(5))["output"] == "xxxxx"
    raw_http.hang_up(readers)
    await holds(relay)
    assert len((await relay.ended(task))["output"]) == 30 * MIB


@pytest.mark.slow
async def test_unfinished_uploads_of_strangers_get_little_room_and_lose_it(relay):
    uploads = [await raw_http.begin(relay, "POST", "/ldp/messages", None, 8 * MIB, LARGE.encode()) for _ in range(40)]
    await holds(relay, "unidentified")
    assert (await in_flight(relay))["unidentified"] <= 8 * MIB
    assert (await (await relay.ldp().open()).submit(LARGE))["type"] == "TASK_RESULT"
    answers = [asyncio.create_task(raw_http.status_of(reader)) for reader, _ in uploads]
    assert await next(asyncio.as_completed(answers, timeout=45)) == 408
    for answer in answers:
        answer.cancel()
    raw_http.hang_up(uploads)
    await holds(relay)


async def test_a_caller_past_its_share_gets_a_429_and_others_go_on(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"bytes_in_flight": MIB, "client_secs": 1})
    await gateway.run("x" * MIB, id="large")
    gateway.config["limits"]["client_secs"] = 60
    await gateway.reload()
    upload = await raw_http.begin(gateway, "POST", "/v1/tasks", "alice", MIB, bytes(100_000))
    await holds(gateway, "body")
    gateway.config["limits"]["client_secs"] = 1
    await gateway.reload()

    refused = await gateway.submit("x" * 100_000, id="refused")
    assert "limits.bytes_in_flight" in refused.refused(429, "RATE_LIMITED")
    (await gateway.get("/v1/tasks/refused")).refused(404, "TASK_NOT_FOUND")
    assert (await gateway.run("small"))["state"] == (await gateway.run("x" * MIB, who="bob"))["state"] == "completed"
    raw_http.hang_up([upload])
    await holds(gateway)


@pytest.mark.slow
async def test_pages_of_large_turns_stay_within_their_cap(host):
    session = (await host.post("/v1/sessions", {}))["id"]
    for _ in range(40):
        await host.run(
            "update('tool_call', toolCallId='t', status='completed', rawOutput='x' * 4_000_000)", session=session
        )
    for route, wanted in (("messages", 80), ("events", 160)):
        count, query = 0, ""
        while query is not None:
            page = await host.get(f"/v1/sessions/{session}/{route}{query}")
            assert int(page.headers["Content-Length"]) < 4.1 * MIB
            count += sum(item.get("kind") != "task_waiting" for item in page["items"])
            query = page["next"] and f"?cursor={page['next']}"
        assert count == wanted


async def test_an_agent_is_not_read_while_its_events_cannot_be_stored(host, tmp_path):
    chunks = f"[say('x' * 100_000) for _ in range(200)]; open({str(tmp_path / 'said')!r}, 'w')"
    task = await host.submit(f"say('a'); wait_for({str(tmp_path / 'go')!r}); {chunks}")
    await until(lambda: host.said(task["session"], "a"))
    with closing(sqlite3.connect(host.folder / "state/gateway.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        (tmp_path / "go").touch()
        await until((tmp_path / "said").exists)  # its keeper has taken it all
        await holds(host, "result")
        assert (await in_flight(host))["result"] < 5 * MIB
    assert len((await host.ended(task))["output"]["text"]) == 1 + 200 * 100_000
    await holds(host)


async def test_headers_without_end_are_cut_off(relay):
    reader, writer = await raw_http.begin(relay, "GET", "/healthz", **{f"X-{n}": "x" * 8000 for n in range(100)})
    with pytest.raises((ConnectionError, IndexError)):
        await raw_http.status_of(reader)
    writer.close()


@pytest.mark.parametrize("headers", [{}, {"Content-Length": str(30 * MIB)}])
async def test_a_stalled_reply_holds_up_no_other(relay, delegate, headers):
    async def in_chunks(message):
        response = web.StreamResponse(headers=headers if message["body"]["input"] == "stall" else None)
        data = json.dumps(delegate.seal(result(message, "x" * 8 * MIB), message))
        await response.prepare(delegate.last_request)
        await response.write(data[:100_000].encode())
        if message["body"]["input"] == "stall":
            await response.write(b"x" * MIB)
            await asyncio.Event().wait()
        await response.write(data[100_000:].encode())
        return response

    delegate.on["TASK_SUBMIT"] = in_chunks
    stalled = [await relay.submit("stall", who=who) for who in ("alice", "root")]
    await holds(relay, "result")
    for who in ("alice", "bob"):
        assert len((await relay.submit("go on", who=who, wait=30))["output"]) == 8 * MIB
    for task in stalled:
        await relay.post(f"/v1/tasks/{task['id']}/cancel", who=task["caller"])
    await holds(relay)


async def test_the_head_of_a_large_response_has_no_body(relay):
    reader, writer = await raw_http.begin(relay, "HEAD", "/v1/openapi.json", Connection="close")
    assert (await reader.read()).endswith(b"\r\n\r\n")
    writer.close()


async def test_room_is_never_lost_or_kept_from_a_waiter():
    """Whatever the order of takes, timeouts, cancels and reloads."""
    random, total = Random(1), [4 * MIB]
    shares = Shares(lambda: total[0], lambda: False)

    async def use(share):
        await share.pace.enter(request := object())
        with suppress(NoRoom), share.room(Stage.RESULT, random.choice([None, 0.002])) as room:
            await (room.grow_past if random.random() < 0.3 else room.take)(random.randrange(MIB))
            await asyncio.sleep(random.random() / 1000)
        share.pace.leave(request)

    users = [asyncio.create_task(use(shares.of(random.choice("abc")))) for _ in range(150)]
    for user in random.sample(users, 40):
        await asyncio.sleep(0.001)
        user.cancel()
        total[0] = random.choice([MIB, 4 * MIB])
        shares.resized()
    _, waiting = await asyncio.wait(users, timeout=45)
    pool = shares.pools[Stage.RESULT]
    assert (waiting, pool.taken, pool.unsized.taken) == (set(), 0, 0)


async def test_large_contracts_of_queued_tasks_have_a_bound(launch, agent):
    gateway, contract = await launch(agent.settings()), {"objective": "x" * 5 * MIB}
    first = await gateway.submit("cancelled.wait()", contract=contract)
    assert "large contracts" in (await gateway.submit("pass", contract=contract)).refused(429, "RATE_LIMITED")
    assert (await gateway.submit("pass", contract={"objective": "usual"})).status == 200
    await gateway.post(f"/v1/tasks/{first['id']}/cancel")
    assert (await gateway.submit("pass", contract=contract)).status == 200


@pytest.mark.slow
async def test_many_strangers_with_large_headers_are_cut_off_oldest_first(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"bytes_in_flight": 32 * MIB})
    headers = {f"X-{n}": "x" * 8000 for n in range(15)}
    strangers = [await raw_http.begin(gateway, "POST", "/ldp/messages", None, 1000, **headers) for _ in range(200)]
    async with asyncio.timeout(30):
        await asyncio.gather(strangers[0][0].read(), return_exceptions=True)
    assert ((await gateway.run(1))["state"], strangers[-1][0].at_eof()) == ("completed", False)
    raw_http.hang_up(strangers)
