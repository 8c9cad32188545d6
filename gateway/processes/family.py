"""A keeper's agent and all of its descendants.

On Linux the keeper is a subreaper: orphans become its children, however they detach. Elsewhere it notes descendants
once a second.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

ADOPTS_ORPHANS = sys.platform == "linux"

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_EXIT_GRACE_SECS, _TERM_GRACE_SECS, _KILL_GRACE_SECS = 1.0, 1.0, 10.0


class Family:
    def __init__(self, command: list[str], env: dict[str, str], cwd: str) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self.agent = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            process_group=0,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        import psutil  # only now, while the agent is starting anyway

        self.status: int | None = None
        self._gone = psutil.Error
        self._self = psutil.Process()
        self._members: set[psutil.Process] = set()  # a Process knows its start time, so it never hits a reused pid

    def reap(self) -> bool:
        """Collect dead children; True while the agent lives."""
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.agent.pid and self.status is None:
                    self.status = os.waitstatus_to_exitcode(child[1])
        return self.status is None

    def count(self) -> int:
        self.reap()
        self._members = {process for process in self._members if process.is_running()}
        for ancestor in [self._self] if ADOPTS_ORPHANS else [self._self, *self._members]:
            with suppress(self._gone):
                self._members.update(ancestor.children(recursive=True))
        return len(self._members)

    def end(self) -> Iterator[float]:
        """End them all. It yields how long to wait before each next step."""
        self.count()
        deadline = time.monotonic() + _EXIT_GRACE_SECS  # its stdin is closed, which most agents take as a request
        while self.reap() and time.monotonic() < deadline:
            yield 0.005
        for number, grace in ((signal.SIGTERM, _TERM_GRACE_SECS), (signal.SIGKILL, _KILL_GRACE_SECS)):
            deadline, told = time.monotonic() + grace, set[int]()
            while self.count() and time.monotonic() < deadline:
                for process in self._members:
                    if process.pid not in told:
                        told.add(process.pid)
                        with suppress(self._gone):
                            process.send_signal(number)
                yield 0.02


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
