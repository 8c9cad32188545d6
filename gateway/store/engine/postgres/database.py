"""PostgreSQL behind the `SharedDatabase` interface: one writer that commits in groups, and a few readers."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import asyncpg

from gateway.store.engine.allowance import within_room
from gateway.store.engine.database import Conflict, P, Row, StoreUnavailable, T, Transaction
from gateway.store.engine.group_commit import GroupCommits, Locked, Result, Spoiled, Work
from gateway.store.engine.postgres import connection
from gateway.store.engine.postgres.connection import PostgresSql, Wire, describe, is_outage
from gateway.store.engine.postgres.control_connection import ControlConnection
from gateway.store.engine.postgres.readers import Readers
from protocol.ids import new_id

_MAX_GROUP = 64  # other nodes wait for a group's locks
_CLOSE_SECS, _RETRY_SECS = 3, 0.2
_LOCK_SECS = 1.25  # for one try, which is long enough for the server to find a deadlock
_TRIES = 4

# Numbers the commit, takes all the group's locks, and keeps the lease from being taken away before the commit.
_OPEN = f"""
    WITH numbered AS (
        INSERT INTO commits VALUES ($2, $3, clock()) ON CONFLICT (writer) DO UPDATE SET serial = $3, at = clock())
    SELECT ({connection.TAKE_LOCKS}),
        $4::text IS NULL OR EXISTS (SELECT 1 FROM nodes WHERE holder = $4 FOR KEY SHARE)"""
# It waits for a transaction that still has the row, so its answer is final.
_LAST_COMMIT = """INSERT INTO commits VALUES ($1, 0, clock())
    ON CONFLICT (writer) DO UPDATE SET at = clock() RETURNING serial"""


class PostgresDatabase(GroupCommits):
    def __init__(self, url: str, lease_secs: float) -> None:
        super().__init__(_MAX_GROUP)
        self.holder: str | None = None
        self._url = url
        self._patience_secs = lease_secs / 2
        self._control = ControlConnection(url, self._patience_secs, lambda topic: self.on_change(topic), self._lost)
        self._writer: Wire | None = None
        self._name, self._serial = new_id(), 0
        self._readers = Readers(url, self._patience_secs, lambda: self._control.away)

    def write_as(self, holder: str) -> None:
        self.holder = holder

    @property
    def connected_secs(self) -> float:
        return self._control.connected_secs

    async def start(self) -> None:
        await self._readers.start()
        await self._control.start()

    def write_apart(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return self._control.commit(lambda sql: transaction(sql, *args, **kwargs))

    def read(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return within_room(partial(self._readers.read, lambda sql: transaction(sql, *args, **kwargs)))

    async def inspect(self) -> None:
        """PostgreSQL has its own monitoring."""

    async def close(self) -> None:
        if committing := self._committing:
            await asyncio.wait([committing], timeout=_CLOSE_SECS)
            committing.cancel()
        await self._control.close()
        self._drop_writer()
        self._readers.close()

    def _enqueue(self, transaction: Any, item: Any) -> asyncio.Future[Any]:
        done = super()._enqueue(transaction, item)
        if self._control.away:  # it must not queue behind a writer that waits to learn what became of its last commit
            self._refuse_waiting(self._control.away)
        return done

    async def _commit(self, group: list[Work]) -> tuple[list[Result], set[str]]:
        keys = {key for work in group for key in _keys_of(work)}
        for _ in range(_TRIES):
            try:
                if self._control.away:
                    raise StoreUnavailable(self._control.away)
                results, topics = await self._try(group, keys)
            except asyncpg.DeadlockDetectedError as error:
                problem = describe(error)
            except asyncpg.UniqueViolationError as error:
                is_lane = getattr(error, "constraint_name", None) == "one_task_per_lane"
                raise Spoiled(Conflict(describe(error)) if is_lane else error) from None
            except asyncpg.LockNotAvailableError as error:
                raise Locked(describe(error)) from None
            except StoreUnavailable as error:
                problem = str(error)
                break
            except Exception as error:
                if not is_outage(error):
                    raise Spoiled(error) from None
                problem = describe(error)
                self._drop_writer()
            else:
                self.problem = None
                self._control.tell(topics)
                return results, topics
        self.problem = problem
        return [(None, StoreUnavailable(problem)) for _ in group], set()

    async def _try(self, group: list[Work], keys: set[str]) -> tuple[list[Result], set[str]]:
        """If this raises, nothing was committed."""
        if self._writer is None:
            await self._connect()
        assert self._writer
        sql, self._serial = PostgresSql(self._writer), self._serial + 1
        try:
            await sql.wire.execute("BEGIN")
            numbers, sql.locked = connection.lock_numbers(keys), set(keys)
            [(_, has_lease)] = await sql.wire.fetch(_OPEN, numbers, self._name, self._serial, self.holder)
            if not has_lease:
                raise StoreUnavailable("this node's lease has lapsed")
            results = [await _apply(work, sql) for work in group]
        except Exception:
            try:
                await sql.wire.execute("ROLLBACK")
            except Exception:
                self._drop_writer()
            raise
        try:
            await sql.wire.execute("COMMIT")
        except Exception as error:
            if not (is_outage(error) and await self._did_commit(describe(error))):
                raise
        return results, sql.announced

    async def _did_commit(self, problem: str) -> bool:
        """The answer to a COMMIT was lost. Nobody may be told either way until the server is back to say."""
        while True:
            self._drop_writer()
            with suppress(StoreUnavailable):
                return await self._connect() == self._serial
            self.problem = self.problem or problem
            self._refuse_waiting(problem)
            await asyncio.sleep(_RETRY_SECS)

    async def _connect(self) -> int:
        """Returns the number of this writer's last commit."""
        try:
            self._writer = writer = await connection.connect(
                self._url, connection.WRITER, self._patience_secs, _LOCK_SECS
            )
            return int(await writer.fetchval(_LAST_COMMIT, self._name))
        except Exception as error:
            self._drop_writer()
            raise StoreUnavailable(describe(error)) from None

    def _lost(self, problem: str) -> None:
        """The server is gone, and nobody should wait on a connection to it."""
        self.problem = problem
        self._drop_writer()
        self._readers.cut_off()
        self._refuse_waiting(problem)

    def _refuse_waiting(self, problem: str) -> None:
        waiting, self._waiting = self._waiting, []
        self._refuse(waiting, problem)

    def _drop_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.terminate()


