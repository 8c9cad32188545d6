"""The budget for bytes in flight: limits.bytes_in_flight.

It is divided among the stages that a payload goes through. Work takes room in a later stage while it holds some in an
earlier one, and never the other way round, so nothing can wait in a circle.
"""

import asyncio
import math
from collections.abc import Callable
from enum import Enum, auto

from gateway.fairness.pacing import Pace
from gateway.fairness.semaphore import FairSemaphore

FREE_BYTES = 16 * 1024  # so small a payload costs less than its connection or its task, whose number has a limit
STRANGER = ""  # stands for the caller of a request that is not authenticated
_LARGEST = 0.4  # of a stage. A larger payload counts as this, so any can pass, and small ones pass beside it
_SMALL = 1 / 128
_BYTES_PER_SEC = 100 * 2**20  # about what a core can receive, check, store and send on


class Stage(Enum):
    UNIDENTIFIED = auto()  # a body that has yet to show who sent it
    BODY = auto()  # until it is stored
    INPUT = auto()  # a task's, until it is sent
    RESULT = auto()  # what a delegate sends, until it is stored
    RESPONSE = auto()  # until the client has taken it


_PARTS = {Stage.UNIDENTIFIED: 1 / 8, Stage.BODY: 1 / 8, Stage.INPUT: 1 / 4, Stage.RESULT: 1 / 4, Stage.RESPONSE: 1 / 4}


class NoRoom(Exception):
    """The wait for room took too long."""


class Pool(FairSemaphore):
    """One stage's bytes."""

    def __init__(self, stage: Stage, total_bytes: Callable[[], int], has_one_caller: Callable[[], bool]) -> None:
        super().__init__(self.size, self._share_of)
        self._stage = stage
        self._total_bytes = total_bytes
        self._has_one_caller = has_one_caller

    def size(self) -> float:
        return self._total_bytes() * _PARTS[self._stage]

    def amount_for(self, size: float) -> int:
        return 0 if size <= FREE_BYTES else int(min(size, self.size() * _LARGEST))

    def _share_of(self, caller: str) -> float:
        is_known = caller != STRANGER and self._stage is not Stage.UNIDENTIFIED
        return self.size() if is_known and self._has_one_caller() else self.size() / 2


class Room:
    """What one piece of work holds of one stage. A new size replaces the one before."""

    __slots__ = ("_amount", "_caller", "_pace", "_pool", "patience_secs", "size")

    def __init__(self, pool: Pool, caller: str, pace: Pace, patience_secs: float | None = None) -> None:
        self.size: float = 0
        self.patience_secs = patience_secs
        self._pool = pool
        self._caller = caller
        self._pace = pace
        self._amount = 0

    def __enter__(self) -> "Room":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def is_wanted(self) -> bool:
        """Whether it holds what others wait for."""
        return bool(self._amount and self._pool.waiting)

    @property
    def is_overdrawn(self) -> bool:
        return bool(self._amount) and not self._pool.fits(self._caller, 0)

    def covers(self, size: float) -> bool:
        return size <= FREE_BYTES or size <= self.size

    def try_take(self, size: float) -> bool:
        if self.covers(size):
            return True
        amount = self._pool.amount_for(size)
        more, may_pass = amount - self._amount, bool(self._amount) or amount <= self._pool.size() * _SMALL
        if more > 0 and not self._pool.try_acquire(self._caller, more, may_pass=may_pass):
            return False
        self._amount += max(more, 0)
        self._hold(size)
        return True

    async def take(self, size: float) -> None:
        """`math.inf` is for a size that is not known yet, which `count` then gives. Raises `NoRoom`."""
        if self.covers(size):
            return
        try:
            async with asyncio.timeout(self.patience_secs):
                await self._pace.rest()
                if not self.try_take(size):
                    self.release()  # or two could each wait for what the other holds
                    await self._wait_for(size)
        except TimeoutError:
            raise NoRoom from None

    def count(self, size: float) -> None:
        """For what is in memory already, whether or not there is room."""
        if more := self._pool.amount_for(size) - self._amount:
            self._amount += more
            self._pool.release(self._caller, -more)
        self._hold(size)

    def release(self) -> None:
        if self.size or self._amount:
            self.count(0)

    async def _wait_for(self, size: float) -> None:
        amount = self._pool.amount_for(size)
        await self._pool.acquire(self._caller, amount)
        self._amount = amount
        await self._pace.rest()
        self._hold(size)

    def _hold(self, size: float) -> None:
        known, self.size = self.size if self.size < math.inf else 0, size
        if max(known, FREE_BYTES) < size < math.inf:
            self._pace.charge((size - known) / _BYTES_PER_SEC)
