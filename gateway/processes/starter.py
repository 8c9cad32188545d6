"""Starting keepers for a gateway, from a unit that stays up while the gateway's own restarts.

Each connection becomes a new keeper's first client. The starter reads none of it, so it knows no version of the
protocol and can outlive any number of upgrades.
"""

import os
import socket
import threading
from pathlib import Path
from typing import NoReturn

import structlog

from gateway.processes.addresses import short_name
from gateway.processes.spawn import spawn_keeper

log = structlog.get_logger()


def listen(path: Path) -> socket.socket:
    server = socket.socket(socket.AF_UNIX)
    try:
        with short_name(path) as name:
            server.bind(name)
        server.listen()
        os.chmod(path, 0o600)
    except OSError:
        server.close()
        raise
    return server


def serve(server: socket.socket) -> NoReturn:
    while True:
        threading.Thread(target=_start, args=[server.accept()[0]], daemon=True).start()


def _start(client: socket.socket) -> None:
    try:
        spawn_keeper(client)
    except OSError as error:
        log.error("keeper_not_started", problem=str(error))
