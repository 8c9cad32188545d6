"""Asking for tasks to be ended. The request is stored, so it reaches whoever holds a task now or after a crash."""

from msgspec.json import Decoder

from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.reports import AuditEntry
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.vocabulary import Failure
from gateway.store.accounting import audit
from gateway.store.engine.database import WORK, Sql
from protocol import jsontext

REASON = Decoder(Failure)
SESSION_CLOSED = failure(Code.CANCELLED, "its session was closed")
PARENT_ENDED = failure(Code.CANCELLED, "the task that made it has ended")
PARENT_CANCELLED = failure(Code.CANCELLED, "the task that made it was cancelled")


async def cancel(sql: Sql, task: Task, reason: Failure, by: str) -> None:
    """Its holder acts without waiting for this, so the task's end may have been stored just before."""
    await sql.lock(task.session)
    which, values = "caller = ? AND id = ?", (task.caller, task.id)
    ended = f"UPDATE tasks SET stop = ? WHERE state = 'cancelled' AND stop IS NULL AND {which}"
    if await request(sql, reason, which, *values) or await sql.change(ended, jsontext.encode(reason), *values):
        await audit.record(sql, AuditEntry(clock.now(), by, "cancel", task.caller, task.session, task.id))


async def end_children(sql: Sql, parent: Task) -> None:
    """A task that goes on with its work, in its own session, is stopped only by a cancel."""
    which, values = "caller = ? AND parent = ?", (parent.caller, parent.id)
    if parent.state == TaskState.CANCELLED:
        await request(sql, PARENT_CANCELLED, which, *values)
    else:
        await request(sql, PARENT_ENDED, f"{which} AND session != ?", *values, parent.session)


async def stop_children(sql: Sql, parent: Task, reason: Failure) -> None:
    await sql.lock(parent.session)
    await request(sql, reason, "caller = ? AND parent = ?", parent.caller, parent.id)


async def request(sql: Sql, reason: Failure, which: str, *values: object) -> int:
    count = await sql.change(
        f"UPDATE tasks SET stop = ?, parked = NULL WHERE holder IS NOT NULL AND stop IS NULL AND {which}",
        *(jsontext.encode(reason), *values),
    )
    if count:
        sql.announce(WORK)
    return count


async def asked_of(sql: Sql, holder: str) -> list[tuple[str, str, Failure]]:
    """Each task's caller and id, with the reason."""
    rows = await sql.rows(
        "SELECT caller, id, stop FROM tasks WHERE stop IS NOT NULL AND holder IS NOT NULL AND holder = ?", holder
    )
    return [(caller, task, REASON.decode(reason)) for caller, task, reason in rows]
