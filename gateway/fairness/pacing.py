"""Each caller's share of the event loop's time. Nobody is held back unless another caller is active.

Python cannot interrupt a long step, so heavy work pays afterwards: its caller's heavy work then rests for a multiple
of the time that it took. Of a flood of light requests, no more are let in at once than twice what another
caller sends, and one.
"""

import asyncio
import math
import time
from contextlib import suppress

# A caller counts as active while a request of its own is being carried out, up to the first, and then for the second.
_AT_WORK_SECS, _ACTIVE_SECS = 2, 0.15
_REST_FACTOR = 4  # of the time taken, which includes it
_FREE_SECS, _LONGEST_REST_SECS = 0.005, 2
_LOOK_SECS = 0.05
_IN_HAND_SECS = 0.05  # a request that takes longer is waiting for something else than the loop


class Pacer:
    def __init__(self) -> None:
        self._active: tuple[Pace, ...] = ()  # or lately so. It is replaced whole, as threads read it

    def is_contended(self) -> bool:
        now = time.monotonic()
        return sum(pace.active_until > now for pace in self._active) > 1

    def note_active(self, pace: "Pace", secs: float) -> None:
        now = time.monotonic()
        pace.active_until = now + secs
        if self._active != (pace,):
            self._active = (pace, *[one for one in self._active if one is not pace and one.active_until > now])

    def has_rival(self, pace: "Pace") -> bool:
        return self._active != (pace,) and bool(self._rivals_of(pace))

    def most_in_hand(self, pace: "Pace") -> float:
        """Callers that all send floods do not hold each other back."""
        return 2 * min((rival.demand for rival in self._rivals_of(pace)), default=math.inf) + 1

    def _rivals_of(self, pace: "Pace") -> list["Pace"]:
        now = time.monotonic()
        return [one for one in self._active if one is not pace and one.active_until > now]


class Pace:
    """One caller's. Threads may charge it too."""

    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self.active_until = 0.0
        self._at_work: set[object] = set()
        self._rests_until = 0.0
        self._entrance = asyncio.Lock()
        self._at_entrance = 0
        self._in_hand: dict[object, float] = {}  # requests, oldest first
        self._left = asyncio.Event()

    @property
    def demand(self) -> int:
        return self._at_entrance + self._count_in_hand()

    async def enter(self, request: object) -> None:
        """Call this as a request begins, and `leave` once it is done or only waits."""
        self._at_work.add(request)
        self._pacer.note_active(self, _AT_WORK_SECS)
        if self._pacer.has_rival(self):
            self._at_entrance += 1
            try:
                await self._wait_at_entrance()
            finally:
                self._at_entrance -= 1
        self._in_hand[request] = time.monotonic()

    def leave(self, request: object) -> None:
        if request in self._at_work:
            self._at_work.remove(request)
            if not self._at_work:
                self._pacer.note_active(self, _ACTIVE_SECS)
            if self._in_hand.pop(request, None) and self._at_entrance:
                self._left.set()

    async def take_turn(self) -> None:
        """For a request that does not make anybody count as active."""
        if self._pacer.has_rival(self):
            async with self._entrance:
                await asyncio.sleep(_FREE_SECS / 5)

    def charge(self, secs: float) -> None:
        """Count heavy work that has just been done, or is about to be."""
        if self._pacer.has_rival(self):
            now = time.monotonic()
            until = max(self._rests_until, now - _FREE_SECS - secs) + _REST_FACTOR * secs
            self._rests_until = min(until, now + _LONGEST_REST_SECS)

    @property
    def rest_secs(self) -> float:
        """How long its heavy work should wait before it asks again. Zero if it may go on."""
        secs = self._rests_until - time.monotonic()
        return min(max(secs, 0.001), _LOOK_SECS) if secs > 0 and self._pacer.has_rival(self) else 0

    async def rest(self) -> None:
        """For the work that has been charged so far, so that more of it cannot keep this waiting."""
        until = self._rests_until
        while (secs := self.rest_secs) and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(secs)

    async def _wait_at_entrance(self) -> None:
        async with self._entrance:
            while self._count_in_hand() >= self._pacer.most_in_hand(self):
                self._left.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_IN_HAND_SECS / 5):
                        await self._left.wait()

    def _count_in_hand(self) -> int:
        since = time.monotonic() - _IN_HAND_SECS
        while self._in_hand and self._in_hand[oldest := next(iter(self._in_hand))] < since:
            del self._in_hand[oldest]
        return len(self._in_hand)
