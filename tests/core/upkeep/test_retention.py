import asyncio
import sqlite3
from contextlib import closing

from tests.support.waiting import until

A_MOMENT = 0.5 / 86_400


async def test_old_work_is_forgotten_but_nothing_unfinished_unmerged_or_in_conversation(launch, agent, delegate, repo):
    callers = {"alice": {"token": "alice-token", "secret": "alice-secret", "id": "*", "projects": ["app"]}}
    callers |= {
        "root": {"token": "root-token", "operator": True},
        "bob": {"token": "bob-token", "budget": {"max_tokens": 9}},
    }
    delegates = {"peer": delegate.settings(), "agent": agent.settings(skills=["code"])}
    gateway = await launch(delegates=delegates, projects=repo.as_project, callers=callers)
    done = await gateway.submit("ask(); end(usage={'totalTokens': 1}); ", "code", id="again")
    await gateway.answer(await gateway.question(), decision="allow")
    await gateway.ended(done)
    await gateway.post(f"/v1/sessions/{done['session']}/close")
    worktree = await gateway.post("/v1/sessions", {"project": "app"})
    todays = await gateway.run(1, who="bob")
    await gateway.post(f"/v1/sessions/{todays['session']}/close", who="bob")
    kept = [
        await gateway.run("open('work', 'w').close(); say('a')", "code", session=worktree["id"]),
        await gateway.run("say('in an open conversation')", "code"),
        await gateway.submit("cancelled.wait()", "code"),
        todays,
    ]
    relays = await gateway.ldp().open()
    await asyncio.gather(*map(relays.submit, range(250)))
    assert (await gateway.get(f"/v1/tasks/{done['id']}")).status == 200
    gateway.config["limits"]["retention_days"] = A_MOMENT
    await gateway.reload()

    async def only_kept_are_left():
        return {one["id"] for one in (await gateway.get("/v1/tasks", who="root"))["items"]} == {
            one["id"] for one in kept
        }

    await until(only_kept_are_left)
    await until(lambda: gateway.logged("sessions_removed"))
    gateway.config["limits"]["retention_days"] = 1
    await gateway.reload()
    (await gateway.session(done)).refused(404, "SESSION_NOT_FOUND")
    with closing(sqlite3.connect(gateway.folder / "state/gateway.db")) as store:
        assert done["session"] not in "".join(line for line in store.iterdump() if '"audit"' not in line)
    assert (await gateway.session(worktree))["workspace"]["files"] == ["work"]
    assert await gateway.said(kept[1]["session"], "in an open conversation")

    assert (await relays.submit("new"))["type"] == "TASK_RESULT"
    log = (await gateway.get(f"/v1/sessions/{relays.session}/events"))["items"]
    assert [event["seq"] for event in log[-3:]] == [751, 752, 753]
    assert (await gateway.run(2, id="again"))["output"] == {"echo": 2}
    await gateway.post("/v1/sessions", {"id": done["session"]}, who="root")
    (await gateway.submit(3, session=done["session"])).refused(404, "SESSION_NOT_FOUND")
