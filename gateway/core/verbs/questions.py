"""The verbs on questions. An answer reaches the runner that waits for it only through the store."""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.runner.questions import how_closed
from gateway.core.verbs.sessions import Sessions
from gateway.model.api import Page
from gateway.model.codes import Code, Refusal
from gateway.model.questions import Answer, Approval, Latest, Question
from gateway.model.states import QuestionState
from gateway.model.tasks import Task
from gateway.store.engine.database import Database
from gateway.store.sessions import approvals, fence
from gateway.store.tasks import questions

_LATEST = 100


class Questions:
    def __init__(self, database: Database, sessions: Sessions) -> None:
        self._sessions = sessions
        self._database = database

    async def get(self, caller: Caller, question_id: str) -> Question:
        question = await self._database.read(questions.find, question_id)
        if question is None or not caller.may_see(question.caller):
            raise Refusal(Code.QUESTION_NOT_FOUND, f"this caller has no question {question_id!r:.300}")
        return question

    async def page(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[Question]:
        return await self._database.read(questions.page, caller.narrow(filters), cursor, limit)

    async def open_for(self, task: Task) -> list[Question]:
        return [one for place in _places(task) for one in await self._database.read(questions.oldest_open, *place)]

    async def latest_of(self, task: Task) -> Latest:
        filters = [{"session": session, "task": id} for session, id in _places(task)]
        pages = [await self._database.read(questions.page, one, None, _LATEST) for one in filters]
        found = sorted((one for page in pages for one in reversed(page.items)), key=lambda one: one.created_at)
        return Latest(found, is_all=not any(page.next for page in pages))

    async def all_of(self, task: Task) -> AsyncIterator[Question]:
        for session, id in _places(task):
            page = Page[Question]([], "0")
            while page.next:
                page = await self._database.read(
                    questions.page, {"session": session, "task": id}, int(page.next), _LATEST
                )
                for question in page.items:
                    yield question

    async def approvals(self, caller: Caller, session_id: str, cursor: int | None, limit: int) -> Page[Approval]:
        session = await self._sessions.visible(caller, session_id)
        return await self._database.read(fence.reading(session.key, approvals.page), session.id, cursor, limit)

    async def withdraw_approval(self, caller: Caller, session_id: str, id: str) -> Approval:
        session = await self._sessions.visible(caller, session_id)
        approval = await self._database.write(fence.writing(session.key, approvals.withdraw), session, id, caller.name)
        if approval is None:
            raise Refusal(Code.NOT_FOUND, f"this session remembers no approval {id!r:.300}")
        return approval

    async def answer(self, caller: Caller, question_id: str, answer: Answer, original: str | None = None) -> Question:
        if answer.original is not None:
            raise Refusal(Code.INVALID_MESSAGE, "original: only the gateway sets that")
        question = await self.get(caller, question_id)
        if question.state == QuestionState.OPEN:
            resolved = replace(question.resolve(answer), original=original)
            if question.for_operator and resolved.decision == "allow" and not caller.operator:
                raise Refusal(Code.FORBIDDEN, "only an operator may allow this; ask one, or deny it to go on without")
            closed, won = await self._database.write(
                questions.close,
                question,
                QuestionState.ANSWERED,
                resolved,
                caller.name,
                bool(answer.remember) and not question.for_operator,
            )
            assert closed
            if won:
                return closed
            question = closed
        raise Refusal(Code.QUESTION_CLOSED, f"this question was already {how_closed(question)}")


def _places(task: Task) -> list[tuple[str, str]]:
    """The sessions and ids of a task and of its candidates, each of which has its session's id."""
    return [(task.session, task.id), *((child, child) for child in task.children if task.candidates)]
