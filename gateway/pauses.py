"""An event loop whose clock stands still while the gateway is paused, as by SIGSTOP, a frozen container or swapping.

Every timeout runs on this clock. So after a pause, what delegates sent meanwhile is read before anything is overdue.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")
_BEAT_SECS = 0.25
_PAUSE_SECS = 1  # a longer gap between two beats is a pause
_NEVER = 1e12


def run(main: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(main)


class _Loop(uvloop.Loop):
    def __init__(self) -> None:
        super().__init__()
        self._paused_secs = 0.0
        self._seen_at = time.monotonic()
        # Most timers are limits, which are cancelled long before they are due. So none is armed until it is near.
        self.unarmed: dict[float, dict[_Timer, None]] = {}  # by the second in which they are due
        self.armed_until = self._seen_at // 1
        self._beat()

    def time(self) -> float:
        now = time.monotonic()
        gap, self._seen_at = now - self._seen_at, now
        if gap > _PAUSE_SECS:
            self._paused_secs += gap - _BEAT_SECS
        return now - self._paused_secs

    def call_later(self, delay: float, callback: Callable[..., Any], *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return _Timer(self, self.time() + delay, callback, args, context)

    def call_at(self, when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return _Timer(self, when, callback, args, context)

    def _beat(self) -> None:
        while self.armed_until < self.time() + _PAUSE_SECS:
            for timer in self.unarmed.pop(self.armed_until, ()):
                timer.arm()
            self.armed_until += 1
        super().call_later(_BEAT_SECS, self._beat)


class _Timer:
    """An `asyncio.TimerHandle` that waits on if it is woken early, as it is after a pause."""

    __slots__ = ("_args", "_callback", "_context", "_handle", "_loop", "_when")

    def __init__(
        self, loop: _Loop, when: float, callback: Callable[..., Any], args: tuple[Any, ...], context: Context | None
    ) -> None:
        self._loop, self._when, self._args = loop, min(when, _NEVER), args
        self._callback: Callable[..., Any] | None = callback
        self._context = copy_context() if context is None else context
        self._handle: asyncio.TimerHandle | None = None
        if when < loop.armed_until:
            self.arm()
        else:
            loop.unarmed.setdefault(self._when // 1, {})[self] = None

    def when(self) -> float:
        return self._when

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        elif self._callback:
            del (others := self._loop.unarmed[second := self._when // 1])[self]
            if not others:
                del self._loop.unarmed[second]
        self._callback, self._args = None, ()

    def cancelled(self) -> bool:
        return self._callback is None

    def arm(self) -> None:
        secs = self._when - self._loop.time()
        self._handle = uvloop.Loop.call_later(self._loop, secs, self._wake, context=self._context)

    def _wake(self) -> None:
        if self._when - self._loop.time() > _BEAT_SECS / 5:
            self.arm()
        elif self._callback:
            self._callback(*self._args)
