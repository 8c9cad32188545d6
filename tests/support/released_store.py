"""A store that a release wrote, for later releases to open. Run it, when releasing, to keep this version's."""

import asyncio
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from gateway import __version__
from tests.support.agents import ScriptedAgent
from tests.support.gateway import GatewayProcess
from tests.support.sessions import done
from tests.support.waiting import until

FOLDER = Path(__file__).parents[1] / "stores"
RELEASE = Path(__file__).parents[2] / ".release"  # where .ci/install-release puts the last one
_TEN_YEARS = 315_360_000
# So that nothing in it grows too old.
LIMITS = {"retention_days": 36_500, "queue_secs": _TEN_YEARS}
UNFINISHED = "say('begun'); cancelled.wait()", "say('ran later')"


def load(dump, store):
    store.parent.mkdir()
    with closing(sqlite3.connect(store)) as connection:
        connection.executescript(dump.read_text())


async def end_some_work(gateway):
    """Returns what it answered about that, by route."""
    await gateway.post("/v1/sessions", {"id": "ended", "title": "Ended", "seed": "a seed", "labels": ["kept"]})
    asking = await gateway.submit(
        "say('asked'); ask(); end(usage={'inputTokens': 3, 'outputTokens': 4})", id="completed", session="ended"
    )
    await gateway.answer(await gateway.question(), decision="allow")
    await gateway.ended(asking)
    await gateway.post("/v1/tasks/completed/feedback", {"score": 1})
    await gateway.run("say('no'); end('refusal')", id="failed", session="ended")
    await gateway.post("/v1/sessions/ended/close")
    routes = ["tasks/completed", "tasks/failed", "sessions/ended", "sessions/ended/events", "sessions/ended/messages"]
    routes += [f"{listed}?session=ended" for listed in ("questions", "audit", "usage")]
    return {route: await gateway.get(f"/v1/{route}") for route in routes}


async def _end_newer_work(gateway):
    """As `end_some_work`, of the kinds that the last release does not have."""
    await done(gateway.post("/v1/sessions", {"id": "newer"}))
    given = {"attachments": [{"name": "note.txt", "data": "bm90ZQ=="}], "session": "newer"}
    asking = await done(gateway.submit("ask(command='make'); say(steers.get())", id="steered", **given))
    await done(gateway.answer(await gateway.question(), decision="allow", remember="session"))
    await done(gateway.post("/v1/tasks/steered/steer", {"id": "steer", "input": " and more"}))
    await gateway.ended(asking)
    await gateway.run("say('[1]')", id="checked", session="newer", verify={"schema": {"type": "array"}})
    await done(gateway.post("/v1/sessions/newer/fork", {"id": "fork", "mode": "full"}))
    routes = ["tasks/steered", "tasks/steer", "tasks/checked", "sessions/fork", "sessions/fork/messages"]
    routes += [f"sessions/newer/{listed}" for listed in ("events", "messages", "approvals")]
    return {route: await done(gateway.get(f"/v1/{route}")) for route in routes}


async def begin_some_work(gateway, **where):
    running = await gateway.submit(UNFINISHED[0], id="running", **where)
    await until(lambda: gateway.said(running["session"], "begun"))
    await gateway.submit(UNFINISHED[1], id="queued", session=running["session"])


async def _keep(scratch):
    gateway = GatewayProcess(scratch, {"worker": ScriptedAgent(scratch).settings({"OFFERS": "steering"})}, LIMITS)
    async with gateway.http:
        try:
            answers = await end_some_work(await gateway.start()) | await _end_newer_work(gateway)
            await begin_some_work(gateway)
        finally:
            await gateway.stop(9)
            await gateway.stop_keepers()
    with closing(sqlite3.connect(scratch / "state/gateway.db")) as store:
        # No limit says for how long a session of /v1 may idle.
        store.execute("UPDATE sessions SET idle_secs = ?1, check_at = active_at + ?1", [_TEN_YEARS])
        stamps = [(name, *store.execute(f"PRAGMA {name}").fetchone()) for name in ("application_id", "user_version")]
        lines = [*(f"PRAGMA {name} = {value};" for name, value in stamps), *store.iterdump()]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{__version__}.sql").write_text("\n".join(lines) + "\n")
    (FOLDER / f"{__version__}.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(_keep(Path(folder)))
