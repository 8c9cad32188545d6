"""Each caller's share of the event loop's time. Nobody is held back unless another caller is active.

Python cannot interrupt a long step, so heavy work pays afterwards: its caller's heavy work then rests for a multiple
of the time that it took. Of a flood of light requests, no more are let in at once than twice what another
caller sends, and one.
"""

import asyncio
import math
import time
from contextlib import suppress

_ACTIVE_SECS = 0.15  # for which a request makes its caller count as active
_REST_FACTOR = 4  # of the time taken, which includes it
_FREE_SECS, _LONGEST_REST_SECS = 0.005, 2
_LOOK_SECS = 0.05
_IN_HAND_SECS = 0.05  # a request that takes longer is waiting for something else than the loop


class Pacer:
    def __init__(self) -> None:
        self._paces: dict[str, Pace] = {}
        self._active_at: dict[Pace, float] = {}  # the latest is last
        self._last: tuple[Pace | None, float] = None, 0.0
        self._other_at = 0.0  # when any caller but the last was active

    def of(self, caller: str) -> "Pace":
        return self._paces.get(caller) or self._paces.setdefault(caller, Pace(self))

    def is_contended(self) -> bool:
        return time.monotonic() - self._other_at < _ACTIVE_SECS

    def note_active(self, pace: "Pace") -> None:
        if self._last[0] is not pace:
            self._other_at = self._last[1]
            self._active_at.pop(pace, None)
        self._active_at[pace] = now = time.monotonic()
        self._last = pace, now

    def has_rival(self, pace: "Pace") -> bool:
        last, at = self._last
        return time.monotonic() - (self._other_at if last is pace else at) < _ACTIVE_SECS

    def most_in_hand(self, pace: "Pace") -> float:
        """Callers that all send floods do not hold each other back."""
        least, since = math.inf, time.monotonic() - _ACTIVE_SECS
        for other, at in reversed(self._active_at.items()):
            if at < since:
                break
            least = least if other is pace else min(least, other.demand)
        return 2 * least + 1


class Pace:
    """One caller's. Threads may charge it too."""

    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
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
        self._pacer.note_active(self)
        if self._pacer.has_rival(self):
            self._at_entrance += 1
            try:
                await self._wait_at_entrance()
            finally:
                self._at_entrance -= 1
        self._in_hand[request] = time.monotonic()

    def leave(self, request: object) -> None:
        if self._in_hand.pop(request, None):
            self._pacer.note_active(self)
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
