"""A run's claim on one delegate: its turn in a lane, and its place under `max_concurrent`."""

import asyncio
from weakref import WeakValueDictionary

from gateway.links.link import Delegate
from gateway.model.tasks import Task, scope_of
from gateway.store.tasks.writes import LaneKeys

Lanes = WeakValueDictionary[str, asyncio.Lock]  # a Lock serves its waiters in order


def lane_keys_of(task: Task, delegate: Delegate) -> LaneKeys:
    return LaneKeys(delegate.lane(task), scope_of(task) if delegate.remembers(task) else None)


def needs_claiming(task: Task, delegate: Delegate) -> bool:
    """Whether it matters which of several nodes runs it."""
    return not delegate.configured or task.in_workspace or delegate.remembers(task)


class Seat:
    def __init__(self, lanes: Lanes, task: Task, delegate: Delegate, earlier: "Seat | None" = None) -> None:
        """A task that moves within its workspace keeps its turn there."""
        self.delegate = delegate
        self.lane_keys = lane_keys_of(task, delegate)
        lane = self.lane_keys.lane
        self._caller = task.caller
        self._turn = lanes.setdefault(lane, asyncio.Lock()) if lane else None
        self._has_turn: bool = False
        self._has_place = False
        delegate.load += 1
        if earlier:
            if earlier._turn is self._turn:
                self._has_turn, earlier._has_turn = earlier._has_turn, False
            earlier.leave()

    @property
    def is_free(self) -> bool:
        """Whether nothing has to be waited for, and no order kept."""
        return not (self._turn or self.delegate.breaker.paused_secs or self.delegate.slots.is_full)

    async def take_turn(self) -> None:
        if self._turn and not self._has_turn:
            self._has_turn = await self._turn.acquire()

    async def take_place(self) -> None:
        if not self._has_place:
            await self.delegate.slots.acquire(self._caller)
            self._has_place = True

    async def take_what_is_free(self) -> None:
        if self._turn and not self._turn.locked():
            await self.take_turn()
        if not self.delegate.slots.is_full:
            await self.take_place()

    def leave(self) -> None:
        self.delegate.load -= 1
        if self._has_place:
            self.delegate.slots.release()
        if self._turn and self._has_turn:
            self._turn.release()
