"""Sessions: opening, using, closing and expiry."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.json import Decoder

from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind, NewEvent
from gateway.model.sessions import CloseReason, SessionRecord
from gateway.model.states import SessionState, check_move
from gateway.store import events as log
from gateway.store.database import Sql
from protocol import jsontext

_RECORD = Decoder(SessionRecord)
_BUSY = "EXISTS (SELECT 1 FROM tasks WHERE tasks.session = sessions.id AND holder IS NOT NULL)"
_SWEEP_BATCH = 200


async def create(sql: Sql, session: SessionRecord) -> bool:
    """False if the id is taken."""
    at = session.created_at.timestamp()
    created = await sql.change(
        """INSERT INTO sessions (id, caller, state, idle_secs, active_at, check_at, record)
           VALUES (?, ?, 'open', ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
        *(session.id, session.caller, session.idle_secs, at, at + session.idle_secs, jsontext.encode(session)),
    )
    return created == 1


async def find(sql: Sql, session: str) -> SessionRecord | None:
    rows = await sql.rows("SELECT record FROM sessions WHERE id = ?", session)
    return _RECORD.decode(rows[0][0]) if rows else None


async def use(sql: Sql, session: str, task: str | None, events: Sequence[NewEvent], reopen: bool = False) -> None:
    """Append to a session for its caller. It must be open; `reopen` also takes one that has expired."""
    at = events[-1].at
    rows = await sql.rows(
        f"""UPDATE sessions SET head = head + ?, active_at = ?
            WHERE id = ? AND state = 'open' AND (active_at + idle_secs > ? OR ? OR {_BUSY}) RETURNING head""",
        *(len(events), at.timestamp(), session, at.timestamp(), reopen),
    )
    if rows:
        return await log.insert(sql, session, task, events, rows[0][0])
    [(reason,)] = await sql.rows("SELECT closed_reason FROM sessions WHERE id = ?", session)
    if reason == "closed":
        raise Refusal(Code.SESSION_EXPIRED, f"session {session} was closed; open a new one")
    if not reopen:
        raise Refusal(Code.SESSION_EXPIRED, f"session {session} was idle for longer than its TTL; open a new one")
    await _move(sql, session, SessionState.CLOSED, None, at)
    return await log.append(sql, session, task, events)


async def close(sql: Sql, session: str, at: datetime) -> None:
    if not await _move(sql, session, SessionState.OPEN, "closed", at):
        await sql.change("UPDATE sessions SET closed_reason = 'closed' WHERE id = ?", session)


async def any_due(sql: Sql, at: datetime) -> bool:
    return bool(await sql.rows("SELECT 1 FROM sessions WHERE state = 'open' AND check_at <= ? LIMIT 1", at.timestamp()))


async def expire(sql: Sql, at: datetime) -> list[str]:
    """Close a batch of idle sessions and name them."""
    now = at.timestamp()
    due = await sql.rows(
        f"SELECT id, active_at, idle_secs, {_BUSY} FROM sessions WHERE state = 'open' AND check_at <= ? LIMIT ?",
        now,
        _SWEEP_BATCH,
    )
    expired = []
    for session, active_at, idle_secs, busy in due:
        if (deadline := (now if busy else active_at) + idle_secs) > now:
            await sql.change("UPDATE sessions SET check_at = ? WHERE id = ?", deadline, session)
        else:
            await _move(sql, session, SessionState.OPEN, "expired", at)
            expired.append(session)
    return expired


async def _move(sql: Sql, session: str, before: SessionState, reason: CloseReason | None, at: datetime) -> bool:
    after, kind = (SessionState.CLOSED, Kind.SESSION_CLOSED) if reason else (SessionState.OPEN, Kind.SESSION_REOPENED)
    check_move(before, after)
    moved = await sql.change(
        "UPDATE sessions SET state = ?, closed_reason = ? WHERE id = ? AND state = ?",
        *(after.value, reason, session, before.value),
    )
    if moved:
        await log.append(
            sql, session, None, [NewEvent(kind, at, jsontext.encode({"reason": reason} if reason else {}))]
        )
    return bool(moved)
