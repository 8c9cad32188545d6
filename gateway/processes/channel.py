"""The protocol between a keeper and its client: frames on a Unix socket.

Keepers outlive upgrades, so every version must keep the frame's header, HELLO and STOP as they are. Any other change
needs a new VERSION.
"""

import json
import socket
import struct
import sys
from enum import IntEnum
from typing import Any

VERSION = 1
BATCH_BYTES = 64 * 1024

_HEADER = struct.Struct("!BQ")  # the kind, and the length of what follows
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2


class Kind(IntEnum):
    HELLO = 1  # the keeper's first frame: its version
    STOP = 2  # end the agent and all descendants; the connection closes when that is done

    # From the client.
    START = 10
    ATTACH = 11
    REPLAY = 12
    HOLD = 13
    COMMITTED = 14
    RELEASE = 15
    DELIVERED = 16  # outside a hold: the lines up to this number are not needed again
    WRITE = 17  # a key as JSON, a newline, and the bytes

    # From the keeper.
    STATE = 30  # answers START and ATTACH
    FAILED = 31  # answers START
    OUTPUT = 32  # the next bytes of stdout
    TAKEN = 33  # how many more bytes have gone into stdin
    CLEARED = 34  # no descendant is left
    END = 35
    EVICTED = 36


class Channel:
    """Never blocks, and hands over only whole frames."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.unsent = bytearray()
        self.at_eof = False
        self._unread = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, kind: Kind, value: Any = None) -> None:
        self.send_bytes(kind, json.dumps(value).encode())

    def send_bytes(self, kind: Kind, *parts: bytes | bytearray) -> None:
        self.unsent += _HEADER.pack(kind, sum(map(len, parts)))
        for part in parts:
            self.unsent += part
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the peer has gone, but what it sent before must still be read
            self.unsent.clear()

    def receive(self) -> bool:
        """Read once, and say whether anything came."""
        try:
            data = self.socket.recv(BATCH_BYTES + _HEADER.size)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        self._unread += data
        self.at_eof = not data
        return bool(data)

    def next_frame(self) -> tuple[int, bytes] | None:
        if len(self._unread) < _HEADER.size:
            return None
        kind, length = _HEADER.unpack_from(self._unread)
        if len(self._unread) < (end := _HEADER.size + length):
            return None
        payload = bytes(memoryview(self._unread)[_HEADER.size : end])
        del self._unread[:end]
        return kind, payload


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The pid and uid at the other end, as the kernel knows them."""
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    else:
        pid = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
        _, uid = struct.unpack_from("II", connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, 76))
    return pid, uid
