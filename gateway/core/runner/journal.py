"""All the writes of one task, in order."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import structlog
from msgspec.structs import asdict, replace

from gateway.core.node import STORE_RETRY_SECS, Node
from gateway.core.upkeep.webhooks import notices_of
from gateway.core.verbs.questions import how_closed, wait_until_closed
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind, NewEvent, event
from gateway.model.questions import Answer, Ask, Question
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.states import QuestionState, TaskState
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.model.usage import LedgerLine
from gateway.store.engine.database import StoreUnavailable
from gateway.store.sessions import events
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import questions, writes
from protocol.ids import new_id

log = structlog.get_logger()

_CHECKPOINT_EVENTS = 500
_LATE_BYTES = 2**20
_OPEN_QUESTIONS = 100


def _nothing() -> None: ...


class Journal:
    """`task` is always what the store holds. Events wait here only until the next commit."""

    def __init__(self, node: Node, task: Task, lane_keys: writes.LaneKeys, on_fence_lost: Callable[[], None]) -> None:
        self.task = task
        self.turn = Turn()
        self.open_questions: dict[str, Question] = {}
        self.waited_until = 0.0
        self.on_usage: Callable[[], None] = _nothing
        self.lane_keys = lane_keys
        self.account = node.quotas.accounts.get(task.caller)
        self._node = node
        self._holder = node.holder
        self._on_fence_lost = on_fence_lost
        self._pending: list[NewEvent] = []  # bounded, because links enforce limits.output_bytes
        self._writing = asyncio.Lock()
        self._flushing = False
        self._late_bytes = 0
        self._waits = 0

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        self.turn.add(kind, data)
        self._append(event(kind, data))
        if kind == Kind.USAGE:
            self.on_usage()

    def _append(self, new: NewEvent) -> None:
        self._pending.append(new)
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

    def forget_runner(self) -> None:
        """Breaks a cycle, so that an ended task's payloads are freed at once and not by the collector."""
        self.on_usage = self._on_fence_lost = _nothing

    def note(self, child: Task) -> None:
        self.emit(
            Kind.CHILD_TASK, {"id": child.id, "session": child.session, "tool": child.origin and child.origin.tool}
        )

    @property
    def is_waiting(self) -> bool:
        return self._waits > 0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Time in here is no stall."""
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            self.waited_until = asyncio.get_running_loop().time()

    async def ask(self, ask: Ask) -> Answer:
        try:
            return await self.answer_to(self.open_question(ask))
        except Refusal as refusal:
            self.warn("PERMISSION_DENIED", f"a question was denied, as {refusal}")
            return ask.denial

    def open_question(self, ask: Ask) -> Question:
        """`answer_to` must follow."""
        if len(self.open_questions) >= _OPEN_QUESTIONS:
            raise Refusal(Code.RATE_LIMITED, f"{_OPEN_QUESTIONS} questions of this task are already open")
        task, now = self.task, clock.now()
        question = Question(
            **asdict(ask),
            id=new_id(),
            caller=task.caller,
            session=task.session,
            task=task.id,
            delegate=task.delegate,
            created_at=now,
            expires_at=now + timedelta(seconds=self._node.limits.question_secs),
        )
        self.turn.asked, self.open_questions[question.id] = True, question
        self._append(event(Kind.QUESTION_OPENED, question))
        log.info("question_opened", question=question.id, task=task.id, session=task.session)
        return question

    async def answer_to(self, asked: Question) -> Answer:
        try:
            with self.waiting():
                question = await wait_until_closed(self._node, asked)
        except asyncio.CancelledError:
            self._node.background.start(self._withdraw(asked))
            raise
        finally:
            del self.open_questions[asked.id]
        state, by = question.state.value, question.answered_by
        log.info("question_closed", question=asked.id, task=asked.task, session=asked.session, state=state, by=by)
        if question.answer and question.answer.decision == "deny":
            self.warn("PERMISSION_DENIED", f"{asked.text!r:.200} was {how_closed(question)}")
        return question.answer or asked.denial

    async def withdraw_left_questions(self) -> None:
        """Nobody waits for those that an earlier holder asked."""
        for question in await self._node.database.read(questions.open_for, self.task.session, self.task.id):
            await self._node.database.write(questions.close, question, QuestionState.WITHDRAWN)

    async def acknowledge(self) -> None:
        # A cancel must not come between this commit and our knowing of it.
        await asyncio.shield(self._node.background.start(self._acknowledge()))

    async def settled(self) -> Task:
        """The task, once no write of it is under way."""
        await asyncio.sleep(0)
        async with self._writing:
            return self.task

    async def accept(
        self, task: Task, first: Sequence[NewEvent], conversation: Conversation | None, entry: Entry
    ) -> None:
        step = writes.Step(self._holder, task, first, self.lane_keys, conversation)
        await self._node.database.write_together(writes.accept, (step, entry))
        self.task = task

    async def advance(
        self,
        task: Task,
        last: Sequence[NewEvent],
        conversation: Conversation | None = None,
        facts: AgentFacts | None = None,
        used: LedgerLine | None = None,
    ) -> None:
        """Commit the task's next state together with every event so far."""
        async with self._writing:
            count, withdraw = len(self._pending), self.turn.asked and task.state != TaskState.RUNNING
            all_events = [*self._pending, *last]
            notices, budgeted = notices_of(self._node.config, task, all_events), self.account is not None
            step = writes.Step(
                self._holder, task, all_events, self.lane_keys, conversation, facts, used, withdraw, notices, budgeted
            )
            await self._node.database.write_together(writes.advance, (self.task, step))
            self.task = task
            del self._pending[:count]

    async def release(self, secs: float) -> None:
        """Leave the task to another node."""
        await self._checkpoint()
        async with self._writing:
            await self._node.database.write(writes.release, self.task, self._holder, secs)

    async def _acknowledge(self) -> None:
        *earlier, attempt = self.task.attempts
        try:
            await self.advance(replace(self.task, attempts=(*earlier, replace(attempt, acknowledged=True))), ())
        except StoreUnavailable:
            pass  # a restart would then interrupt the task instead of polling it
        except writes.FenceLost:
            self._on_fence_lost()

    async def _withdraw(self, question: Question) -> None:
        with suppress(StoreUnavailable, writes.FenceLost):  # the task's end withdraws it otherwise
            await self._checkpoint()
            await self._node.database.write(questions.close, question, QuestionState.WITHDRAWN)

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
            except writes.FenceLost:
                return self._on_fence_lost()
        self._flushing = False
        return None

    async def _checkpoint(self) -> None:
        async with self._writing:
            if (batch := self._pending[:_CHECKPOINT_EVENTS]) and not self.task.ended:
                notices = notices_of(self._node.config, self.task, batch)
                step = writes.Step(self._holder, self.task, batch, notices=notices)
                await self._node.database.write(writes.checkpoint, step)
                del self._pending[: len(batch)]

    async def _append_late(self, late: NewEvent) -> None:
        with suppress(StoreUnavailable):
            await self._node.database.write(events.append, self.task.session, None, [late])
