"""A limited number of slots, shared so that one caller's queue does not hold up another's."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class FairSemaphore:
    """Callers take turns, and each one's tasks keep their order."""

    def __init__(self, size: Callable[[], float], on_wait: Callable[[], None] = lambda: None) -> None:
        self.taken = 0
        self.waiting = 0
        self._size = size
        self._on_wait = on_wait
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}  # whose turn is next comes first

    @property
    def is_full(self) -> bool:
        return self.taken >= self._size() or self.waiting > 0

    async def acquire(self, caller: str) -> None:
        if not self.is_full:
            self.taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._queues.setdefault(caller, deque()).append(turn)
        self.waiting += 1
        self._on_wait()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            with suppress(KeyError, ValueError):
                self._queues[caller].remove(turn)
                self.waiting -= 1
            raise

    def overdraw(self) -> None:
        """Take a slot even if none is free, for what is running already."""
        self.taken += 1

    def release(self) -> None:
        self.taken -= 1
        self.fill()

    def fill(self) -> None:
        """Hand out what is free, as after a change of size."""
        while self._queues and self.taken < self._size():
            caller = next(iter(self._queues))
            if queue := self._queues.pop(caller):
                self.waiting -= 1
                if not (turn := queue.popleft()).done():
                    self.taken += 1
                    turn.set_result(None)
            if queue:
                self._queues[caller] = queue
