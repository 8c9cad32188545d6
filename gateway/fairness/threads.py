"""Blocking work in threads, of which no caller can have all."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from gateway.fairness.pacing import Pace
from gateway.fairness.semaphore import FairSemaphore
from gateway.fairness.shares import current

T = TypeVar("T")
_LIGHT_SECS = 0.002  # of processor time, up to which a job does not rest
_ASIDE_BYTES = 256 * 1024


class Dropped(BaseException):
    """Ends a job that nobody waits for any more."""


class _Job:
    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self.is_dropped = False
        self.interrupt: Callable[[], None] | None = None
        self.lock = threading.Lock()  # so that an interrupt never reaches the thread's next job
        self.charged_until = 0.0

    def run(self, work: Callable[[], T]) -> T:
        _running.job, self.charged_until = self, time.thread_time()
        try:
            return work()
        finally:
            self.charge()

    def charge(self) -> bool:
        """False if it has done little since the last time."""
        if (secs := time.thread_time() - self.charged_until) < _LIGHT_SECS:
            return False
        self.charged_until += secs
        self.pace.charge(secs)
        return True

    def drop(self) -> None:
        with self.lock:
            self.is_dropped = True
            if self.interrupt:
                self.interrupt()


class _Running(threading.local):
    job: _Job | None = None


_running = _Running()


class FairThreads:
    def __init__(self, name: str, size: int, each: int) -> None:
        """A caller has at most `each` of them at once."""
        self._threads = ThreadPoolExecutor(size, name)
        self._slots = FairSemaphore(lambda: size, lambda _: each)

    async def run(self, work: Callable[[], T], *, droppable: bool, waits: bool = False) -> T:
        """A cancel ends `droppable` work at its next `checkpoint`. Other work goes on, once it has begun.

        With `waits`, the cancel takes effect only once the work has ended.
        """
        share = current.get().share
        await self._slots.acquire(share.caller)
        job = _Job(share.pace)
        done = asyncio.get_running_loop().run_in_executor(self._threads, job.run, work)
        done.add_done_callback(lambda _: self._slots.release(share.caller))
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            if droppable:
                job.drop()
            if waits:
                await asyncio.gather(asyncio.shield(done), return_exceptions=True)
            raise

    def shutdown(self) -> None:
        """This blocks."""
        self._threads.shutdown()


def checkpoint() -> None:
    """Call this between the steps of a job. It raises `Dropped`, or rests while the job's caller is to."""
    if job := _running.job:
        if job.charge():
            while (secs := job.pace.rest_secs) and not job.is_dropped:
                time.sleep(secs)
        if job.is_dropped:
            raise Dropped


@contextmanager
def interruptible(interrupt: Callable[[], None]) -> Iterator[None]:
    """For a long step. If the job is dropped meanwhile, another thread calls `interrupt`."""
    job = _running.job or _Job(current.get().share.pace)
    with job.lock:
        job.interrupt = interrupt
        if job.is_dropped:
            interrupt()
    try:
        yield
    finally:
        with job.lock:
            job.interrupt = None


_PARSER = FairThreads("parse", 1, 1)  # more threads would only take more of the interpreter from the loop


async def parse_aside(size: int, parse: Callable[[], T]) -> T:
    """Parse small input at once, and large input in a thread, so that other tasks go on."""
    return parse() if size < _ASIDE_BYTES else await _PARSER.run(parse, droppable=False)
