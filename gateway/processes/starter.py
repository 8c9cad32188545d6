"""Starting keepers for a gateway, from a unit that stays up while the gateway's own restarts.

Each connection becomes a new keeper's first client. The starter reads none of it, so it knows no version of the
protocol and can outlive any number of upgrades.
"""

import socket
import threading
from typing import NoReturn

import structlog

from gateway.processes.spawn import spawn_keeper

log = structlog.get_logger()


def serve(server: socket.socket) -> NoReturn:
    while True:
        threading.Thread(target=_start, args=[server.accept()[0]], daemon=True).start()


def _start(client: socket.socket) -> None:
    try:
        spawn_keeper(client)
    except OSError as error:
        log.error("keeper_not_started", problem=str(error))
