"""The socket in the state folder on which `ldp-gateway restart` asks, and is answered.

Only the gateway's user and root can open it. The two ends may be different releases, so its messages may only grow.
"""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gateway.config.address import Address
from gateway.http.server import bind

_NAME = "control.sock"
_REQUEST = b"restart\n"
_REQUEST_SECS = 5
_LONGEST_PATH_BYTES = 100  # of a Unix socket


class Answer(msgspec.Struct):
    version: str | None = None  # of the new gateway, which is ready
    problem: str | None = None


def ask(state_dir: Path) -> Answer | None:
    """None if the gateway ended without an answer. Raises OSError if none listens."""
    with socket.socket(socket.AF_UNIX) as connection:
        with _path_in(state_dir) as path:
            connection.connect(str(path))
        with suppress(ConnectionError, msgspec.DecodeError), connection.makefile("rb") as lines:
            connection.sendall(_REQUEST)
            return msgspec.json.decode(lines.readline(), type=Answer)
    return None


def listen(state_dir: Path) -> socket.socket:
    with _path_in(state_dir) as path:
        return bind(Address(f"unix:{path}"), "0600")


def remove(state_dir: Path) -> None:
    with suppress(OSError):
        (state_dir / _NAME).unlink()


async def next_request(listener: socket.socket) -> socket.socket:
    """The connection of the next who asks. Others queue until this is called again."""
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    while True:
        connection, _ = await loop.sock_accept(listener)
        with suppress(OSError):
            async with asyncio.timeout(_REQUEST_SECS):
                if await loop.sock_recv(connection, len(_REQUEST)) == _REQUEST:
                    return connection
        connection.close()


def reply(connection: socket.socket, answer: Answer) -> None:
    with connection, suppress(OSError):  # the command may have been interrupted
        connection.sendall(msgspec.json.encode(answer) + b"\n")


@contextmanager
def _path_in(folder: Path) -> Iterator[Path]:
    """A folder whose path is too long for a socket is reached through a descriptor, which Linux allows."""
    if len(bytes(folder / _NAME)) <= _LONGEST_PATH_BYTES:
        yield folder / _NAME
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}", _NAME)
    finally:
        os.close(descriptor)
