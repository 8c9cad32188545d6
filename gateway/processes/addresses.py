"""Unix sockets whose paths may be longer than a socket's name can be."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NAME_BYTES = 103


@contextmanager
def short_name(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _NAME_BYTES:
        yield str(path)
    elif sys.platform == "linux":
        folder = os.open(path.parent, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        with tempfile.TemporaryDirectory(dir="/tmp") as links:
            os.symlink(path.parent, f"{links}/to")
            yield f"{links}/to/{path.name}"


def connect(path: Path) -> socket.socket:
    """It never waits: the kernel queues the connection, or refuses it."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        with short_name(path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


def listen(path: Path) -> socket.socket:
    """For this user alone."""
    server = socket.socket(socket.AF_UNIX)
    try:
        with short_name(path) as name:
            server.bind(name)
        path.chmod(0o600)
        server.listen()
    except OSError:
        server.close()
        raise
    return server
