"""Gateways, with their store, repositories, delegates and clients."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import asyncpg
import psutil

from tests.chaos import agents
from tests.chaos.clients import Clients
from tests.chaos.delegates import LedgerA2aAgent, LedgerDelegate, NextProxy
from tests.chaos.disk import disk_at
from tests.chaos.jobs import Jobs
from tests.chaos.ledger import Ledger
from tests.chaos.nodes import Balancer, Victim
from tests.support.postgres import Postgres
from tests.support.repository import Repository
from tests.support.sandbox import equip
from tests.support.waiting import alive

LEASE_SECS = 3
_LIMITS = {
    "retry_secs": 60,  # so that a task outwaits a full disk
    "detached_secs": 300,  # as shipped, so that a keeper which is forgotten is still there to be found
    "lease_secs": LEASE_SECS,
}


class World:
    def __init__(self, folder, seed, disk, database):
        self.folder = folder
        self.disk = disk
        self.database = database  # a URL, if there are several nodes
        self.tally = Counter()
        self.killed = set()  # the marks of the agents that were killed on purpose
        self.ledger = Ledger(folder / "ledger.txt")
        self.delegate, self.a2a_agent = LedgerDelegate(self.ledger), LedgerA2aAgent(self.ledger)
        self.next_proxy = NextProxy(self.ledger)
        self.remote = Repository.new(folder / "project").with_remote()
        self.nodes, self.repositories = [], []
        self.clients = Clients(Balancer(self.nodes), self.tally)
        self.jobs = Jobs(self.clients, seed)

    @classmethod
    @asynccontextmanager
    async def open(cls, folder, seed, nodes=1, mount=True):
        async with AsyncExitStack() as stack:
            database = stack.enter_context(Postgres()).new_database() if nodes > 1 else None
            world = cls(folder, seed, stack.enter_context(disk_at(folder / "disk", mount)), database)
            stack.callback(world.end_strays)
            for server in (world.delegate, world.a2a_agent, world.next_proxy):
                stack.push_async_callback((await server.start()).stop)
            for number in range(nodes):
                stack.push_async_callback(world._add_node(f"node-{number}").close)
            await asyncio.gather(*(node.start() for node in world.nodes))
            yield world

    def _add_node(self, name):
        """As on a machine of its own, it has its own home and its own clone of the project."""
        (home := self.folder / name).mkdir()
        self.repositories.append(repository := self.remote.clone(f"{name}-project"))
        delegates = agents.delegates(home, self.ledger, self.next_proxy.url)
        delegates |= {"remote": self.delegate.settings(), "far": self.a2a_agent.settings()}
        places = self.disk.path / name
        settings = {"state_dir": str(places / "state"), "workspace_dir": str(places / "work")}
        settings |= {"database": self.database, "node": name} if self.database else {}
        projects = {"app": {"path": str(repository.path), **agents.commands(self.ledger)}}
        self.nodes.append(node := equip(Victim(home, delegates, _LIMITS, settings, projects=projects)))
        return node

    @asynccontextmanager
    async def store_locked(self):
        """By another program, against all writes of tasks."""
        if self.database:
            connection = await asyncpg.connect(self.database)
            try:
                with suppress(asyncpg.DeadlockDetectedError):
                    await connection.execute("BEGIN; LOCK tasks, events IN EXCLUSIVE MODE")
                yield
            finally:
                connection.terminate()
            return
        path = f"{self.nodes[0].config['gateway']['state_dir']}/gateway.db"
        with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as store:
            await asyncio.to_thread(store.execute, "BEGIN IMMEDIATE")
            yield

    def processes(self):
        """Keepers are not the gateway's children, but they, their agents and git all work in our folder."""
        everyone = psutil.process_iter(["cwd"])
        return [one for one in everyone if f"{one.info['cwd']}/".startswith(f"{self.folder}/")]

    def strays(self):
        """What still lives of all that any gateway or agent has started."""
        started = set(self.processes()).union(*(node.family for node in self.nodes))
        return [process for process in started if process.is_running() and alive(process.pid)]

    def end_strays(self):
        for process in self.strays():
            with suppress(psutil.NoSuchProcess):
                process.kill()
