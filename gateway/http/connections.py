"""Clients' connections. Neither idle and slow ones nor one caller's can use them all up."""

import asyncio
import resource
from collections import Counter
from typing import cast

from aiohttp import web

from gateway.config.schema import Caller, Config
from gateway.model.codes import Code, Refusal


class Connections:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.idle: dict[Connection, None] = {}  # serving no known caller, longest first
        self.busy: set[Connection] = set()
        self.requests = Counter[str]()
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._affordable = files // 2 if files > 0 else 2**31  # each may need another, to a delegate

    @property
    def most(self) -> int:
        return min(self.config.limits.connections, self._affordable)

    def end_revoked(self) -> None:
        """What a caller is watching ends with its access. What it has handed over is still answered."""
        for connection in list(self.busy):
            if (caller := connection.caller) and connection.watching:
                current = self.config.caller(caller.name)
                if current is None or current.access != caller.access:
                    connection.cut()


class Connection(web.RequestHandler):
    def __init__(self, server: web.Server, connections: Connections) -> None:
        self._limits = connections.config.limits
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=self._limits.client_secs,  # which also bounds the wait for a request's headers
        )
        self.caller: Caller | None = None
        self.watching = False
        self._all = connections
        self._stall_check: asyncio.TimerHandle | None = None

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
        if self.caller:
            self._all.requests[self.caller.name] -= 1
            self._all.busy.discard(self)
            self.caller = None
            if self.transport:
                self._all.idle[self] = None

    def cut(self) -> None:
        self._all.idle.pop(self, None)
        self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._socket, everyone = cast(asyncio.Transport, transport), self._all
        everyone.idle[self] = None
        if len(everyone.idle) + len(everyone.busy) > everyone.most:
            next(iter(everyone.idle)).cut()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._all.idle.pop(self, None)
        self._stop_checking()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._cut_if_stalled(None)

    def resume_writing(self) -> None:
        self._stop_checking()
        super().resume_writing()

    def _cut_if_stalled(self, unsent_before: int | None) -> None:
        if (unsent := self._socket.get_write_buffer_size()) == unsent_before:
            return self.cut()
        self._stall_check = self._loop.call_later(self._limits.client_secs, self._cut_if_stalled, unsent)
        return None

    def _stop_checking(self) -> None:
        if self._stall_check:
            self._stall_check.cancel()


def connection_of(request: web.BaseRequest) -> Connection:
    return cast(Connection, request.protocol)
