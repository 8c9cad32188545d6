from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from tests.support.samples import attached

# A pass, a cluster, an approval, and checks.
NEEDS_MORE = {
    "/v1/sign-out": (403, "FORBIDDEN"),
    "/v1/nodes/{id}/remove": (409, "NODE_ALIVE"),
    "/v1/sessions/{id}/approvals/{name}/withdraw": (404, "NOT_FOUND"),
    "/v1/sessions/{id}/check": (409, "NO_WORKSPACE"),
}


async def test_every_described_route_answers_as_described(studio, repo):
    host = studio
    reviewed = await host.post("/v1/sessions", {"project": "app"})
    repo.with_remote()
    await host.run("say('a')", id="turn", session=reviewed["id"])
    repo.of(reviewed).write("openspec/changes/a/proposal.md", "# A")
    spec = await host.get("/v1/openapi.json", who=None)
    validate(spec)
    task = await host.submit(
        "say('a'); ask(); end(usage={'inputTokens': 1})", id="t", attachments=[attached("README.md", b"a")]
    )
    ids = {"tasks": "t", "sessions": task["session"], "questions": (await host.question())["id"], "nodes": "local"}
    bodies = {
        "submit_task": {"skill": "work", "input": "say('b')", "contract": {"objective": "o"}},
        "merge_session": {"commit": "m"},
        "push_session": {"commit": "m"},
        "revert_session": {"task": "turn"},
        "remove_leftovers": {"names": []},
        "steer_task": {"input": "say('d')"},
        "rate_task": {"score": 1},
        "answer_question": {"decision": "allow"},
        "continue_session": {"input": "say('c')", "seed": [{"role": "user", "text": "s"}]},
    }

    def check(value, content):
        Draft202012Validator({**content["schema"], "components": spec["components"]}).validate(value)

    operations = [(path, *item) for path, methods in spec["paths"].items() for item in methods.items()]
    for path, method, operation in sorted(
        operations, key=lambda item: item[0].endswith(("cancel", "close", "feedback", "merge"))
    ):
        reviews = any(
            word in path for word in ("diff", "changes", "artifacts", "merge", "patch", "push", "update", "revert")
        )
        url, body = path.replace("{id}", reviewed["id"] if reviews else ids.get(path.split("/")[2], "")), None
        url = url.replace("{name}", "README.md")
        if "requestBody" in operation:
            check(
                body := bodies.get(operation["operationId"], {}),
                operation["requestBody"]["content"]["application/json"],
            )
        stranger = await host.call(method, url, body, who=None)
        stranger.refused(401, "UNAUTHENTICATED")
        check(stranger, operation["responses"]["default"]["content"]["application/problem+json"])
        if refusal := NEEDS_MORE.get(path):
            (await host.call(method, url, body, who="root")).refused(*refusal)
            continue
        if "{id}" in path:
            assert (await host.call(method, url, body, who="bob")).status == 404, path
        answer = await host.call(
            method, url, body, who="root" if path.startswith(("/v1/nodes", "/v1/leftovers")) else "alice"
        )
        assert answer.status == 200, (path, answer)
        if content := operation["responses"]["200"]["content"][answer.headers["Content-Type"]]:
            check(answer, content)
    assert len(operations) >= 25
