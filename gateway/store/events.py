"""The log of each session."""

from collections.abc import Sequence

from gateway.model.events import Kind, NewEvent
from gateway.model.turn import Turn
from gateway.store.database import Sql
from protocol import jsontext


async def append(sql: Sql, session: str, task: str | None, events: Sequence[NewEvent]) -> None:
    [(head,)] = await sql.rows(
        "UPDATE sessions SET head = head + ?, active_at = ? WHERE id = ? RETURNING head",
        len(events),
        events[-1].at.timestamp(),
        session,
    )
    await insert(sql, session, task, events, head)


async def insert(sql: Sql, session: str, task: str | None, events: Sequence[NewEvent], head: int) -> None:
    """Store `events`, for which the session's head has just been moved to `head`."""
    first = head - len(events) + 1
    rows = [(session, seq, e.kind.value, task, e.at.timestamp(), e.data) for seq, e in enumerate(events, first)]
    await sql.change_many("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)


async def turn_of(sql: Sql, session: str, task: str) -> Turn:
    """Fold what is stored of one task. The search runs backwards, so it costs little for a recent task."""
    rows = await sql.rows(
        """SELECT kind, data FROM events WHERE session = ? AND task = ? AND seq > (
               SELECT seq FROM events WHERE session = ? AND task = ? AND kind = ? ORDER BY seq DESC LIMIT 1)
           ORDER BY seq""",
        *(session, task) * 2,
        Kind.TASK_ACCEPTED.value,
    )
    turn = Turn()
    for kind, data in rows:
        turn.add(kind, jsontext.loads(data))
    return turn
