import asyncio
import sys
from contextlib import suppress

import psutil
import pytest

from gateway.processes.keepers import Keepers
from gateway.processes.spec import KeeperLimits, LaunchSpec
from tests.support.waiting import until

LIMITS = KeeperLimits(line_bytes=2**24, kept_bytes=2**24, detached_secs=60)

# It runs each line that it reads as Python.
PUPPET = """
import os, signal, subprocess, sys, time
def say(*words): print(*words, flush=True)
def spawn():
    code = 'import os, signal, time; signal.signal(15, signal.SIG_IGN); print(os.getpid(), flush=True); time.sleep(99)'
    orphan = f'{sys.executable} -S -c "{code}" &'
    say(int(subprocess.Popen(orphan, shell=True, stdout=-1, start_new_session=True).stdout.readline()))
say(os.getpid(), os.getppid())
for line in sys.stdin: exec(line)
"""


def python(code, cwd, **env):
    return LaunchSpec((sys.executable, "-S", "-c", code), env, cwd)


class Heard:
    """A listener, with the process that it listens to."""

    def __init__(self):
        self.numbered, self.endings = [], []

    def on_line(self, number, line):
        assert not self.endings
        self.numbered.append((number, line))

    def on_batch(self, unfinished_bytes, secs):
        return None

    def on_end(self, ending):
        self.endings.append(ending)

    @property
    def lines(self):
        return [line for _, line in self.numbered]

    def run(self, code, key=None):
        return self.process.write(code.encode() + b"\n", key)

    async def ask(self, code):
        count = len(self.numbered)
        self.run(code)
        await until(lambda: len(self.numbered) > count)
        return self.numbered[count][1]

    async def ending(self):
        (ending,) = await until(lambda: self.endings)
        return ending


class Bench:
    def __init__(self, folder, cwd):
        self.folder, self.cwd, self.keepers, self.started = folder, cwd, Keepers(folder), []

    async def start(self, spec, limits=LIMITS):
        heard = Heard()
        heard.process = await self.keepers.start(spec, limits, heard)
        self.started.append(heard)
        return heard

    async def puppet(self, limits=LIMITS, **env):
        heard = await self.start(python(PUPPET, self.cwd, **env), limits)
        heard.agent, heard.keeper = map(int, (await until(lambda: heard.lines))[0].split())
        return heard

    async def attach(self, id, replay=True):
        heard = Heard()
        heard.process = await Keepers(self.folder).attach(id, heard)
        self.started.append(heard)
        if replay:
            heard.process.replay()
        return heard


@pytest.fixture
async def bench(tmp_path):
    """Its folder is too long for a socket's name."""
    bench = Bench(tmp_path / ("long " * 30) / "keepers", tmp_path)
    yield bench
    for heard in bench.started:
        with suppress(AttributeError):
            heard.process.detach()
    await asyncio.gather(*map(bench.keepers.stop, bench.keepers.ids()))


@pytest.fixture
def freeze():
    frozen = []

    async def stop(pid):
        frozen.append(process := psutil.Process(pid))
        process.suspend()
        await until(lambda: process.status() == psutil.STATUS_STOPPED)
        return process

    yield stop
    for process in frozen:
        with suppress(psutil.Error):
            process.resume()
