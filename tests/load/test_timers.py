"""The loop's timers, of which only the near ones are armed."""

import asyncio
import math
import weakref
from contextvars import ContextVar

from gateway import pauses


def test_near_and_far_timers_fire_in_order_and_in_their_context_and_a_cancelled_one_is_let_go():
    whose, fired = ContextVar("whose"), []

    async def main():
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def start(secs):
            whose.set(secs)
            due = loop.time() + secs
            return loop.call_later(secs, lambda: fired.append((whose.get(), loop.time() > due - 0.06)))

        timers = {secs: start(secs) for secs in (2.4, 2.2, 2.3, 0.1, 0.2, 2.25)}
        loop.call_later(2.6, done.set)
        loop.call_later(2, timers[2.25].cancel)  # by which time it is armed
        for secs in (2.3, 2.3, 0.2):
            timers[secs].cancel()
        never = loop.call_later(math.inf, print, argument := asyncio.Event())
        kept = weakref.ref(argument)
        del argument
        never.cancel()
        assert (kept(), never.cancelled(), timers[2.4].cancelled()) == (None, True, False)
        await done.wait()
        assert loop.unarmed == {}

    pauses.run(main())
    assert fired == [(0.1, True), (2.2, True), (2.4, True)]
