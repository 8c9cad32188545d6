"""A sandbox's only way out: an HTTP proxy, and a few sockets that are passed straight on. It runs in the supervisor."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

from gateway.model import hosts
from gateway.model.hosts import Scope, Target
from gateway.processes.sandbox.asking import RETRY_SECS, Line, has_left
from gateway.processes.sandbox.upstream import Refused, Upstream, read_head

_CONNECTIONS = 256  # more wait their turn
_CONNECT_SECS = 30
_CHUNK_BYTES = 2**16
_REQUEST = re.compile(
    rb"(?:CONNECT (?P<tunnel>\S+)|(?P<method>[A-Z-]+) http://(?P<host>[^/?\s]+)(?P<path>\S*)) HTTP/1\.[01]"
)
_FOR_US = re.compile(rb"(?i)(proxy-[\w-]+|connection|keep-alive|host):")
_IN_WORDS = {Scope.PRIVATE: "a private", Scope.LOOPBACK: "a loopback", Scope.LINK_LOCAL: "a link-local"}


class Proxy:
    def __init__(self, entries: Sequence[str], unneeded: Sequence[str], line: Line) -> None:
        self._entries, self._unneeded = ([*filter(None, map(hosts.parse, texts))] for texts in (entries, unneeded))
        self._line = line
        self._room = threading.Semaphore(_CONNECTIONS)

    def serve(self, places: Sequence[str], servers: Sequence[socket.socket]) -> None:
        """The last server is the proxy's own. Each of the others stands for that place on the host."""
        handlers = [*(partial(self._forward, place) for place in places), self._proxy]
        for server, handle in zip(servers, handlers, strict=True):
            _start(self._accept, server, handle)

    def _accept(self, server: socket.socket, handle: Callable[[socket.socket], None]) -> None:
        def run(client: socket.socket) -> None:
            with client, suppress(OSError, Refused):
                handle(client)
            self._room.release()

        while self._room.acquire():
            try:
                _start(run, server.accept()[0])
            except (OSError, RuntimeError):  # out of descriptors or threads
                self._room.release()
                time.sleep(RETRY_SECS)

    def _forward(self, place: str, client: socket.socket) -> None:
        target = hosts.parse(place)
        with self._connect(target, None) if target else _reach_gateway(place, client) as server:
            _relay(client, server)

    def _proxy(self, client: socket.socket) -> None:
        try:
            first, *headers = read_head(client)
            request = _REQUEST.fullmatch(first)
            named = request and (request["tunnel"] or request["host"])
            if not (request and named and (target := hosts.parse(named.decode("latin-1"), 80))) or "*" in target.host:
                raise Refused(400, "it takes CONNECT, and requests for http:// URLs with an ASCII host")
            self._admit(target, client)
            upstream, most_bytes = Upstream.for_target(target, is_tunnel=bool(request["tunnel"])), None
            if upstream and not request["tunnel"]:  # which would take a second request to be for any host
                most_bytes = _length_of(headers)
            server = self._connect(target, upstream)
        except Refused as refusal:
            return client.sendall(refusal.response())
        with server:
            if request["tunnel"]:
                client.sendall(upstream.tunnel(server, target) if upstream else b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                path = (b"http://" + named) * bool(upstream) + b"/" + request["path"].removeprefix(b"/")
                kept = [one for one in headers if not _FOR_US.match(one)] + (upstream.headers if upstream else [])
                head = [b"%s %s HTTP/1.1" % (request["method"], path), b"Host: " + named, *kept, b"Connection: close"]
                server.sendall(b"\r\n".join([*head, b"", b""]))
            return _relay(client, server, most_bytes)

    def _admit(self, target: Target, client: socket.socket) -> None:
        """Before its name is resolved, as a look-up alone can carry data out."""
        if target.address and self._judge(target, [target.address]) and hosts.scope_of(target.address) != Scope.PUBLIC:
            return
        if any(entry.covers(target) for entry in self._entries):
            return
        if any(entry.covers(target) for entry in self._unneeded) or not self._line.ask(target, client):
            raise Refused(403, f"{target} is not in `sandbox.network`, and was not allowed")

    def _judge(self, target: Target, addresses: Sequence[hosts.Address]) -> list[hosts.Address]:
        if admitted := [one for one in addresses if hosts.admits(self._entries, target, one)]:
            return admitted
        entry = Target(str(addresses[0]), target.port)
        why = f'{entry.host} is {_IN_WORDS[hosts.scope_of(addresses[0])]} address; add "{entry}" to `sandbox.network`'
        self._line.tell_refused(target, why)
        raise Refused(403, why)

    def _connect(self, target: Target, upstream: Upstream | None) -> socket.socket:
        """To the very address that was judged, unless another proxy is to resolve the name again."""
        try:
            found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            if not upstream:
                raise Refused(502, f"{target.host} cannot be resolved: {error}") from None
            found = []
        admitted = self._judge(target, [ip_address(one[4][0]) for one in found]) if found else []
        problem = None
        for address in [upstream.address] if upstream else [(str(one), target.port or 0) for one in admitted]:
            try:
                (server := socket.create_connection(address, _CONNECT_SECS)).settimeout(None)
                return server
            except OSError as error:
                problem = error
        raise Refused(502, f"{'the next proxy' if upstream else target} cannot be reached: {problem}")


def _length_of(headers: list[bytes]) -> int:
    said = [one.lower() for one in headers if re.match(rb"(?i)\s|content-length|transfer-encoding", one)]
    if not (found := re.fullmatch(rb"(?:content-length: *(\d{1,15}))?", b"\n".join(said))):
        raise Refused(411, "behind another proxy, a request for an http:// URL needs one Content-Length")
    return int(found[1] or 0)


def _reach_gateway(path: str, client: socket.socket) -> socket.socket:
    """It waits out a restart. Meanwhile another user could put a socket in the gateway's place."""
    while not has_left(client):
        server = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            if os.lstat(path).st_uid == os.geteuid():
                server.connect(path)
                return server
        server.close()
        time.sleep(RETRY_SECS)
    raise ConnectionAbortedError


def _relay(client: socket.socket, server: socket.socket, most_bytes: int | None = None) -> None:
    """Until the server has finished."""

    def send_up() -> None:
        left = most_bytes
        with suppress(OSError):
            while data := client.recv(_CHUNK_BYTES):
                server.sendall(data[:left])
                left = left and max(0, left - len(data))
        with suppress(OSError):
            server.shutdown(socket.SHUT_WR)

    for end in (client, server):
        if end.family != socket.AF_UNIX:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sending = _start(send_up)
    with suppress(OSError):
        while data := server.recv(_CHUNK_BYTES):
            client.sendall(data)
    for end in (client, server):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    sending.join()


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    (thread := threading.Thread(target=work, args=arguments, daemon=True)).start()
    return thread
