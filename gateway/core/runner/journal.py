"""All the writes of one task, in order."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import structlog
from msgspec.structs import replace

from gateway.background import Background
from gateway.config.schema import Config
from gateway.core.runner.notices import notices_of
from gateway.model.events import Kind, NewEvent, event
from gateway.model.questions import Question
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.model.usage import LedgerLine
from gateway.store.engine.database import RETRY_SECS, Database, StoreUnavailable
from gateway.store.sessions import events
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import writes

log = structlog.get_logger()

_CHECKPOINT_EVENTS = 500


class Journal:
    """`task` is what the store holds. `turn` is the sum of its events, including those not yet committed."""

    def __init__(
        self,
        database: Database,
        config: Config,
        background: Background,
        holder: str,
        task: Task,
        lane_keys: writes.LaneKeys,
        on_fence_lost: Callable[[], None],
    ) -> None:
        self.task = task
        self.turn = Turn()
        self._database = database
        self._config = config
        self._background = background
        self._holder = holder
        self._on_fence_lost = on_fence_lost
        self._lane_keys = lane_keys
        self._pending: list[NewEvent] = []  # bounded, because links enforce limits.output_bytes
        self._writing = asyncio.Lock()
        self._flushing = False

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        self.turn.add(kind, data)
        self._append(event(kind, data))

    def warn(self, code: str, message: str) -> None:
        self.emit(Kind.WARNING, {"code": code, "message": message})

    def open_question(self, question: Question) -> None:
        self.turn.add(Kind.QUESTION_OPENED, {})
        self._append(event(Kind.QUESTION_OPENED, question))

    def forget_input(self) -> None:
        self.task = replace(self.task, input=None)

    async def read_back(self) -> None:
        """Take in the events that an earlier holder stored."""
        self.turn = await self._database.read(events.turn_of, self.task.session, self.task.id)

    async def settled(self) -> Task:
        """The task, once no write of it is under way."""
        await asyncio.sleep(0)  # lets one that was just started take the lock
        async with self._writing:
            return self.task

    async def accept(
        self,
        task: Task,
        first: Sequence[NewEvent],
        conversation: Conversation | None,
        entry: Entry,
    ) -> None:
        step = writes.Step(self._holder, task, first, self._lane_keys, conversation)
        await self._database.write_together(writes.accept, (step, entry))
        self.task = task

    async def advance(
        self,
        task: Task,
        last: Sequence[NewEvent],
        conversation: Conversation | None = None,
        facts: AgentFacts | None = None,
        used: LedgerLine | None = None,
        budgeted: bool = False,
        lane_keys: writes.LaneKeys | None = None,
        handle: bytes | None = None,
    ) -> None:
        """Commit the task's next state together with every event so far. One that moves has new `lane_keys`."""
        lane_keys = lane_keys or self._lane_keys
        async with self._writing:
            count, withdraw = len(self._pending), self.turn.asked and task.state != TaskState.RUNNING
            batch = [*self._pending, *last]
            notices = notices_of(self._config, task, batch)
            step = writes.Step(
                self._holder, task, batch, lane_keys, conversation, facts, used, withdraw, notices, budgeted, handle
            )
            await self._database.write_together(writes.advance, (self.task, step))
            self.task, self._lane_keys = task, lane_keys
            del self._pending[:count]

    async def acknowledge(self, handle: bytes) -> None:
        # Shielded, so that a stop cannot come between the commit and our knowing of it.
        await asyncio.shield(self._background.start(self._acknowledge(handle)))

    async def flush(self) -> None:
        """Commit the events so far."""
        for _ in range(0, len(self._pending), _CHECKPOINT_EVENTS):
            await self._checkpoint()

    async def append_to_session(self, late: NewEvent) -> None:
        """Append an event that came after the task's end to the session's log."""
        await self._database.write(events.append, self.task.session, None, [late])

    def _append(self, new: NewEvent) -> None:
        self._pending.append(new)
        if not self._flushing:
            self._flushing = True
            self._background.start(self._keep_flushing())

    async def _acknowledge(self, handle: bytes) -> None:
        *earlier, attempt = self.task.attempts
        task = replace(self.task, attempts=(*earlier, replace(attempt, acknowledged=True)))
        try:
            await self.advance(task, (), handle=handle)
        except StoreUnavailable:
            pass  # a restart would then interrupt the task instead of rejoining it
        except writes.FenceLost:
            self._on_fence_lost()

    async def _keep_flushing(self) -> None:
        failing = False
        while self._pending and not self.task.ended:
            try:
                await self._checkpoint()
                failing = False
            except StoreUnavailable as error:
                if not failing:
                    log.warning("checkpoint_failed", task=self.task.id, session=self.task.session, problem=str(error))
                failing = True
                await asyncio.sleep(RETRY_SECS)
            except writes.FenceLost:
                return self._on_fence_lost()
        self._flushing = False
        return None

    async def _checkpoint(self) -> None:
        async with self._writing:
            if (batch := self._pending[:_CHECKPOINT_EVENTS]) and not self.task.ended:
                notices = notices_of(self._config, self.task, batch)
                await self._database.write(
                    writes.checkpoint, writes.Step(self._holder, self.task, batch, notices=notices)
                )
                del self._pending[: len(batch)]
