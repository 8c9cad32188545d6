"""Each route as another caller and as nobody. All that alice owns is marked, and the mark must never get out."""

import itertools
import json
import re
from typing import get_args

import pytest

from protocol import ldp
from protocol.a2a.requests import CARD_PATH, Operation
from tests.support import a2a_peers, wire
from tests.support.gateway import CALLERS
from tests.support.samples import attached
from tests.support.waiting import until

MARK, TOKENS = "hush", 987654321
IDS = {"tasks": f"{MARK}-task", "sessions": f"{MARK}-session"}

PUBLIC = "anyone is answered"
OWN = "a caller is answered, about its own things only"
HIDDEN = "another caller is told the same as if the thing did not exist"
OPERATORS = "only an operator is answered"
PASSES = "only a pass is answered"
BY_MESSAGE = "see MESSAGES"
BY_OPERATION = "each of A2A's operations is HIDDEN if it is about a task, and otherwise OWN"

A2A_BASES = ("/a2a", "/a2a/{skill}")

# The rule, and a body that alice could send.
ROUTES = {
    "GET /healthz": (PUBLIC, None),
    "GET /readyz": (PUBLIC, None),
    "GET /metrics": (PUBLIC, None),
    "GET /v1/openapi.json": (PUBLIC, None),
    "GET /console": (PUBLIC, None),
    "GET /console/": (PUBLIC, None),
    "GET /console/{name}": (PUBLIC, None),
    "GET /.well-known/ldp-identity": (PUBLIC, None),
    "GET /ldp/identity": (PUBLIC, None),
    "GET /ldp/capabilities": (PUBLIC, None),
    "POST /ldp/messages": (BY_MESSAGE, None),
    "POST /ldp/stream": (BY_MESSAGE, None),
    **{f"GET {base}{CARD_PATH}": (PUBLIC, None) for base in ("", *A2A_BASES)},
    **{f"{one.verb} {base}{one.path}": (BY_OPERATION, None) for base in A2A_BASES for one in Operation},
    **{f"GET {base}{Operation.SUBSCRIBE.path}": (BY_OPERATION, None) for base in A2A_BASES},
    **{f"POST {base}{end}": (BY_OPERATION, None) for base in A2A_BASES for end in ("", "/")},
    "* /a2a{rest}": ("nothing is there", None),
    "GET /v1/whoami": (OWN, None),
    "GET /v1/delegates": (OWN, None),
    "GET /v1/usage": (OWN, None),
    "GET /v1/activity": (OWN, None),
    "GET /v1/audit": (OWN, None),
    "GET /v1/budgets": (OWN, None),
    "GET /v1/nodes": (OPERATORS, None),
    "POST /v1/nodes/{id}/remove": (OPERATORS, None),
    "POST /v1/sign-out": (PASSES, None),
    "POST /v1/sign-in": (OWN, {}),
    "POST /v1/sign-in/links": (OWN, None),
    "POST /v1/tasks": (OWN, {"skill": "work", "input": "say('mine')"}),
    "GET /v1/tasks": (OWN, None),
    "GET /v1/tasks/{id}": (HIDDEN, None),
    "POST /v1/tasks/{id}/cancel": (HIDDEN, None),
    "POST /v1/tasks/{id}/feedback": (HIDDEN, {"score": 0}),
    "POST /v1/tasks/{id}/steer": (HIDDEN, {"input": "say('mine')"}),
    "GET /v1/tasks/{id}/attachments/{name}": (HIDDEN, None),
    "GET /v1/sessions/{id}/approvals": (HIDDEN, None),
    "POST /v1/sessions/{id}/approvals/{name}/withdraw": (HIDDEN, None),
    "GET /v1/inbox": (OWN, None),
    "GET /v1/questions": (OWN, None),
    "GET /v1/questions/{id}": (HIDDEN, None),
    "POST /v1/questions/{id}/answer": (HIDDEN, {"decision": "allow"}),
    "POST /v1/sessions": (OWN, {}),
    "GET /v1/sessions": (OWN, None),
    "GET /v1/sessions/{id}": (HIDDEN, None),
    "PATCH /v1/sessions/{id}": (HIDDEN, {"title": "taken"}),
    "GET /v1/sessions/{id}/events": (HIDDEN, None),
    "GET /v1/sessions/{id}/messages": (HIDDEN, None),
    "GET /v1/sessions/{id}/diff": (HIDDEN, None),
    "GET /v1/sessions/{id}/changes": (HIDDEN, None),
    "GET /v1/sessions/{id}/artifacts": (HIDDEN, None),
    "GET /v1/sessions/{id}/artifacts/{name}": (HIDDEN, None),
    "POST /v1/sessions/{id}/fork": (HIDDEN, {"mode": "full"}),
    "POST /v1/sessions/{id}/continue": (HIDDEN, {"input": "say('on')"}),
    "POST /v1/sessions/{id}/resume": (HIDDEN, {}),
    "POST /v1/sessions/{id}/merge": (HIDDEN, {"commit": "Taken"}),
    "GET /v1/sessions/{id}/patch": (HIDDEN, None),
    "POST /v1/sessions/{id}/push": (HIDDEN, {"commit": "Taken"}),
    "POST /v1/sessions/{id}/update": (HIDDEN, {}),
    "POST /v1/sessions/{id}/revert": (HIDDEN, {"task": "t"}),
    "POST /v1/sessions/{id}/check": (HIDDEN, {}),
    "GET /v1/leftovers": (OPERATORS, None),
    "POST /v1/leftovers/remove": (OPERATORS, {"names": []}),
    "POST /v1/sessions/{id}/close": (HIDDEN, {"force": True}),
}

