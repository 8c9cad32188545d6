"""Pushes, reverts and updates. Each is stored as pending before it changes anything, and the session takes no task."""

from collections.abc import Sequence

from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model import clock
from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind, NewEvent, event
from gateway.model.reports import AuditEntry
from gateway.model.sessions import SessionRecord
from gateway.model.states import SessionState
from gateway.model.workspaces import Push, Pushed, Reset
from gateway.store.accounting import audit
from gateway.store.engine.database import Sql
from gateway.store.sessions import events, sessions
from protocol import jsontext

_RESET = Decoder(Reset)
_RESETS = """FROM events INDEXED BY events_resets
    WHERE session = ? AND kind IN ('reverted', 'updated') AND seq > ? ORDER BY seq DESC LIMIT ?"""
_UNDOABLE, _TOLD, _BRANCHES = 200, 10, 20


async def check_idle(sql: Sql, session: str) -> None:
    [(state, busy)] = await sql.rows(f"SELECT state, {sessions.BUSY} FROM sessions WHERE id = ?", session)
    if state != SessionState.OPEN:
        raise Refusal(Code.SESSION_EXPIRED, f"session {session} was closed; resume it first")
    if busy:
        raise Refusal(Code.SESSION_BUSY, "this session has unfinished tasks; wait for them, or cancel them")


async def begin(sql: Sql, session: str, step: Reset | Push) -> None:
    await sql.lock(session)
    await check_idle(sql, session)
    await amend_workspace(sql, session, pending=step)


async def amend_workspace(sql: Sql, session: str, /, **changes: object) -> None:
    await sql.lock(session)
    if (record := await sessions.find(sql, session)) and record.workspace:
        await sessions.amend(sql, session, workspace=replace(record.workspace, **changes))


async def finish_reset(sql: Sql, record: SessionRecord, reset: Reset, warnings: Sequence[str]) -> None:
    assert record.workspace
    is_update = reset.action == "update"
    fresh = {"start": reset.start or record.workspace.start, "warning": reset.warning} if is_update else {}
    await amend_workspace(sql, record.id, pending=None, **fresh)
    await sessions.amend(sql, record.id, last_reset=reset.id)
    said = {"id": reset.id, "from" if is_update else "task": reset.subject, "by": reset.by, "message": reset.message}
    done = event(Kind.UPDATED if is_update else Kind.REVERTED, said, jsontext.raw(reset))
    await events.append(sql, record.id, None, [done, *map(_warning, warnings)])
    entry = AuditEntry(clock.now(), reset.by, reset.action, record.caller, record.id, reset.subject, record.project)
    await audit.record(sql, entry)


async def finish_push(
    sql: Sql, record: SessionRecord, push: Push, after_push: str | None, warnings: Sequence[str]
) -> None:
    """One that is in doubt is remembered too, so that the next may replace it."""
    assert record.workspace
    others = [one for one in record.workspace.pushes if not _supersedes(push, one)]
    await amend_workspace(sql, record.id, pending=None, pushes=(*others[-_BRANCHES:], push))
    said = list(map(_warning, warnings))
    if not push.is_in_doubt:
        now, where = clock.now(), f"{push.remote}/{push.branch}"
        pushed = Pushed(remote=push.remote, branch=push.branch, commit=push.commit, at=now, after_push=after_push)
        await sessions.amend(sql, record.id, pushed=pushed)
        await audit.record(sql, AuditEntry(now, push.by, "push", record.caller, record.id, push.commit, where))
        said.insert(
            0, event(Kind.PUSHED, {"remote": push.remote, "branch": push.branch, "commit": push.commit, "by": push.by})
        )
    await events.append(sql, record.id, None, said)


async def find_reset(sql: Sql, session: str, id: str) -> Reset | None:
    rows = await sql.rows(f"SELECT payload {_RESETS}", session, 0, _UNDOABLE)
    return next((reset for (stored,) in rows if (reset := _RESET.decode(stored)).id == id), None)


async def resets_told(sql: Sql, session: SessionRecord, after_task: int, before_task: int) -> list[str]:
    """The messages of the newest between two tasks, by their numbers. None happens while a task is unfinished."""
    if session.last_reset is None:
        return []
    select = "SELECT first_seq FROM tasks WHERE session = ? AND number {} ? ORDER BY number {} LIMIT 1"
    [(start,)] = await sql.rows(select.format("<=", "DESC"), session.id, after_task) or [(0,)]
    [(end,)] = await sql.rows(select.format(">=", "ASC"), session.id, before_task) or [(2**62,)]
    rows = await sql.rows(f"SELECT seq, data {_RESETS}", session.id, start, _UNDOABLE)
    return [jsontext.loads(data)["message"] for seq, data in rows if seq < end][:_TOLD][::-1]


async def awaits_after_push(sql: Sql, record: SessionRecord) -> bool:
    """Whether the last push names a task that has yet to be stored."""
    task = record.pushed and record.workspace and record.workspace.pushes and record.pushed.after_push
    return bool(task) and not await sql.rows("SELECT 1 FROM tasks WHERE caller = ? AND id = ?", record.caller, task)


async def unsettled(sql: Sql, node: str | None) -> list[str]:
    records = await sessions.lasting(sql, node)
    return [one.id for one in records if one.workspace and (one.workspace.pending or await awaits_after_push(sql, one))]


def _supersedes(push: Push, earlier: Push) -> bool:
    is_same_branch = (earlier.remote, earlier.branch) == (push.remote, push.branch)
    return is_same_branch and (earlier.is_in_doubt or not push.is_in_doubt)


def _warning(message: str) -> NewEvent:
    return event(Kind.WARNING, {"code": Code.WORKSPACE_FAILED, "message": message})
