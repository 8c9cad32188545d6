"""The gateway's end of a supervisor's line."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from gateway.background import Background
from gateway.model import hosts
from gateway.model.hosts import Target
from gateway.processes.addresses import short_name
from gateway.processes.sandbox.asking import ALLOW, DENY

# Is given a target, and why the supervisor has refused it if it has. None leaves it to be asked again.
Decide = Callable[[Target, str | None], Awaitable[bool | None]]


class Line:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_failed = False  # the sandbox could not be set up, so nothing has run in it
        self._work = Background()
        self._server: socket.socket | None = None

    def open(self, decide: Decide) -> None:
        """Raises OSError."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)
        self._server = server = socket.socket(socket.AF_UNIX)
        with short_name(self.path) as name:
            server.bind(name)
        server.listen()
        server.setblocking(False)
        asyncio.get_running_loop().add_reader(server, self._accept, server, decide)

    def close(self) -> None:
        self._work.cancel()
        if server := self._server:
            asyncio.get_running_loop().remove_reader(server)
            server.close()
            self._server = None
            self.path.unlink(missing_ok=True)

    def _accept(self, server: socket.socket, decide: Decide) -> None:
        with suppress(OSError):
            connection = server.accept()[0]
            self._work.start(self._serve(connection, decide)).add_done_callback(lambda _: connection.close())

    async def _serve(self, connection: socket.socket, decide: Decide) -> None:
        loop = asyncio.get_running_loop()
        connection.setblocking(False)
        with suppress(OSError, ValueError):
            said = json.loads(await loop.sock_recv(connection, 4096))  # one write, which comes whole
            self.has_failed |= said.get("failed") is True
            target = hosts.parse(said.get("target", ""))
            if target and (is_allowed := await decide(target, said.get("refused"))) is not None:
                connection.send(ALLOW if is_allowed else DENY)
