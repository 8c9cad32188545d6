"""Listening."""

import asyncio
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from aiohttp import web

from gateway.config.address import Address
from gateway.config.keys import server_context
from gateway.config.schema import Config
from gateway.fairness.memory import FREE_BYTES
from gateway.fairness.shares import Shares
from gateway.http import exchange
from gateway.http.connections import Connection, Connections
from gateway.model.codes import SetupError

_BACKLOG = 4096
_TLS_HANDSHAKE_SECS = 10
_SETTLE_SECS, _POLL_SECS = 1, 0.01
_MOST_DETACHED = 10_000  # their numbers must fit in one environment variable
_NEVER_SECS = 10**9  # a `Connection` keeps its own time


def bind(address: Address, socket_mode: str, kept: int | None = None) -> socket.socket:
    """Done before any task is taken up, so that a start which fails has run nothing.

    `kept` is the descriptor of a socket that has listened there since before a restart.
    """
    try:
        if kept is not None and (address.path is None or address.path.is_socket()):
            if address.path:
                address.path.chmod(int(socket_mode, 8))
            return socket.socket(fileno=kept)
        if kept is not None:  # its file has been removed, so nobody can reach it
            os.close(kept)
        if address.path:
            return _bind_path(address.path, int(socket_mode, 8))
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server((address.host, address.port), family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError, TypeError, ValueError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and number > 0 else error
        raise SetupError(f"cannot listen on {address}: {cause}; change that, or gateway.listen") from None


def address_of(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(f"{name[0]}:{name[1]}" if isinstance(name, tuple) else f"unix:{os.fsdecode(name)}")


class Doors(Protocol):
    routes: list[web.RouteDef]

    def reloaded(self) -> None: ...

    async def sign_reply(self, request: web.Request, response: web.StreamResponse) -> None:
        """Called for each request that has a `Signature` header, also if it was refused."""


class Server:
    def __init__(self, config: Config, shares: Shares, doors: Doors, listeners: Sequence[socket.socket]) -> None:
        self._config = config
        self.detached: dict[socket.socket | None, list[int]] = {}  # by listener: what `wind_down` has kept open
        self._listeners = listeners
        self._doors = doors
        self._connections = Connections(config, shares)
        self._accepting: dict[socket.socket, asyncio.Server] = {}
        app = web.Application(middlewares=[exchange.middleware(config, self._connections, doors.sign_reply)])
        app.add_routes(doors.routes)
        self._runner = web.AppRunner(
            app,
            shutdown_timeout=2,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=_NEVER_SECS,
            read_bufsize=FREE_BYTES // 2,
        )

    async def start(self) -> None:
        await self._runner.setup()
        for listener in self._listeners:
            await self._accept_on(listener)

    async def reloaded(self) -> None:
        self._doors.reloaded()
        self._connections.end_revoked()
        for listener in self._listeners:
            if self._uses_tls(listener):
                await self._accept_on(listener)

    def stop_accepting(self) -> None:
        """Under socket activation, new connections now wait for the next gateway."""
        while self._accepting:
            self._accepting.popitem()[1].close()

    async def adopt(self, listener: socket.socket, descriptors: Sequence[int]) -> None:
        """Serve connections that the gateway before this one had accepted."""
        for descriptor in descriptors:
            connection = socket.socket(fileno=descriptor)
            if self._uses_tls(listener):  # it has been turned on since
                connection.close()
                continue
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(lambda: self._serve(listener), connection)

    @contextmanager
    def no_keep_alive(self) -> Iterator[None]:
        """Busy clients let go of their connections, so that none is closed just as they use it."""
        self._connections.keep_alive = False
        try:
            yield
        finally:
            self._connections.keep_alive = True

    async def wind_down(self, *, detach: bool) -> None:
        """Let new connections queue, and serve the open ones until only those are left that wait for tasks or events.

        With `detach`, idle connections are kept open for the next gateway.
        """
        self.stop_accepting()
        self._connections.keep_alive = False
        began, has_tls = time.monotonic(), any(map(self._uses_tls, self._listeners))
        while True:
            await asyncio.sleep(_POLL_SECS)
            secs, connections = time.monotonic() - began, self._connections.by_transport.values()
            for idle in [one for one in connections if one.is_between_requests]:
                has_room = sum(map(len, self.detached.values())) < _MOST_DETACHED
                if detach and has_room and (descriptor := idle.detach()) is not None:
                    self.detached.setdefault(idle.listener, []).append(descriptor)
                elif secs >= _SETTLE_SECS:
                    idle.cut()
            if secs < _SETTLE_SECS:  # time for a task just sent to start, and for a handshake, which cannot be seen
                if not has_tls and all(one.waiting and one.watching for one in connections):
                    return
            elif secs >= self._config.limits.drain_secs or all(one.waiting for one in connections):
                return

    async def close(self) -> None:
        self.stop_accepting()
        await self._runner.cleanup()

    async def _accept_on(self, listener: socket.socket) -> None:
        """On a copy of the socket, so that it never stops listening while its certificates are replaced."""
        settings, before, tls = self._config.gateway, self._accepting.get(listener), None
        if settings.tls_cert and self._uses_tls(listener):
            tls = server_context(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
        self._accepting[listener] = await asyncio.get_running_loop().create_server(
            lambda: self._serve(listener),
            sock=listener.dup(),
            backlog=_BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=_TLS_HANDSHAKE_SECS if tls else None,
        )
        if before:
            before.close()

    def _serve(self, listener: socket.socket) -> Connection:
        assert self._runner.server
        return Connection(self._runner.server(), self._connections, listener)

    def _uses_tls(self, listener: socket.socket) -> bool:
        return bool(self._config.gateway.tls_cert) and listener.family != socket.AF_UNIX


def _bind_path(path: Path, mode: int) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:  # left by a gateway that has gone
            if path.is_socket():
                path.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        path.chmod(mode)  # before it listens, so nobody gets in under a looser one
        listener.listen(_BACKLOG)
        return listener.dup()
