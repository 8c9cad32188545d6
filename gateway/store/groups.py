"""Group commit: the writes that arrive during one commit share the next."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from gateway import metrics
from gateway.store.database import P, Sql, T, Transaction

Work = Callable[[Sql], Coroutine[Any, Any, Any]]
Result = tuple[Any, Exception | None]


class Spoiled(Exception):
    """One of a group failed after it had written, so the whole group was rolled back."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class GroupCommits(ABC):
    def __init__(self, most: int) -> None:
        self.problem: str | None = None
        self.on_change: Callable[[str], None] = lambda _: None
        self._most = most
        self._waiting: list[tuple[Work, asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None

    def write(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append((lambda sql: transaction(sql, *args, **kwargs), done))
        self._committing = self._committing or loop.create_task(self._commit_waiting())
        return done

    @abstractmethod
    async def _commit(self, group: list[Work]) -> tuple[list[Result], set[str]]:
        """Commit all with one sync, and give the results and the announced topics; or raise `Spoiled`."""

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
            await self._settle(group)
        self._committing = None

    async def _settle(self, group: list[tuple[Work, asyncio.Future[Any]]]) -> None:
        """If the group is spoiled, its halves go apart, until the fault stands alone."""
        began = time.perf_counter()
        try:
            results, topics = await self._commit([work for work, _ in group])
        except Spoiled as spoiled:
            if half := len(group) // 2:
                await self._settle(group[:half])
                return await self._settle(group[half:])
            results, topics = [(None, spoiled.cause)], set()
        metrics.observe(metrics.COMMIT_SECS, time.perf_counter() - began)
        for topic in topics:
            self.on_change(topic)
        for (_, done), (value, error) in zip(group, results, strict=True):
            if done.cancelled():
                continue
            if error:
                done.set_exception(error)
            else:
                done.set_result(value)
        return None
