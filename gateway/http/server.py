"""Listening."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from aiohttp import web

from gateway.config.address import Address
from gateway.config.keys import server_context
from gateway.config.schema import Config
from gateway.http import exchange
from gateway.http.connections import Connection, Connections
from gateway.model.codes import SetupError

_BACKLOG = 4096
_TLS_HANDSHAKE_SECS = 10
_NEVER_SECS = 10**9  # a `Connection` keeps its own time


def bind(address: Address, socket_mode: str) -> socket.socket:
    """Done before any task is taken up, so that a start which fails has run nothing."""
    try:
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
    def __init__(self, config: Config, doors: Doors, listeners: Sequence[socket.socket]) -> None:
        self._config = config
        self._listeners = listeners
        self._doors = doors
        self._connections = Connections(config)
        self._accepting: dict[socket.socket, asyncio.Server] = {}
        app = web.Application(middlewares=[exchange.middleware(config, self._connections, doors.sign_reply)])
        app.add_routes(doors.routes)
        self._runner = web.AppRunner(
            app, shutdown_timeout=2, access_log=None, auto_decompress=False, keepalive_timeout=_NEVER_SECS
        )

    async def start(self) -> None:
        await self._runner.setup()
        for listener in self._listeners:
            await self._accept_on(listener)

    async def reloaded(self) -> None:
        self._doors.reloaded()
        self._connections.end_revoked()
        for listener in self._listeners:
            if self._config.gateway.tls_cert and listener.family != socket.AF_UNIX:
                await self._accept_on(listener)

    def stop_accepting(self) -> None:
        """Under socket activation, new connections now wait for the next gateway."""
        while self._accepting:
            self._accepting.popitem()[1].close()

    async def close(self) -> None:
        self.stop_accepting()
        await self._runner.cleanup()

    async def _accept_on(self, listener: socket.socket) -> None:
        """On a copy of the socket, so that it never stops listening while its certificates are replaced."""
        settings, requests, before = self._config.gateway, self._runner.server, self._accepting.get(listener)
        assert requests
        tls = None
        if settings.tls_cert and listener.family != socket.AF_UNIX:
            tls = server_context(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
        self._accepting[listener] = await asyncio.get_running_loop().create_server(
            lambda: Connection(requests(), self._connections),
            sock=listener.dup(),
            backlog=_BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=_TLS_HANDSHAKE_SECS if tls else None,
        )
        if before:
            before.close()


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
