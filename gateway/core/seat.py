"""A run's claim on one delegate: its turn in a lane, and its place under `max_concurrent`."""

import asyncio
from weakref import WeakValueDictionary

from gateway.links.link import Delegate
from gateway.model.tasks import Task

Lanes = WeakValueDictionary[str, asyncio.Lock]  # a Lock serves its waiters in order


class Seat:
    def __init__(self, lanes: Lanes, task: Task, delegate: Delegate, earlier: "Seat | None" = None) -> None:
        """A task that moves within its workspace keeps its turn there."""
        self.delegate = delegate
        self.lane = delegate.lane(task)
        turn = lanes.setdefault(self.lane, asyncio.Lock()) if self.lane else None
        self._wanted = [gate for gate in (turn, delegate.places) if gate]
        self._held: list[asyncio.Lock | asyncio.Semaphore] = []
        delegate.load += 1
        if earlier:
            if turn and turn in earlier._held:
                earlier._held.remove(turn)
                self._held.append(turn)
            earlier.leave()

    @property
    def is_free(self) -> bool:
        """Whether `take` would not wait, and no order has to be kept."""
        return (
            self.lane is None
            and not self.delegate.standing.paused_secs
            and not any(gate.locked() for gate in self._wanted)
        )

    async def take(self, *, only_turn: bool = False) -> None:
        for gate in self._wanted[len(self._held) : int(self.lane is not None) if only_turn else None]:
            await gate.acquire()
            self._held.append(gate)

    def leave(self) -> None:
        self.delegate.load -= 1
        while self._held:
            self._held.pop().release()