# The body, sent in alice's session, and what bob is told: a reply's type, or a refusal's code.
_TASK = {"task_id": IDS["tasks"]}
MESSAGES = {
    "HELLO": ({"delegate_id": "d"}, "CAPABILITY_MANIFEST"),
    "SESSION_PROPOSE": ({"config": {}}, "SESSION_ACCEPT"),
    "TASK_SUBMIT": ({**_TASK, "skill": "work", "input": "say('in')"}, "SESSION_NOT_FOUND"),
    "TASK_UPDATE": (_TASK, "TASK_NOT_FOUND"),
    "TASK_CANCEL": (_TASK, "TASK_NOT_FOUND"),
    "ATTESTATION": ({"claim": 1}, "SESSION_NOT_FOUND"),
    "SESSION_CLOSE": ({}, "SESSION_NOT_FOUND"),
    "CAPABILITY_MANIFEST": ({}, "INVALID_MESSAGE"),
    "SESSION_ACCEPT": ({"session_id": "s"}, "INVALID_MESSAGE"),
    "SESSION_REJECT": ({"reason": "r"}, "INVALID_MESSAGE"),
    "TASK_RESULT": (_TASK, "INVALID_MESSAGE"),
    "TASK_FAILED": (_TASK, "INVALID_MESSAGE"),
}

# Loaded into the gateway's process, so that a route is seen however it was added.
_ROUTE_LISTER = """
from aiohttp import web

def freeze(router, freeze=web.UrlDispatcher.freeze):
    with open({path!r}, "a") as file:
        file.writelines(f"{{route.method}} {{route.resource.canonical}}\\n" for route in router.routes())
    freeze(router)

web.UrlDispatcher.freeze = freeze
"""


@pytest.fixture
async def gateway(launch, agent, repo, tmp_path):
    """Alice has a worktree with a file, a task that has ended, and one that waits for an answer."""
    (tmp_path / "sitecustomize.py").write_text(_ROUTE_LISTER.format(path=str(tmp_path / "routes")))
    callers = CALLERS | {"alice": CALLERS["alice"] | {"budget": {"max_cost_usd": 5}}}
    env = {"PYTHONPATH": str(tmp_path)}
    gateway = await launch(
        agent.settings(), projects=repo.as_project, callers=callers, env=env, gateway={"push_hosts": ["127.0.0.1:9"]}
    )
    audited = await gateway.post("/v1/sessions", {"project": "app"})  # closing one with no workspace leaves no entry
    await gateway.post(f"/v1/sessions/{audited['id']}/close")
    await gateway.post("/v1/sessions", {"id": IDS["sessions"], "project": "app", "title": MARK})
    script = f"open('file', 'w').write('{MARK}'); say('{MARK}'); end(usage=dict(totalTokens={TOKENS}))"
    await gateway.run(script, session=IDS["sessions"])
    await gateway.submit("ask()", id=IDS["tasks"], session=IDS["sessions"], attachments=[attached("file", b"a")])
    gateway.ids = IDS | {"questions": (await gateway.question())["id"], "nodes": "local"}
    await until(lambda: gateway.events(IDS["sessions"], "question_opened"))
    before = await belongings(gateway)
    yield gateway
    assert await belongings(gateway) == before


