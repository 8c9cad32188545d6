"""A gateway, its delegates and its clients, and the faults that befall them."""

import asyncio
import os
import random
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import psutil

from tests.chaos.clients import Clients
from tests.chaos.delegates import Ledger, LedgerDelegate
from tests.chaos.disk import disk_at
from tests.support.agents import ScriptedAgent
from tests.support.gateway import GatewayProcess
from tests.support.repository import Repository
from tests.support.waiting import alive, until

_WIND_DOWN_SECS = 90
_FILLING_SECS = 15


class Victim(GatewayProcess):
    """It keeps the errors and the descendants of all its lives."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.listening = asyncio.Event()
        self.errors = []
        self.deaths = []
        self.family = set()

    async def start(self):
        await super().start()
        self.listening.set()
        return self

    async def stop(self, number=signal.SIGTERM):
        self.listening.clear()
        if self.process.returncode is not None:
            return await self.exited()
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            os.kill(self.process.pid, signal.SIGSTOP)  # so that it starts nothing more while they are counted
            self.family.update(psutil.Process(self.process.pid).children(recursive=True))
            self.deaths.append(time.time())
            os.kill(self.process.pid, number)
            os.kill(self.process.pid, signal.SIGCONT)
        return await self.exited()

    async def exited(self):
        status = await self.process.wait()
        await self._reading
        self.errors += [entry for entry in self.log if entry.get("level") == "error" or entry["event"] == "not_json"]
        self.log = []
        return status


class World:
    def __init__(self, folder, seed, disk):
        self.disk = disk
        self.tally = Counter()
        self.killed = set()
        self.ledger = Ledger(folder / "ledger.txt")
        self.delegate = LedgerDelegate(self.ledger)
        self.repository = Repository.new(folder / "project")
        agent = ScriptedAgent(folder).settings({"LEDGER": os.devnull, "OFFERS": "load"})
        places = {"state_dir": str(disk.path / "state"), "workspace_dir": str(disk.path / "work")}
        limits = {"retry_secs": 2 * _FILLING_SECS}  # so that a task outwaits a full disk
        projects = self.repository.as_project
        self.gateway = Victim(folder, {"agent": agent}, gateway=places, projects=projects, limits=limits)
        self.clients = Clients(self.gateway, self.ledger, self.tally, seed)
        self._choices = random.Random(seed)

    @classmethod
    @asynccontextmanager
    async def open(cls, folder, seed, mount=True):
        async with AsyncExitStack() as stack:
            world = cls(folder, seed, stack.enter_context(disk_at(folder / "disk", mount)))
            stack.callback(world.end_strays)
            stack.push_async_callback((await world.delegate.start()).stop)
            world.gateway.config["delegates"]["remote"] = world.delegate.settings()
            stack.push_async_callback(world.gateway.http.close)
            stack.push_async_callback(world.gateway.stop)
            await world.gateway.start()
            yield world

    async def storm(self, kills):
        """Each life of the gateway has one lesser fault, and ends in kill -9. Then the work in hand may finish."""
        lesser = [self._cut_clients, self._cut_delegate, self._kill_agent, self._forget_sessions, self._fill_disk]
        working, due = asyncio.create_task(self.clients.work()), []
        try:
            for _ in range(kills):
                due = due or self._choices.sample(lesser, len(lesser))
                await self._pause()
                await due.pop()()
                await self._pause()
                await self._kill()
                await self._start()
            self.clients.wind_down()
            await asyncio.wait([working], timeout=_WIND_DOWN_SECS)
            if working.done():
                working.result()
            else:
                self.clients.told.surprises.append(f"clients were still waiting after {_WIND_DOWN_SECS} s of peace")
        finally:
            working.cancel()

    def strays(self):
        """What still lives of all that any gateway or agent has started."""
        started = {*self.gateway.family, *self._on_disk()}
        for at, pid in {(float(at), int(pid)) for at, _, fact, pid in self.ledger.lines() if fact == "started"}:
            with suppress(psutil.NoSuchProcess):
                # The number may be another's by now. One of ours is in our folder, and no younger than its line.
                process = psutil.Process(pid)
                if process.create_time() <= at + 1 and process.cwd().startswith(str(self.gateway.folder)):
                    started.add(process)
        return [process for process in started if process.is_running() and alive(process.pid)]

    def end_strays(self):
        for process in self.strays():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _on_disk(self):
        """Keepers are not the gateway's children, but they and their agents work in its folders."""
        everyone = psutil.process_iter(["cwd"])
        return [one for one in everyone if (one.info["cwd"] or "").startswith(f"{self.disk.path}/")]

    async def _pause(self):
        await asyncio.sleep(self._choices.uniform(0, 1))

    async def _kill(self):
        if (status := await self.gateway.stop(signal.SIGKILL)) != -signal.SIGKILL:
            self.gateway.errors.append(f"it exited by itself, with status {status}")
        self.tally["kills"] += 1

    async def _start(self):
        """Some starts are killed too, as they recover."""
        if self._choices.random() < 0.15:
            dead, starting = self.gateway.process, asyncio.create_task(self.gateway.start())
            await until(lambda: self.gateway.process is not dead)
            await asyncio.wait([starting], timeout=self._choices.uniform(0.3, 1.2))
            starting.cancel()
            await self.gateway.stop(signal.SIGKILL)
            self.tally["further kills, around a start"] += 1
        await self.gateway.start()

    async def _cut_clients(self):
        self.clients.cut_connections()
        self.tally["cuts of the clients' connections"] += 1

    async def _cut_delegate(self):
        self.delegate.cut_connections()
        self.tally["cuts of the delegate's connections"] += 1

    async def _forget_sessions(self):
        self.delegate.sessions.clear()
        self.tally["losses of the delegate's sessions"] += 1

    async def _kill_agent(self):
        pick = self._choices.random()
        with suppress(psutil.NoSuchProcess):
            family = self._on_disk()
            if agents := [one for one in family if tuple(one.cmdline()) == ScriptedAgent.command]:
                (agent := agents[int(pick * len(agents))]).kill()
                self.killed.add(agent.pid)
                self.tally["agents killed"] += 1

    async def _fill_disk(self):
        """The store goes on for a while in space that it has. Half the time, the gateway dies before there is room."""
        refusals = "requests refused with UNAVAILABLE"
        before, dies = self.tally[refusals], self._choices.random() < 0.5
        self.clients.disk_troubles += 1
        self.disk.fill(self.gateway.process.pid)
        with suppress(AssertionError):
            await until(lambda: self.tally[refusals] > before, _FILLING_SECS)
            self.tally[f"full disks that stopped the store ({self.disk.name})"] += 1
        await self._pause()
        if dies:
            await self.gateway.stop(signal.SIGKILL)
            self.tally["further kills, on a full disk"] += 1
        self.disk.free(self.gateway.process.pid)
        self.clients.disk_troubles += 1
        if dies:
            await self.gateway.start()
