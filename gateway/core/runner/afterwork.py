"""What an agent does after its task has ended: its text, tool calls, questions and spending."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import structlog
from msgspec.structs import replace

from gateway.background import Background, Signal
from gateway.config.schema import Config
from gateway.core.runner import transitions
from gateway.core.runner.backlog import Backlog
from gateway.core.runner.notices import notices_of
from gateway.core.runner.telemetry import count_spending
from gateway.fairness.memory import Room
from gateway.model.attachments import File
from gateway.model.events import Kind, NewEvent, event
from gateway.model.questions import Question
from gateway.model.reports import AuditEntry
from gateway.model.sessions import Conversation
from gateway.model.tasks import Task
from gateway.model.usage import Usage
from gateway.model.vocabulary import Provenance
from gateway.store.engine.database import RETRY_SECS, Database, StoreUnavailable
from gateway.store.tasks import afterwork

log = structlog.get_logger()

_RAW_BYTES = 2**20


class _Wrapping(Backlog):
    def __init__(self, room: Room, task: str) -> None:
        super().__init__(room)
        self._task = task

    def _event(self, kind: Kind, data: dict[str, Any] | Question) -> NewEvent:
        if kind in (Kind.LATE_UPDATE, Kind.QUESTION_OPENED):
            return event(kind, data)
        return event(Kind.BACKGROUND, {"task": self._task, "kind": kind, "data": data})


class AfterworkLog:
    """It stands in for the task's journal. It keeps no payload, as an idle agent may hold it for long."""

    def __init__(
        self,
        database: Database,
        config: Config,
        work: Background,
        holder: str,
        task: Task,
        attempt_ended: Signal,
        room: Room,
    ) -> None:
        """Nothing is written until the attempt's end is, or a replay of the turn would write it again."""
        self._attempt_ended = attempt_ended
        self.task = replace(task, input=None, output=None)
        self._database = database
        self._config = config
        self._background = work
        self._holder = holder
        self._pending = _Wrapping(room, task.id)
        self._writing = asyncio.Lock()
        self._raw_bytes = 0
        self._is_discarded = False

    @property
    def is_behind(self) -> bool:
        return self._pending.is_too_long

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        if kind != Kind.AGENT_UPDATE:  # `keep_raw` has it
            self._append(kind, data)

    def emit_with(
        self, kind: Kind, data: dict[str, Any], files: Sequence[File] = (), audit: AuditEntry | None = None
    ) -> None:
        if not self._is_discarded:
            self._pending.add_with(kind, data, files, audit)
            self._pending.drain(self._background, self._checkpoint)

    def open_question(self, question: Question) -> None:
        self._append(Kind.QUESTION_OPENED, question)

    def keep_raw(self, update: dict[str, Any], size: int) -> None:
        if not self._raw_bytes:
            log.info("late_update", task=self.task.id, session=self.task.session)
        self._raw_bytes += size
        if self._raw_bytes <= _RAW_BYTES:
            self._append(Kind.LATE_UPDATE, {"task": self.task.id, "update": update})

    def spend(self, used: Usage, source: Provenance, conversation: Conversation | None) -> None:
        if line := transitions.used(self.task, used, source):
            caller = self._config.caller(self.task.caller)
            self._background.start(self._spend(afterwork.Spent(line, conversation, bool(caller and caller.budget))))

    def warn(self, code: str, message: str) -> None:
        self.emit(Kind.WARNING, {"code": code, "message": message})

    async def flush(self) -> bool:
        return await asyncio.shield(self._background.start(self._checkpoint()))

    def discard(self) -> None:
        self._is_discarded = True
        self._pending.clear()

    def _append(self, kind: Kind, data: dict[str, Any] | Question) -> None:
        if not self._is_discarded:
            self._pending.add(kind, data)
            self._pending.drain(self._background, self._checkpoint)

    async def _checkpoint(self) -> bool:
        await self._attempt_ended.wait()
        async with self._writing:
            try:
                if batch := self._pending.peek():
                    notices = notices_of(self._config, self.task, batch)
                    await self._database.write(afterwork.append, self.task, self._holder, batch, notices)
            except StoreUnavailable:
                return False
            except Exception:  # a bug, which another try would meet again
                log.exception("checkpoint_fault", task=self.task.id, session=self.task.session)
            self._pending.drop(len(batch))
            return True

    async def _spend(self, spent: afterwork.Spent) -> None:
        await self._attempt_ended.wait()
        while True:
            with suppress(StoreUnavailable):
                await self._database.write(afterwork.spend, self.task, spent)
                return count_spending(spent.line)
            await asyncio.sleep(RETRY_SECS)
