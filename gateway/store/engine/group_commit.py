"""Group commit: the writes that arrive during one commit share the next."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from gateway import metrics
from gateway.store.engine.database import P, Sql, T, Transaction

Work = Callable[[Sql], Coroutine[Any, Any, Any]]
Result = tuple[Any, Exception | None]
_Write = tuple[Any, Any, asyncio.Future[Any]]  # (batch function, item, result) or (None, `Work`, result)

_CROWD, _LOOK_SECS, _GATHER_SECS = 4, 0.001, 0.02


class Spoiled(Exception):
    """One of a group failed after it had written, or in a batch, so the whole group was rolled back."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class GroupCommits(ABC):
    def __init__(self, most: int) -> None:
        self.problem: str | None = None
        self.on_change: Callable[[str], None] = lambda _: None
        self._most = most
        self._waiting: list[_Write] = []
        self._committing: asyncio.Task[None] | None = None

    def write(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return self._enqueue(None, lambda sql: transaction(sql, *args, **kwargs))

    def write_together(self, transaction: Transaction[[Sequence[T]], None], item: T) -> Awaitable[None]:
        return self._enqueue(transaction, item)

    @abstractmethod
    async def _commit(self, group: list[Work]) -> tuple[list[Result], set[str]]:
        """Commit all with one sync, and give the results and the announced topics; or raise `Spoiled`."""

    def _enqueue(self, transaction: Any, item: Any) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        self._waiting.append((transaction, item, done := loop.create_future()))
        self._committing = self._committing or loop.create_task(self._commit_waiting())
        return done

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
            batches = dict[object, list[_Write]]()
            for write in group:
                batches.setdefault(write[0] or write[1], []).append(write)
            await self._settle(list(batches.values()))
            if len(group) > _CROWD:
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

    async def _settle(self, batches: list[list[_Write]]) -> None:
        """A spoiled group is taken apart, first into its items and then into halves, until the fault stands alone."""
        began = time.perf_counter()
        try:
            results, topics = await self._commit(list(map(_work_of, batches)))
        except Spoiled as spoiled:
            if any(len(batch) > 1 for batch in batches):
                return await self._settle([[write] for batch in batches for write in batch])
            if half := len(batches) // 2:
                await self._settle(batches[:half])
                return await self._settle(batches[half:])
            results, topics = [(None, spoiled.cause)], set()
        metrics.observe(metrics.COMMIT_SECS, time.perf_counter() - began)
        for topic in topics:
            self.on_change(topic)
        for batch, (value, error) in zip(batches, results, strict=True):
            for _, _, done in batch:
                if done.cancelled():
                    continue
                if error:
                    done.set_exception(error)
                else:
                    done.set_result(value)
        return None


def _work_of(batch: list[_Write]) -> Work:
    transaction, items = batch[0][0], [item for _, item, _ in batch]

    async def together(sql: Sql) -> None:
        try:
            await transaction(sql, items)
        except Exception as error:
            raise (Spoiled(error) if len(items) > 1 else error) from None  # it is not known whose fault it is

    return together if transaction else items[0]
