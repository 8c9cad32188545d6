"""Slow, idle and greedy clients."""

import asyncio
import socket

import psutil

from tests.support.delegate import result
from tests.support.waiting import until


async def connect(gateway, first=b""):
    reader, writer = await asyncio.open_connection(*gateway.url.removeprefix("http://").split(":"))
    writer.write(first)
    return reader, writer


async def test_slow_senders_and_readers_time_out(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"client_secs": 1})
    task = await gateway.run("x" * 7_000_000)
    silent, headers = await connect(gateway), await connect(gateway, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n")
    body = await connect(gateway, b"POST /ldp/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n")

    async def drip(writer):
        while not writer.is_closing():
            writer.write(b"x")
            await asyncio.sleep(0.1)

    dripping = [asyncio.create_task(drip(writer)) for _, writer in (headers, body)]
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as deaf:
        ask = f"GET /v1/tasks/{task['id']} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer alice-token\r\n\r\n"
        deaf.sendall(ask.encode())
        assert b"client_secs" in await body[0].readuntil(b"}")
        assert await silent[0].read() == b""
        await until(lambda: headers[0].at_eof() or headers[0].exception())
        served = psutil.Process(gateway.process.pid)
        await until(lambda: deaf.getsockname() not in [tuple(one.raddr) for one in served.net_connections()])
    for one in dripping:
        one.cancel()


async def test_neither_idle_connections_nor_one_caller_can_use_them_all(launch, delegate):
    gateway, release = await launch(delegate.settings(), limits={"connections": 10}), asyncio.Event()

    async def slowly(message):
        if message["body"]["input"] == "slow":
            await release.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = slowly
    flood = [asyncio.create_task(gateway.submit("slow", wait=60)) for _ in range(5)]
    await until(lambda: len(delegate.got("TASK_SUBMIT")) == 5)
    refused = await gateway.submit("slow", wait=60)
    assert "requests_per_caller" in refused.refused(429, "RATE_LIMITED") and refused.headers["Retry-After"]
    idle = [await connect(gateway) for _ in range(30)]
    assert await idle[0][0].read() == b""
    assert (await gateway.run("quick", who="bob"))["state"] == "completed"
    release.set()
    assert {task["state"] for task in await asyncio.gather(*flood)} == {"completed"}


async def test_callers_take_turns_at_a_full_delegate(launch, delegate):
    gateway, release = await launch(delegate.settings(max_concurrent=1)), asyncio.Event()

    async def held(message):
        await release.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = held
    tasks = [await gateway.submit(f"a{n}") for n in range(6)] + [await gateway.submit("b", who="bob")]
    release.set()
    await asyncio.gather(*map(gateway.ended, tasks))
    order = [message["body"]["input"] for message in delegate.got("TASK_SUBMIT")]
    assert order == ["a0", "a1", "b", "a2", "a3", "a4", "a5"]


async def test_a_sign_in_link_works_once_and_its_pass_cannot_renew_itself(relay):
    code = (await relay.post("/v1/sign-in/links"))["code"]
    assert (await relay.get("/v1/whoami", headers={"Authorization": f"Bearer {code}"})).status == 401
    with_pass = {"Authorization": "Bearer " + (await relay.post("/v1/sign-in", {"code": code}, who=None))["token"]}
    await relay.restart()
    assert (await relay.get("/v1/whoami", headers=with_pass))["name"] == "alice"
    for used in (code, code[:-1], with_pass["Authorization"][7:], ""):
        (await relay.post("/v1/sign-in", {"code": used}, who=None)).refused(401, "UNAUTHENTICATED")
    for path in ("/v1/sign-in", "/v1/sign-in/links"):
        (await relay.post(path, {}, headers=with_pass)).refused(401, "UNAUTHENTICATED")


async def test_the_idle_time_follows_a_reload_and_spares_a_request_that_is_served(relay, delegate):
    relay.config["limits"]["client_secs"] = 0.3
    await relay.reload()

    async def outlast_an_idle_client(message):
        reader, _ = await connect(relay, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return result(message, (await reader.read()).decode())

    delegate.on["TASK_SUBMIT"] = outlast_an_idle_client
    assert (await relay.run(1))["output"].startswith("HTTP/1.1 200")
