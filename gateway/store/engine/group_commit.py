"""Group commit: the writes that arrive during one commit share the next."""

import asyncio
import time
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from operator import itemgetter
from typing import Any

from gateway import metrics
from gateway.store.engine.database import WAIT_SECS, P, Sql, StoreUnavailable, T, Transaction

Work = Callable[[Sql], Coroutine[Any, Any, Any]]
Result = tuple[Any, Exception | None]
# (batch function, item, result, deadline), or (None, `Work`, result, deadline)
_Write = tuple[Any, Any, asyncio.Future[Any], float]

_deadline_of = itemgetter(3)
_CROWD, _LOOK_SECS, _GATHER_SECS = 4, 0.001, 0.02


class Spoiled(Exception):
    """One of a group failed after it had written, or in a batch, so the whole group was rolled back."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class Locked(Exception):
    """Somebody else holds a lock that the group needs. Nothing was written."""


class GroupCommits(ABC):
    def __init__(self, most: int) -> None:
        self.problem: str | None = None
        self.on_change: Callable[[str], None] = lambda _: None
        self.is_contended: Callable[[], bool] = lambda: False
        self._most = most
        self._waiting: list[_Write] = []
        self._committing: asyncio.Task[None] | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._obstacle: str | None = None  # why the last try at a commit had to be put off

    def write(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return self._enqueue(None, lambda sql: transaction(sql, *args, **kwargs))

    def write_together(self, transaction: Transaction[[Sequence[T]], None], item: T) -> Awaitable[None]:
        return self._enqueue(transaction, item)

    @abstractmethod
    async def _commit(self, group: list[Work]) -> tuple[list[Result], set[str]]:
        """Commit all with one sync, and give the results and the announced topics; or raise `Spoiled` or `Locked`."""

    def _enqueue(self, transaction: Any, item: Any) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        self._waiting.append((transaction, item, done := loop.create_future(), loop.time() + WAIT_SECS))
        self._deadline = self._deadline or loop.call_later(WAIT_SECS, self._refuse_overdue)
        self._committing = self._committing or loop.create_task(self._commit_waiting())
        return done

    def _refuse(self, writes: list[_Write], problem: str) -> None:
        for _, _, done, _ in writes:
            if not done.cancelled():
                done.set_exception(StoreUnavailable(problem))

    def _refuse_overdue(self) -> None:
        """Each has its own deadline, so none waits out those before it. One that is being committed has none."""
        loop = asyncio.get_running_loop()
        if count := bisect(self._waiting, loop.time() + _LOOK_SECS, key=_deadline_of):
            self.problem = self._obstacle or f"a write has waited {WAIT_SECS} s for those before it"
            self._refuse(self._waiting[:count], self.problem)
            del self._waiting[:count]
        if self._deadline:
            self._deadline.cancel()
        self._deadline = loop.call_at(_deadline_of(self._waiting[0]), self._refuse_overdue) if self._waiting else None

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
            batches = dict[object, list[_Write]]()
            for write in group:
                batches.setdefault(write[0] or write[1], []).append(write)
            if put_off := await self._settle(list(batches.values())):
                self._waiting[:0] = sorted((write for batch in put_off for write in batch), key=_deadline_of)
                self._refuse_overdue()
            elif len(group) > _CROWD and not self.is_contended():
                await self._gather()
        self._committing = None

    async def _gather(self) -> None:
        """While the event loop is busy, wait briefly for more writes, as a larger group costs less for each."""
        deadline = time.perf_counter() + _GATHER_SECS
        while len(self._waiting) < self._most and time.perf_counter() < deadline:
            before = time.thread_time()
            await asyncio.sleep(_LOOK_SECS)
            if time.thread_time() - before < _LOOK_SECS / 3:
                return

    async def _settle(self, batches: list[list[_Write]]) -> list[list[_Write]]:
        """Returns those that a lock has put off.

        A spoiled group is taken apart, first into its items and then into halves, until the fault stands alone.
        """
        began = time.perf_counter()
        try:
            results, topics = await self._commit(list(map(_work_of, batches)))
        except Locked as locked:
            self._obstacle = str(locked)
            return batches
        except Spoiled as spoiled:
            if any(len(batch) > 1 for batch in batches):
                return await self._settle([[write] for batch in batches for write in batch])
            if half := len(batches) // 2:
                put_off = await self._settle(batches[:half])
                return [*put_off, *batches[half:]] if put_off else await self._settle(batches[half:])
            results, topics = [(None, spoiled.cause)], set()
        self._obstacle = None
        metrics.observe(metrics.COMMIT_SECS, time.perf_counter() - began)
        for topic in topics:
            self.on_change(topic)
        for batch, (value, error) in zip(batches, results, strict=True):
            for _, _, done, _ in batch:
                if done.cancelled():
                    continue
                if error:
                    done.set_exception(error)
                else:
                    done.set_result(value)
        return []


def _work_of(batch: list[_Write]) -> Work:
    transaction, items = batch[0][0], [item for _, item, _, _ in batch]

    async def together(sql: Sql) -> None:
        try:
            await transaction(sql, items)
        except Exception as error:
            raise (Spoiled(error) if len(items) > 1 else error) from None  # it is not known whose fault it is

    return together if transaction else items[0]