async def belongings(gateway):
    lists = [await gateway.get(f"/v1/{kind}") for kind in ("tasks", "sessions", "questions")]
    return lists, await gateway.events(IDS["sessions"])


def shows_alices(reply):
    return bool(re.search(f"{MARK}|alice|{TOKENS}", str(reply)))


def routes(gateway, *rules):
    for route, (rule, body) in ROUTES.items():
        method, path = route.split()
        if rule in rules:
            id = gateway.ids[path.split("/")[2]] if "{id}" in path else None
            yield method, path.format(id=id, skill="work", name="file" if id else "main.js"), body, id


async def test_the_tables_are_whole_and_every_route_keeps_its_rule(gateway, tmp_path):
    served = {route.replace("HEAD ", "GET ") for route in (tmp_path / "routes").read_text().splitlines()}
    assert served == set(ROUTES)
    assert {body.__struct_config__.tag for body in get_args(ldp.Body)} == set(MESSAGES)

    for method, path, body, _ in routes(gateway, PUBLIC):
        reply = await gateway.call(method, path, body, who=None)
        # Open metrics count tokens by delegate, and name no caller.
        assert (reply.status, shows_alices(str(reply).replace(str(TOKENS), ""))) == (200, False), path

    for method, path, body, _ in routes(gateway, OWN, HIDDEN, OPERATORS, PASSES):
        for headers in ({}, {"Authorization": "Bearer alice-secret"}, {"Authorization": "Bearer "}):
            reply = await gateway.call(method, path, body, who=None, headers=headers)
            assert (reply.status, reply.get("code")) == (401, "UNAUTHENTICATED"), path
        if method == "GET":
            async with gateway.http.head(gateway.url + path) as response:
                assert response.status in (401, 405), path

    for method, path, body, _ in routes(gateway, OPERATORS):
        assert (await gateway.call(method, path, body, who="bob")).status == 403, path
        assert (await gateway.call(method, path, body, who="root")).status == (409 if "nodes/" in path else 200), path

    for method, path, body, _ in routes(gateway, PASSES):
        assert (await gateway.call(method, path, body, who="root")).status == 403, path

    for method, path, body, id in routes(gateway, HIDDEN):
        if method == "GET":
            assert (await gateway.get(path)).status == 200, path
        for query, headers in (("", {}), ("?caller=alice", {}), ("", {"Accept": "text/event-stream"})):
            real = await gateway.call(method, path + query, body, who="bob", headers=headers)
            unreal = await gateway.call(method, path.replace(id, "unreal") + query, body, who="bob", headers=headers)
            assert real.status in ((403, 404) if query else (404,)), path
            assert real["code"] != "NOT_FOUND", path
            assert json.dumps(real).replace(id, "unreal") == json.dumps(unreal), path

    for method, path, body, _ in routes(gateway, OWN):
        for query in ("", f"?session={IDS['sessions']}", "?project=app", "?state=open", "?caller=alice", "?caller="):
            reply = await gateway.call(method, path + query, body, who="bob")
            assert reply.status == 200 if not query else reply.status < 500, path
            assert not shows_alices({**reply, "detail": None}), path + query
        if method == "GET":  # which shows that there was something to leak
            assert shows_alices(await gateway.get(path)), path


