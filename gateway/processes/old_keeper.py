"""The parent of one agent. It ends all of the agent's descendants when the agent exits or the gateway lets go.

It runs as a script. The gateway's end of the control socket closes even under kill -9, so nothing has to be
remembered across a restart and no stored pid is ever signalled. On Linux the keeper is a subreaper: orphans
become its children, however they detach. Elsewhere it notes descendants once a second.
"""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LINUX = sys.platform == "linux"
_EXIT_GRACE_SECS, _TERM_GRACE_SECS, _KILL_GRACE_SECS = 1.0, 1.0, 10.0


def prctl(option: int, value: int) -> None:
    if _LINUX:
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


class Keeper:
    def __init__(self, control: socket.socket, agent: int) -> None:
        import psutil  # only now, while the agent is starting anyway

        self._gone = psutil.Error
        self._self = psutil.Process()
        self._family: set[psutil.Process] = set()  # a Process knows its start time, so it never hits a reused pid
        self._control = control
        self._agent: int | None = agent

    def watch(self, signals: socket.socket) -> None:
        while self._reap():
            ready, _, _ = select.select([self._control, signals], [], [], None if _LINUX else 1)
            if self._control in ready or (ready and set(signals.recv(256)) != {signal.SIGCHLD}):
                return
            if not _LINUX:
                self._descendants()

    def end_all(self) -> None:
        self._descendants()
        deadline = time.monotonic() + _EXIT_GRACE_SECS  # its stdin is closed, which most agents take as a request
        while self._reap() and time.monotonic() < deadline:
            time.sleep(0.005)
        for number, grace in ((signal.SIGTERM, _TERM_GRACE_SECS), (signal.SIGKILL, _KILL_GRACE_SECS)):
            deadline, told = time.monotonic() + grace, set[int]()
            while self._descendants() and time.monotonic() < deadline:
                for process in self._family:
                    if process.pid not in told:
                        told.add(process.pid)
                        with suppress(self._gone):
                            process.send_signal(number)
                time.sleep(0.02)

    def _descendants(self) -> int:
        self._reap()
        self._family = {process for process in self._family if process.is_running()}
        for ancestor in [self._self] if _LINUX else [self._self, *self._family]:
            with suppress(self._gone):
                self._family.update(ancestor.children(recursive=True))
        return len(self._family)

    def _reap(self) -> bool:
        """Collect dead children; True while the agent lives."""
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._agent:
                    self._agent = None
                    report(self._control, exit=os.waitstatus_to_exitcode(child[1]))
        return self._agent is not None


def report(control: socket.socket, **fact: object) -> None:
    with suppress(OSError):
        control.sendall(json.dumps(fact).encode() + b"\n")


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    sys.path.append(sys.argv[2])
    if not (line := control.makefile("rb").readline()):
        return None
    order = json.loads(line)
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        agent = subprocess.Popen(
            order["command"],
            env=order["env"],
            cwd=order["cwd"],
            process_group=0,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except (OSError, ValueError) as error:
        return report(control, error=str(error))
    report(control, pid=agent.pid)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):  # the pipes are the agent's alone from here
        os.dup2(nowhere, stream)
    keeper = Keeper(control, agent.pid)
    try:
        keeper.watch(signals)
    finally:
        keeper.end_all()


if __name__ == "__main__":
    main()
