"""Listening."""

import os
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from gateway.config.address import Address
from gateway.config.keys import server_context
from gateway.config.schema import GatewaySettings
from gateway.core.gateway import Gateway
from gateway.http import api
from gateway.http.auth import Auth
from gateway.http.exchange import problems
from gateway.http.ldp_door import LdpDoor
from gateway.model.codes import SetupError

_BACKLOG = 4096


def bind(address: Address) -> socket.socket:
    """Done before any task is taken up, so that a start which fails has run nothing."""
    try:
        if address.path:
            _remove_if_stale(address.path)
            return socket.create_server(str(address.path), family=socket.AF_UNIX, backlog=_BACKLOG)
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server((address.host, address.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise SetupError(f"cannot listen on {address}: {cause}; change that, or gateway.listen") from None


def tls_context(settings: GatewaySettings) -> ssl.SSLContext | None:
    try:
        return (
            server_context(settings.tls_cert, settings.tls_key, settings.tls_client_ca) if settings.tls_cert else None
        )
    except ValueError as error:
        raise SetupError(f"gateway.tls_cert: {error}") from None


def address_of(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(f"unix:{name}" if isinstance(name, str) else f"{name[0]}:{name[1]}")


async def serve(gateway: Gateway, listeners: Iterable[socket.socket], tls: ssl.SSLContext | None) -> web.AppRunner:
    auth, app = Auth(gateway.config), web.Application(middlewares=[problems])
    if keys := gateway.config.gateway.private_key:
        from gateway.http import signed_replies  # slow to import, and most gateways never need it

        app.middlewares.insert(0, signed_replies.middleware(keys))
    app.add_routes([*LdpDoor(gateway, auth).routes(), *api.routes(gateway, auth)])
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    for listener in listeners:
        await web.SockSite(
            runner, listener, backlog=_BACKLOG, ssl_context=None if listener.family == socket.AF_UNIX else tls
        ).start()
    return runner


def _remove_if_stale(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            if path.is_socket():
                path.unlink()
