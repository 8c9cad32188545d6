"""A run's waits, and what cuts them short: a stop, a shutdown or a deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gateway.config.schema import Limits
from gateway.core.node import STORE_RETRY_SECS
from gateway.core.runner.journal import Journal
from gateway.core.runner.spending import Terms
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.states import TaskState
from gateway.model.vocabulary import Failure
from gateway.store.engine.database import StoreUnavailable

T = TypeVar("T")

RESTARTED = failure(Code.INTERRUPTED, "the gateway stopped while the task ran; some or all of its work may be done")
CONTRACT_OVERDUE = "the contract's deadline passed"
_RAN_TOO_LONG, _WAITED_TOO_LONG = "it ran for {:g} s (limits.task_secs)", "it waited {:g} s (limits.queue_secs)"


class Stopped(Exception):
    def __init__(self, reason: Failure) -> None:
        self.reason = reason


class LeftInStore(Exception):
    """This node is done with the task, which the next holder takes up as it is stored."""


class Patience:
    """Only waits are ever interrupted, and never a commit that moves the task."""

    def __init__(self, limits: Limits, journal: Journal, terms: Terms) -> None:
        self.stop: Failure | None = None
        self.parked = False  # it is to start nothing more
        self.abandoned = False  # this node may hold it no longer
        self._limits = limits
        self._journal = journal
        self._terms = terms
        self._waiting: asyncio.Timeout | None = None

    def interrupt(self) -> None:
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    def time_left(self) -> tuple[float, str]:
        """The seconds that the task has left as it is now, queued or running, and what to say when they are up."""
        task = self._journal.task
        if running := task.state == TaskState.RUNNING:
            since, limit, overdue = task.attempts[-1].started_at, self._limits.task_secs, _RAN_TOO_LONG
        else:
            since = (task.attempts and task.attempts[-1].ended_at) or task.created_at
            limit, overdue = self._limits.queue_secs, _WAITED_TOO_LONG
        secs, contract_secs = limit - (clock.now() - since).total_seconds(), self._terms.secs_left(running=running)
        if contract_secs is not None and contract_secs <= secs:
            return contract_secs, CONTRACT_OVERDUE
        return secs, overdue.format(limit)

    async def insist(self, use_store: Callable[[], Awaitable[T]]) -> T:
        """What has happened must be stored, so wait for the store to come back."""
        while True:
            try:
                return await use_store()
            except StoreUnavailable:
                if self.abandoned:
                    raise LeftInStore from None
                await asyncio.sleep(STORE_RETRY_SECS)

    async def while_queued(self, wait: Callable[[], Awaitable[T]]) -> T:
        secs, overdue = self.time_left()
        try:
            if not (self.stop or self.parked):
                return await self.until_stopped(wait, secs)
        except TimeoutError:
            pass
        if self.parked and self.stop in (None, RESTARTED):
            raise LeftInStore
        raise Stopped(self.stop or failure(Code.DEADLINE_EXCEEDED, overdue))

    async def until_stopped(self, wait: Callable[[], Awaitable[T]], secs: float) -> T:
        try:
            async with asyncio.timeout(0 if self.stop else secs) as self._waiting:
                return await wait()
        finally:
            self._waiting = None
