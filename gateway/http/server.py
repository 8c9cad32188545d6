"""Listening."""

import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from gateway.config.address import Address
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


def address_of(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(f"unix:{name}" if isinstance(name, str) else f"{name[0]}:{name[1]}")


async def serve(gateway: Gateway, listeners: Iterable[socket.socket]) -> web.AppRunner:
    auth, app = Auth(gateway.config), web.Application(middlewares=[problems])
    app.add_routes([*LdpDoor(gateway, auth).routes(), *api.routes(gateway, auth)])
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    for listener in listeners:
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
    return runner


def _remove_if_stale(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            if path.is_socket():
                path.unlink()
