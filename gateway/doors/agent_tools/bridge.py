"""The MCP server that an agent starts: it joins its stdio to the gateway's socket. It runs as a bare script.

It outlives a gateway's restart: it connects again, and repeats the requests that have no answer yet. The gateway
knows a repeat by this process's nonce and the request's id. Bridges outlive upgrades, so the greeting cannot change.
"""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress

_RETRY_SECS = 0.1
_PARTING_SECS = 1  # for the last answers, once the agent has closed our stdin
_REFUSALS = 10  # connections in a row that are closed at once, as for a grant that is not known


class Bridge:
    def __init__(self, path: str, grant: str) -> None:
        self._path = path
        self._greeting = f"{grant} {os.urandom(16).hex()}\n".encode()
        self._unanswered: dict[str, bytes] = {}
        self._gateway: socket.socket | None = None
        self._lock = threading.Lock()

    def forward_requests(self) -> None:
        for line in sys.stdin.buffer:
            with self._lock, suppress(OSError):
                if (id := _id_of(line)) is not None:
                    self._unanswered[id] = line
                if self._gateway:
                    self._gateway.sendall(line)
        deadline = time.monotonic() + _PARTING_SECS
        while self._unanswered and time.monotonic() < deadline:
            time.sleep(0.01)
        os._exit(0)

    def forward_answers(self) -> None:
        refusals = 0
        while refusals < _REFUSALS:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as gateway:
                self._connect(gateway)
                began = time.monotonic()
                with gateway.makefile("rb") as lines, suppress(OSError):
                    for line in lines:
                        if line.endswith(b"\n"):
                            sys.stdout.buffer.write(line)
                            sys.stdout.buffer.flush()
                            self._unanswered.pop(_id_of(line) or "", None)
                refusals = refusals + 1 if time.monotonic() - began < _RETRY_SECS else 0
            time.sleep(_RETRY_SECS)
        os._exit(1)

    def _connect(self, gateway: socket.socket) -> None:
        # While the gateway is away, another user could put a socket in its place, and be handed the grant.
        if os.lstat(self._path).st_uid != os.geteuid():
            raise PermissionError
        gateway.connect(self._path)
        with self._lock:
            gateway.sendall(b"".join([self._greeting, *self._unanswered.values()]))
            self._gateway = gateway


def _id_of(line: bytes) -> str | None:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return json.dumps(json.loads(line)["id"])
    return None


def main() -> None:
    bridge = Bridge(sys.argv[1], os.environ["LDP_GATEWAY_GRANT"])
    threading.Thread(target=bridge.forward_requests, daemon=True).start()
    bridge.forward_answers()


if __name__ == "__main__":
    main()
