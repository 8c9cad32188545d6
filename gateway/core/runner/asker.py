"""An agent's open questions: putting them to a person, and waiting for the answers."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import structlog
from msgspec.structs import asdict

from gateway.background import Background
from gateway.core.runner.questions import QuestionDesk, how_closed, question_id
from gateway.model import clock
from gateway.model.attachments import File
from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind
from gateway.model.questions import Answer, Ask, Question, Settled
from gateway.model.reports import AuditEntry
from gateway.model.tasks import Task
from gateway.store.engine.database import RETRY_SECS, StoreUnavailable

log = structlog.get_logger()

_OPEN_QUESTIONS = 100


class Log(Protocol):
    """A task's journal, or the log of what follows its end."""

    @property
    def task(self) -> Task: ...

    @property
    def is_behind(self) -> bool: ...

    def emit(self, kind: Kind, data: dict[str, Any]) -> None: ...

    def emit_with(
        self, kind: Kind, data: dict[str, Any], files: Sequence[File] = (), audit: AuditEntry | None = None
    ) -> None: ...

    def warn(self, code: str, message: str) -> None: ...

    def open_question(self, question: Question) -> None: ...

    async def flush(self) -> bool: ...


class Asker:
    """It implements `links.link.Sink`."""

    def __init__(self, events: Log, desk: QuestionDesk, background: Background) -> None:
        self.open_questions: dict[str, Question] = {}
        self.waited_until = 0.0
        self._events = events
        self._desk = desk
        self._background = background
        self._answers: dict[str, asyncio.Task[Answer]] = {}
        self._waits = 0

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        self._events.emit(kind, data)

    def warn(self, code: str, message: str) -> None:
        self._events.warn(code, message)

    def attach(self, file: File) -> None:
        told = {name: value for name, value in asdict(file.about).items() if name != "direction"}
        self._events.emit_with(Kind.ATTACHMENT, told, files=[file])

    def decided(self, ask: Ask, decision: dict[str, Any], rule: str | None) -> None:
        if rule is None:
            return self.emit(Kind.PERMISSION, decision)
        task, detail = self._events.task, f"{decision['decision']}: {ask.text:.500}"
        entry = AuditEntry(clock.now(), rule, "answer", task.caller, task.session, task.id, detail)
        return self._events.emit_with(Kind.PERMISSION, decision | {"decided_by": rule}, audit=entry)

    async def flush(self) -> bool:
        return await self._events.flush()

    @property
    def is_behind(self) -> bool:
        return self._events.is_behind

    async def catch_up(self) -> None:
        with self.waiting():
            while self.is_behind:
                if not await self.flush():
                    await asyncio.sleep(RETRY_SECS)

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

    async def ask(self, ask: Ask, key: str) -> Settled:
        task = self._events.task
        if question_id(task, key) not in self._stored_questions:
            once = ask.option_of_kind("allow_once")
            if once is not None and (approval := await self._desk.approval_for(task, ask)):
                return Settled(Answer("allow", once), f"approval {approval.id}, remembered from {approval.by}")
            if rule := self.refuse_to_ask(ask):
                await self._until_stopped()
                return Settled(ask.denial, rule)
        return Settled(await self._ask_a_person(ask, key))

    async def ask_operator(self, ask: Ask, key: str) -> Answer:
        """A question of the gateway's own. It stays open for the next holder, until the task ends."""
        if self._events.task.on_question != "ask":
            if self._events.task.on_question == "fail" and self.refuse_to_ask(ask):
                await self._until_stopped()
            return ask.denial
        draft = self._desk.draft_own(self._events.task, ask, key)
        stored = await self._desk.find(draft.id)
        if draft.id not in self.open_questions:
            if stored is None and draft.id not in self._stored_questions:
                self._events.open_question(draft)
            self.adopt(stored or draft)
        return await asyncio.shield(self._answers[draft.id])

    async def withdraw_own(self) -> None:
        for question in [one for one in self.open_questions.values() if one.for_operator]:
            await self._withdraw(question)

    def refuse_to_ask(self, ask: Ask) -> str | None:
        """If the task is to run unattended, act on that, and name the rule."""
        if (policy := self._events.task.on_question) == "ask":
            return None
        self.warn(
            "PERMISSION_DENIED", f'{ask.text!r:.200} was denied, as nobody may be asked (on_question = "{policy}")'
        )
        return f'on_question = "{policy}"'

    async def _until_stopped(self) -> None:
        """For a task that fails for its question."""

    async def _ask_a_person(self, ask: Ask, key: str) -> Answer:
        try:
            question = self.ask_aside(ask, key)
        except Refusal as refusal:
            self.warn("PERMISSION_DENIED", f"a question was denied, as {refusal}")
            return ask.denial
        try:
            return await asyncio.shield(self._answers[question.id])
        except asyncio.CancelledError:
            self.withdraw(key)
            raise

    def ask_aside(self, ask: Ask, key: str) -> Question:
        """Open a question whose answer the asker will look up. Raises `Refusal` if too many are open."""
        question = self._desk.draft(self._events.task, ask, key)
        if question.id in self.open_questions:
            return self.open_questions[question.id]
        if question.id not in self._stored_questions:
            if len(self.open_questions) >= _OPEN_QUESTIONS:
                raise Refusal(Code.RATE_LIMITED, f"{_OPEN_QUESTIONS} questions of this task are already open")
            self._events.open_question(question)
            log.info("question_opened", question=question.id, task=question.task, session=question.session)
        self.adopt(question)
        return question

    def adopt(self, question: Question) -> None:
        """Wait for its answer, or its deadline."""
        self.open_questions[question.id] = question
        self._answers[question.id] = self._background.start(self._answer_to(question))

    def withdraw(self, key: str) -> None:
        if (question := self.open_questions.get(question_id(self._events.task, key))) and not self._keeps_questions:
            self._background.start(self._withdraw(question))

    def close(self) -> None:
        """Wait for no answer any more."""
        for answer in self._answers.values():
            answer.cancel()

    @property
    def _stored_questions(self) -> Collection[str]:
        return ()

    @property
    def _keeps_questions(self) -> bool:
        """Whether they stay open for the next holder."""
        return False

    async def _answer_to(self, asked: Question) -> Answer:
        try:
            with self.waiting():
                question = await self._desk.until_closed(asked)
                await self._pass_on_reason(question)
        finally:
            del self.open_questions[asked.id], self._answers[asked.id]
        state, by = question.state.value, question.answered_by
        log.info("question_closed", question=asked.id, task=asked.task, session=asked.session, state=state, by=by)
        if question.answer and question.answer.decision == "deny" and not asked.for_operator:
            self.warn("PERMISSION_DENIED", f"{asked.text!r:.200} was {how_closed(question)}")
        return question.answer or asked.denial

    async def _pass_on_reason(self, question: Question) -> None:
        """Before the denial itself, so that the agent has both at once."""
        if (
            question.answer
            and question.answer.decision == "deny"
            and question.answer.text
            and not question.for_operator
        ):
            try:
                await self._desk.pass_on_reason(self._events.task, question)
            except (Refusal, StoreUnavailable) as error:
                self.warn("REASON_NOT_PASSED", f"the reason for a denial may not have reached the agent: {error}")

    async def _withdraw(self, question: Question) -> None:
        with suppress(StoreUnavailable):  # the task's end or its deadline closes it otherwise
            await self._events.flush()
            await self._desk.withdraw(question)
