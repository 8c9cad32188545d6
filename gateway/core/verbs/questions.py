"""The verbs on questions, and a runner's wait for an answer. The two meet only in the store."""

from gateway.config.schema import Caller
from gateway.core.node import STORE_RETRY_SECS, Node
from gateway.model import clock
from gateway.model.api import Page
from gateway.model.codes import Code, Refusal
from gateway.model.questions import Answer, Question
from gateway.model.states import QuestionState
from gateway.model.tasks import Task
from gateway.store.engine.database import StoreUnavailable
from gateway.store.tasks import questions


class Questions:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._database = node.database

    async def get(self, caller: Caller, question_id: str) -> Question:
        question = await self._database.read(questions.find, question_id)
        if question is None or not caller.may_see(question.caller):
            raise Refusal(Code.QUESTION_NOT_FOUND, f"this caller has no question {question_id!r:.300}")
        return question

    async def page(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[Question]:
        return await self._database.read(questions.page, caller.narrow(filters), cursor, limit)

    async def open_for(self, task: Task) -> list[Question]:
        return await self._database.read(questions.open_for, task.session, task.id)

    async def answer(self, caller: Caller, question_id: str, answer: Answer) -> Question:
        question = await self.get(caller, question_id)
        if question.state == QuestionState.OPEN:
            closed, won = await self._database.write(
                questions.close, question, QuestionState.ANSWERED, question.resolve(answer), caller.name
            )
            assert closed
            if won:
                return closed
            question = closed
        raise Refusal(Code.QUESTION_CLOSED, f"this question was already {how_closed(question)}")


async def wait_until_closed(node: Node, asked: Question) -> Question:
    """`asked` may still be on its way to the store."""
    while True:
        change, secs_left = node.feeds.next_change(asked.session), (asked.expires_at - clock.now()).total_seconds()
        try:
            if secs_left > 0:
                question = await node.database.read(questions.find, asked.id)
            else:
                question, _ = await node.database.write(questions.close, asked, QuestionState.EXPIRED)
        except StoreUnavailable:
            question, secs_left = None, 0
        if question and question.state != QuestionState.OPEN:
            return question
        await change.wait(secs_left if secs_left > 0 else STORE_RETRY_SECS)


def how_closed(question: Question) -> str:
    if question.state == QuestionState.EXPIRED:
        secs = (question.expires_at - question.created_at).total_seconds()
        return f"denied, as nobody answered within {secs:g} s (limits.question_secs)"
    if question.answer is None:
        return "withdrawn, as its task no longer waits for it"
    return f"{'denied' if question.answer.decision == 'deny' else 'answered'} by {question.answered_by}"
