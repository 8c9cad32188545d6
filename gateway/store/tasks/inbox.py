"""Reading a caller's inbox, and announcing that it has changed."""

from gateway.model.inbox import EndedTask, Inbox
from gateway.model.states import TaskState
from gateway.store.engine.database import Sql, matching

_QUESTIONS, _ENDED = 100, 20


def topic_for(caller: str | None) -> str:
    """None stands for all callers."""
    return f"\ninbox/{caller or ''}"


def announce(sql: Sql, caller: str) -> None:
    sql.announce(topic_for(caller))
    sql.announce(topic_for(None))


async def read(sql: Sql, asked: str | None, owner: str) -> Inbox:
    """The questions of the caller `asked`, or of all, and the tasks of `owner`."""
    filters = {"caller": asked} if asked else {}
    questions = await sql.rows(
        f"""SELECT id, count(*) OVER () FROM questions WHERE {matching(filters)} state = 'open'
            ORDER BY number DESC LIMIT {_QUESTIONS}""",
        *filters.values(),
    )
    ended = await sql.rows(
        f"""SELECT id, session, state FROM tasks WHERE caller = ? AND ended_at IS NOT NULL
            ORDER BY ended_at DESC, number DESC LIMIT {_ENDED}""",
        owner,
    )
    return Inbox(
        questions[0][1] if questions else 0,
        [id for id, _ in questions],
        [EndedTask(id, session, TaskState(state)) for id, session, state in ended],
    )
