"""Removing what is past its time, a small batch in each transaction."""

from collections.abc import Callable
from itertools import takewhile

from msgspec import Struct

from gateway.model import clock
from gateway.model.sessions import SessionKey, SessionRecord
from gateway.model.tasks import Task
from gateway.store.engine.database import Sql, fit_page
from gateway.store.sessions import sessions
from gateway.store.tasks import tasks

_SESSIONS, _TASKS, _ROWS = 25, 100, 500
_NOTICE_SECS = 86_400
_ITS_WORDS = "session = (SELECT number FROM sessions WHERE id = ?)"


class _Batch(Struct):
    whole: bool  # the session itself may go
    tasks: list[tuple[int, Task]]
    events_before: int | None


async def next_sessions(
    sql: Sql, after: int, cutoff_for: Callable[[str], float]
) -> tuple[list[tuple[SessionRecord, float]], int | None]:
    """Those after a cursor that have something to remove, each with its cutoff; and the next cursor."""
    rows = await sql.rows(
        "SELECT number, record FROM sessions WHERE number > ? ORDER BY number LIMIT ?", after, _SESSIONS
    )
    records = [sessions.RECORD.decode(record) for _, record in rows]
    old = [(one, cutoff_for(one.caller)) for one in records if one.created_at.timestamp() < cutoff_for(one.caller)]
    due = [(session, cutoff) for session, cutoff in old if await _batch(sql, session.key, cutoff)]
    # The rest are younger still, unless a wrong clock has dated this one in the future.
    is_done = not records or cutoff_for("") <= records[-1].created_at.timestamp() <= clock.now().timestamp()
    return due, None if is_done else rows[-1][0]


async def trim(sql: Sql, key: SessionKey, cutoff: float) -> bool | None:
    """Remove a session's oldest part. True if the session is now gone, and None if there was nothing to remove."""
    await sql.lock(session := key.id)
    if (batch := await _batch(sql, key, cutoff)) is None:
        return None
    if batch.tasks:
        ended_at = max(task.ended_at.timestamp() for _, task in batch.tasks if task.ended_at)
        last = batch.tasks[-1][0]
        going = "SELECT id FROM tasks WHERE session = ? AND number <= ?"
        for table in ("attachments", "push_targets"):
            await sql.change(f"DELETE FROM {table} WHERE session = ? AND task IN ({going})", session, session, last)
        await sql.change("DELETE FROM tasks WHERE session = ? AND number <= ?", session, last)
        if not batch.whole:
            await sql.change(f"DELETE FROM words WHERE {_ITS_WORDS} AND task <= ?", session, last)
        await sql.change("DELETE FROM usage WHERE session = ? AND at <= ?", session, ended_at)
        orphaned = "NOT EXISTS (SELECT 1 FROM tasks WHERE caller = questions.caller AND id = questions.task)"
        await sql.change(f"DELETE FROM questions WHERE session = ? AND {orphaned}", session)
    if batch.events_before:
        for table in ("events", "frames"):
            await sql.change(f"DELETE FROM {table} WHERE session = ? AND seq < ?", session, batch.events_before)
    if not batch.whole or batch.tasks or batch.events_before:
        return False
    for table in ("conversations", "homes"):
        await sql.change(f"DELETE FROM {table} WHERE scope = ?", key.scope)
    for table in ("usage", "approvals"):
        await sql.change(f"DELETE FROM {table} WHERE session = ?", session)
    await sql.change(f"DELETE FROM words WHERE {_ITS_WORDS}", session)
    await sql.change("DELETE FROM sessions WHERE id = ?", session)
    sql.announce(session)
    return True


async def trim_the_rest(sql: Sql, cutoff: float, doubt_secs: float) -> bool:
    """Whatever belongs to no session. True if there may be more. The clock may be `doubt_secs` ahead."""
    await sql.lock("\nretention")
    oldest = "DELETE FROM {0} WHERE {1} IN (SELECT {1} FROM {0} ORDER BY {2} LIMIT ?) AND {3}"
    counts = [
        await sql.change(oldest.format("audit", "number", "number", "at < ?"), _ROWS, cutoff),
        await sql.change(oldest.format("activity", "at", "at", "at < ?"), _ROWS, int(cutoff)),
        await sql.change(
            oldest.format("notices", "number", "number", "at < clock() - ?"), _ROWS, _NOTICE_SECS + doubt_secs
        ),
        await sql.change(oldest.format("marks", "mark", "due_at", "due_at < clock() - ?"), _ROWS, doubt_secs),
        await sql.change("DELETE FROM errands WHERE due_at < clock() - 3600"),
        await sql.change("DELETE FROM nodes WHERE holder IS NULL AND seen_at < ?", cutoff),
    ]
    return max(counts) >= _ROWS


async def _batch(sql: Sql, key: SessionKey, cutoff: float) -> _Batch | None:
    """A conversation goes whole or not at all. A session of plain relays may live for ever, and loses its oldest."""
    found = await sql.rows(
        f"SELECT state, active_at, head, record, {sessions.BUSY} FROM sessions WHERE id = ? AND incarnation = ?",
        *(session := key.id, key.incarnation),
    )
    if not found:
        return None
    state, active_at, head, stored, busy = found[0]
    record = sessions.RECORD.decode(stored)
    whole = state == "closed" and active_at < cutoff and not (busy or record.has_own_folder)
    if not whole and (record.own_context or record.workspace):
        return None
    rows = await sql.rows(
        "SELECT number, first_seq, record, length(record) FROM tasks WHERE session = ? ORDER BY number LIMIT ?",
        *(session, _TASKS + 1),
    )

    def may_go(numbered: tuple[int, Task]) -> bool:
        task = numbered[1]
        return whole or (task.context != "session" and task.ended_at is not None and task.ended_at.timestamp() < cutoff)

    old = list(takewhile(may_go, ((row[0], tasks.RECORD.decode(row[2])) for row in fit_page(rows, _TASKS)[0])))
    kept_from = rows[len(old)][1] if len(rows) > len(old) else head + 1
    oldest = await sql.rows(
        """SELECT seq, at, length(data) + coalesce(length(payload), 0)
           FROM events WHERE session = ? AND seq < ? ORDER BY seq LIMIT ?""",
        *(session, kept_from, _ROWS + 1),
    )
    events = list(takewhile(lambda row: whole or row[1] < cutoff, fit_page(oldest, _ROWS)[0]))
    return _Batch(whole, old, events[-1][0] + 1 if events else None) if whole or old or events else None
