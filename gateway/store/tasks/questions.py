"""Questions. The first write that closes one wins."""

from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model import clock
from gateway.model.api import Page
from gateway.model.events import Kind, event
from gateway.model.questions import REACH_IN_WORDS, Answer, Question
from gateway.model.reports import AuditEntry
from gateway.model.states import QuestionState, check_move
from gateway.store.accounting import audit
from gateway.store.engine.database import Sql, fit_page, newest_first
from gateway.store.sessions import approvals
from gateway.store.sessions import events as log
from gateway.store.tasks import inbox
from protocol import jsontext

_RECORD = Decoder(Question)


async def insert(sql: Sql, question: Question, holder: str | None = None) -> None:
    """`holder` is given for one that is asked after its task's end."""
    await sql.change(
        "INSERT INTO questions (id, caller, session, task, state, holder, record) VALUES (?, ?, ?, ?, 'open', ?, ?)",
        *(question.id, question.caller, question.session, question.task, holder, jsontext.encode(question)),
    )
    inbox.announce(sql, question.caller)


async def find(sql: Sql, question: str) -> Question | None:
    rows = await sql.rows("SELECT record FROM questions WHERE id = ?", question)
    return _RECORD.decode(rows[0][0]) if rows else None


async def open_for(sql: Sql, session: str, task: str) -> list[Question]:
    rows = await sql.rows(
        """SELECT record FROM questions
           WHERE state = 'open' AND session = ? AND task = ? AND holder IS NULL ORDER BY number""",
        *(session, task),
    )
    return [_RECORD.decode(record) for (record,) in rows]


async def oldest_open(sql: Sql, session: str, task: str) -> list[Question]:
    """As many as make a page."""
    select = "FROM questions WHERE state = 'open' AND session = ? AND task = ? AND holder IS NULL ORDER BY number"
    sizes = await sql.rows(f"SELECT length(record) {select}", session, task)
    if not (fitting := fit_page(sizes, len(sizes))[0]):
        return []
    sql.will_load(sum(size for (size,) in fitting))
    return [
        _RECORD.decode(one) for (one,) in await sql.rows(f"SELECT record {select} LIMIT ?", session, task, len(fitting))
    ]


async def orphans(sql: Sql, holder: str) -> list[Question]:
    """Open ones that were asked after their tasks' end, of a holder that has gone since."""
    rows = await sql.rows(
        """SELECT record FROM questions WHERE state = 'open' AND holder != ?
           AND NOT EXISTS (SELECT 1 FROM nodes WHERE nodes.holder = questions.holder)""",
        holder,
    )
    return [_RECORD.decode(record) for (record,) in rows]


async def close(
    sql: Sql,
    asked: Question,
    state: QuestionState,
    answer: Answer | None = None,
    by: str | None = None,
    remember: bool = False,
) -> tuple[Question | None, bool]:
    """The question as it now stands, and whether this call made it so.

    Only the node that waits for its answer expires it, by a clock that cannot step.
    """
    await sql.lock(asked.session)
    question, now = await find(sql, asked.id), clock.now()
    if question is None or question.state != QuestionState.OPEN:
        return question, False
    if state == QuestionState.EXPIRED:
        answer = question.denial
    check_move(question.state, state)
    reach = question.reach_of(answer)
    question = replace(
        question, state=state, answer=answer, answered_by=by, reach=reach, remembered=remember, closed_at=now
    )
    [(holder,)] = await sql.rows(
        "UPDATE questions SET state = ?, record = ? WHERE id = ? RETURNING holder",
        *(state.value, jsontext.encode(question), question.id),
    )
    closed: dict[str, object] = {"id": question.id, "state": state, "answer": answer, "answered_by": by}
    if reach:
        closed["reach"] = reach
    if remember and by:
        closed["remembered"] = True
        await approvals.add(sql, question, by)
    await log.append(sql, question.session, None if holder else question.task, [event(Kind.QUESTION_CLOSED, closed)])
    inbox.announce(sql, question.caller)
    if by and answer:
        how_far = f" {REACH_IN_WORDS[reach]}" if reach else ", remembered for the session" if remember else ""
        detail = f"{answer.decision}{how_far}: {question.text:.500}"
        await audit.record(sql, AuditEntry(now, by, "answer", question.caller, question.session, question.id, detail))
    return question, True


async def page(sql: Sql, filters: dict[str, str], before: int | None, limit: int) -> Page[Question]:
    """`filters` is by column."""
    rows, more = await newest_first(sql, "questions", "record", "length(record)", filters, before, limit)
    return Page([_RECORD.decode(record) for (record,) in rows], more)
