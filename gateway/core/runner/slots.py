"""A run's claim on one delegate: its turn in a lane, and its slot under `max_concurrent`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.backoff import backoff_secs
from gateway.links.link import Delegate
from gateway.model.tasks import Task, scope_of
from gateway.store.tasks.writes import LaneKeys

T = TypeVar("T")
_FIRST_LOOK_SECS, _LONGEST_LOOK_SECS = 1, 10  # for delegates that have been added, or are up again


class Lane:
    """A lock, which serves its waiters in order. An `asyncio.Lock` seems free while it passes from one to the next."""

    def __init__(self) -> None:
        self.tasks = 0  # that have the turn or wait for it
        self._lock = asyncio.Lock()

    async def enter(self) -> None:
        self.tasks += 1
        try:
            await self._lock.acquire()
        except asyncio.CancelledError:
            self.tasks -= 1
            raise

    def leave(self) -> None:
        self.tasks -= 1
        self._lock.release()


Lanes = WeakValueDictionary[str, Lane]


def lane_keys_of(task: Task, delegate: Delegate) -> LaneKeys:
    return LaneKeys(
        delegate.lane(task), scope_of(task) if delegate.remembers(task) else None, delegate.traits.uses_workspace
    )


class Slot:
    def __init__(self, lanes: Lanes, task: Task, delegate: Delegate) -> None:
        self._lanes = lanes
        self._caller = task.caller
        self._has_turn = False
        self._taken_of: Delegate | None = None
        self._join(task, delegate)

    def is_free(self, *, is_first: bool) -> bool:
        """Whether nothing has to be waited for, and no order kept. `is_first` says that its session is new."""
        must_queue = self._lane and (self._lane.tasks or not is_first)
        return not (must_queue or self.delegate.breaker.paused_secs or self.delegate.slots.is_full)

    @property
    def lacks_turn(self) -> bool:
        return bool(self._lane and self._lane.tasks and not self._has_turn)

    async def take_turn(self) -> None:
        if self.lacks_turn:  # whoever has it may be waiting for the slot
            self.give_back()
        if self._lane and not self._has_turn:
            await self._lane.enter()
            self._has_turn = True

    def give_up_turn(self) -> None:
        if self._lane and self._has_turn:
            self._has_turn = False
            self._lane.leave()

    def try_take(self) -> bool:
        if not self._taken_of and self.delegate.slots.try_acquire(self._caller):
            self._taken_of = self.delegate
        return self._taken_of is not None

    async def take_first_free(
        self, others: Callable[[], list[Delegate]], may_move: Callable[[Delegate], Awaitable[T | None]]
    ) -> T | None:
        """Queue at its own delegate and at the others. If another's slot is taken, give what `may_move` said of it."""
        queued, looks = dict[Delegate, asyncio.Task[None]](), 0
        try:
            while True:
                looks += 1
                for delegate in (self.delegate, *others()):
                    queued[delegate] = queued.get(delegate) or asyncio.create_task(delegate.slots.acquire(self._caller))
                with suppress(TimeoutError):
                    async with asyncio.timeout(backoff_secs(looks, _FIRST_LOOK_SECS, _LONGEST_LOOK_SECS)):
                        return await self._first_of(queued, may_move)
        finally:
            for delegate, waiting in queued.items():
                if not waiting.cancel():
                    delegate.slots.release(self._caller)

    async def take_what_is_free(self) -> None:
        if not self.lacks_turn:
            await self.take_turn()
        self.try_take()

    def move(self, task: Task, delegate: Delegate) -> None:
        """A task that moves within its workspace keeps its turn there."""
        self.delegate.unassign()
        if self._taken_of is not delegate:
            self.give_back()
        if delegate.lane(task) != self.lane_keys.lane:
            self.give_up_turn()
        self._join(task, delegate)

    def leave(self) -> None:
        self.delegate.unassign()
        self.give_back()
        self.give_up_turn()

    async def _first_of(
        self, queued: dict[Delegate, asyncio.Task[None]], may_move: Callable[[Delegate], Awaitable[T | None]]
    ) -> T | None:
        while True:
            await asyncio.wait(queued.values(), return_when=asyncio.FIRST_COMPLETED)
            free = next(delegate for delegate, waiting in queued.items() if waiting.done())  # its own comes first
            move = None if free is self.delegate else await may_move(free)
            del queued[free]
            if move or free is self.delegate:
                self._taken_of = free
                return move
            free.slots.release(self._caller)

    def give_back(self) -> None:
        delegate, self._taken_of = self._taken_of, None
        if delegate:
            delegate.slots.release(self._caller)

    def _join(self, task: Task, delegate: Delegate) -> None:
        self.delegate = delegate
        self.lane_keys = lane_keys_of(task, delegate)
        lane = self.lane_keys.lane
        self._lane = self._lanes.setdefault(lane, Lane()) if lane else None
        delegate.assign()
