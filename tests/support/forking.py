"""Starting a gateway in a fifth of the time, as a fork of `forker.py`."""

import asyncio
import atexit
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


class Forked:
    """As much of asyncio's `Process` as the tests use."""

    def __init__(self, pid, stderr, news):
        self.pid, self.stderr, self.returncode = pid, stderr, None
        self._ending = asyncio.create_task(self._hear_of_end(news))

    async def wait(self):
        return await asyncio.shield(self._ending)

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError
        with suppress(ProcessLookupError):  # its end has yet to be heard of
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def _hear_of_end(self, news):
        self.returncode = int(await news.read())
        return self.returncode


async def fork(*command, env):
    """`command` is what it takes itself to have been started by, and what it runs at a restart."""
    (stderr, its_stderr), (news, its_news) = await _pipe(), await _pipe()
    order = json.dumps({"command": command, "env": env}, default=str).encode()
    socket.send_fds(_forker(), [b"%8d" % len(order)], [its_stderr, its_news])
    _forker().sendall(order)
    for one in (its_stderr, its_news):
        os.close(one)
    return Forked(int(await news.readline()), stderr, news)


async def _pipe():
    (ours, theirs), reader = os.pipe(), asyncio.StreamReader(2**20)
    protocol, file = asyncio.StreamReaderProtocol(reader), os.fdopen(ours, "rb", buffering=0)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, file)
    return reader, theirs


@cache
def _forker():
    ours, theirs = socket.socketpair()
    with theirs:
        program = Path(__file__).with_name("forker.py")
        forker = subprocess.Popen([sys.executable, "-I", program], stdin=theirs, env={"LANG": "C.UTF-8"})
    atexit.register(forker.wait)
    atexit.register(ours.close)
    return ours
