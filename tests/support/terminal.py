"""A user's terminal: bash on a pty, at which commands are typed one by one."""

import asyncio
import os
import pty
import re
import select
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

_PROMPT = re.compile(r"<status (\d+), job (\d*)>\Z")
_QUESTION = re.compile(r"allow\? \[[^\n]*\Z")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r")
_PATIENCE_SECS = 90


@contextmanager
def watched_pty():
    """Our end, the end for a program, and all that has been shown on it."""
    (ours, theirs), screen, loop = pty.openpty(), bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    try:
        yield ours, theirs, screen
    finally:
        loop.remove_reader(ours)
        for end in (ours, theirs):
            os.close(end)


class Terminal:
    def __init__(self, cwd, env):
        self._fd, theirs = pty.openpty()
        self._bash = subprocess.Popen(
            [shutil.which("bash"), "--norc", "--noediting", "-o", "pipefail", "-i"],
            cwd=cwd,
            env=env | {"PS1": "<status $?, job $!>", "PS2": "", "TERM": "dumb", "PAGER": "cat", "HISTFILE": ""},
            preexec_fn=lambda: os.login_tty(theirs),
        )
        os.close(theirs)
        self._until_prompt()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Stops its jobs as a supervisor would."""
        jobs = psutil.Process(self._bash.pid).children()
        for job in jobs:
            with suppress(psutil.NoSuchProcess):
                job.terminate()
        _, stuck = psutil.wait_procs(jobs, _PATIENCE_SECS)
        self._bash.kill()
        self._bash.wait()
        os.close(self._fd)
        assert not stuck

    def type(self, command):
        """Gives what it printed. A question is answered with yes, and a job is waited for until it listens."""
        os.write(self._fd, f"{command}\n".encode())
        shown, status, job = self._until_prompt()
        assert status == "0", shown
        if command.endswith("&"):
            server, deadline = psutil.Process(int(job)), time.monotonic() + _PATIENCE_SECS
            while not any(one.laddr for one in server.net_connections("all")):
                assert time.monotonic() < deadline, command
                time.sleep(0.05)
        return shown.split("\n", command.count("\n") + 1)[-1]  # less the echo

    def _until_prompt(self):
        data, answered = b"", 0
        while not (prompt := _PROMPT.search(shown := _ESCAPE.sub("", data.decode(errors="replace")))):
            if (question := _QUESTION.search(shown)) and question.start() > answered:
                os.write(self._fd, b"y\n")
                answered = question.start()
            assert select.select([self._fd], [], [], _PATIENCE_SECS)[0], shown
            data += os.read(self._fd, 65536)
        return shown[: prompt.start()], *prompt.groups()
