"""What a service manager or a container expects of the process."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress

from gateway.model.codes import SetupError

_FIRST_PASSED_FD = 3
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)
_HANDLED = (*STOP_SIGNALS, signal.SIGHUP)
_FORWARDED = {*_HANDLED, signal.SIGQUIT}


def notify(state: str) -> None:
    """Tell systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def notify_reloading() -> None:
    notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")


def watchdog_secs() -> float | None:
    micros, pid = os.environ.get("WATCHDOG_USEC", ""), os.environ.get("WATCHDOG_PID", str(os.getpid()))
    return int(micros) / 1e6 if micros.isdecimal() and pid == str(os.getpid()) else None


def is_managed() -> bool:
    """Whether systemd started this process as a service."""
    named = (os.environ.get("SYSTEMD_EXEC_PID"), os.environ.get("LISTEN_PID"))
    return bool(os.environ.get("NOTIFY_SOCKET")) or str(os.getpid()) in named


def hold_signals() -> None:
    """Keep them pending through an exec, until `admit_signals`. One that another thread takes is raised again here."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    for number in _HANDLED:
        signal.signal(number, lambda taken, _: signal.raise_signal(taken))


def admit_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)


def passed_sockets() -> list[socket.socket]:
    """Those of socket activation, which go on queueing connections between two gateways."""
    count = os.environ.get("LISTEN_FDS", "")
    if not count.isdecimal() or os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    try:
        sockets = [socket.socket(fileno=_FIRST_PASSED_FD + index) for index in range(int(count))]
    except OSError as error:
        raise SetupError(f"LISTEN_FDS does not name sockets: {error.strerror}; check the socket unit") from None
    for one in sockets:
        one.set_inheritable(False)
        if one.type != socket.SOCK_STREAM or not one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            raise SetupError("a passed socket is not a listening stream; use ListenStream= with Accept=no")
    return sockets


def step_aside_if_init() -> None:
    """As PID 1, stay behind to reap orphans and pass on signals, and return in a child.

    The gateway cannot reap for itself, as that would take the exit statuses that its own libraries wait for.
    """
    if os.getpid() != 1:
        return
    heard = {*_FORWARDED, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, heard)
    if not (gateway := os.fork()):
        os.setsid()  # or a terminal's Ctrl-C would come twice, and cut the drain short
        signal.pthread_sigmask(signal.SIG_UNBLOCK, heard)
        for name in ("LISTEN_PID", "WATCHDOG_PID"):
            if os.environ.get(name) == "1":
                os.environ[name] = str(os.getpid())
        return
    while True:
        if (number := signal.sigwait(heard)) != signal.SIGCHLD:
            os.kill(gateway, number)
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == gateway:
                status = os.waitstatus_to_exitcode(child[1])
                sys.exit(status if status >= 0 else 128 - status)
