"""Clients' connections. Neither idle and slow ones nor one caller's can use them all up."""

import asyncio
import os
import resource
from collections import Counter
from enum import IntEnum
from socket import socket as Socket
from typing import Any, NamedTuple, cast

from aiohttp import web

from gateway.config.schema import Caller, Config
from gateway.fairness.memory import FREE_BYTES, STRANGER, Room, Stage
from gateway.fairness.shares import Shares, Work, current
from gateway.model.codes import Code, Refusal

_SPARE_REQUESTS = 100
_LEAST_UNPLACED_BYTES = 16 * 2**20
_HEADER_BYTES = 128 * 1024  # of one request
_BUFFER = memoryview(bytearray(256 * 1024))  # each read is copied out of it at once
_SMALL_BUFFER = _BUFFER[:FREE_BYTES]


class Urgency(IntEnum):
    """At its limit, a caller is still allowed a few more requests of each higher kind."""

    LASTING = 0  # a stream, or a wait
    BRIEF = 1
    CONTROL = 2  # an answer or a cancel


class Claim(NamedTuple):
    """Whom a request seems to be from, before its body is read."""

    caller: str = STRANGER
    is_proven: bool = False


class Connections:
    def __init__(self, config: Config, shares: Shares) -> None:
        self.config = config
        self.shares = shares
        self.strangers = Work(shares.of(STRANGER))
        self.by_transport: dict[asyncio.BaseTransport | None, Connection] = {}
        self.idle: dict[Connection, None] = {}  # those with no request of a known caller, longest idle first
        self.busy: set[Connection] = set()
        self.requests = Counter[str]()
        self._unplaced: dict[Connection, int] = {}  # what each has sent of a request that is in no share, oldest first
        self._unplaced_bytes = 0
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
        connection.work(only_reads=request.method in ("GET", "HEAD"))
        current.set(self.strangers)
        return connection

    def count_unplaced(self, connection: "Connection", size: int) -> None:
        """Each is small, but they may be many. Past their bound, the oldest are cut off."""
        self._unplaced[connection] = self._unplaced.get(connection, 0) + size
        self._unplaced_bytes += size
        while self._unplaced_bytes > max(self.config.limits.bytes_in_flight // 2, _LEAST_UNPLACED_BYTES):
            self.place(oldest := next(iter(self._unplaced)))
            oldest.cut()

    def place(self, connection: "Connection") -> None:
        self._unplaced_bytes -= self._unplaced.pop(connection, 0)

    def end_revoked(self) -> None:
        """What a caller is watching ends with its access. What it has handed over is still answered."""
        for connection in list(self.busy):
            if (caller := connection.caller) and connection.watching:
                configured = self.config.caller(caller.name)
                if configured is None or configured.access != caller.access:
                    connection.cut()


class Connection(asyncio.BufferedProtocol):
    """It stands between a socket and aiohttp's `handler` for it, and passes everything on."""

    def __init__(self, handler: asyncio.Protocol, connections: Connections, listener: Socket | None = None) -> None:
        self.listener = listener
        self.caller: Caller | None = None
        self.watching = False
        self.waiting = False  # its request has been carried out, and only waits for a task or for events
        self.is_ending = False  # with the reply that it has been given
        self.body_room: Room | None = None  # until the body is stored. Without it, reads are small
        self.response_room: Room | None = None
        self._heard_bytes = 0  # of a request that it has yet to answer
        self._only_reads = False
        self._skips_body = False  # the rest of a refused one, so that its client gets to read the refusal
        self._request: asyncio.Task[Any] | None = None
        self._clock = asyncio.get_running_loop().time
        self._handler = handler
        self._all = connections
        self._limits = connections.config.limits
        self._socket: asyncio.Transport | None = None
        self._waiting_since: float | None = self._clock()  # for the whole of a request's headers
        self._idle_check: asyncio.TimerHandle | None = None
        self._stall_check: asyncio.TimerHandle | None = None

    @property
    def is_between_requests(self) -> bool:
        if self._heard_bytes or self.is_ending or self._waiting_since is None:
            return False
        return bool(self._socket and not (self._socket.is_closing() or self._socket.get_write_buffer_size()))

    def detach(self) -> int | None:
        """Stop serving it, and give a descriptor that keeps it open. TLS has state that cannot go with one."""
        if not self._socket or self._socket.get_extra_info("sslcontext"):
            return None
        descriptor = os.dup(self._socket.get_extra_info("socket").fileno())
        self.cut()
        return descriptor

    def work(self, *, only_reads: bool) -> None:
        self._waiting_since, self._only_reads, self._request = None, only_reads, asyncio.current_task()

    async def serve(self, caller: Caller, urgency: Urgency, *, watching: bool) -> None:
        """From here until `rest`, the request is that caller's work."""
        everyone = self._all
        self._check_count(everyone.requests[caller.name], urgency)
        everyone.requests[caller.name] += 1
        self.caller, self.watching = caller, watching
        everyone.idle.pop(self, None)
        everyone.busy.add(self)
        everyone.place(self)
        share = everyone.shares.of(caller.name)
        # A refusal says that nothing was done, so only a read may get one for want of room.
        self.response_room = share.room(Stage.RESPONSE, self._limits.client_secs if self._only_reads else None)
        current.set(Work(share, self.response_room))
        self._drop_if_unwanted()
        await share.pace.enter(self)

    def turns_out(self, urgency: Urgency, *, watching: bool) -> None:
        """For a request that was served as the most urgent, until its body showed what it is."""
        assert self.caller
        self._check_count(self._all.requests[self.caller.name] - 1, urgency)
        self.watching = watching

    def _check_count(self, others: int, urgency: Urgency) -> None:
        most = min(self._limits.requests_per_caller, self._all.most // 2)
        if others >= most + urgency * max(1, min(_SPARE_REQUESTS, self._all.most // 16)):
            limits = "limits.requests_per_caller, or half of limits.connections"
            raise Refusal(Code.RATE_LIMITED, f"this caller has {most} requests open ({limits})")

    def room_for_body(self, claim: Claim) -> Room:
        name, is_proven = (self.caller.name, True) if self.caller else claim
        return self._all.shares.of(name).room(Stage.BODY if is_proven else Stage.UNIDENTIFIED, self._limits.client_secs)

    def forget_body(self) -> None:
        if self.body_room:
            self.body_room.release()
            self.body_room = None

    def only_waits(self) -> None:
        """Its request has been carried out, and may be dropped if the client goes."""
        self.waiting = True
        self.forget_body()
        current.get().share.pace.leave(self)
        self._drop_if_unwanted()

    def rest(self, *, is_body_read: bool) -> None:
        self.waiting, self._heard_bytes, self._skips_body = False, 0, not is_body_read
        self._waiting_since, self._request = self._clock(), None
        self._all.place(self)
        self.forget_body()
        current.get().share.pace.leave(self)
        current.get().end()
        self.response_room = None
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

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER if self.body_room else _SMALL_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._heard_bytes += nbytes
        if self._heard_bytes > _HEADER_BYTES and self._waiting_since and not self._skips_body:
            return self.cut()
        if not (self.caller or self.body_room or (self._skips_body and self._waiting_since)):
            self._all.count_unplaced(self, nbytes)
        return self._handler.data_received(bytes(_BUFFER[:nbytes]))

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.idle.pop(self, None)
        self._all.by_transport.pop(self._socket, None)
        self._all.place(self)
        self._socket = None
        for check in (self._idle_check, self._stall_check):
            if check:
                check.cancel()
        self._handler.connection_lost(exc)
        self._drop_if_unwanted()

    def pause_writing(self) -> None:
        self._handler.pause_writing()
        self._cut_if_stalled(None)

    def resume_writing(self) -> None:
        if self._stall_check:
            self._stall_check.cancel()
            self._stall_check = None
        if self._waiting_since:  # the time that it took to read a reply was not idle
            self._waiting_since = self._clock()
        self._handler.resume_writing()

    def _drop_if_unwanted(self) -> None:
        """Work that changes something is always finished."""
        if self._request and not self._socket and (self._only_reads or self.waiting):
            self._request.cancel()

    def _close_if_idle(self, socket: asyncio.Transport) -> None:
        """aiohttp's own timeout could not follow a reload."""
        secs = self._limits.client_secs
        if self._waiting_since and not self._stall_check:
            secs -= self._clock() - self._waiting_since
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
