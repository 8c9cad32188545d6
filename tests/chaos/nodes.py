"""The gateways, as the faults and the clients see them."""

import asyncio
import json
import random
import signal
import time
from contextlib import suppress

import psutil

from tests.support.gateway import GatewayProcess, LdpCaller

_START_SECS = 180


class Victim(GatewayProcess):
    """It keeps the log, the errors and the descendants of all its lives."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.is_listening = False
        self.errors = []
        self.deaths = []
        self.family = set()

    async def start(self):
        await self.spawn()
        await self.ready(_START_SECS)
        self.is_listening = True
        return self

    async def stop(self, number=signal.SIGTERM):
        self.is_listening = False
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            self.process.send_signal(signal.SIGSTOP)  # so that it starts nothing more while they are counted
            self.family = {one for one in self.family if one.is_running()}
            self.family.update(psutil.Process(self.process.pid).children(recursive=True))
            self.deaths.append(time.time())
            self.process.send_signal(number)
            self.process.send_signal(signal.SIGCONT)
        await self._reading
        return await self.process.wait()

    async def close(self):
        await self.http.close()
        if self.process:
            await self.stop()

    async def _read_log(self):
        with (self.folder / "log.jsonl").open("ab") as file:
            async for line in self.process.stderr:
                file.write(line.rstrip(b"\n") + b"\n")  # a kill may have cut it
                self.log.append(entry := _parsed(line))
                if entry.get("level") == "error" or entry["event"] == "not_json":
                    self.errors.append(entry)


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
