"""Reading tasks, and rating them."""

import math
from collections.abc import Sequence

from msgspec import Raw
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model.api import Page
from gateway.model.codes import Code, Refusal
from gateway.model.states import TaskState
from gateway.model.tasks import GATEWAY, Handle, Task
from gateway.model.turn import Digest
from gateway.store.engine.database import Row, Sql, newest_first, placeholders
from gateway.store.tasks import attachments
from protocol import jsontext

RECORD = Decoder(Task)
_DIGEST = Decoder(Digest)
# Payloads lie in the log, which is never rewritten, so that moving a task on costs the same whatever its size.
_OF_EVENT = "(SELECT {} FROM events WHERE events.session = tasks.session AND seq = tasks.{})"
_INPUT, _OUTPUT = _OF_EVENT.format("payload", "first_seq"), _OF_EVENT.format("payload", "last_seq")
_WHOLE = f"record, {_INPUT}, {_OUTPUT}"
SIZE = " + ".join(f"coalesce({_OF_EVENT.format('length(payload)', seq)}, 0)" for seq in ("first_seq", "last_seq"))


async def rate(sql: Sql, task: Task, score: float) -> float | None:
    """Store a caller's feedback on an ended task, and return what it replaces."""
    await sql.lock(task.session)
    before = await _again(sql, task)
    rated = jsontext.encode(replace(before, feedback=score))
    await sql.change("UPDATE tasks SET record = ? WHERE caller = ? AND id = ?", rated, task.caller, task.id)
    return before.feedback


async def has_ended(sql: Sql, task: Task) -> bool:
    unfinished = "SELECT 1 FROM tasks WHERE caller = ? AND id = ? AND holder IS NOT NULL"
    return not await sql.rows(unfinished, task.caller, task.id)


async def find(sql: Sql, caller: str, task: str, most_bytes: float = math.inf) -> Task | None:
    """If its payloads are larger than `most_bytes`, it comes without them: its `input` is None."""
    which = "FROM tasks WHERE caller = ? AND id = ?"
    for record, size in await sql.rows(f"SELECT record, {SIZE} {which}", caller, task):
        if size > most_bytes:
            return RECORD.decode(record)
        sql.will_load(size)
        return _task(record, *(await sql.rows(f"SELECT {_INPUT}, {_OUTPUT} {which}", caller, task))[0])
    return None


async def starts_of(sql: Sql, numbers: Sequence[int], most_bytes: int) -> list[Row]:
    """By the store's numbers: each one, whether it has ended, its record, and the starts of its input and result."""
    starts = ", ".join(
        _OF_EVENT.format(f"substr(payload, 1, {most_bytes:d})", seq) for seq in ("first_seq", "last_seq")
    )
    select = f"SELECT number, holder IS NULL, record, {starts} FROM tasks WHERE number IN ({placeholders(numbers)})"
    return await sql.rows(select, *numbers) if numbers else []


async def whole(sql: Sql, caller: str, task: str) -> Task | None:
    """As a caller gets it by its id: with the bytes of its output's attachments."""
    return (found := await find(sql, caller, task)) and await attachments.inlined(sql, found)


def not_found(task: str) -> Refusal:
    return Refusal(Code.TASK_NOT_FOUND, f"there is no task {task!r:.300} for this caller")


async def earlier_than(sql: Sql, task: Task, id: str | None) -> Task | None:
    """Without its payloads. Only an older task counts, as an id is free again once retention has removed its task."""
    rows = await sql.rows(
        """SELECT earlier.record FROM tasks AS earlier JOIN tasks AS later ON later.caller = earlier.caller
           WHERE later.caller = ? AND later.id = ? AND earlier.id = ? AND earlier.number < later.number""",
        *(task.caller, task.id, id),
    )
    return RECORD.decode(rows[0][0]) if rows else None


async def input_of(sql: Sql, task: Task) -> Raw:
    which, values = "FROM tasks WHERE caller = ? AND id = ?", (task.caller, task.id)
    for (size,) in await sql.rows(f"SELECT {_OF_EVENT.format('length(payload)', 'first_seq')} {which}", *values):
        sql.will_load(size)
        return Raw((await sql.rows(f"SELECT {_INPUT} {which}", *values))[0][0])
    raise not_found(task.id)


async def handle_of(sql: Sql, task: Task) -> tuple[Handle | None, int]:
    """Of its acknowledged attempt, with the link's cursor. Format 1 stored none."""
    [(data, kept_secs, cursor)] = await sql.rows(
        "SELECT handle, kept_secs, link_cursor FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id
    )
    return None if data is None else Handle(bytes(data), kept_secs), cursor or 0


