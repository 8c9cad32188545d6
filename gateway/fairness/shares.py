"""Whose work is being done. It travels with the asyncio task, so that what is shared can tell its users apart."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from msgspec import Struct

from gateway.fairness.memory import Pool, Room, Stage
from gateway.fairness.pacing import Pace, Pacer
from gateway.model.tasks import WaitReason


class Shares:
    """One gateway's memory and time."""

    def __init__(self, total_bytes: Callable[[], int], has_one_caller: Callable[[], bool]) -> None:
        self.pacer = Pacer()
        self.pools = {stage: Pool(stage, total_bytes, has_one_caller) for stage in Stage}
        self._shares: dict[str, Share] = {}

    def of(self, caller: str) -> "Share":
        return self._shares.get(caller) or self._shares.setdefault(caller, Share(caller, Pace(self.pacer), self))

    def resized(self) -> None:
        for pool in self.pools.values():
            pool.fill()


class Share(Struct, frozen=True):
    caller: str
    pace: Pace
    shares: Shares

    def room(self, stage: Stage, patience_secs: float | None = None) -> Room:
        return Room(self.shares.pools[stage], self.caller, self.pace, patience_secs)


class Work(Struct):
    """A request, a run, or whatever else is done for one caller."""

    share: Share
    room: Room | None = None  # for what it reads from the store
    waiting: Callable[[WaitReason], AbstractContextManager[object]] = nullcontext  # around a wait that may be long

    def end(self) -> None:
        """What it has started, such as a connection, may live on. That keeps its share, and nothing else."""
        if self.room:
            self.room.release()
        self.room, self.waiting = None, nullcontext


_UPKEEP = Work(Shares(lambda: 2**62, lambda: True).of("\nupkeep"))  # the gateway's own, which is never held back
current = ContextVar("work", default=_UPKEEP)
