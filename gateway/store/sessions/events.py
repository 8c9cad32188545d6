"""The log of each session."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Raw, Struct

from gateway.model.events import Event, Kind, NewEvent
from gateway.model.sessions import SessionKey
from gateway.model.turn import Turn
from gateway.store.accounting import audit
from gateway.store.engine.database import Row, Sql, fit_page, placeholders
from gateway.store.tasks import attachments
from protocol import jsontext

_ASKED, _FOLDED = 100, 500
_SERVED_TASK = "CASE WHEN kind != 'background' THEN task END"  # as `task_ended` is always a task's last event
_STRETCH_BYTES = 256 * 1024  # what one slow reader may hold, or else one large event


class Stretch(Struct, frozen=True):
    """Consecutive events of a session."""

    events: list[Event]
    reached: int  # the cursor after them
    head: int
    final: bool  # the session is closed for good, and nothing follows these
    size: int = 0


async def append(sql: Sql, session: str, task: str | None, events: Sequence[NewEvent]) -> int:
    await sql.lock(session)
    head = (await make_room(sql, {session: (len(events), events[-1].at)}))[session]
    await insert(sql, numbered(session, task, events, head - len(events)))
    return head


async def make_room(sql: Sql, needs: Mapping[str, tuple[int, datetime]]) -> dict[str, int]:
    """Move each session's head on by a count of events, the last of which has that time. Gives the new heads."""
    rows = [(count, at.timestamp(), session) for session, (count, at) in needs.items()]
    if len(rows) == 1:
        move = "UPDATE sessions SET head = head + ?, active_at = ? WHERE id = ? RETURNING id, head"
        return dict(await sql.rows(move, *rows[0]))
    await sql.change_many(
        """UPDATE sessions SET head = head + column1, active_at = column2
           FROM (VALUES (CAST(? AS BIGINT), CAST(? AS DOUBLE PRECISION), ?)) AS moved WHERE id = column3""",
        rows,
    )
    return await heads(sql, list(needs))


def numbered(session: str, task: str | None, events: Sequence[NewEvent], after: int) -> list[Row]:
    return [
        (session, seq, str(one.kind), task, one.at.timestamp(), one.data, one.payload)
        for seq, one in enumerate(events, after + 1)
    ]


async def insert(sql: Sql, rows: Sequence[Row]) -> None:
    """Store `numbered` events, for which room has been made."""
    await sql.change_many("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    for session in {row[0] for row in rows}:
        sql.announce(session)


async def store_beside(sql: Sql, session: str, task: str, events: Sequence[NewEvent]) -> None:
    """What a task's events bring for other tables, except questions."""
    for one in events:
        if one.files:
            await attachments.add(sql, session, task, one.files)
        if one.audit:
            await audit.record(sql, one.audit)


async def after(sql: Sql, key: SessionKey, seq: int, limit: int) -> Stretch:
    session = key.id
    found = await sql.rows(
        """SELECT head, closed_reason IN ('closed', 'merged')
               AND NOT EXISTS (SELECT 1 FROM tasks WHERE session = sessions.id AND holder IS NOT NULL)
           FROM sessions WHERE id = ? AND incarnation = ?""",
        *(session, key.incarnation),
    )
    if not found:
        return Stretch([], seq, seq, final=True)
    [(head, closed)] = found
    select = "FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
    sizes = await sql.rows(f"SELECT length(data) {select}", session, seq, limit)
    fitting, _ = fit_page(sizes, limit, _STRETCH_BYTES)
    sql.will_load(size := sum(size for (size,) in fitting))
    rows = await sql.rows(f"SELECT seq, kind, {_SERVED_TASK}, at, data {select}", session, seq, len(fitting))
    events = [Event(n, kind, task, datetime.fromtimestamp(at, UTC), Raw(data)) for n, kind, task, at, data in rows]
    reached = events[-1].seq if events else max(seq, head) if limit else seq  # retention may have removed the oldest
    return Stretch(events, reached, head, bool(closed) and reached >= head, size)


async def unless_large(sql: Sql, key: SessionKey, seq: int, limit: int) -> Stretch | None:
    """As `after`, but None if the next event is larger than a stretch."""
    first = await sql.rows(
        "SELECT length(data) FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT 1", key.id, seq
    )
    return None if first and first[0][0] > _STRETCH_BYTES else await after(sql, key, seq, limit)


async def heads(sql: Sql, sessions: Sequence[str]) -> dict[str, int]:
    found = dict[str, int]()
    for start in range(0, len(sessions), _ASKED):
        some = [*sessions[start : start + _ASKED], *[""] * _ASKED][:_ASKED]  # padded, so that one statement serves
        found.update(await sql.rows(f"SELECT id, head FROM sessions WHERE id IN ({placeholders(some)})", *some))
    return found


async def span_of(sql: Sql, session: str, task: str) -> tuple[int, int | None] | None:
    """The seq of a task's first event, and of its last if it has ended."""
    rows = await sql.rows(
        "SELECT first_seq, last_seq FROM tasks WHERE id = ? AND session = ? "
        "AND caller = (SELECT caller FROM sessions WHERE id = ?)",
        *(task, session, session),
    )
    return (rows[0][0], rows[0][1]) if rows else None


async def turn_of(sql: Sql, session: str, task: str) -> Turn:
    """Fold what is stored of one task."""
    first, last = await span_of(sql, session, task) or (0, 0)
    return (
        await fold(sql, "events", "task = ? AND seq <= ?", session, first - 1, task, 2**62 if last is None else last)
    )[0]


async def answer_of(sql: Sql, session: str, task: str) -> tuple[bytes, bytes | None]:
    """The data and the payload of its last `turn_ended`."""
    select = "FROM events WHERE session = ? AND task = ? AND kind = 'turn_ended' ORDER BY seq DESC LIMIT 1"
    [(size,)] = await sql.rows(f"SELECT coalesce(length(payload), 0) {select}", session, task)
    sql.will_load(size)
    [(data, payload)] = await sql.rows(f"SELECT data, payload {select}", session, task)
    return data, payload


async def fold(sql: Sql, source: str, which: str, session: str, seq: int, *values: object) -> tuple[Turn, float]:
    """The events after `seq` as a turn, and the time of the last. Its steps can be paced and dropped."""
    select, turn, at = f"FROM {source} WHERE session = ? AND seq > ? AND {which} ORDER BY seq LIMIT ?", Turn(), 0.0
    while sizes := fit_page(await sql.rows(f"SELECT length(data) {select}", session, seq, *values, _FOLDED), _FOLDED)[
        0
    ]:
        sql.will_load(sum(size for (size,) in sizes))
        rows = await sql.rows(f"SELECT seq, at, kind, data {select}", session, seq, *values, len(sizes))
        for _, _, kind, stored in rows:
            data = jsontext.loads(stored)
            turn.add(*((data["kind"], data["data"]) if kind == Kind.BACKGROUND else (kind, data)))
        seq, at = rows[-1][:2]
    return turn, at
