"""SQLite behind the `Database` interface: one writer thread that commits in groups, and readers beside it."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from gateway import metrics
from gateway.fairness import threads
from gateway.model.codes import SetupError
from gateway.store.engine import dialects, sqlite_file
from gateway.store.engine.allowance import Allowance, within_room
from gateway.store.engine.database import Conflict, P, Row, Sql, StoreUnavailable, T, Transaction
from gateway.store.engine.group_commit import GroupCommits, Locked, Result, Spoiled, Work

log = structlog.get_logger()
_MAX_GROUP = 512
_READERS, _READERS_EACH = 6, 2
_BUSY_MILLIS = 200  # for one try at the write lock
_STUCK_WAL_BYTES = 8 * 2**20  # twice the size at which SQLite empties it
# The result codes that speak of the file or the machine. Any other is a fault in a statement.
_OUTAGES = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_FULL),
    *(sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM),
    *(sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_NOLFS),
)


class _Connection:
    def __init__(self, path: Path) -> None:
        self.raw = sqlite_file.connect(path)
        self.announced: set[str] = set()
        self.allowance = Allowance()
        # Once for each statement, as in PostgreSQL. A call for each row would take the interpreter from the loop.
        self.raw.create_function("clock", 0, time.time, deterministic=True)
        self.raw.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")

    async def rows(self, statement: str, *values: object) -> list[Row]:
        threads.checkpoint()
        return self.raw.execute(dialects.for_sqlite(statement), values).fetchall()

    async def change(self, statement: str, *values: object) -> int:
        return self.raw.execute(dialects.for_sqlite(statement), values).rowcount

    async def change_many(self, statement: str, rows: Sequence[Row]) -> int:
        return sum(self.raw.execute(*bulk).rowcount for bulk in dialects.in_bulk(statement, rows))

    async def lock(self, *keys: str) -> None:
        """There is only one writer."""

    def will_load(self, size: int) -> None:
        self.allowance.spend(size)

    def announce(self, topic: str) -> None:
        self.announced.add(topic)

    def run(self, work: Work) -> Any:
        # Nothing above ever suspends, so one step runs a transaction to its end.
        try:
            work(self).send(None)
        except StopIteration as finished:
            return finished.value
        raise RuntimeError("a transaction awaited something other than its connection")


class SqliteDatabase(GroupCommits):
    def __init__(self, path: Path) -> None:
        """Open and migrate; this blocks."""
        super().__init__(_MAX_GROUP)
        self._path = path
        try:
            sqlite_file.migrate(path)
            self._writer = _Connection(path)
            # A statement with many rows keeps a journal of its own, which need not touch the disk.
            self._writer.raw.executescript("PRAGMA temp_store = MEMORY; PRAGMA cache_size = -8192")
            self._writer.raw.execute(f"PRAGMA busy_timeout = {_BUSY_MILLIS}")
        except (sqlite3.Error, OSError) as error:
            raise SetupError(f"{path}: cannot open the store: {error}; check the file and its disk") from None
        self._write_thread = ThreadPoolExecutor(1, "store-write")
        self._read_threads = threads.FairThreads("store-read", _READERS, _READERS_EACH)
        self._stuck_looks = 0
        self._readers: dict[int, _Connection] = {}

    def read(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        def work(sql: Sql) -> Coroutine[Any, Any, T]:
            return transaction(sql, *args, **kwargs)

        return within_room(lambda allowed: self._read_threads.run(partial(self._read, work, allowed), droppable=True))

    async def inspect(self) -> None:
        size, stuck = await asyncio.get_running_loop().run_in_executor(self._write_thread, self._measure_wal)
        metrics.WAL_BYTES.set(size)
        if stuck > _STUCK_WAL_BYTES:
            if (looks := self._stuck_looks + 1) == 2:  # one of our own reads may have been in the way once
                problem = f"a long read keeps {self._path}-wal from being emptied"
                log.warning("store_wal_growing", bytes=size, problem=problem, fix="end the program that has it open")
            self._stuck_looks = looks
        else:
            self._stuck_looks = 0

    def _measure_wal(self) -> tuple[int, int]:
        """The size of the write-ahead log's file, and how much of it a reader keeps out of the database."""
        size = stuck = 0
        with suppress(OSError, sqlite3.OperationalError):
            if (size := os.path.getsize(f"{self._path}-wal")) > _STUCK_WAL_BYTES:
                _, pages, moved = self._writer.raw.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                stuck = (pages - moved) * self._writer.raw.execute("PRAGMA page_size").fetchone()[0]
        return size, stuck

    async def close(self) -> None:
        while self._committing:
            await self._committing
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._read_threads.shutdown()
        self._write_thread.shutdown()
        for connection in (*self._readers.values(), self._writer):
            connection.raw.close()

    async def _commit(self, group: list[Work]) -> tuple[list[Result], set[str]]:
        return await asyncio.get_running_loop().run_in_executor(self._write_thread, self._commit_blocking, group)

    def _commit_blocking(self, group: list[Work]) -> tuple[list[Result], set[str]]:
        connection, self._writer.announced = self._writer.raw, set()
        try:
            changes = connection.total_changes
            try:
                connection.execute("BEGIN IMMEDIATE")
                results = [self._apply(work) for work in group]
                connection.execute("COMMIT")
            finally:
                connection.rollback()
        except sqlite3.IntegrityError as error:
            raise Spoiled(Conflict(str(error)) if str(error).endswith("tasks.lane") else error) from None
        except Exception as error:
            if _code_of(error) == sqlite3.SQLITE_BUSY:
                raise Locked(f"{error}, by another program") from None
            if _code_of(error) in _OUTAGES:
                self.problem = str(error)
                raise Spoiled(StoreUnavailable(self.problem)) from None  # a smaller group may still fit on the disk
            raise Spoiled(error) from None
        if connection.total_changes != changes:
            self.problem = None
        return results, self._writer.announced

    def _apply(self, work: Work) -> Result:
        changes = self._writer.raw.total_changes
        try:
            return self._writer.run(work), None
        except Exception as error:
            if isinstance(error, sqlite3.Error | Spoiled) or self._writer.raw.total_changes != changes:
                raise
            return None, error  # it refused before it wrote, so the rest of the group is unharmed

    def _read(self, work: Work, allowance: Allowance) -> Any:
        try:
            if (reader := self._readers.get(threading.get_ident())) is None:
                reader = self._readers[threading.get_ident()] = _Connection(self._path)
            reader.allowance = allowance
            reader.raw.execute("BEGIN")
            try:
                with threads.interruptible(reader.raw.interrupt):
                    return reader.run(work)
            finally:
                reader.raw.rollback()
        except sqlite3.Error as error:
            if _code_of(error) in _OUTAGES:
                raise StoreUnavailable(str(error)) from error
            raise


def _code_of(error: Exception) -> int:
    """SQLite's primary result code, or zero."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
