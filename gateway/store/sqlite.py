"""SQLite behind the `Database` interface: one writer thread that commits in groups, and readers beside it."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gateway import metrics
from gateway.model.codes import SetupError
from gateway.store import dialects, sqlite_file
from gateway.store.database import P, Row, Sql, StoreUnavailable, T, Transaction

_MAX_GROUP = 512

_Work = Callable[[Sql], Coroutine[Any, Any, Any]]
_Result = tuple[Any, Exception | None]


class _Connection:
    def __init__(self, path: Path) -> None:
        self.raw = sqlite_file.connect(path)
        self.announced: set[str] = set()
        self.raw.create_function("clock", 0, time.time)
        self.raw.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")

    async def rows(self, statement: str, *values: object) -> list[Row]:
        return self.raw.execute(dialects.for_sqlite(statement), values).fetchall()

    async def change(self, statement: str, *values: object) -> int:
        return self.raw.execute(statement, values).rowcount

    async def change_many(self, statement: str, rows: Sequence[Row]) -> None:
        self.raw.executemany(statement, rows)

    async def lock(self, *keys: str) -> None:
        """There is only one writer."""

    def announce(self, session: str) -> None:
        self.announced.add(session)

    def run(self, work: _Work) -> Any:
        # Nothing above ever suspends, so one step runs a transaction to its end.
        try:
            work(self).send(None)
        except StopIteration as finished:
            return finished.value
        raise RuntimeError("a transaction awaited something other than its connection")


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        """Open and migrate; this blocks."""
        self.problem: str | None = None
        self.on_change: Callable[[str], None] = lambda _: None
        self._path = path
        try:
            sqlite_file.migrate(path)
            self._writer = _Connection(path)
        except (sqlite3.Error, OSError) as error:
            raise SetupError(f"{path}: cannot open the store: {error}; check the file and its disk") from None
        self._write_thread = ThreadPoolExecutor(1, "store-write")
        self._read_threads = ThreadPoolExecutor(2, "store-read")
        self._readers: dict[int, _Connection] = {}
        self._waiting: list[tuple[_Work, asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None

    def write(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append((lambda sql: transaction(sql, *args, **kwargs), done))
        self._committing = self._committing or loop.create_task(self._commit_waiting())
        return done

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

    async def _commit_waiting(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            group, self._waiting = self._waiting[:_MAX_GROUP], self._waiting[_MAX_GROUP:]
            began = time.perf_counter()
            results = await loop.run_in_executor(self._write_thread, self._commit, [work for work, _ in group])
            metrics.observe(metrics.COMMIT_SECS, time.perf_counter() - began)
            while self._writer.announced:
                self.on_change(self._writer.announced.pop())
            for (_, done), (value, error) in zip(group, results, strict=True):
                if done.cancelled():
                    continue
                if error:
                    done.set_exception(error)
                else:
                    done.set_result(value)
        self._committing = None

    def _commit(self, group: list[_Work]) -> list[_Result]:
        """Commit the group with one sync. If that fails, its halves go apart, until the fault stands alone."""
        connection = self._writer.raw
        try:
            changes = connection.total_changes
            try:
                connection.execute("BEGIN IMMEDIATE")
                results = [self._apply(work) for work in group]
                connection.execute("COMMIT")
            finally:
                connection.rollback()
        except Exception as error:
            if half := len(group) // 2:
                return self._commit(group[:half]) + self._commit(group[half:])
            if not _is_outage(error):
                return [(None, error)]
            self.problem = str(error)
            return [(None, StoreUnavailable(self.problem))]
        if connection.total_changes != changes:
            self.problem = None
        return results

    def _apply(self, work: _Work) -> _Result:
        changes = self._writer.raw.total_changes
        try:
            return self._writer.run(work), None
        except Exception as error:
            if isinstance(error, sqlite3.Error) or self._writer.raw.total_changes != changes:
                raise
            return None, error  # it refused before it wrote, so the rest of the group is unharmed

    def _read(self, work: _Work) -> Any:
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
