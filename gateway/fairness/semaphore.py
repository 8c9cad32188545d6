"""A limited amount of something, shared so that one caller's queue does not hold up another's."""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Callable

_Queue = OrderedDict[asyncio.Future[None], int]


class FairSemaphore:
    """What comes free goes to the waiting caller that holds least. Each caller's own requests keep their order."""

    def __init__(
        self,
        size: Callable[[], float],
        share: Callable[[str], float] = lambda _: math.inf,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """`share` is the most that one caller may hold."""
        self.taken = 0
        self.held = Counter[str]()
        self._size = size
        self._share = share
        self._on_wait = on_wait
        self._queues: dict[str, _Queue] = {}  # among equals, whose turn is next comes first

    @property
    def is_full(self) -> bool:
        return self.taken >= self._size()

    @property
    def waiting(self) -> dict[str, int]:
        return {caller: len(queue) for caller, queue in self._queues.items()}

    def fits(self, caller: str, amount: int = 1) -> bool:
        """Any amount fits alone, as the size may have shrunk since it was asked for."""
        return (not self.taken or self.taken + amount <= self._size()) and self._is_within_share(caller, amount)

    def is_wanted_from(self, caller: str) -> bool:
        """Whether somebody waits who could use what this caller holds."""
        return caller in self._queues or self._next() is not None

    def try_acquire(self, caller: str, amount: int = 1, *, may_pass: bool = False) -> bool:
        """With `may_pass` it goes ahead of larger requests that wait."""
        if not self.fits(caller, amount) or (not may_pass and self.is_wanted_from(caller)):
            return False
        self.overdraw(caller, amount)
        return True

    async def acquire(self, caller: str, amount: int = 1) -> None:
        if self.try_acquire(caller, amount):
            return
        turn = asyncio.get_running_loop().create_future()
        (queue := self._queues.setdefault(caller, OrderedDict()))[turn] = amount
        self.fill()
        self._on_wait()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(caller, amount)
            elif queue.pop(turn, None) is not None:
                if not queue:
                    del self._queues[caller]
                self.fill()
            raise

    def overdraw(self, caller: str, amount: int = 1) -> None:
        """Take it even if it is not free, for what is there already."""
        self.taken += amount
        self.held[caller] += amount

    def release(self, caller: str, amount: int = 1) -> None:
        self.overdraw(caller, -amount)
        if not self.held[caller]:
            del self.held[caller]
        self.fill()

    def fill(self) -> None:
        """Hand out what is free, as after a change of size."""
        while (caller := self._next()) is not None and self.fits(caller, _first_in(self._queues[caller])):
            turn, amount = (queue := self._queues.pop(caller)).popitem(last=False)
            if queue:
                self._queues[caller] = queue
            if not turn.done():
                self.overdraw(caller, amount)
                turn.set_result(None)

    def _is_within_share(self, caller: str, amount: int) -> bool:
        return not (held := self.held[caller]) or held + amount <= self._share(caller)

    def _next(self) -> str | None:
        """Of the callers that do not wait for their own share."""
        if not self._queues:
            return None
        able = (one for one, queue in self._queues.items() if self._is_within_share(one, _first_in(queue)))
        return min(able, key=self.held.__getitem__, default=None)


def _first_in(queue: _Queue) -> int:
    return next(iter(queue.values()))
