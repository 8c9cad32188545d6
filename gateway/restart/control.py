"""The socket in the state folder on which `ldp-gateway restart` asks, and is answered.

Only the gateway's user and root can open it. The two ends may be different releases, so its messages may only grow.
"""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

import msgspec

from gateway.processes import addresses

_NAME = "control.sock"
_REQUEST = b"restart\n"
_REQUEST_SECS = 5


class Answer(msgspec.Struct):
    version: str | None = None  # of the new gateway, which is ready
    problem: str | None = None


def ask(state_dir: Path) -> Answer | None:
    """None if the gateway ended without an answer. Raises OSError if none listens."""
    with socket.socket(socket.AF_UNIX) as connection:
        with addresses.short_name(state_dir / _NAME) as name:
            connection.connect(name)
        with suppress(ConnectionError, msgspec.DecodeError), connection.makefile("rb") as lines:
            connection.sendall(_REQUEST)
            return msgspec.json.decode(lines.readline(), type=Answer)
    return None


def listen(state_dir: Path) -> socket.socket:
    """Only the folder's holder listens, so a socket that is there is one that a killed gateway has left."""
    remove(state_dir)
    return addresses.listen(state_dir / _NAME)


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
