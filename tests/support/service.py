"""A gateway as a service manager, a container or a confined unit would run it."""

import asyncio
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.gateway import COMMAND, GatewayProcess, bare_environment, toml

ROOT = Path(__file__).parents[2]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name, *trial):
    """The path of an outside program. With `trial`, it also has to succeed with those arguments."""
    if not (path := shutil.which(name, path=SYSTEM_PATH)):
        unavailable(f"{name} is not installed")
    if trial and (tried := subprocess.run([path, *trial], capture_output=True, text=True)).returncode:
        unavailable(f"{name} does not work here: {tried.stderr}")
    return path


def bubblewrap():
    return program("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true")


def write_config(folder, **tables):
    (path := folder / "config.toml").write_text("".join(f"{key} = {toml(table)}\n" for key, table in tables.items()))
    return path


class WrappedGateway(GatewayProcess):
    """Started by the command in `wrapper`, which need not pass signals on."""

    async def start(self, *wrapper):
        await self.spawn(*wrapper)
        return await self.ready()

    async def spawn(self, *wrapper):
        command = [*wrapper, COMMAND, "serve", "--config", write_config(self.folder, **self.config)]
        self.process = await asyncio.create_subprocess_exec(
            *map(str, command), stderr=-1, env=bare_environment(self.folder, **self.env)
        )
        self._reading = asyncio.create_task(self._read_log())

    @property
    def main(self):
        """The wrapper's only child."""
        [child] = psutil.Process(self.process.pid).children()
        return child

    async def stop(self, number=signal.SIGTERM):
        self.main.send_signal(number)
        return await self.exited()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.http.close()
        if self.process and self.process.returncode is None:
            family = psutil.Process(self.process.pid).children()
            self.process.kill()
            for child in family:
                child.kill()
            await self.process.wait()
