"""All that is known at the end of a run, read from outside the gateway."""

import asyncio
import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from tests.chaos.clients import Told
from tests.chaos.ledger import no_facts
from tests.support.waiting import until


@dataclass
class Evidence:
    told: Told
    ledger: dict  # by task id
    killed: set  # the marks of the agents that were killed on purpose
    tasks: dict
    questions: dict
    sessions: dict
    logs: dict
    commits: dict  # of the bases: id -> subject
    files: dict  # of their checkouts: name -> text
    uncommitted: list
    pruned: list  # the paths of the worktrees that no session had
    left: list  # the branches and worktrees after that, besides the bases
    pushed: dict  # the remote's branches: name -> its commit, that one's subject and its parents
    network: str  # the namespace outside all sandboxes
    strays: list
    errors: list
    deaths: dict  # by node, or None for an only one: when each life ended

    def facts(self, id):
        return self.ledger.get(id) or no_facts()

    def events_by_task(self, kind=None):
        found = defaultdict(list)
        for log in self.logs.values():
            for event in log:
                if kind in (None, event["kind"]):
                    found[event["task"]].append(event)
        return found

    def met_a_death(self, attempt):
        began, ended = span_of(attempt)
        return any(began < death < ended for death in self.deaths[attempt.get("node")])

    def tally(self):
        tasks = self.tasks.values()
        ends = Counter(f"{kind_of(task)} ended {(task['error'] or {}).get('code', 'well')}" for task in tasks)
        turns = [task for task in tasks if kind_of(task) == "turns"]
        survivors = [task for task in turns if task["state"] == "completed" and self.met_a_death(task["attempts"][-1])]
        counts = {
            "tasks accepted": len(self.told.accepted),
            "tasks accepted over A2A": len(self.told.over_a2a),
            "tasks stored": len(tasks),
            "questions answered": len(self.told.answers),
            "questions for a host": sum(bool(facts["fetched"]) for facts in self.ledger.values()),
            "turns in a sandbox": sum(task["delegate"] == "boxed" for task in turns),
            "turns that outlived a gateway": len(survivors),
            "turns that outlived a gateway in a sandbox": sum(task["delegate"] == "boxed" for task in survivors),
            "steers that ran as the next turn": sum(bool(task["steering"]) for task in turns),
            "checks run": sum(len(facts["checked"]) for facts in self.ledger.values()),
            "repairs": sum(task["repairs"] for task in turns),
            "merges": len(self.told.merges),
            "pushes": len(self.told.pushes),
            "unused worktrees, which `prune` removed": len(self.pruned),
            "events": sum(map(len, self.logs.values())),
            "events watched": sum(map(len, self.told.events.values())),
        }
        return ends + Counter(counts)


def kind_of(task):
    if task["candidates"]:
        return "races"
    if task["steering"] and task["steering"].get("delivery") != "queued":
        return "steers"
    return {"work": "turns", "relay": "LDP relays", "research": "A2A relays"}.get(task["skill"], "commands")


def span_of(work):
    """Of a task or an attempt."""
    began, ended = work.get("created_at") or work["started_at"], work["ended_at"]
    return datetime.fromisoformat(began).timestamp(), datetime.fromisoformat(ended or "3000-01-01").timestamp()


async def gather(world, stray_secs=30):
    """This stops the gateways, after which none of their processes may be left."""
    clients, repositories = world.clients, world.repositories
    tasks, questions, sessions = [
        {item["id"]: item for item in await _all(clients, f"/v1/{kind}")} for kind in ("tasks", "questions", "sessions")
    ]
    logs, unread = {}, iter(sessions)

    async def read_logs():
        for id in unread:
            logs[id] = await _all(clients, f"/v1/sessions/{id}/events")

    await asyncio.gather(*(read_logs() for _ in range(8)))
    pruned = await _prune(clients)
    await asyncio.gather(*(node.stop() for node in world.nodes))
    with suppress(AssertionError):
        await until(lambda: not world.strays(), stray_secs)

    def lines(*arguments):
        return [line for repository in repositories for line in repository.git(*arguments).splitlines()]

    branches = [name for name in lines("branch", "--format=%(refname:short)") if name != "main"]
    worktrees = [str(path) for repository in repositories for path in repository.path.glob(".git/worktrees/*")]
    pushed = world.remote.git("branch", "--format=%(refname:short) %(objectname) %(subject) %(parent)").splitlines()
    ids = _ids_by_name(clients.told, tasks)
    return Evidence(
        told=clients.told,
        ledger={ids.get(name, name): facts for name, facts in world.ledger.facts().items()},
        killed=world.killed,
        tasks=tasks,
        questions=questions,
        sessions=sessions,
        logs=logs,
        commits=dict(line.split(" ", 1) for line in lines("log", "--format=%H %s", "main")),
        files={path.name: path.read_text() for repository in repositories for path in repository.path.glob("*.txt")},
        uncommitted=lines("status", "--short"),
        pruned=pruned,
        left=branches + worktrees,
        pushed={name: tip for name, *tip in map(str.split, pushed)},
        network=os.readlink("/proc/self/ns/net"),
        strays=[f"{process.pid} {process.cmdline()}" for process in world.strays()],
        errors=[error for node in world.nodes for error in node.errors],
        deaths={node.config["gateway"].get("node"): node.deaths for node in world.nodes},
    )


async def _prune(clients):
    found = await clients.insist(lambda: clients.gateway.get("/v1/leftovers", who="root"))
    names = [one["name"] for one in found["items"] if one["kind"] == "worktree"]
    for name in names:
        await clients.insist(partial(clients.gateway.post, "/v1/leftovers/remove", {"names": [name]}, who="root"))
    return names


def _ids_by_name(told, tasks):
    """The ledger has other names for the tasks whose ids the gateway chose."""
    candidates = {f"{task['origin']['task']}/{task['delegate']}": id for id, task in tasks.items() if task["origin"]}
    return candidates | {name: replies[0][0] for name, replies in told.over_a2a.items()}


async def _all(clients, path):
    items, cursor = [], ""
    while cursor is not None:
        page = await clients.insist(partial(clients.gateway.get, f"{path}?limit=1000&cursor={cursor}"))
        items, cursor = items + page["items"], page["next"]
    return items