async def kept_handles(sql: Sql) -> set[bytes]:
    """Of the running attempts that keepers hold."""
    rows = await sql.rows("SELECT handle FROM tasks WHERE holder IS NOT NULL AND kept_by IS NOT NULL")
    return {bytes(handle) for (handle,) in rows}


async def digest_of(sql: Sql, task: Task) -> Digest | None:
    """None if it has not ended, said little, or ended under format 1."""
    which, values = "FROM tasks WHERE caller = ? AND id = ? AND digest IS NOT NULL", (task.caller, task.id)
    for (size,) in await sql.rows(f"SELECT length(digest) {which}", *values):
        sql.will_load(size)
        return _DIGEST.decode((await sql.rows(f"SELECT digest {which}", *values))[0][0])
    return None


async def latest(sql: Sql, session: str) -> Task | None:
    """A session's newest turn, without its payloads."""
    select = "SELECT record FROM tasks WHERE session = ? AND delegate != ? ORDER BY number DESC LIMIT 1"
    rows = await sql.rows(select, session, GATEWAY)
    return RECORD.decode(rows[0][0]) if rows else None


async def previous(sql: Sql, task: Task) -> Task | None:
    """The one before it in its session, without its payloads."""
    rows = await sql.rows(
        """SELECT record FROM tasks WHERE session = ?
           AND number < (SELECT number FROM tasks WHERE caller = ? AND id = ?) ORDER BY number DESC LIMIT 1""",
        *(task.session, task.caller, task.id),
    )
    return RECORD.decode(rows[0][0]) if rows else None


async def is_alone(sql: Sql, task: Task) -> bool:
    """Whether no other task of its session is unfinished."""
    others = "SELECT 1 FROM tasks WHERE session = ? AND holder IS NOT NULL AND id != ? LIMIT 1"
    return not await sql.rows(others, task.session, task.id)


async def conversing(sql: Sql, session: str, delegates: Sequence[str], *, or_queued: bool, but: str = "") -> str | None:
    """Which of `delegates` the session last sent a task to, other than `but`, if that was in a conversation."""
    among, before = placeholders(delegates), 2**62
    select = f"SELECT number, record FROM tasks WHERE session = ? AND number < ? AND id != ? AND delegate IN ({among})"
    while rows := await sql.rows(f"{select} ORDER BY number DESC LIMIT 1", session, before, but, *delegates):
        before, task = rows[0][0], RECORD.decode(rows[0][1])
        if any(one.sent and one.delegate == task.delegate for one in task.attempts) or (or_queued and not task.ended):
            return task.delegate if task.context == "session" else None
    return None


async def ended_before(
    sql: Sql, session: str, frame: int, number: int, delegate: str | None
) -> tuple[int, Task] | None:
    """The nearest ended task of the frame before `number`, with its own number."""
    rows = await sql.rows(
        f"""SELECT frame, number, {_WHOLE} FROM tasks WHERE session = ? AND number < ?
           AND (frame < ? OR (holder IS NULL AND frame = ? AND coalesce(?, delegate) = delegate))
           ORDER BY number DESC LIMIT 1""",
        *(session, number, frame, frame, delegate),
    )
    return (rows[0][1], _task(*rows[0][2:])) if rows and rows[0][0] == frame else None


async def page(sql: Sql, filters: dict[str, str], before: int | None, limit: int) -> Page[Task]:
    """`filters` is by column."""
    unfinished = filters.get("state") in (TaskState.QUEUED, TaskState.RUNNING)
    also = " AND number IN (SELECT number FROM tasks WHERE holder IS NOT NULL)" if unfinished else ""
    rows, more = await newest_first(sql, "tasks", _WHOLE, f"length(record) + {SIZE}", filters, before, limit, also)
    return Page([_task(*row) for row in rows], more)


def without_payloads(task: Task) -> Task:
    return replace(
        task, input=None, output=None, data=None, error=task.error and replace(task.error, partial_output=None)
    )


def record_of(task: Task) -> bytes:
    return jsontext.encode(without_payloads(task))


async def _again(sql: Sql, task: Task) -> Task:
    """Its record as it is now. Retention may have removed it, and its id may be in use again."""
    for (stored,) in await sql.rows("SELECT record FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id):
        if (found := RECORD.decode(stored)).created_at == task.created_at:
            return found
    raise not_found(task.id)


def _task(record: bytes, input: bytes, output: bytes | None) -> Task:
    task = replace(RECORD.decode(record), input=Raw(input))
    if output is None:
        return task
    if task.error:
        return replace(task, error=replace(task.error, partial_output=Raw(output)))
    return replace(task, output=Raw(output))
