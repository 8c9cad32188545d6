"""A run's claim on one delegate: its turn in a lane, and its slot under `max_concurrent`."""

import asyncio
from weakref import WeakValueDictionary

from gateway.links.link import Delegate
from gateway.model.tasks import Task, scope_of
from gateway.store.tasks.writes import LaneKeys

Lanes = WeakValueDictionary[str, asyncio.Lock]  # a Lock serves its waiters in order


def lane_keys_of(task: Task, delegate: Delegate) -> LaneKeys:
    return LaneKeys(delegate.lane(task), scope_of(task) if delegate.remembers(task) else None)


class Slot:
    def __init__(self, lanes: Lanes, task: Task, delegate: Delegate) -> None:
        self._lanes = lanes
        self._caller = task.caller
        self._has_turn = False
        self._is_taken = False
        self._join(task, delegate)

    @property
    def is_free(self) -> bool:
        """Whether nothing has to be waited for, and no order kept."""
        return not (self._lane or self.delegate.breaker.paused_secs or self.delegate.slots.is_full)

    async def take_turn(self) -> None:
        if self._lane and not self._has_turn:
            self._has_turn = await self._lane.acquire()

    def give_up_turn(self) -> None:
        if self._lane and self._has_turn:
            self._has_turn = False
            self._lane.release()

    async def take(self) -> None:
        if not self._is_taken:
            await self.delegate.slots.acquire(self._caller)
            self._is_taken = True

    async def take_what_is_free(self) -> None:
        if self._lane and not self._lane.locked():
            await self.take_turn()
        if not self.delegate.slots.is_full:
            await self.take()

    def move(self, task: Task, delegate: Delegate) -> None:
        """A task that moves within its workspace keeps its turn there."""
        self.leave(keep_turn=delegate.lane(task) == self.lane_keys.lane)
        self._join(task, delegate)

    def leave(self, *, keep_turn: bool = False) -> None:
        self.delegate.unassign()
        if self._is_taken:
            self._is_taken = False
            self.delegate.slots.release()
        if not keep_turn:
            self.give_up_turn()

    def _join(self, task: Task, delegate: Delegate) -> None:
        self.delegate = delegate
        self.lane_keys = lane_keys_of(task, delegate)
        lane = self.lane_keys.lane
        self._lane = self._lanes.setdefault(lane, asyncio.Lock()) if lane else None
        delegate.assign()
