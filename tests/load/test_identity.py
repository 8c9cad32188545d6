"""An id is free again once retention has removed its session, and nothing else of that session passes on."""

import asyncio

from tests.support import raw_http
from tests.support.waiting import until

A_MOMENT = 0.01 / 86_400


async def test_the_next_owner_of_an_id_gets_a_fresh_session(host):
    await host.post("/v1/sessions", {"id": "review"})
    await host.run("open('secret.txt', 'w').close(); say('hers')", session="review")
    await host.post("/v1/sessions/review/close")
    for days in (A_MOMENT, 1):
        host.config["limits"]["retention_days"] = days
        await host.reload()
        await until(lambda: host.logged("sessions_removed"))

    await host.post("/v1/sessions", {"id": "review"}, who="bob")
    task = await host.run("say(repr((os.listdir(), context)))", session="review", who="bob")
    assert (task["output"]["text"], task["warnings"]) == ("([], '')", [])
    (await host.submit("pass", session="review")).refused(404, "SESSION_NOT_FOUND")
    assert len(list(host.folder.glob("work/sessions/*/secret.txt"))) == 1


async def test_requests_that_race_with_retention_get_a_404(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"retention_days": A_MOMENT})
    verbs = [
        ("GET", ""),
        ("GET", "/messages"),
        ("GET", "/events"),
        ("POST", "/close"),
        ("POST", "/fork"),
        ("PATCH", ""),
    ]

    async def pester(session, method, verb):
        while (reply := await gateway.call(method, f"/v1/sessions/{session}{verb}")).status == 200:
            pass
        return reply.status, reply["code"]

    async def one_session():
        session = (await gateway.post("/v1/sessions", {}))["id"]
        await gateway.post(f"/v1/sessions/{session}/close")
        return await asyncio.gather(*(pester(session, *verb) for verb in verbs))

    async with asyncio.timeout(60):
        answers = await asyncio.gather(*(one_session() for _ in range(5)))
    assert {answer for some in answers for answer in some} == {(404, "SESSION_NOT_FOUND")}


async def test_signing_out_revokes_one_pass_for_good_and_ends_its_streams(host):
    used, other = [{"Authorization": f"Bearer {(await host.post('/v1/sign-in'))['token']}"} for _ in range(2)]
    session = (await host.post("/v1/sessions", {}))["id"]
    reader, writer = await raw_http.begin(
        host, "GET", f"/v1/sessions/{session}/events", Accept="text/event-stream", **used
    )
    assert await raw_http.status_of(reader) == 200

    assert await host.post("/v1/sign-out", headers=used) == {"caller": "alice"}
    async with asyncio.timeout(10):
        await asyncio.gather(reader.read(), return_exceptions=True)
    writer.close()
    await host.restart()
    assert "signing out" in (await host.get("/v1/whoami", headers=used)).refused(401, "UNAUTHENTICATED")
    assert (await host.get("/v1/whoami", headers=other))["name"] == "alice"
    (await host.post("/v1/sign-out")).refused(403, "FORBIDDEN")
