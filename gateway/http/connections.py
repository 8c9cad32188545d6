"""Clients' connections. Neither idle and slow ones nor one caller's can use them all up."""

import asyncio
import os
import resource
import time
from collections import Counter
from socket import socket as Socket
from typing import cast

from aiohttp import web

from gateway.config.schema import Caller, Config
from gateway.model.codes import Code, Refusal


class Connections:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.by_transport: dict[asyncio.BaseTransport | None, Connection] = {}
        self.idle: dict[Connection, None] = {}  # those with no request of a known caller, longest idle first
        self.busy: set[Connection] = set()
        self.requests = Counter[str]()
        self.keep_alive = True  # if not, each reply is its connection's last
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._affordable = files // 2 if files > 0 else 2**31  # each may need a second socket, to a delegate

    @property
    def most(self) -> int:
        return min(self.config.limits.connections, self._affordable)

    def begin(self, request: web.BaseRequest) -> "Connection":
        """Call this first for each request, and the connection's `rest` last."""
        # A request is still served if its client has already gone.
        connection = self.by_transport.get(request.transport) or Connection(asyncio.Protocol(), self)
        request[_CONNECTION] = connection
        connection.work()
        return connection

    def end_revoked(self) -> None:
        """What a caller is watching ends with its access. What it has handed over is still answered."""
        for connection in list(self.busy):
            if (caller := connection.caller) and connection.watching:
                current = self.config.caller(caller.name)
                if current is None or current.access != caller.access:
                    connection.cut()


class Connection(asyncio.Protocol):
    """It stands between a socket and aiohttp's `handler` for it, and passes everything on."""

    def __init__(self, handler: asyncio.Protocol, connections: Connections, listener: Socket | None = None) -> None:
        self.listener = listener
        self.caller: Caller | None = None
        self.watching = False
        self.waiting = False  # its request has been carried out, and only waits for a task or for events
        self.is_ending = False  # with the reply that it has been given
        self._has_heard = False  # any of a request that it has yet to answer
        self._handler = handler
        self._all = connections
        self._limits = connections.config.limits
        self._socket: asyncio.Transport | None = None
        self._waiting_since: float | None = time.monotonic()  # for the whole of a request's headers
        self._idle_check: asyncio.TimerHandle | None = None
        self._stall_check: asyncio.TimerHandle | None = None

    @property
    def is_between_requests(self) -> bool:
        if self._has_heard or self.is_ending or self._waiting_since is None:
            return False
        return bool(self._socket and not (self._socket.is_closing() or self._socket.get_write_buffer_size()))

    def detach(self) -> int | None:
        """Stop serving it, and give a descriptor that keeps it open. TLS has state that cannot go with one."""
        if not self._socket or self._socket.get_extra_info("sslcontext"):
            return None
        descriptor = os.dup(self._socket.get_extra_info("socket").fileno())
        self.cut()
        return descriptor

    def work(self) -> None:
        self._waiting_since = None

    def serve(self, caller: Caller, *, watching: bool) -> None:
        """Count a request against its caller, until `rest`."""
        everyone = self._all
        if everyone.requests[caller.name] >= (most := min(self._limits.requests_per_caller, everyone.most // 2)):
            limits = "limits.requests_per_caller, or half of limits.connections"
            raise Refusal(Code.RATE_LIMITED, f"this caller has {most} requests open ({limits})")
        everyone.requests[caller.name] += 1
        self.caller, self.watching = caller, watching
        everyone.idle.pop(self, None)
        everyone.busy.add(self)

    def rest(self) -> None:
        self.waiting, self._has_heard, self.is_ending = False, False, not self._all.keep_alive
        self._waiting_since = time.monotonic()
        if self.caller:
            self._all.requests[self.caller.name] -= 1
            self._all.busy.discard(self)
            self.caller = None
            if self._socket:
                self._all.idle[self] = None

    def cut(self) -> None:
        self._all.idle.pop(self, None)
        if self._socket:
            self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket, everyone = cast(asyncio.Transport, transport), self._all
        everyone.by_transport[transport] = self
        everyone.idle[self] = None
        self._handler.connection_made(transport)
        self._close_if_idle(self._socket)
        if len(everyone.idle) + len(everyone.busy) > everyone.most:
            next(iter(everyone.idle)).cut()

    def data_received(self, data: bytes) -> None:
        self._has_heard = True
        self._handler.data_received(data)

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.idle.pop(self, None)
        self._all.by_transport.pop(self._socket, None)
        self._socket = None
        for check in (self._idle_check, self._stall_check):
            if check:
                check.cancel()
        self._handler.connection_lost(exc)

    def pause_writing(self) -> None:
        self._handler.pause_writing()
        self._cut_if_stalled(None)

    def resume_writing(self) -> None:
        if self._stall_check:
            self._stall_check.cancel()
            self._stall_check = None
        if self._waiting_since:  # the time that it took to read a reply was not idle
            self._waiting_since = time.monotonic()
        self._handler.resume_writing()

    def _close_if_idle(self, socket: asyncio.Transport) -> None:
        """aiohttp's own timeout could not follow a reload."""
        secs = self._limits.client_secs
        if self._waiting_since and not self._stall_check:
            secs -= time.monotonic() - self._waiting_since
        if secs > 0:
            self._idle_check = asyncio.get_running_loop().call_later(secs, self._close_if_idle, socket)
        else:
            socket.close()

    def _cut_if_stalled(self, unsent_before: int | None) -> None:
        if not self._socket or (unsent := self._socket.get_write_buffer_size()) == unsent_before:
            self.cut()
        else:
            loop = asyncio.get_running_loop()
            self._stall_check = loop.call_later(self._limits.client_secs, self._cut_if_stalled, unsent)


_CONNECTION = web.RequestKey("connection", Connection)


def connection_of(request: web.BaseRequest) -> Connection:
    return request[_CONNECTION]
