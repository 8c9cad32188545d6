"""The budget for bytes in flight: limits.bytes_in_flight.

It is divided among the stages that a payload goes through. Work takes room in a later stage while it holds some in an
earlier one, and never the other way round, so nothing can wait in a circle.
"""

import asyncio
import math
from collections.abc import Callable
from enum import IntEnum, auto

from gateway.fairness.pacing import Pace
from gateway.fairness.semaphore import FairSemaphore

FREE_BYTES = 16 * 1024  # so small a payload costs less than its connection or its task, whose number has a limit
STRANGER = ""  # stands for the caller of a request that is not authenticated
_LARGEST = 0.4  # of a stage. A larger payload counts as this, so any can pass, and small ones pass beside it
_SMALL = 1 / 128
_FIRST_GUESS_BYTES = 256 * 1024  # at the size of a payload that does not declare it
_PROGRESS_BYTES = 256 * 1024
_BYTES_PER_SEC = 100 * 2**20  # about what a core can receive, check, store and send on


class Stage(IntEnum):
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
        # Turns to read on without a known size. Their holders may overdraw, as they must be able to finish.
        self.unsized = FairSemaphore(lambda: 3, lambda _: 1 + has_one_caller())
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

    __slots__ = ("_amount", "_caller", "_pace", "_pool", "never_waits", "patience_secs", "size")

    def __init__(self, pool: Pool, caller: str, pace: Pace, patience_secs: float | None = None) -> None:
        self.size: float = 0  # infinite while it has a turn to read on without knowing
        self.patience_secs = patience_secs
        self.never_waits = False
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
        has_wanted_turn = self.size == math.inf and self._pool.unsized.is_wanted_from(self._caller)
        return has_wanted_turn or (bool(self._amount) and self._pool.is_wanted_from(self._caller))

    @property
    def is_overdrawn(self) -> bool:
        return bool(self._amount) and not self._pool.fits(self._caller, 0)

    def covers(self, size: float) -> bool:
        return size <= FREE_BYTES or size <= self.size

    def try_take(self, size: int) -> bool:
        if self.covers(size):
            return True
        amount = self._pool.amount_for(size)
        more, may_pass = amount - self._amount, bool(self._amount) or amount <= self._pool.size() * _SMALL
        if more > 0 and not self.never_waits:
            if not self._pool.try_acquire(self._caller, more, may_pass=may_pass):
                return False
            self._amount = amount
        self.count(size)
        return True

    async def take(self, size: int) -> None:
        """If it raises, as with `NoRoom`, nothing is held."""
        if self.covers(size):
            return
        try:
            async with asyncio.timeout(self.patience_secs):
                await self._pace.rest()
                if self.try_take(size):
                    return
                self.release()  # or two could each wait for what the other holds
                await self._pool.acquire(self._caller, amount := self._pool.amount_for(size))
                self._amount = amount
            await self._pace.rest()
        except BaseException as error:
            self.release()
            if isinstance(error, TimeoutError):
                raise NoRoom from None
            raise
        self.count(size)

    async def grow_past(self, size: int) -> None:
        """For a payload of unknown size, of which so much has come. `count` it when it is whole."""
        if size <= _FIRST_GUESS_BYTES or self.never_waits:
            await self.take(max(size, _FIRST_GUESS_BYTES))
        elif not self.covers(size):
            await self._pace.rest()
            await self._pool.unsized.acquire(self._caller)
            self.count(math.inf)

    def count(self, size: float) -> None:
        """For what is in memory already, whether or not there is room."""
        before, self.size = self.size, size
        if before == math.inf != size:
            self._pool.unsized.release(self._caller)
            before = 0
        if more := self._pool.amount_for(size) - self._amount:
            self._amount += more
            self._pool.release(self._caller, -more)
        if max(before, FREE_BYTES) < size < math.inf:
            self._pace.charge((size - before) / _BYTES_PER_SEC)

    def release(self) -> None:
        if self.size or self._amount:
            self.count(0)


class SlownessWatch:
    """Gives up on a transfer that hardly moves for `secs`, if others wait for its room."""

    def __init__(self, room: Room | None, secs: float, give_up: Callable[[], None]) -> None:
        self._room = room
        self._secs = secs
        self._give_up = give_up
        self._moved = 0
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> "SlownessWatch":
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()

    def moved(self, size: int) -> None:
        """Call it also when room has just been taken."""
        self._moved += size
        if not self._timer and self._room and self._room.size:
            self._moved, self._timer = 0, asyncio.get_running_loop().call_later(self._secs, self._look)

    def _look(self) -> None:
        self._timer = None
        if self._moved < _PROGRESS_BYTES and self._room and self._room.is_wanted:
            self._give_up()
        self.moved(0)
