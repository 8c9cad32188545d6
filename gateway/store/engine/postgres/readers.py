"""The connections that read from PostgreSQL, shared among callers."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import asyncpg

from gateway.fairness.semaphore import FairSemaphore
from gateway.fairness.shares import current
from gateway.store.engine.allowance import Allowance
from gateway.store.engine.database import WAIT_SECS, Row, StoreUnavailable
from gateway.store.engine.group_commit import Work
from gateway.store.engine.postgres import connection
from gateway.store.engine.postgres.connection import PostgresSql, Wire, describe, is_outage

_READERS, _READERS_EACH = 5, 3
_LIGHT_ROWS = 100


class _Reading(PostgresSql):
    """Its transaction runs on the event loop, so a long one is paced."""

    def __init__(self, wire: Wire, allowance: Allowance) -> None:
        super().__init__(wire)
        self._allowance = allowance
        self._heavy_since: float | None = None

    async def rows(self, statement: str, *values: object) -> list[Row]:
        if self._heavy_since:
            (pace := current.get().share.pace).charge(time.perf_counter() - self._heavy_since)
            await pace.rest()
        found = await super().rows(statement, *values)
        self._heavy_since = time.perf_counter() if len(found) > _LIGHT_ROWS else None
        return found

    def will_load(self, size: int) -> None:
        self._allowance.spend(size)


class Readers:
    def __init__(self, url: str, patience_secs: float, why_away: Callable[[], str | None]) -> None:
        self._why_away = why_away
        self._slots = FairSemaphore(lambda: _READERS, lambda _: _READERS_EACH)
        self._reading: set[Wire] = set()
        self._timeouts = 0
        self._pool = asyncpg.create_pool(
            min_size=0,
            max_size=_READERS,
            init=connection.prepare,
            reset=_leave_as_is,
            **connection.options(url, connection.READER, patience_secs, WAIT_SECS),
        )

    async def start(self) -> None:
        await self._pool

    def close(self) -> None:
        self._pool.terminate()

    def cut_off(self) -> None:
        """End the reads that are under way."""
        while self._reading:
            with suppress(asyncpg.InterfaceError):  # the pool has already taken it back
                self._reading.pop().terminate()

    async def read(self, work: Work, allowance: Allowance) -> Any:
        caller, timeouts = current.get().share.caller, self._timeouts
        await self._slots.acquire(caller)
        try:
            if timeouts != self._timeouts:  # or those in the queue would each wait as long again
                raise StoreUnavailable("PostgreSQL did not answer in time")
            return await self._read(work, allowance)
        finally:
            self._slots.release(caller)

    async def _read(self, work: Work, allowance: Allowance, again: bool = True) -> Any:
        if problem := self._why_away():
            raise StoreUnavailable(problem)
        try:
            async with self._pool.acquire() as borrowed:
                self._reading.add(wire := cast(Wire, borrowed))
                try:
                    async with wire.transaction(isolation="repeatable_read", readonly=True):
                        return await work(_Reading(wire, allowance))
                finally:
                    self._reading.discard(wire)
        except Exception as error:
            if not is_outage(error):
                raise
            await self._pool.expire_connections()
            if isinstance(error, TimeoutError | asyncpg.LockNotAvailableError):
                self._timeouts += 1
            elif again:
                return await self._read(work, allowance, again=False)
            raise StoreUnavailable(describe(error)) from None


async def _leave_as_is(wire: object) -> None:
    """A reader changes no setting, so the pool need not reset it."""
