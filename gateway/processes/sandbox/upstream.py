"""The proxy that a confined program would have used by itself, and the little HTTP that proxies speak."""

import os
import re
import socket
from base64 import b64encode
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from gateway.model import hosts
from gateway.model.hosts import Scope, Target

_HEAD_BYTES, _HEAD_SECS = 2**16, 60


class Refused(Exception):
    def __init__(self, status: int, why: str) -> None:
        self._status, self._why = HTTPStatus(status), why

    def response(self) -> bytes:
        body = f"ldp-gateway's sandbox: {self._why}\n".encode()
        head = f"HTTP/1.1 {self._status.value} {self._status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        return f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body


class Upstream(NamedTuple):
    address: tuple[str, int]
    headers: list[bytes]

    @classmethod
    def for_target(cls, target: Target, *, is_tunnel: bool) -> "Upstream | None":
        url = _variable("https_proxy" if is_tunnel else "http_proxy") or _variable("all_proxy")
        if not url or _is_direct(target):
            return None
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme == "http" and parts.hostname:
                login = b64encode(f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode())
                return cls(
                    (parts.hostname, parts.port or 80), [b"Proxy-Authorization: Basic " + login] * bool(parts.username)
                )
        except ValueError:
            pass
        raise Refused(502, "the proxy in its environment is not an http:// URL")

    def tunnel(self, server: socket.socket, target: Target) -> bytes:
        """Returns the proxy's answer, which is the client's too."""
        head = [f"CONNECT {target} HTTP/1.1\r\nHost: {target}".encode(), *self.headers]
        server.sendall(b"\r\n".join([*head, b"", b""]))
        answer = read_head(server)
        if not re.match(rb"HTTP/\S+ 2", answer[0]):
            server.shutdown(socket.SHUT_WR)  # or the client could ask it for another host
        return b"\r\n".join([*answer, b"", b""])


def read_head(connection: socket.socket) -> list[bytes]:
    """Its lines. What follows stays unread."""
    connection.settimeout(_HEAD_SECS)
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if len(head) > _HEAD_BYTES or not (coming := connection.recv(_HEAD_BYTES, socket.MSG_PEEK)):
            raise Refused(400, "the head of the request is too long, or was cut short")
        end = (head + coming).find(b"\r\n\r\n")
        head += connection.recv(len(coming) if end < 0 else end + 4 - len(head))
    connection.settimeout(None)
    lines = head[:-4].split(b"\r\n")
    if any(b"\n" in line or b"\r" in line for line in lines):
        raise Refused(400, "each line must end in CRLF")
    return lines


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _is_direct(target: Target) -> bool:
    if target.address and hosts.scope_of(target.address) is Scope.LOOPBACK:
        return True
    named = [one.strip().lstrip(".") for one in _variable("no_proxy").split(",") if one.strip(" .")]
    return any((entry := hosts.parse(text)) and entry.covers(target) for one in named for text in (one, f"*.{one}"))
