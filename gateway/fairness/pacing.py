"""Each caller's share of the event loop's time. Nobody is held back unless another caller is active.

Python cannot interrupt a long step, so heavy work pays afterwards: its caller's heavy work then rests for a multiple
of the time that it took. A flood of light requests is let in one at each turn of the loop.
"""

import asyncio
import time

_ACTIVE_SECS = 0.15  # for which a request makes its caller count as active
_REST_FACTOR = 4  # of the time taken, which includes it
_FREE_SECS, _LONGEST_REST_SECS = 0.005, 2
_LOOK_SECS = 0.05


class Pacer:
    def __init__(self) -> None:
        self._paces: dict[str, Pace] = {}
        self._last: tuple[Pace | None, float] = None, 0.0
        self._other_at = 0.0  # when any caller but the last was active

    def of(self, caller: str) -> "Pace":
        return self._paces.get(caller) or self._paces.setdefault(caller, Pace(self))

    def is_contended(self) -> bool:
        return time.monotonic() - self._other_at < _ACTIVE_SECS

    def note_active(self, pace: "Pace") -> None:
        if self._last[0] is not pace:
            self._other_at = self._last[1]
        self._last = pace, time.monotonic()

    def has_rival(self, pace: "Pace") -> bool:
        last, at = self._last
        return time.monotonic() - (self._other_at if last is pace else at) < _ACTIVE_SECS


class Pace:
    """One caller's. Threads may charge it too."""

    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._rests_until = 0.0
        self._entrance = asyncio.Lock()

    async def admit(self) -> None:
        """Call this as a request begins."""
        self._pacer.note_active(self)
        await self.take_turn()

    async def take_turn(self) -> None:
        if self._pacer.has_rival(self):
            async with self._entrance:
                await asyncio.sleep(0)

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