async def _apply(work: Work, sql: PostgresSql) -> Result:
    changes = sql.changes
    try:
        return await work(sql), None
    except Exception as error:
        if isinstance(error, asyncpg.PostgresError | Spoiled) or is_outage(error) or sql.changes != changes:
            raise
        return None, error  # it refused before it wrote, so the rest of the group is unharmed


class _Keys(BaseException):
    """Carries a transaction's lock keys out of `_Probe`. A BaseException, so `except Exception` lets it pass."""


class _Probe:
    """Stops a transaction at its first step. A group takes all its locks in one order, so no two groups deadlock."""

    async def lock(self, *keys: str) -> None:
        raise _Keys(*keys)

    async def rows(self, statement: str, *values: object) -> list[Row]:
        raise _Keys

    async def change(self, statement: str, *values: object) -> int:
        raise _Keys

    async def change_many(self, statement: str, rows: Sequence[Row]) -> int:
        raise _Keys

    def will_load(self, size: int) -> None: ...

    def announce(self, topic: str) -> None: ...


def _keys_of(work: Work) -> tuple[str, ...]:
    try:
        work(_Probe()).send(None)
    except _Keys as keys:
        return keys.args
    except Exception:
        return ()
    raise RuntimeError("a transaction awaited something other than its connection")
