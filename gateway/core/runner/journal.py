"""All the writes of one task, in order."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import structlog
from msgspec.structs import replace

from gateway.background import Background, Signal
from gateway.config.schema import Config
from gateway.core.runner import transitions
from gateway.core.runner.afterwork import AfterworkLog
from gateway.core.runner.backlog import Backlog
from gateway.core.runner.notices import is_worth_a_push, notices_of
from gateway.fairness.memory import Stage
from gateway.fairness.shares import Share
from gateway.model.attachments import File
from gateway.model.checks import Verdict
from gateway.model.codes import Code
from gateway.model.events import Kind, NewEvent
from gateway.model.options import TakenOptions
from gateway.model.questions import Question
from gateway.model.reports import AuditEntry
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.states import TaskState
from gateway.model.tasks import Handle, Task, WaitReason
from gateway.model.turn import Turn
from gateway.model.usage import LedgerLine
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import events
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import tasks, writes
from protocol import jsontext

log = structlog.get_logger()

_DIGEST_FROM_EVENTS = 10  # fewer are as quickly read from the log


class Journal:
    """`task` is what the store holds, less its input. `turn` is the sum of its events, committed or not."""

    def __init__(
        self,
        database: Database,
        config: Config,
        background: Background,
        holder: str,
        task: Task,
        lane_keys: writes.LaneKeys,
        share: Share,
        on_fence_lost: Callable[[], None],
    ) -> None:
        self.task = task if task.input is None else replace(task, input=None)
        self._share = share
        self.turn = Turn()
        self.handle: Handle | None = None  # of the open attempt
        self.cursor = 0  # how far its link has read
        self._database = database
        self._config = config
        self._background = background
        self._holder = holder
        self._on_fence_lost = on_fence_lost
        self._lane_keys = lane_keys
        self._pending = Backlog(share.room(Stage.RESULT))
        self._writing = asyncio.Lock()
        self._is_failing = False
        self._attempt_ended: Signal | None = None
        self._afterwork: AfterworkLog | None = None

    @property
    def is_behind(self) -> bool:
        return self._pending.is_too_long

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        self.turn.add(kind, data)
        self._append(kind, data)

    def emit_with(
        self, kind: Kind, data: dict[str, Any], files: Sequence[File] = (), audit: AuditEntry | None = None
    ) -> None:
        self.turn.add(kind, data)
        self._pending.add_with(kind, data, files, audit)
        self._pending.drain(self._background, self._checkpoint)

    def warn(self, code: str, message: str) -> None:
        self.emit(Kind.WARNING, {"code": code, "message": message})

    def open_question(self, question: Question) -> None:
        self.turn.add(Kind.QUESTION_OPENED, {"id": question.id})
        self._append(Kind.QUESTION_OPENED, question)

    def reached(self, cursor: int) -> None:
        self.cursor = max(self.cursor, cursor)  # a replay begins before it

    def afterwork_log(self) -> AfterworkLog:
        self._attempt_ended = ended = Signal()
        room = self._share.room(Stage.RESULT)
        self._afterwork = AfterworkLog(
            self._database, self._config, self._background, self._holder, self.task, ended, room
        )
        return self._afterwork

    def close(self) -> None:
        """If the attempt's end was not stored, what followed it is for the next holder to store."""
        if self._afterwork and self._attempt_ended and not self._attempt_ended.is_set:
            self._afterwork.discard()

    def drop_unstored(self) -> None:
        self._pending.clear()

    async def read_back(self) -> None:
        """Take in what an earlier holder stored of a running task."""
        read, task = self._database.read, self.task
        self.turn = await read(events.turn_of, task.session, task.id)
        self.handle, self.cursor = await read(tasks.handle_of, task)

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
        handle: Handle | None = None,
        options: TakenOptions | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        """Commit the task's next state together with every event so far. One that moves has new `lane_keys`."""
        lane_keys = lane_keys or self._lane_keys
        if self.handle and not (task.open_attempt or task.ended):
            handle = writes.NO_HANDLE
        async with self._writing:
            pending, is_over = self._pending.peek(), task.ended or (self.task.open_attempt and not task.open_attempt)
            # A queued task's question may be an earlier holder's, which `turn` does not have.
            withdraw = bool(is_over and (self.turn.questions or task.in_workspace))
            task, batch = self._with_children(task), [*pending, *last]
            is_long = task.ended and task.result is not None and self.turn.events >= _DIGEST_FROM_EVENTS
            digest = jsontext.encode(self.turn.digest) if is_long else None
            notices = notices_of(self._config, task, batch)
            step = writes.Step(
                self._holder,
                task,
                batch,
                lane_keys,
                conversation,
                facts,
                used,
                withdraw,
                notices,
                budgeted,
                handle,
                digest,
                options=options,
                verdict=verdict,
                pushes=is_worth_a_push(self._config, batch),
            )
            await self._database.write_together(writes.advance, (self.task, step))
            self.task, self._lane_keys = task, lane_keys
            self._pending.drop(len(pending))
            if self._attempt_ended and not task.open_attempt:
                self._attempt_ended.set()
            if handle:
                self.handle, self.cursor = handle if handle.data else None, 0

    async def switch(self, task: Task, lane_keys: writes.LaneKeys) -> None:
        """Commit a queued task's move to another delegate. Raises `NotAlone`."""
        async with self._writing:
            takes_session = "session" in (task.context, self.task.context)
            step = writes.Step(self._holder, task, (), lane_keys, takes_session=takes_session)
            await self._database.write_together(writes.advance, (self.task, step))
            self.task, self._lane_keys = task, lane_keys

    async def note_wait(self, reason: WaitReason, message: str) -> None:
        """Best effort, and only if the task is still queued."""
        async with self._writing:
            if self.task.state == TaskState.QUEUED and self.task.warnings != (message,):
                step = writes.Step(self._holder, *transitions.waiting(self.task, reason, message), self._lane_keys)
                with suppress(StoreUnavailable, writes.FenceLost):
                    await self._database.write_together(writes.advance, (self.task, step))
                    self.task = step.task

    async def note_children(self) -> None:
        """Best effort, as its next state has them anyway."""
        async with self._writing:
            if not self.task.ended and (task := self._with_children(self.task)) is not self.task:
                with suppress(StoreUnavailable, writes.FenceLost):
                    step = writes.Step(self._holder, task, (), self._lane_keys)
                    await self._database.write_together(writes.advance, (self.task, step))
                    self.task = task

    async def acknowledge(self, handle: Handle, conversation: Conversation | None = None) -> bool:
        # Shielded, so that a stop cannot come between the commit and our knowing of it.
        return await asyncio.shield(self._background.start(self._acknowledge(handle, conversation)))

    async def flush(self) -> bool:
        """Commit the events so far. False if the store is failing."""
        return await asyncio.shield(self._background.start(self._checkpoint())) if self._pending else True

    def _with_children(self, task: Task) -> Task:
        new = [id for id, tool in self.turn.children.items() if tool != "continue_as" and id not in task.children]
        return replace(task, children=(*task.children, *new)) if new else task

    def _append(self, kind: Kind, data: dict[str, Any] | Question) -> None:
        self._pending.add(kind, data)
        self._pending.drain(self._background, self._checkpoint)

    async def _acknowledge(self, handle: Handle, conversation: Conversation | None) -> bool:
        if not self.task.open_attempt:
            return False
        *earlier, attempt = self.task.attempts
        task = replace(self.task, attempts=(*earlier, replace(attempt, acknowledged=True)))
        try:
            await self.advance(task, (), conversation, handle=handle)
        except StoreUnavailable:
            return False  # a restart would then interrupt the task instead of rejoining it
        except writes.FenceLost:
            self._on_fence_lost()
            return False
        return True

    async def _checkpoint(self) -> bool:
        async with self._writing:
            task, batch = self.task, self._pending.peek()
            try:
                if batch and not task.ended:
                    notices, pushes = notices_of(self._config, task, batch), is_worth_a_push(self._config, batch)
                    step = writes.Step(self._holder, task, batch, notices=notices, cursor=self.cursor, pushes=pushes)
                    await self._database.write(writes.checkpoint, step)
            except StoreUnavailable as error:
                if not self._is_failing:
                    log.warning("checkpoint_failed", task=task.id, session=task.session, problem=str(error))
                self._is_failing = True
                return False
            except writes.FenceLost:
                self._on_fence_lost()
            except Exception:  # a bug, which another try would meet again
                log.exception("checkpoint_fault", task=task.id, session=task.session)
                lost = "some of this turn's events could not be stored, and its log lacks them; see the gateway's log"
                self.turn.add(Kind.WARNING, {"code": Code.INTERNAL, "message": lost})
            self._pending.drop(len(batch))
            self._is_failing = False
            return True
