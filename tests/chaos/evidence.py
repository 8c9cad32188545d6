"""All that is known at the end of a run, read from outside the gateway."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from tests.chaos.clients import Told
from tests.support.waiting import until


@dataclass
class Evidence:
    told: Told
    ledger: dict
    killed: set  # the pids of the agents that were killed on purpose
    tasks: dict
    questions: dict
    sessions: dict
    logs: dict
    commits: dict  # of the base: id -> subject
    files: dict  # of its checkout: name -> text
    uncommitted: list
    branches: dict  # besides the base: name -> its worktree, if any
    strays: list
    errors: list
    deaths: list  # when each life of the gateway ended

    def tally(self):
        ends = Counter(
            f"{'agent' if task['skill'] == 'work' else 'LDP'} tasks ended {(task['error'] or {}).get('code', 'well')}"
            for task in self.tasks.values()
        )
        counts = {
            "tasks accepted": len(self.told.accepted),
            "questions answered": len(self.told.answers),
            "agent turns that outlived a gateway": sum(
                self._outlived_a_gateway(task) for task in self.tasks.values() if task["skill"] == "work"
            ),
            "merges": len(self.told.merges),
            "unused worktrees, of sessions that a kill kept from being stored": len(self.branches),
            "events": sum(map(len, self.logs.values())),
            "events watched": sum(map(len, self.told.events.values())),
        }
        return ends + Counter(counts)

    def _outlived_a_gateway(self, task):
        if task["state"] != "completed":
            return False
        began, ended = (datetime.fromisoformat(task["attempts"][-1][key]) for key in ("started_at", "ended_at"))
        return any(began.timestamp() < death < ended.timestamp() for death in self.deaths)


async def gather(world, stray_secs=10):
    """This stops the gateway, after which none of its processes may be left."""
    gateway, repository = world.gateway, world.repository
    tasks, questions, sessions = [
        {item["id"]: item for item in await _all(gateway, f"/v1/{kind}")} for kind in ("tasks", "questions", "sessions")
    ]
    logs = {id: await _all(gateway, f"/v1/sessions/{id}/events") for id in sessions}
    await gateway.stop()
    with suppress(AssertionError):
        await until(lambda: not world.strays(), stray_secs)
    branches = repository.git("branch", "--format=%(refname:short) %(worktreepath)").splitlines()
    return Evidence(
        world.clients.told,
        world.ledger.facts(),
        world.killed,
        tasks,
        questions,
        sessions,
        logs,
        dict(line.split(" ", 1) for line in repository.git("log", "--format=%H %s", "main").splitlines()),
        {path.name: path.read_text() for path in repository.path.glob("*.txt")},
        repository.git("status", "--short").splitlines(),
        {name: worktree for name, _, worktree in (line.partition(" ") for line in branches) if name != "main"},
        [f"{process.pid} {process.cmdline()}" for process in world.strays()],
        gateway.errors,
        gateway.deaths,
    )


async def _all(gateway, path):
    items, cursor = [], ""
    while cursor is not None:
        page = await gateway.get(f"{path}?limit=1000&cursor={cursor}")
        assert page.status == 200, page
        items, cursor = items + page["items"], page["next"]
    return items
