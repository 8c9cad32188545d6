"""Tasks over /v1, callers, and the log."""

import json
from urllib.parse import quote

from tests.support import wire
from tests.support.gateway import CALLERS
from tests.support.waiting import until


async def test_a_caller_sees_its_own_tasks_and_an_operator_all(relay):
    await relay.run("alice's", id="t")
    await relay.run("bob's", id="b", who="bob")
    (await relay.get("/v1/tasks/t", who="bob")).refused(404, "TASK_NOT_FOUND")
    (await relay.post("/v1/tasks/t/cancel", who="bob")).refused(404, "TASK_NOT_FOUND")
    (await relay.get("/v1/tasks?caller=alice", who="bob")).refused(403, "FORBIDDEN")
    assert (await relay.get("/v1/tasks/t?caller=alice", who="root"))["input"] == "alice's"
    for path, who, ids in [("", "bob", ["b"]), ("", "root", ["b", "t"]), ("?caller=alice", "root", ["t"])]:
        assert [task["id"] for task in (await relay.get(f"/v1/tasks{path}", who=who))["items"]] == ids
    assert (await relay.get("/v1/delegates", who="bob"))["items"][0]["active_sessions"] == 1
    for who in (None, "stranger"):
        (await relay.get("/v1/tasks", who=who)).refused(401, "UNAUTHENTICATED")
    assert (await relay.get("/healthz", who=None)).status == 200


async def test_lists_page_newest_first(relay):
    for n in range(5):
        await relay.run(n)
    seen, query = [], ""
    while query is not None:
        page = await relay.get(f"/v1/tasks?limit=2{query}")
        seen.append([task["input"] for task in page["items"]])
        query = page["next"] and f"&cursor={page['next']}"
    assert seen == [[4, 3], [2, 1], [0]]


async def test_an_id_makes_a_send_safe_to_repeat(relay, delegate):
    odd = "a/b {c}?é%20"
    task = await relay.run(1, id=odd)
    assert await relay.run(1, id=odd) == task == await relay.get(f"/v1/tasks/{quote(odd, safe='')}")
    other = await relay.run(2)
    (await relay.submit(1, id=odd, session=other["session"])).refused(409, "TASK_ID_CONFLICT")
    assert len(delegate.got("TASK_SUBMIT")) == 2


async def test_bad_requests_get_problems(launch, delegate):
    gateway = await launch(delegate.settings(), callers={**CALLERS, "bob": {**CALLERS["bob"], "skills": ["other"]}})
    assert "input" in (await gateway.post("/v1/tasks", {"skill": "work"})).refused(400, "INVALID_MESSAGE")
    assert "sesion" in (await gateway.submit(1, sesion="typo")).refused(400, "INVALID_MESSAGE")
    (await gateway.submit(1, session="none")).refused(404, "SESSION_NOT_FOUND")
    (await gateway.submit(1, delegate="none")).refused(422, "NO_DELEGATE")
    (await gateway.submit(1, who="bob")).refused(403, "FORBIDDEN")
    (await gateway.get("/v1/nothing")).refused(404, "NOT_FOUND")
    (await gateway.call("DELETE", "/v1/tasks")).refused(405, "METHOD_NOT_ALLOWED")
    for query in ("limit=0", "limit=x", "cursor=-1", "state=lost"):
        problem = await gateway.get(f"/v1/tasks?{query}")
        problem.refused(400, "INVALID_MESSAGE")
        assert problem.headers["Content-Type"] == "application/problem+json"


async def test_a_callers_unfinished_tasks_are_limited(launch, agent):
    gateway = await launch(agent.settings(), limits={"tasks_per_caller": 1})
    task = await gateway.submit("cancelled.wait()", id="t")
    assert "tasks_per_caller" in (await gateway.submit("say('a')")).refused(429, "RATE_LIMITED")
    assert (await gateway.submit("cancelled.wait()", id="t"))["session"] == task["session"]
    assert (await gateway.run("say('a')", who="bob"))["state"] == "completed"


async def test_a_from_alone_proves_nothing(launch, delegate):
    gateway = await launch(delegate.settings(), callers={"alice": {"id": "*", "token": "alice-token"}})
    propose = wire.envelope({"type": "SESSION_PROPOSE"}, None)
    for message in (propose, propose | {"signature": "made up"}):
        (await gateway.post("/ldp/messages", message, who=None)).refused(401, "UNAUTHENTICATED")
    assert (await gateway.post("/ldp/messages", propose))["body"]["type"] == "SESSION_ACCEPT"


async def test_anonymous_callers_are_let_in_only_when_asked_and_never_from_a_page(launch, delegate):
    gateway = await launch(delegate.settings(), gateway={"allow_anonymous": True, "allowed_hosts": ["Known.example"]})
    assert (await gateway.run(1, who=None))["caller"] == "anonymous"
    for headers in ({"Origin": "http://site.example"}, {"Host": "known.example:8090"}):
        (await gateway.get("/v1/tasks", who=None, headers=headers)).refused(401, "UNAUTHENTICATED")
    assert (await gateway.get("/v1/tasks", headers={"Host": "known.example:8090"})).status == 200
    (await gateway.get("/v1/tasks", headers={"Host": "rebound.example:8090"})).refused(403, "FORBIDDEN")
    posing = wire.envelope({"type": "SESSION_PROPOSE"}, None, "ldp:delegate:alice")
    (await gateway.post("/ldp/messages", posing, who=None)).refused(401, "UNAUTHENTICATED")


async def test_the_log_has_ids_and_no_secret_or_prompt(host):
    task = await host.run("say('PRIVATE'); fail(-32603, 'PRIVATE')")
    await host.post("/v1/tasks", {"skill": "work", "input": 1, "PRIVATE": 1})
    [line] = await until(lambda: host.logged("task_ended"))
    assert (line["task"], line["session"], line["code"]) == (task["id"], task["session"], "AGENT_FAILED")
    await host.stop()
    assert not any(word in json.dumps(host.log) for word in ("PRIVATE", "alice-secret", "alice-token"))