async def test_a2a_shows_nobody_and_another_caller_nothing(gateway):
    async def ask(operation, task, who, way):
        said = a2a_peers.message("yes", **{"taskId": task} if task else {})
        about = {"id": task, "message": said}
        if "pushNotificationConfigs" in operation.path:
            about = {"taskId": task, "url": "http://127.0.0.1:9/"}
        if way in A2A_BASES:
            path = (way + operation.path).format(skill="work", task=task, config="c")
            return await gateway.call(operation.verb, path, about, who=who)
        return await a2a_peers.A2aCaller(gateway, who).call(operation.methods[way] or "ListTasks", **about)

    assert shows_alices(await ask(Operation.GET, IDS["tasks"], "alice", "1.0"))
    assert shows_alices(await ask(Operation.LIST, None, "alice", "1.0"))
    for operation, way in itertools.product(Operation, ("1.0", "0.3", *A2A_BASES)):
        assert (await ask(operation, IDS["tasks"], None, way)).status == 401
        for who in ("bob", "root"):
            real, unreal = [await ask(operation, task, who, way) for task in (IDS["tasks"], "unreal")]
            assert str(real).replace(IDS["tasks"], "unreal") == str(unreal), (operation, way)
            assert ("TASK_NOT_FOUND" in str(real)) == (operation not in (Operation.LIST, Operation.CARD))
            assert not shows_alices(unreal)


async def test_a_pass_has_only_its_callers_reach(gateway):
    code = (await gateway.post("/v1/sign-in/links", who="bob"))["code"]
    token = (await gateway.post("/v1/sign-in", {"code": code}, who=None))["token"]
    as_bob = {"who": None, "headers": {"Authorization": f"Bearer {token}"}}
    assert (await gateway.get("/v1/whoami", **as_bob))["name"] == "bob"
    for method, path, body, _ in routes(gateway, HIDDEN, OPERATORS):
        assert (await gateway.call(method, path, body, **as_bob)).status in (403, 404), path


async def test_a_body_cannot_reach_what_a_path_cannot(gateway):
    (await gateway.submit("pass", session=IDS["sessions"], who="bob")).refused(404, "SESSION_NOT_FOUND")
    (await gateway.post("/v1/sessions", {"project": "app"}, who="bob")).refused(404, "PROJECT_NOT_FOUND")
    own = await gateway.run("say('mine')", id=IDS["tasks"], who="bob")
    assert (own["caller"], own["output"]["text"]) == ("bob", "mine")
    for path in ("/v1/sessions", f"/v1/sessions/{own['session']}/fork"):
        (await gateway.post(path, {"id": IDS["sessions"]}, who="bob")).refused(409, "SESSION_ID_CONFLICT")
    events = await gateway.get(f"/v1/sessions/{own['session']}/events?task={IDS['tasks']}", who="bob")
    assert {event["kind"] for event in events["items"]} == {"task_accepted", "task_started", "text", "task_ended"}
    answer = {"version": 1, "question": gateway.ids["questions"], "answer": {"decision": "allow"}}
    (await gateway.ldp("bob").send("TASK_UPDATE", **_TASK, gateway=answer)).refused(404, "QUESTION_NOT_FOUND")


async def test_every_ldp_message_keeps_its_rule(gateway):
    for door in ("/ldp/messages", "/ldp/stream"):
        for kind, (fields, for_bob) in MESSAGES.items():

            async def send(secret, sender, who=None, door=door, kind=kind, fields=fields):
                message = wire.envelope({"type": kind, **fields}, secret, sender, session_id=IDS["sessions"])
                reply = await gateway.post(door, message, who=who)
                assert reply.get("body", {}).get("session_id") != IDS["sessions"]
                return reply.get("code") or reply["body"]["type"]

            streams = door == "/ldp/messages" or kind in ("TASK_SUBMIT", "TASK_UPDATE")
            assert await send("bob-secret", "ldp:delegate:bob") == (for_bob if streams else "INVALID_MESSAGE"), kind
            assert await send("bob-secret", "ldp:delegate:alice") == "UNAUTHENTICATED", kind
            with_token = await send("bob-secret", "ldp:delegate:alice", who="bob")
            assert with_token in (for_bob if streams else "INVALID_MESSAGE", "UNAUTHENTICATED"), kind
            unsigned = "CAPABILITY_MANIFEST" if (door, kind) == ("/ldp/messages", "HELLO") else "UNAUTHENTICATED"
            for sender, who in (("ldp:delegate:alice", None), ("ldp:delegate:alice", "alice"), ("nobody", None)):
                assert await send(None, sender, who) == unsigned, kind
