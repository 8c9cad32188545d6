"""The faults."""

import asyncio
import os
import random
import signal
import time
from contextlib import suppress

import psutil

from tests.chaos.agents import mark_of
from tests.chaos.world import LEASE_SECS
from tests.support.agents import ScriptedAgent
from tests.support.waiting import until

_WIND_DOWN_SECS = 180
_REFUSAL_SECS = 15


class Storm:
    def __init__(self, world, seed):
        self._world = world
        self._tally = world.tally
        self._choices = random.Random(seed)
        self._is_calm = False
        self._starts = {}  # by node
        self._lesser = [self._cut_clients, self._cut_delegates, self._kill_agent, self._forget_sessions]
        self._lesser += [self._pause_node, self._lock_store]
        self._lesser += [] if world.database else [self._fill_disk]  # which would not stop PostgreSQL

    def calm(self):
        self._is_calm = True

    async def rage(self, kills, faults_per_life=1):
        """Each life of a gateway has a lesser fault, and ends in kill -9. Then the work in hand may finish."""
        working, due = asyncio.create_task(self._world.jobs.work()), []
        try:
            while self._tally["kills"] < kills and not (self._is_calm or working.done()):
                node = self._choices.choice(await self._enough_nodes())
                # Most lives are short, for many kills in a recovery. Some are long, so that long work gets on too.
                await asyncio.sleep(self._choices.uniform(0, 8 if self._choices.random() < 0.15 else 0.4))
                for _ in range(faults_per_life):
                    due = due or self._choices.sample(self._lesser, len(self._lesser))
                    if node.is_listening:
                        await due.pop()(node)
                if node.is_listening:
                    await self._wait()
                    await self._kill(node)
                self._starts[node] = asyncio.create_task(self._start(node))
            await asyncio.gather(*self._starts.values())
            self._world.jobs.wind_down()
            await asyncio.wait([working], timeout=_WIND_DOWN_SECS)
            if working.done():
                working.result()
            else:
                self._world.clients.told.surprises.append(f"clients still waited after {_WIND_DOWN_SECS} s of peace")
        finally:
            for task in (working, *self._starts.values()):
                task.cancel()

    async def _enough_nodes(self):
        """Those that listen, once most of them do."""
        nodes = self._world.nodes
        while len(self._starts) > len(nodes) // 2:
            await asyncio.wait(self._starts.values(), return_when=asyncio.FIRST_COMPLETED)
            for node in [node for node, start in self._starts.items() if start.done()]:
                self._starts.pop(node).result()
        return [node for node in nodes if node not in self._starts]

    def _count(self, fault, node):
        """With the machine's load, by which to tell a timeout of a starved machine from a fault."""
        self._tally[fault] += 1
        with (self._world.folder / "faults.txt").open("a") as file:
            print(f"{time.time():.3f} {node.folder.name} load {os.getloadavg()[0]:.1f}", fault, file=file)

    async def _wait(self):
        await asyncio.sleep(self._choices.uniform(0, 0.4))

    async def _kill(self, node, count_as="kills"):
        if (status := await node.stop(signal.SIGKILL)) != -signal.SIGKILL:
            node.errors.append(f"it exited by itself, with status {status}")
        self._count(count_as, node)

    async def _start(self, node):
        """Some starts are killed too, as they recover."""
        if self._choices.random() < 0.1:
            await node.spawn()
            await asyncio.sleep(self._choices.uniform(0, 0.6))
            await self._kill(node, "further kills, around a start")
        await node.start()

    async def _cut_clients(self, node):
        self._world.clients.cut_connections()
        self._count("cuts of the clients' connections", node)

    async def _cut_delegates(self, node):
        self._world.delegate.cut_connections()
        self._world.a2a_agent.cut_connections()
        self._count("cuts of the delegates' connections", node)

    async def _forget_sessions(self, node):
        self._world.delegate.sessions.clear()
        self._count("losses of the delegate's sessions", node)

    async def _kill_agent(self, node):
        pick = self._choices.random()
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            if agents := [one for one in self._world.processes() if tuple(one.cmdline()) == ScriptedAgent.command]:
                agent = agents[int(pick * len(agents))]
                self._world.killed.add(mark_of(agent.pid))
                agent.kill()
                self._count("agents killed", node)

    async def _pause_node(self, node):
        """In a cluster, about half of them outlast the lease."""
        secs = self._choices.uniform(0, 2 * LEASE_SECS if self._world.database else 2)
        os.kill(pid := node.process.pid, signal.SIGSTOP)
        self._count("pauses", node)
        try:
            await asyncio.sleep(secs)
        finally:
            os.kill(pid, signal.SIGCONT)
        await self._wait()

    async def _lock_store(self, node):
        """The first time and now and then, for as long as it takes to have a request refused."""
        is_long = self._choices.random() < 0.1 or not self._tally["locks of the store"]
        async with self._world.store_locked():
            self._count("locks of the store", node)
            if is_long:
                await self._until_refused("locks that had requests refused", node)
            await self._wait_and_maybe_kill(node, "of the kills, on a locked store")

    async def _fill_disk(self, node):
        """The store goes on for a while in space that it has."""
        disk, pid = self._world.disk, node.process.pid
        self._world.clients.told.full_disks.append(span := [time.time(), float("inf")])
        disk.fill(pid)
        await self._until_refused(f"full disks that stopped the store ({disk.name})", node)
        await self._wait_and_maybe_kill(node, "of the kills, on a full disk")
        disk.free(pid)
        span[1] = time.time()

    async def _until_refused(self, count_as, node):
        before = self._tally[refusals := "requests refused with UNAVAILABLE"]
        with suppress(AssertionError):
            await until(lambda: self._tally[refusals] > before, _REFUSAL_SECS)
            self._count(count_as, node)

    async def _wait_and_maybe_kill(self, node, count_as):
        await self._wait()
        if self._choices.random() < 0.5:
            await self._kill(node)
            self._tally[count_as] += 1
