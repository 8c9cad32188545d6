"""How a link reports what happens in an attempt, and after it."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Raw

from gateway.background import Background
from gateway.core.runner.afterwork import AfterworkLog
from gateway.core.runner.asker import Asker
from gateway.core.runner.journal import Journal
from gateway.core.runner.payloads import Payloads
from gateway.core.runner.questions import QuestionDesk
from gateway.core.runner.spending import Spending
from gateway.core.runner.stops import Stop, StopReason
from gateway.core.runner.waits import Waits
from gateway.links.link import NotSent
from gateway.model.attachments import File
from gateway.model.codes import Code, failure
from gateway.model.events import Kind
from gateway.model.questions import Ask
from gateway.model.sessions import Conversation
from gateway.model.tasks import Handle, Task
from gateway.model.turn import Turn
from gateway.store.engine.database import StoreUnavailable


class Afterwork(Asker):
    def __init__(self, events: AfterworkLog, desk: QuestionDesk, background: Background) -> None:
        super().__init__(events, desk, background)
        self.keep_raw, self.spend = events.keep_raw, events.spend


class Reporter(Asker):
    def __init__(
        self,
        journal: Journal,
        payloads: Payloads,
        spending: Spending,
        waits: Waits,
        desk: QuestionDesk,
        background: Background,
    ) -> None:
        super().__init__(journal, desk, background)
        self.result_room, self.input_sent = payloads.result_room, payloads.input_sent
        self._journal = journal
        self._payloads = payloads
        self._spending = spending
        self._run_waits = waits
        self.follow_up: Raw | None = None  # what this attempt sends in place of the task's input

    @property
    def turn(self) -> Turn:
        return self._journal.turn

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        self._journal.emit(kind, data)
        if kind is Kind.USAGE:
            self._spending.check()

    async def input(self) -> Raw:
        if self.follow_up:
            return self.follow_up
        try:
            return await self._payloads.load_input(self._journal.task)
        except StoreUnavailable as error:
            raise NotSent(failure(Code.UNAVAILABLE, f"the task's input cannot be read: {error}"), 0) from None

    async def files(self) -> Sequence[File]:
        await self.input()
        return () if self.follow_up else self._payloads.files

    def refuse_to_ask(self, ask: Ask) -> str | None:
        if self._journal.task.on_question != "fail":
            return super().refuse_to_ask(ask)
        asker = "the agent" if self._journal.task.open_attempt else "the gateway"
        problem = f'{asker} asked {ask.text!r:.500}, and nobody may be asked (on_question = "fail")'
        self._run_waits.request_stop(Stop(StopReason.TERMS, failure(Code.QUESTION_UNANSWERED, problem)))
        return 'on_question = "fail"'

    async def _until_stopped(self) -> None:
        """With an answer, the agent could finish before the stop reaches it."""
        if self._journal.task.on_question == "fail":
            await asyncio.Future()

    async def acknowledge(self, handle: Handle, conversation: Conversation | None = None) -> bool:
        return await self._journal.acknowledge(handle, conversation)

    def reached(self, cursor: int) -> None:
        self._journal.reached(cursor)

    def afterwork(self) -> Afterwork:
        return Afterwork(self._journal.afterwork_log(), self._desk, self._background)

    def note_child(self, child: Task) -> None:
        if child.id not in self.turn.children:
            tool = child.origin and child.origin.tool
            self.emit(
                Kind.CHILD_TASK, {"id": child.id, "session": child.session, "tool": tool, "delegate": child.delegate}
            )
            self._background.start(self._journal.note_children())
            self._spending.follow_children()

    @property
    def _stored_questions(self) -> Collection[str]:
        return self.turn.questions

    @property
    def _keeps_questions(self) -> bool:
        return self._run_waits.is_abandoned
