"""Work that nobody awaits where it starts."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

import structlog

from gateway.backoff import backoff_secs

T = TypeVar("T")

log = structlog.get_logger()

_FIRST_RESTART_SECS, _LONGEST_RESTART_SECS = 1, 30


class Background:
    """Keeps tasks alive, logs their faults, and ends them together."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def keep(self, loop: Callable[[], Coroutine[Any, Any, None]]) -> asyncio.Task[None]:
        """Start a loop that must not die. A fault in it is logged, and it is started again, until it returns."""

        async def supervised() -> None:
            clock, faults = asyncio.get_running_loop().time, 0
            while True:
                began = clock()
                try:
                    return await loop()
                except Exception:
                    log.exception("background_fault")
                faults = faults + 1 if clock() - began < _LONGEST_RESTART_SECS else 1
                await asyncio.sleep(backoff_secs(faults, _FIRST_RESTART_SECS, _LONGEST_RESTART_SECS))

        return self.start(supervised())

    async def finish(self, within_secs: float = 0) -> None:
        """Wait that long, then cancel what is left."""
        if self._tasks and within_secs:
            await asyncio.wait(self._tasks, timeout=within_secs)
        self.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background_fault", exc_info=error)


class SingleFlight(Generic[T]):
    """Those who ask for one key together share one run, which goes on if any of them leaves."""

    def __init__(self) -> None:
        self._flights: dict[Hashable, asyncio.Task[T]] = {}

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        flight = self._flights.get(key)
        if flight is None or flight.done():
            flight = self._flights[key] = asyncio.create_task(work())
            flight.add_done_callback(lambda done: self._landed(key, done))
        return await asyncio.shield(flight)

    def cancel(self) -> None:
        for flight in self._flights.values():
            flight.cancel()

    def _landed(self, key: Hashable, flight: asyncio.Task[T]) -> None:
        if self._flights.get(key) is flight:
            del self._flights[key]
        if not flight.cancelled():
            flight.exception()  # everyone may have left; that is no fault to report


class Signal:
    """An `asyncio.Event` whose wait has a time limit. Each task waits on two, and `asyncio.timeout` costs far more."""

    def __init__(self) -> None:
        self.is_set = False
        self._waiters: dict[asyncio.Future[None], None] = {}  # in order

    def set(self) -> None:
        self.is_set = True
        for waiter in self._waiters:
            _end_wait(waiter)

    async def wait(self, secs: float | None = None) -> bool:
        """Say whether it came."""
        if not self.is_set:
            loop = asyncio.get_running_loop()
            self._waiters[waiter := loop.create_future()] = None
            timer = None if secs is None else loop.call_later(secs, _end_wait, waiter)
            try:
                await waiter
            finally:
                del self._waiters[waiter]
                if timer:
                    timer.cancel()
        return self.is_set


async def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A cancel takes effect only once the work has ended, so the locks around it stay held."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


def _end_wait(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
