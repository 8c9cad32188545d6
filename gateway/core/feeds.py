"""Following a session's log, or a small state. A watcher holds only its place, and reads the rest from the store."""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Container
from contextlib import aclosing, suppress
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.background import Signal, SingleFlight
from gateway.config.schema import Limits
from gateway.fairness.shares import Work, current
from gateway.model.api import Page
from gateway.model.codes import Code, Refusal
from gateway.model.events import Event, Kind
from gateway.model.sessions import SessionKey
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import events

T = TypeVar("T")

_STRETCH_EVENTS = 500
_LEAST_WAIT_SECS = 0.05
_POLL_SECS = 2
_BETWEEN_STATES_SECS = 0.2  # so that a watcher costs little however busy its topic is


class Feeds:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._changes = WeakValueDictionary[str, Signal]()
        self._reads = SingleFlight[events.Stretch | None]()
        self._closing = False
        database.on_change = self.wake

    def next_change(self, topic: str) -> Signal:
        """Take this before a read, and it is set by any commit that the read can have missed."""
        return self._changes.setdefault(topic, Signal())

    def wake(self, topic: str) -> None:
        if change := self._changes.pop(topic, None):
            change.set()

    async def until(self, topic: str, holds: Callable[[], Awaitable[bool]], secs: float) -> None:
        """Wait for something to be so in the store, for `secs` at most."""
        deadline = (now := asyncio.get_running_loop().time)() + secs
        while not self._closing and now() < deadline:
            change = self.next_change(topic)
            with suppress(StoreUnavailable):
                if await holds():
                    return
            await change.wait(deadline - now())

    async def make_up_for_lost_hints(self) -> None:
        """Poll, in case another node's notification was lost: wake waiters on changed sessions and on other topics."""
        before = dict[str, int]()
        while True:
            await asyncio.sleep(_POLL_SECS)
            watched = {topic.partition("\n")[0] for topic in self._changes} - {""}
            with suppress(StoreUnavailable):
                heads = await self._database.read(events.heads, list(watched))
                for topic in list(self._changes):
                    if not (session := topic.partition("\n")[0]) or heads.get(session) != before.get(session):
                        self.wake(topic)
                before = heads

    def close(self) -> None:
        """Watchers get what is stored, and then their streams end."""
        self._closing = True
        for topic in list(self._changes):
            self.wake(topic)

    async def start_of(self, session: SessionKey, after: int | None, task: str | None) -> int | None:
        """Check a cursor, and give the one to read from; None if no event will ever follow it."""
        stretch = await self._database.read(events.after, session, after or 0, 0)
        if (after := after or 0) > stretch.head:
            raise Refusal(Code.INVALID_CURSOR, f"the cursor {after} is past this session's head, {stretch.head}")
        if task is None:
            return None if stretch.final else after
        if (span := await self._database.read(events.span_of, session.id, task)) is None:
            raise Refusal(Code.TASK_NOT_FOUND, f"this session has no task {task!r:.300}")
        return None if span[1] is not None and after >= span[1] else max(after, span[0] - 1)

    async def page(self, session: SessionKey, after: int | None, task: str | None, limit: int) -> Page[Event]:
        if (start := await self.start_of(session, after, task)) is None:
            return Page([])
        stretch = await self._database.read(events.after, session, start, limit)
        chosen, ended = _of_task(stretch, task)
        reached = stretch.reached
        return Page(chosen, None if ended or reached >= stretch.head else str(reached))

    async def next_of_task(
        self, session: SessionKey, task: str, after: int, skip: Container[str], secs: float
    ) -> list[Event] | None:
        """A task's next events but for the kinds in `skip`, waiting up to `secs` for some; None if it has no more."""
        if (start := await self.start_of(session, after, task)) is None:
            return None
        stored = await self._database.read(events.after, session, start, _STRETCH_EVENTS)
        if found := [one for one in _of_task(stored, task)[0] if one.kind not in skip]:
            return found
        start = stored.reached
        del stored  # an idle watcher holds no events
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(max(secs, _LEAST_WAIT_SECS)),
                aclosing(self.follow(session, start, task)) as feed,
            ):
                async for found in feed:
                    if found := [one for one in found if one.kind not in skip]:
                        return found
        return []

    async def follow(
        self, session: SessionKey, after: int, task: str | None, most_quiet_secs: float = math.inf
    ) -> AsyncGenerator[list[Event]]:
        """Yield events as they are committed, and an empty list when it is time for a heartbeat."""
        room = current.get().room
        while True:
            change, closing = self.next_change(session.id), self._closing
            # Watchers that have caught up ask for the same thing at the same moment, and share one read.
            stretch = await self._reads.run((change, session, after), partial(self._read_for_all, session, after))
            if stretch is None or not (room is None or room.try_take(stretch.size)):
                del stretch
                stretch = await self._database.read(events.after, session, after, _STRETCH_EVENTS)
            chosen, ended = _of_task(stretch, task)
            after = stretch.reached
            caught_up, final = after >= stretch.head, stretch.final
            if chosen:
                yield chosen
            del stretch, chosen  # an idle watcher holds no events
            if room:
                room.release()
            if ended or final or (closing and caught_up):
                return
            while caught_up and not await change.wait(min(self._limits.heartbeat_secs, most_quiet_secs)):
                yield []

    async def states(self, topic: str, read: Callable[[], Awaitable[T]]) -> AsyncGenerator[T | None]:
        """Yield what `read` gives, at once and whenever that has changed, and None when it is time for a heartbeat."""
        now, told = asyncio.get_running_loop().time, None
        heartbeat_at = now()
        while True:
            change, closing = self.next_change(topic), self._closing
            if (state := await read()) != told or now() >= heartbeat_at:
                yield None if state == told else state
                told, heartbeat_at = state, now() + self._limits.heartbeat_secs
            if closing:
                return
            await asyncio.sleep(_BETWEEN_STATES_SECS)
            while not await change.wait(max(0, heartbeat_at - now())):
                yield None
                heartbeat_at = now() + self._limits.heartbeat_secs

    async def _read_for_all(self, session: SessionKey, after: int) -> events.Stretch | None:
        current.set(Work(current.get().share))  # each watcher takes room of its own for what this gives it
        return await self._database.read(events.unless_large, session, after, _STRETCH_EVENTS)


def _of_task(stretch: events.Stretch, task: str | None) -> tuple[list[Event], bool]:
    """The events that were asked for, and whether they hold the task's last."""
    if task is None:
        return stretch.events, False
    chosen = [event for event in stretch.events if event.task == task]
    return chosen, bool(chosen) and chosen[-1].kind == Kind.TASK_ENDED
