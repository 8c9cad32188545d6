"""The gateways, as the faults and the clients see them."""

import asyncio
import json
import os
import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.gateway import GatewayProcess, LdpCaller, bare_environment
from tests.support.waiting import until

_FORKER = Path(__file__).with_name("forker.py")
_START_SECS = 180


class Victim(GatewayProcess):
    """It keeps the log, the errors and the descendants of all its lives. Its `process` is the one that forks them."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.pid = None  # of this life
        self.is_listening = False
        self.errors = []
        self.deaths = []
        self.family = set()
        self._reading = None

    async def spawn(self):
        self.write_config()
        if self.process is None:
            command = [sys.executable, "-I", _FORKER, "serve", "--config", self.config_path]
            env = bare_environment(self.folder)
            self.process = await asyncio.create_subprocess_exec(*command, stdin=-1, stderr=-1, env=env, limit=2**20)
        self.log = []
        self.process.stdin.write(b"\n")
        self._reading = asyncio.create_task(self._read_log())
        await self.logs("forked")

    async def start(self):
        await self.spawn()
        self.url, self.is_listening = (await self.logs("ready"))["urls"][0], True
        return self

    async def logs(self, event):
        await until(lambda: self.logged(event) or self._reading.done(), _START_SECS)
        assert self.logged(event), self.log
        return self.logged(event)[0]

    async def stop(self, number=signal.SIGTERM):
        self.is_listening = False
        if self.pid:
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                os.kill(pid := self.pid, signal.SIGSTOP)  # so that it starts nothing more while they are counted
                self.family = {one for one in self.family if one.is_running()}
                self.family.update(psutil.Process(pid).children(recursive=True))
                self.deaths.append(time.time())
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)
        return await self._reading

    async def close(self):
        await self.http.close()
        if self.process:
            self.process.stdin.close()
            await until(lambda: self.pid or self._reading.done(), _START_SECS)
            await self.stop()
            await self.process.wait()

    async def _read_log(self):
        """Of one life. Gives its exit status."""
        with (self.folder / "log.jsonl").open("ab") as file:
            async for line in self.process.stderr:
                if line.strip():
                    file.write(line)
                    self.log.append(entry := _parsed(line))
                    if entry.get("level") == "error" or entry["event"] == "not_json":
                        self.errors.append(entry)
                    elif entry["event"] == "forked":
                        self.pid = entry["pid"]
                    elif entry["event"] == "reaped":
                        self.pid = None
                        return entry["status"]
        return None


def _parsed(line):
    try:
        return json.loads(line)
    except ValueError:
        return {"event": "cut_short" if line.startswith(b"{") else "not_json", "line": line}


class Balancer:
    """Stands for a gateway, and is another of those that listen at each use."""

    def __init__(self, nodes):
        self._nodes = nodes

    def __getattr__(self, name):
        return getattr(random.choice([one for one in self._nodes if one.is_listening] or self._nodes), name)

    def ldp(self):
        return LdpCaller(self, "alice")

    async def wait_for_one(self):
        while not any(one.is_listening for one in self._nodes):
            await asyncio.sleep(0.05)
