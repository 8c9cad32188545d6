"""How a link reports what happens in an attempt, and waits for a person or a child task."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog

from gateway.background import Background
from gateway.core.runner.journal import Journal
from gateway.core.runner.questions import QuestionDesk, how_closed
from gateway.core.runner.spending import Spending
from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind, NewEvent, event
from gateway.model.questions import Answer, Ask, Question
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.store.engine.database import StoreUnavailable
from gateway.store.tasks import writes

log = structlog.get_logger()

_LATE_BYTES = 2**20
_OPEN_QUESTIONS = 100


class Reporter:
    def __init__(self, journal: Journal, spending: Spending, desk: QuestionDesk, background: Background) -> None:
        self.open_questions: dict[str, Question] = {}
        self.waited_until = 0.0
        self._journal = journal
        self._spending = spending
        self._desk = desk
        self._background = background
        self._late_bytes = 0
        self._waits = 0

    @property
    def turn(self) -> Turn:
        return self._journal.turn

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        self._journal.emit(kind, data)
        if kind == Kind.USAGE:
            self._spending.check()

    def warn(self, code: str, message: str) -> None:
        self._journal.warn(code, message)

    async def acknowledge(self, handle: bytes) -> None:
        await self._journal.acknowledge(handle)

    def emit_late(self, update: dict[str, Any]) -> None:
        # It belongs to the session's log rather than the task's, whose last event is `task_ended`.
        task = self._journal.task
        late = event(Kind.LATE_UPDATE, {"task": task.id, "update": update})
        if not self._late_bytes:
            log.info("late_update", task=task.id, session=task.session)
        self._late_bytes += len(late.data)
        if self._late_bytes <= _LATE_BYTES:
            self._background.start(self._append_late(late))

    def note_child(self, child: Task) -> None:
        tool = child.origin and child.origin.tool
        self.emit(Kind.CHILD_TASK, {"id": child.id, "session": child.session, "tool": tool})

    @property
    def is_waiting(self) -> bool:
        return self._waits > 0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The agent's silence during this block is not a stall."""
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            self.waited_until = asyncio.get_running_loop().time()

    async def ask(self, ask: Ask) -> Answer:
        try:
            return await self._answer_to(self._open(ask))
        except Refusal as refusal:
            self.warn("PERMISSION_DENIED", f"a question was denied, as {refusal}")
            return ask.denial

    def ask_aside(self, ask: Ask) -> Question:
        """Open a question whose answer the asker will look up. Raises `Refusal` if too many are open."""
        self._background.start(self._answer_to(question := self._open(ask)))
        return question

    def _open(self, ask: Ask) -> Question:
        if len(self.open_questions) >= _OPEN_QUESTIONS:
            raise Refusal(Code.RATE_LIMITED, f"{_OPEN_QUESTIONS} questions of this task are already open")
        question = self._desk.draft(self._journal.task, ask)
        self.open_questions[question.id] = question
        self._journal.open_question(question)
        log.info("question_opened", question=question.id, task=question.task, session=question.session)
        return question

    async def _answer_to(self, asked: Question) -> Answer:
        try:
            with self.waiting():
                question = await self._desk.until_closed(asked)
        except asyncio.CancelledError:
            self._background.start(self._withdraw(asked))
            raise
        finally:
            del self.open_questions[asked.id]
        state, by = question.state.value, question.answered_by
        log.info("question_closed", question=asked.id, task=asked.task, session=asked.session, state=state, by=by)
        if question.answer and question.answer.decision == "deny":
            self.warn("PERMISSION_DENIED", f"{asked.text!r:.200} was {how_closed(question)}")
        return question.answer or asked.denial

    async def _withdraw(self, question: Question) -> None:
        with suppress(StoreUnavailable, writes.FenceLost):  # the task's end withdraws it otherwise
            await self._journal.flush()
            await self._desk.withdraw(question)

    async def _append_late(self, late: NewEvent) -> None:
        with suppress(StoreUnavailable):
            await self._journal.append_to_session(late)
