"""A supervisor's line to whichever gateway has its sandbox: one connection for each thing that it says.

Supervisors outlive upgrades, so what is said here can only be added to.
"""

import json
import select
import socket
import time
from contextlib import suppress
from pathlib import Path

from gateway.model.hosts import Target
from gateway.processes.addresses import connect

ALLOW, DENY = b"allow\n", b"deny\n"
RETRY_SECS = 0.1
_TELL_SECS = 5


class Line:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def ask(self, target: Target, client: socket.socket) -> bool:
        """A gateway that hangs up has not decided. The next is asked, for as long as the client waits."""
        while not has_left(client):
            with suppress(OSError), self._say({"target": str(target)}) as gateway:
                if has_left(client, None, gateway):
                    break
                if answer := gateway.recv(len(ALLOW)):
                    return answer == ALLOW
            time.sleep(RETRY_SECS)
        return False

    def tell_refused(self, target: Target, why: str) -> None:
        self._tell({"target": str(target), "refused": why})

    def tell_failed(self) -> None:
        self._tell({"failed": True})

    def _tell(self, news: dict[str, object]) -> None:
        with suppress(OSError), self._say(news) as gateway:
            gateway.settimeout(_TELL_SECS)
            gateway.recv(1)

    def _say(self, message: dict[str, object]) -> socket.socket:
        (gateway := connect(self._path)).setblocking(True)
        gateway.sendall(json.dumps(message).encode() + b"\n")
        return gateway


def has_left(client: socket.socket, secs: float | None = 0, or_until: socket.socket | None = None) -> bool:
    waiting = select.poll()
    waiting.register(client, select.POLLRDHUP)
    if or_until:
        waiting.register(or_until, select.POLLIN)
    return client.fileno() in dict(waiting.poll(secs and secs * 1000))
