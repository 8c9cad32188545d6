"""A node's second connection to PostgreSQL. It carries notifications and leases, and tells if the server is there."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from gateway.background import Background, Signal
from gateway.store.engine.database import StoreUnavailable
from gateway.store.engine.group_commit import Work
from gateway.store.engine.postgres import connection
from gateway.store.engine.postgres.connection import PostgresSql, Wire
from gateway.store.engine.postgres.url import CONNECT_SECS

_CHANNEL, _SEPARATOR = "ldp_gateway", "\x1f"
_PAYLOAD_BYTES = 7500  # of NOTIFY's 8000
_PING_SECS, _RETRY_SECS = 1, 0.2
_GATHER_SECS = 0.01  # under load, one notification tells of several commits
_END_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = $1 AND datname = current_database() AND usename = current_user
        AND state = 'active' AND wait_event_type = 'Client' AND state_change < now() - make_interval(secs => $2)"""


class ControlConnection:
    def __init__(self, url: str, patience_secs: float, heard: Callable[[str], None], lost: Callable[[str], None]):
        self.away: str | None = None  # why, while it is
        self._url = url
        self._patience_secs = patience_secs
        self._heard = heard
        self._lost = lost
        self._wire: Wire | None = None
        self._since, self._backend = 0.0, 0
        self._using = asyncio.Lock()
        self._topics: set[str] = set()
        self._wake = Signal()
        self._background = Background()

    @property
    def connected_secs(self) -> float:
        return 0 if self.away else time.monotonic() - self._since

    async def start(self) -> None:
        await self._connect()
        self._background.keep(self._keep)
        self._background.keep(self._end_stalled_writers)

    async def close(self) -> None:
        await self._background.finish()
        if self._topics:
            with suppress(StoreUnavailable):
                await self._use(self._notify)
        if self._wire:
            self._wire.terminate()

    def tell(self, topics: Iterable[str]) -> None:
        """After the commit, because a NOTIFY inside one makes all the database's commits take turns."""
        self._topics.update(topics)
        self._wake.set()

    async def commit(self, work: Work) -> Any:
        async def run(wire: Wire) -> Any:
            sql = PostgresSql(wire)
            async with wire.transaction():
                result = await work(sql)
            for topic in sql.announced:
                self._heard(topic)
            self.tell(sql.announced)
            return result

        return await self._use(run)

    async def _keep(self) -> None:
        while True:
            with suppress(StoreUnavailable):
                await self._use(self._notify, reconnect=True)
            await asyncio.sleep(_RETRY_SECS if self.away else _GATHER_SECS)
            await self._wake.wait(0 if self.away else _PING_SECS)
            self._wake = Signal()

    async def _end_stalled_writers(self) -> None:
        """The server's own timeout overlooks a client that has stopped between preparing a statement and running it."""
        while True:
            await asyncio.sleep(_PING_SECS)
            with suppress(StoreUnavailable):
                await self._use(lambda wire: wire.execute(_END_STALLED, connection.WRITER, self._patience_secs))

    async def _use(self, work: Callable[[Wire], Any], reconnect: bool = False) -> Any:
        if self.away and not reconnect:
            raise StoreUnavailable(self.away)
        async with self._using:
            try:
                wire = self._wire or await self._connect()
                async with asyncio.timeout(CONNECT_SECS):
                    return await work(wire)
            except Exception as error:
                if not connection.is_outage(error):
                    raise
                if self._wire:
                    self._wire.terminate()
                self._wire, self.away = None, connection.describe(error)
                self._lost(self.away)
                raise StoreUnavailable(self.away) from None

    async def _connect(self) -> Wire:
        self._wire = wire = await connection.connect(self._url, connection.WRITER, self._patience_secs)
        self._backend = wire.get_server_pid()
        async with asyncio.timeout(CONNECT_SECS):
            await wire.add_listener(_CHANNEL, self._notified)
        wire.add_termination_listener(lambda _: self._wake.set())
        self.away, self._since = None, time.monotonic()
        return wire

    async def _notify(self, wire: Wire) -> None:
        """With nothing to say, it is a ping."""
        topics, self._topics = self._topics, set()
        await wire.execute(
            f"SELECT pg_notify('{_CHANNEL}', payload) FROM unnest($1::text[]) AS payload", list(_payloads(topics))
        )

    def _notified(self, wire: Any, sender: int, channel: str, payload: object) -> None:
        if sender != self._backend:
            for topic in str(payload).split(_SEPARATOR):
                self._heard(topic)


def _payloads(topics: set[str]) -> Iterator[str]:
    batch, size = list[str](), 0
    for topic in topics:
        if batch and size + len(topic.encode()) > _PAYLOAD_BYTES:
            yield _SEPARATOR.join(batch)
            batch, size = [], 0
        batch.append(topic)
        size += len(topic.encode()) + 1
    if batch:
        yield _SEPARATOR.join(batch)
