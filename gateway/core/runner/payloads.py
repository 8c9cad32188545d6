"""A run's input and result, which are in memory only while they have room in the budget of bytes."""

import asyncio
from contextlib import suppress

from msgspec import Raw

from gateway.fairness.memory import FREE_BYTES, Stage
from gateway.fairness.shares import Share
from gateway.model.tasks import Task
from gateway.store.engine.database import Database
from gateway.store.tasks import tasks

_ENDING_SECS = 3


class Payloads:
    def __init__(self, database: Database, share: Share, input: Raw | None) -> None:
        self.input = input
        self.input_room = share.room(Stage.INPUT)  # for all that the run reads from the store
        self.result_room = share.room(Stage.RESULT)
        self._database = database

    @property
    def small_input(self) -> Raw | None:
        return self.input if self.input is not None and len(self.input) <= FREE_BYTES else None

    def try_keep_input(self) -> bool:
        return self.input is not None and self.input_room.try_take(len(self.input))

    async def load_input(self, task: Task) -> Raw:
        if self.input is None:
            self.input = await self._database.read(tasks.input_of, task)
        self.input_room.count(len(self.input))
        return self.input

    def input_sent(self) -> None:
        self.input = self.small_input
        self.input_room.release()

    async def make_room_for_result(self, size: int) -> None:
        """For one that is put together from events. A task's end is never put off for long."""
        if not self.result_room.covers(size):
            with suppress(TimeoutError):
                async with asyncio.timeout(_ENDING_SECS):
                    await self.result_room.take(size)

    def forget(self) -> None:
        self.input = None
        self.input_room.release()
        self.result_room.release()
