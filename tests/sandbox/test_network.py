"""A sandbox's way out. Every server is the test's own, on loopback.

A host that is not on this machine is played by `beyond`, the next proxy, so that nothing is sent anywhere else.
"""

import signal
from functools import partial

import pytest
from aiohttp import web

from tests.support.sandbox import Desk, value_of
from tests.support.waiting import until

FAR = "far.invalid"
FETCH = f"get('http://{FAR}/')[0]"


@pytest.fixture
async def beyond(aiohttp_raw_server):
    async def take(request):
        server.hosts.append(request.host)
        return web.Response(text="hello")

    server = await aiohttp_raw_server(take)
    server.hosts, server.address = [], f"127.0.0.1:{server.port}"
    server.as_proxy = {"HTTP_PROXY": f"http://{server.address}", "RES_OPTIONS": "attempts:0"}  # and no DNS query
    return server


async def decisions(desk):
    events = await desk.gateway.events(desk.session["id"], "permission")
    return [(event["data"]["tool_call"], event["data"]["decision"]) for event in events]


async def test_it_has_no_network_of_its_own_and_loopback_needs_an_entry(boxed, beyond, listener):
    rules = [{"kind": "network", "decision": "allow"}]
    desk = await boxed({"network": ["*", f"127.0.0.1:{listener.port}"]}, {"rules": rules})
    direct = "can(socket.create_connection, ('127.0.0.1', %d))"

    assert await desk.run(f"[{direct % beyond.port}, {direct % listener.port}]") == [False, True]
    assert await desk.run("[name for _, name in socket.if_nameindex()]") == ["lo"]
    assert await desk.run(f"get({listener.url!r})[0]") == 200
    spellings = ("127.0.0.1", "localhost", "0x7f.1", "2130706433", "[::ffff:127.0.0.1]")
    task = await desk.ended(f"[get(f'http://{{host}}:{beyond.port}/') for host in {spellings!r}]")

    assert [status for status, _ in value_of(task)] == [403] * len(spellings) and not beyond.hosts
    assert f'add "{beyond.address}" to `sandbox.network`' in value_of(task)[0][1]
    assert (f"network:{beyond.address}", "deny") in await decisions(desk)


async def test_another_host_is_a_question_whose_answer_lasts_for_the_turn_or_the_session(boxed, beyond):
    desk = await boxed({"network": ["*.listed.invalid"]}, {"env": beyond.as_proxy, "permissions": "allow"})
    gateway = desk.gateway
    assert await desk.run("get('http://a.listed.invalid/')") == [200, "hello"]

    for answer, status in ({"decision": "deny"}, 403), ({"decision": "allow"}, 200), ({"remember": "session"}, 200):
        task = await desk.submit(f"[{FETCH}, {FETCH}]")
        question = await gateway.question()
        assert (question["text"], question["tool_call"]["input"]) == (f"connect to {FAR}:80", {"host": FAR, "port": 80})
        await gateway.answer(question, **{"decision": "allow"} | answer)
        assert value_of(await gateway.ended(task)) == [status, status]

    assert await desk.run(FETCH) == 200
    assert beyond.hosts == ["a.listed.invalid", *[FAR] * 5]
    assert await decisions(desk) == [(f"network:{FAR}:80", one) for one in ("deny", "allow", "allow", "allow")]
    assert await desk.run("get('http://other.invalid/')[0]", on_question="deny") == 403
    assert await (await Desk.open(gateway)).run(FETCH, on_question="deny") == 403


async def test_rules_answer_it_and_only_one_for_the_network_can_allow(boxed, beyond):
    rules = [
        {"match": "*.invalid", "decision": "allow"},
        {"kind": "network", "match": "good.invalid", "decision": "allow"},
        {"kind": "network", "decision": "deny"},
    ]
    desk = await boxed(settings={"env": beyond.as_proxy, "rules": rules})
    assert await desk.run(f"[get('http://good.invalid/')[0], {FETCH}]") == [200, 403]
    assert await decisions(desk) == [("network:good.invalid:80", "allow"), (f"network:{FAR}:80", "deny")]


async def test_an_agent_cannot_pass_its_own_request_off_as_one_for_a_host(boxed):
    desk = await boxed(settings={"permissions": {"network": "allow"}})
    await desk.submit("ask('network')")
    assert (await desk.gateway.question())["tool_call"]["kind"] == "other"


async def test_it_reaches_its_provider_unasked(boxed, beyond):
    desk = await boxed(settings={"agent": "opencode", "env": {"OPENAI_BASE_URL": f"http://{beyond.address}/v1"}})
    assert await desk.run(f"get('http://{beyond.address}/v1')") == [200, "hello"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGUSR2])
async def test_a_turn_its_connections_and_its_question_survive_a_restart(boxed, agent, beyond, listener, how):
    desk = await boxed({"network": [f"127.0.0.1:{listener.port}"]}, {"env": beyond.as_proxy})
    task = await desk.submit(f"""
        held = socket.create_connection(('127.0.0.1', {listener.port}))
        status = {FETCH}
        held.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')
        [status, held.recv(12).decode()]
    """)
    question = await desk.gateway.question()

    await desk.gateway.restart(how)
    await desk.gateway.answer(question, decision="allow")

    assert value_of(await desk.gateway.ended(task)) == [200, "HTTP/1.0 200"]
    assert len(agent.prompts()) == 1 and await decisions(desk) == [(f"network:{FAR}:80", "allow")]


async def test_a_projects_setup_and_checks_are_confined_and_can_ask(boxed, beyond, repo, tmp_path):
    (secret := tmp_path / "canary").write_text("canary")
    fetch = repo.script("fetch", f"git ls-remote http://{FAR}/lib.git; touch '{tmp_path}/ran'; ! cat '{secret}'")
    project = {"setup": "./fetch", "checks": {"test": "./fetch"}, "env": beyond.as_proxy}
    repo.commit()
    desk = await boxed(project=project)

    async def is_withdrawn(question):
        return (await desk.gateway.get(f"/v1/questions/{question['id']}"))["state"] == "withdrawn"

    task = await desk.submit("put('a.txt')", verify={})
    for _ in ("setup", "check"):
        before = await desk.gateway.question()
        await desk.gateway.restart()  # which ends the command, and so its question
        await until(partial(is_withdrawn, before))
        await desk.gateway.answer(await desk.gateway.question(), decision="allow")
    task = await desk.gateway.ended(task)

    assert [check["passed"] for check in task["checks"]] == [True], task
    assert set(beyond.hosts) == {FAR} and not (tmp_path / "ran").exists() and fetch.exists()
