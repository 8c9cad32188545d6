"""A run's waits, and what cuts them short: a stop, a shutdown or a deadline."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

from gateway.config.schema import Limits
from gateway.core.runner.stops import RESTART, SHUTDOWN, Stop, Stopped, StopReason
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.routing import contracts
from gateway.store.engine.database import RETRY_SECS, StoreUnavailable

T = TypeVar("T")


class Abandoned(Exception):
    """The store is failing, and this node cannot wait for it any longer."""


class Deadline(NamedTuple):
    secs_left: float
    reason: StopReason
    message: str
    limit: float = 0  # for the message

    @property
    def stop(self) -> Stop:
        return Stop(self.reason, failure(Code.DEADLINE_EXCEEDED, self.message.format(self.limit)))


class Waits:
    def __init__(self, limits: Limits, *, is_new: bool) -> None:
        self.stop: Stop | None = None  # the first that was asked for
        self._limits = limits
        self._parked = False
        self._abandonment: Stop | None = None
        self._waiting: asyncio.Timeout | None = None
        self._waits_queued = False
        self._grace_secs = 0.0
        self._is_inherited = not is_new  # then only the wall clock knows how long its present state has lasted
        self._state: object = None
        self._state_since = 0.0

    def request_stop(self, stop: Stop) -> None:
        self.stop = self.stop or stop
        self._interrupt()

    def park(self) -> None:
        """No further attempt is to start."""
        self._parked = True
        if self._waits_queued:
            self._interrupt()

    def abandon(self, stop: Stop = RESTART) -> None:
        self._abandonment = stop
        self.request_stop(stop)

    @property
    def is_shutting_down(self) -> bool:
        return self._abandonment is not None and self._abandonment.reason is StopReason.SHUTDOWN

    @property
    def is_abandoned(self) -> bool:
        return self._abandonment is not None

    def deadline(self, task: Task) -> Deadline:
        """The earlier of the contract's deadline and limits.queue_secs or limits.task_secs, whichever applies."""
        running = task.state == TaskState.RUNNING
        if not running:
            limit, message = self._limits.queue_secs, "it waited {:g} s (limits.queue_secs)"
        elif task.open_attempt and not task.is_own:
            limit, message = self._limits.task_secs, "it ran for {:g} s (limits.task_secs)"
        else:  # its commands or its children both wait and run
            limit = self._limits.queue_secs + self._limits.task_secs
            message = "it took {:g} s (limits.queue_secs and limits.task_secs together)"
        secs = limit - self.secs_in_state(task)
        contract_secs = contracts.secs_left(task.contract, clock.now(), running=running) if task.contract else None
        if contract_secs is not None and contract_secs <= secs:
            return Deadline(contract_secs, StopReason.TERMS, "the contract's deadline passed")
        return Deadline(secs, StopReason.TIMEOUT, message, limit)

    def secs_in_state(self, task: Task) -> float:
        """How long it has been queued, or its attempt has run, by the loop's clock."""
        now = asyncio.get_running_loop().time()
        if self._state != (state := (task.state, len(task.attempts), task.open_attempt is None)):
            self._state, self._state_since = state, now
            if self._is_inherited:
                last, self._is_inherited = task.attempts[-1] if task.attempts else None, False
                since = (last.ended_at or last.started_at) if last else task.created_at
                self._state_since -= max(0, (clock.now() - since).total_seconds())
        return now - self._state_since

    async def while_queued(self, task: Task, wait: Callable[[], Awaitable[T]]) -> T:
        """Raises `Stopped`."""
        deadline = self.deadline(task)
        if not (self.stop or self._parked):
            self._waits_queued = True
            try:
                async with asyncio.timeout(deadline.secs_left) as self._waiting:
                    return await wait()
            except TimeoutError:
                pass
            finally:
                self._waiting, self._waits_queued = None, False
        raise Stopped(self.stop or (SHUTDOWN if self._parked else deadline.stop))

    async def while_running(self, task: Task, wait: Callable[[], Awaitable[T]]) -> T:
        """Raises `Stopped`."""
        deadline = self.deadline(task)
        try:
            async with asyncio.timeout(0 if self.stop else deadline.secs_left) as self._waiting:
                return await wait()
        except TimeoutError:
            self.stop = self.stop or deadline.stop
            raise Stopped(self.stop) from None
        finally:
            self._waiting = None

    @asynccontextmanager
    async def with_grace(self) -> AsyncIterator[None]:
        """A stop gives the block limits.cancel_secs, and then raises `TimeoutError`."""
        self._grace_secs = self._limits.cancel_secs
        try:
            async with asyncio.timeout(self._grace_secs if self.stop else None) as self._waiting:
                yield
        finally:
            self._waiting, self._grace_secs = None, 0

    async def insist(self, use_store: Callable[[], Awaitable[T]]) -> T:
        """What has happened must be stored, so wait for the store to come back. Raises `Abandoned`."""
        while True:
            try:
                return await use_store()
            except StoreUnavailable:
                if self._abandonment:
                    raise Abandoned from None
                await asyncio.sleep(RETRY_SECS)

    def _interrupt(self) -> None:
        if self._waiting and not self._waiting.expired():
            cut_at = asyncio.get_running_loop().time() + self._grace_secs if self._grace_secs else 0
            self._waiting.reschedule(min(cut_at, math.inf if (when := self._waiting.when()) is None else when))
