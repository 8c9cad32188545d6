"""A run's input and result, which are in memory only while they have room in the budget of bytes."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Raw

from gateway.fairness.memory import FREE_BYTES, Stage
from gateway.fairness.shares import Share
from gateway.model.attachments import File
from gateway.model.tasks import Task
from gateway.store.engine.database import Database, Sql
from gateway.store.tasks import attachments, tasks

_ENDING_SECS = 3


class Payloads:
    def __init__(self, database: Database, share: Share, input: Raw | None) -> None:
        self.input = input
        self.files: Sequence[File] = ()  # they come and go with the input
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
            self.input, self.files = await self._database.read(_given, task)
        self.input_room.count(len(self.input) + sum(one.about.size for one in self.files) * 4 // 3)
        return self.input

    def input_sent(self) -> None:
        self.input, self.files = None if self.files else self.small_input, ()
        self.input_room.release()

    async def make_room_for_result(self, size: int) -> None:
        """For one that is put together from events. A task's end is never put off for long."""
        if not self.result_room.covers(size):
            with suppress(TimeoutError):
                async with asyncio.timeout(_ENDING_SECS):
                    await self.result_room.take(size)

    def forget(self) -> None:
        self.input, self.files = None, ()
        self.input_room.release()
        self.result_room.release()


async def _given(sql: Sql, task: Task) -> tuple[Raw, list[File]]:
    return await tasks.input_of(sql, task), await attachments.load(sql, task, task.given)
