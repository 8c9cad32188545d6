"""The steps of a merge, each stored before the next is taken."""

from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model import clock
from gateway.model.events import Kind, event
from gateway.model.reports import AuditEntry
from gateway.model.sessions import SessionRecord
from gateway.model.states import SessionState, check_move
from gateway.model.workspaces import MergePlan
from gateway.store.accounting import audit
from gateway.store.engine.database import Sql
from gateway.store.sessions import events, sessions, steps
from protocol import jsontext

_PLAN = Decoder(MergePlan)


async def begin(sql: Sql, session: str) -> None:
    """From here the session takes no task."""
    await sql.lock(session)
    await steps.check_idle(sql, session)
    await _move(sql, session, SessionState.OPEN, SessionState.MERGING)


async def note_plan(sql: Sql, session: str, plan: MergePlan) -> None:
    await sql.lock(session)
    await sql.change("UPDATE sessions SET merge_plan = ? WHERE id = ?", jsontext.encode(plan), session)


async def undo(sql: Sql, session: str) -> None:
    await sql.lock(session)
    await _move(sql, session, SessionState.MERGING, SessionState.OPEN)


async def finish(
    sql: Sql, record: SessionRecord, plan: MergePlan, recovery_ref: str | None, kept_folder: str | None
) -> None:
    session, commit = record.id, plan.commit
    await sql.lock(session)
    await audit.record(sql, AuditEntry(clock.now(), plan.by, "merge", record.caller, session, commit, record.project))
    await _move(sql, session, SessionState.MERGING, SessionState.CLOSED, "merged")
    await sessions.amend(sql, session, merged_commit=commit, merged=plan.reviewed)
    await note_removal(sql, session, recovery_ref, kept_folder)
    await events.append(sql, session, None, [event(Kind.SESSION_CLOSED, {"reason": "merged", "commit": commit})])


async def note_removal(sql: Sql, session: str, recovery_ref: str | None, kept_folder: str | None) -> None:
    """The worktree is gone. The session names the latest of what was kept, and its log all of it."""
    kept = {name: value for name, value in (("recovery_ref", recovery_ref), ("kept_folder", kept_folder)) if value}
    record = await sessions.find(sql, session)
    former = replace(record.workspace, pending=None) if record and record.workspace and record.project else None
    await sessions.amend(sql, session, workspace=None, former=former, **kept)
    if kept:
        await events.append(sql, session, None, [event(Kind.WORK_KEPT, kept)])


async def forget_kept(sql: Sql, session: str, name: str) -> None:
    """It has been pruned."""
    await sql.lock(session)
    record = await sessions.find(sql, session)
    if gone := [field for field in ("recovery_ref", "kept_folder") if getattr(record, field, None) == name]:
        await sessions.amend(sql, session, **dict.fromkeys(gone))


async def in_progress(sql: Sql, session: str) -> tuple[SessionRecord, MergePlan | None] | None:
    rows = await sql.rows("SELECT record, merge_plan FROM sessions WHERE id = ? AND state = 'merging'", session)
    return (sessions.RECORD.decode(rows[0][0]), rows[0][1] and _PLAN.decode(rows[0][1])) if rows else None


async def unsettled(sql: Sql, node: str | None) -> list[str]:
    rows = await sql.rows("SELECT id FROM sessions WHERE state = 'merging' AND coalesce(?, node) = node", node)
    return [session for (session,) in rows]


async def _move(sql: Sql, session: str, before: SessionState, after: SessionState, reason: str | None = None) -> None:
    check_move(before, after)
    await sql.change(
        "UPDATE sessions SET state = ?, closed_reason = ?, merge_plan = NULL WHERE id = ? AND state = ?",
        *(after.value, reason, session, before.value),
    )
