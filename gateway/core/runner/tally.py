"""Counting ended tasks, for the plots of activity."""

from operator import add

from msgspec import Struct
from msgspec.structs import astuple

from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.store.accounting import activity
from gateway.store.engine.database import Database, StoreUnavailable


class _Counts(Struct):
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    millis: float = 0


class Tally:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[tuple[int, str, str], _Counts] = {}

    def count(self, ended: Task) -> None:
        """Tallied in memory and saved by the sweep, which keeps a write off each task's path."""
        assert ended.ended_at
        key = int(ended.ended_at.timestamp()) // activity.STEP_SECS * activity.STEP_SECS, ended.caller, ended.delegate
        tally = self._unsaved.get(key) or self._unsaved.setdefault(key, _Counts())
        setattr(tally, ended.state, getattr(tally, ended.state) + 1)
        if ended.state == TaskState.COMPLETED:
            tally.millis += (ended.ended_at - ended.created_at).total_seconds() * 1000

    async def save(self) -> None:
        if self._unsaved and not self._database.problem:
            tallies, self._unsaved = self._unsaved, {}
            rows = [(*key, *astuple(counts)) for key, counts in tallies.items()]
            try:
                await self._database.write(activity.add, rows)
            except StoreUnavailable:
                for key, counts in tallies.items():  # more may have ended meanwhile
                    self._unsaved[key] = _Counts(*map(add, astuple(counts), astuple(self._unsaved.get(key, _Counts()))))
                raise
