"""What an agent does after its task has ended. It goes into the session's log, and the task stays as it is."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.model import clock
from gateway.model.events import Kind, NewEvent
from gateway.model.sessions import Conversation
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.model.usage import LedgerLine
from gateway.store import outbox
from gateway.store.accounting import budgets, usage
from gateway.store.engine.database import Sql
from gateway.store.sessions import conversations, events, fence
from gateway.store.tasks import questions


class Spent(Struct, frozen=True):
    line: LedgerLine
    conversation: Conversation | None  # whose totals now include it
    budgeted: bool


async def append(sql: Sql, task: Task, holder: str, new: Sequence[NewEvent], notices: Sequence[outbox.Notice]) -> None:
    await sql.lock(task.session)
    kept = await sql.rows("SELECT 1 FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id)
    if not (kept and await fence.exists(sql, task.session_key)):
        return  # retention has removed it
    heads = await events.make_room(sql, {task.session: (len(new), new[-1].at)})
    seq, rows = heads[task.session] - len(new), []
    for offset, one in enumerate(new):
        rows += events.numbered(task.session, task.id if one.kind == Kind.BACKGROUND else None, [one], seq + offset)
    await events.insert(sql, rows)
    await events.store_beside(sql, task.session, task.id, new)
    for question in filter(None, (one.opens for one in new)):
        await questions.insert(sql, question, holder)
    if notices:
        await outbox.add(sql, notices)


async def spend(sql: Sql, task: Task, spent: Spent) -> None:
    await sql.lock(task.session, *([budgets.topic_for(task.caller)] if spent.budgeted else []))
    if await fence.exists(sql, task.session_key):
        await usage.record(sql, task, spent.line, clock.now())
        if spent.conversation:
            await conversations.save(sql, (task.delegate, spent.conversation))
    if spent.budgeted:
        await budgets.settle(sql, task.caller, spent.line.usage, False)


async def turn_after(sql: Sql, task: Task) -> tuple[Turn, float] | None:
    """All that followed the task, and when the last of it came."""
    source, which = "events INDEXED BY events_background", "kind = 'background' AND task = ?"
    turn, at = await events.fold(sql, source, which, task.session, 0, task.id)
    return (turn, at) if turn.events else None
