"""All the writes of one task, in order."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import structlog
from msgspec import Struct
from msgspec.structs import replace

from gateway.background import Background
from gateway.config.schema import Limits
from gateway.model import clock
from gateway.model.events import Kind, NewEvent
from gateway.model.sessions import Conversation, SessionRecord
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.store import events, tasks
from gateway.store.database import Database, StoreUnavailable
from protocol import jsontext

log = structlog.get_logger()

STORE_RETRY_SECS = 0.25
_CHECKPOINT_EVENTS = 500
_LATE_BYTES = 2**20


class Node(Struct):
    """What all runs on this gateway share."""

    holder: str  # new at each start, which is what fences out an earlier one
    database: Database
    limits: Limits
    background: Background


def event(kind: Kind, data: object) -> NewEvent:
    return NewEvent(kind, clock.now(), jsontext.encode(data))


class Journal:
    """`task` is always what the store holds. Events wait here only until the next commit."""

    def __init__(self, node: Node, task: Task, lane: str | None, on_fence_lost: Callable[[], None]) -> None:
        self.task = task
        self.turn = Turn()
        self._lane = lane
        self._node = node
        self._on_fence_lost = on_fence_lost
        self._pending: list[NewEvent] = []  # bounded, because links enforce limits.output_bytes
        self._writing = asyncio.Lock()
        self._flushing = False
        self._late_bytes = 0

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        self.turn.add(kind, data)
        self._pending.append(event(kind, data))
        if not self._flushing:
            self._flushing = True
            self._node.background.start(self._flush())

    def warn(self, code: str, message: str) -> None:
        self.emit(Kind.WARNING, {"code": code, "message": message})

    def emit_late(self, update: dict[str, Any]) -> None:
        # It belongs to the session's log rather than the task's, whose last event is `task_ended`.
        late = event(Kind.LATE_UPDATE, {"task": self.task.id, "update": update})
        if not self._late_bytes:
            log.info("late_update", task=self.task.id, session=self.task.session)
        self._late_bytes += len(late.data)
        if self._late_bytes <= _LATE_BYTES:
            self._node.background.start(self._append_late(late))

    async def acknowledge(self) -> None:
        *earlier, attempt = self.task.attempts
        with suppress(StoreUnavailable):  # then a restart would interrupt the task instead of polling it
            await self.advance(replace(self.task, attempts=(*earlier, replace(attempt, acknowledged=True))), ())

    async def accept(
        self,
        task: Task,
        first: Sequence[NewEvent],
        conversation: Conversation | None,
        new_session: SessionRecord | None,
        reopen: bool,
    ) -> None:
        step = tasks.Step(self._node.holder, task, first, self._lane, conversation)
        await self._node.database.write(tasks.accept, step, new_session, reopen)
        self.task = task

    async def advance(self, task: Task, last: Sequence[NewEvent], conversation: Conversation | None = None) -> None:
        """Commit the task's next state together with every event so far."""
        async with self._writing:
            count = len(self._pending)
            step = tasks.Step(self._node.holder, task, [*self._pending, *last], self._lane, conversation)
            await self._node.database.write(tasks.advance, self.task, step)
            self.task = task
            del self._pending[:count]

    async def _flush(self) -> None:
        failing = False
        while self._pending and not self.task.ended:
            try:
                await self._checkpoint()
                failing = False
            except StoreUnavailable as error:
                if not failing:
                    log.warning("checkpoint_failed", task=self.task.id, session=self.task.session, problem=str(error))
                failing = True
                await asyncio.sleep(STORE_RETRY_SECS)
            except tasks.FenceLost:
                return self._on_fence_lost()
        self._flushing = False
        return None

    async def _checkpoint(self) -> None:
        async with self._writing:
            if (batch := self._pending[:_CHECKPOINT_EVENTS]) and not self.task.ended:
                await self._node.database.write(tasks.checkpoint, tasks.Step(self._node.holder, self.task, batch))
                del self._pending[: len(batch)]

    async def _append_late(self, late: NewEvent) -> None:
        with suppress(StoreUnavailable):
            await self._node.database.write(events.append, self.task.session, None, [late])
