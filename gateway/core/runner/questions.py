"""The runner's side of questions: making one, and waiting for the store to show its answer."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from uuid import NAMESPACE_OID, uuid5

from msgspec.structs import asdict, replace

from gateway.config.schema import Limits
from gateway.core.feeds import Feeds
from gateway.model import clock
from gateway.model.questions import NETWORK, Approval, Ask, Question
from gateway.model.states import QuestionState
from gateway.model.tasks import GATEWAY, Task
from gateway.store.engine.database import RETRY_SECS, Database, StoreUnavailable
from gateway.store.sessions import approvals
from gateway.store.tasks import questions


class QuestionDesk:
    pass_on_reason: Callable[[Task, Question], Awaitable[object]]  # a verb, which is made later

    def __init__(self, database: Database, feeds: Feeds, limits: Limits) -> None:
        self._database = database
        self._feeds = feeds
        self._limits = limits

    def draft(self, task: Task, ask: Ask, key: str) -> Question:
        """It is stored with the event that opens it."""
        return self._draft(task, ask, question_id(task, key))

    def draft_own(self, task: Task, ask: Ask, key: str) -> Question:
        """Its id is the same in all the task's attempts, and before them."""
        id = uuid5(NAMESPACE_OID, f"{task.caller}\n{task.id}\n{task.created_at.timestamp()}\n{key}")
        return replace(self._draft(task, ask, str(id)), delegate=GATEWAY, for_operator=True)

    async def find(self, id: str) -> Question | None:
        return await self._database.read(questions.find, id)

    def _draft(self, task: Task, ask: Ask, id: str) -> Question:
        now = clock.now()
        return Question(
            **asdict(ask),
            id=id,
            caller=task.caller,
            session=task.session,
            task=task.id,
            delegate=task.delegate,
            created_at=now,
            expires_at=now + timedelta(seconds=self._limits.question_secs),
        )

    async def until_closed(self, asked: Question, *, expires: bool = True) -> Question:
        """`asked` may still be on its way to the store. The wall clock is asked only once, as it can step."""
        secs = (asked.expires_at - max(clock.now(), asked.created_at)).total_seconds() if expires else math.inf
        deadline = (now := asyncio.get_running_loop().time)() + secs
        while True:
            change, secs_left = self._feeds.next_change(asked.session), deadline - now()
            try:
                if secs_left > 0:
                    question = await self._database.read(questions.find, asked.id)
                else:
                    question, _ = await self._database.write(questions.close, asked, QuestionState.EXPIRED)
            except StoreUnavailable:
                question, secs_left = None, 0
            if question and question.state != QuestionState.OPEN:
                return question
            await change.wait((secs_left if expires else None) if secs_left > 0 else RETRY_SECS)

    async def approval_for(self, task: Task, ask: Ask) -> Approval | None:
        with suppress(StoreUnavailable):  # a person is asked then
            return await self._database.read(approvals.find, task.session, ask.sameness)
        return None

    async def withdraw(self, question: Question) -> None:
        await self._database.write(questions.close, question, QuestionState.WITHDRAWN)

    async def open_for(self, task: Task) -> list[Question]:
        return await self._database.read(questions.open_for, task.session, task.id)

    async def withdraw_commands(self, task: Task) -> None:
        """What a project's command has asked of an earlier holder. It ended with that one, and will ask again."""
        for question in await self.open_for(task):
            if question.tool_call and question.tool_call["kind"] == NETWORK:
                await self.withdraw(question)

    async def withdraw_orphans(self, holder: str) -> None:
        """An agent between tasks does not outlive its gateway, so nobody waits for what it had asked."""
        for question in await self._database.read(questions.orphans, holder):
            await self.withdraw(question)


def question_id(task: Task, key: str) -> str:
    """The same for whichever holder asks it in this attempt. A project's `setup` can ask before there is one."""
    return str(uuid5(NAMESPACE_OID, f"{task.attempts[-1].upstream_task if task.attempts else task.id}/{key}"))


def how_closed(question: Question) -> str:
    if question.state == QuestionState.EXPIRED:
        secs = (question.expires_at - question.created_at).total_seconds()
        return f"denied, as nobody answered within {secs:g} s (limits.question_secs)"
    if question.answer is None:
        return "withdrawn, as its task no longer waits for it"
    return f"{'denied' if question.answer.decision == 'deny' else 'answered'} by {question.answered_by}"
