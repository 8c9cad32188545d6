"""SQLite behind the `Database` interface: one writer thread that commits in groups, and readers beside it."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Awaitable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gateway.model.codes import SetupError
from gateway.store.engine import dialects, sqlite_file
from gateway.store.engine.database import Conflict, P, Row, StoreUnavailable, T, Transaction
from gateway.store.engine.group_commit import GroupCommits, Result, Spoiled, Work

_MAX_GROUP = 512


class _Connection:
    def __init__(self, path: Path) -> None:
        self.raw = sqlite_file.connect(path)
        self.announced: set[str] = set()
        self.raw.create_function("clock", 0, time.time)
        self.raw.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")

    async def rows(self, statement: str, *values: object) -> list[Row]:
        return self.raw.execute(dialects.for_sqlite(statement), values).fetchall()

    async def change(self, statement: str, *values: object) -> int:
        return self.raw.execute(dialects.for_sqlite(statement), values).rowcount

    async def change_many(self, statement: str, rows: Sequence[Row]) -> int:
        return sum(self.raw.execute(*bulk).rowcount for bulk in dialects.in_bulk(statement, rows))

    async def lock(self, *keys: str) -> None:
        """There is only one writer."""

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
        except (sqlite3.Error, OSError) as error:
            raise SetupError(f"{path}: cannot open the store: {error}; check the file and its disk") from None
        self._write_thread = ThreadPoolExecutor(1, "store-write")
        self._read_threads = ThreadPoolExecutor(2, "store-read")
        self._readers: dict[int, _Connection] = {}

    def read(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._read_threads, self._read, lambda sql: transaction(sql, *args, **kwargs))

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
            raise Spoiled(Conflict(str(error))) from None
        except Exception as error:
            if _is_outage(error):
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

    def _read(self, work: Work) -> Any:
        try:
            if (reader := self._readers.get(threading.get_ident())) is None:
                reader = self._readers[threading.get_ident()] = _Connection(self._path)
            reader.raw.execute("BEGIN")
            try:
                return reader.run(work)
            finally:
                reader.raw.rollback()
        except sqlite3.Error as error:
            raise StoreUnavailable(str(error)) from error


def _is_outage(error: Exception) -> bool:
    return type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)
