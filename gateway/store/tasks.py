"""Tasks, which are also the queue."""

from collections.abc import Sequence

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model.api import Page
from gateway.model.events import NewEvent
from gateway.model.sessions import Conversation, SessionRecord
from gateway.model.states import IllegalMove, TaskState, check_move
from gateway.model.tasks import Task
from gateway.store import conversations, sessions
from gateway.store import events as log
from gateway.store.database import Row, Sql, fit_page
from protocol import jsontext

_RECORD = Decoder(Task)
_FENCE = "caller = ? AND id = ? AND holder = ? AND attempt = ? AND state = ?"


class AlreadyStored(Exception):
    """The caller has a task with this id."""


class FenceLost(Exception):
    """The task is no longer this holder's, at this attempt and in this state."""


class Step(Struct, frozen=True):
    """One write of a task by its holder, with all that must be committed with it."""

    holder: str
    task: Task
    events: Sequence[NewEvent]
    lane: str | None = None
    conversation: Conversation | None = None


async def accept(sql: Sql, step: Step, new_session: SessionRecord | None, reopen: bool) -> None:
    """Store a task as queued, or as already running if its link is ready."""
    task = step.task
    stored = await sql.change(
        """INSERT INTO tasks (caller, id, session, state, delegate, lane, holder, attempt, record, input)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (caller, id) DO NOTHING""",
        *(task.caller, task.id, task.session, task.state.value, task.delegate, step.lane, step.holder),
        *(len(task.attempts), _record(task), task.input),
    )
    if not stored:
        raise AlreadyStored
    if new_session:
        await sessions.create(sql, new_session)
    await sessions.use(sql, task.session, task.id, step.events, reopen)


async def advance(sql: Sql, before: Task, step: Step) -> None:
    """Move a task on from `before`, in one transaction. The same ending again changes nothing."""
    task = step.task
    if task.state != before.state or before.ended:
        check_move(before.state, task.state)
    record, output = _record(task), _output(task)
    moved = await sql.change(
        f"""UPDATE tasks SET state = ?, delegate = ?, lane = ?, holder = ?, attempt = ?, record = ?, output = ?
            WHERE {_FENCE}""",
        *(task.state.value, task.delegate, step.lane, None if task.ended else step.holder, len(task.attempts)),
        *(record, output, *_fence(before, step.holder)),
    )
    if not moved:
        ending = await sql.rows(
            "SELECT record, output FROM tasks WHERE caller = ? AND id = ? AND holder IS NULL", task.caller, task.id
        )
        if ending == [(record, output)]:
            return
        raise IllegalMove("the task has already ended otherwise") if ending and task.ended else FenceLost
    if step.events:
        await log.append(sql, task.session, task.id, step.events)
    if step.conversation:
        await conversations.save(sql, task.delegate, step.conversation)


async def checkpoint(sql: Sql, step: Step) -> None:
    """Append a running task's events and nothing else."""
    task = step.task
    if not await sql.rows(f"SELECT 1 FROM tasks WHERE {_FENCE}", *_fence(task, step.holder)):
        raise FenceLost
    await log.append(sql, task.session, task.id, step.events)


async def adopt(sql: Sql, holder: str) -> list[Task]:
    """Take over every unfinished task, oldest first, without their inputs."""
    rows = await sql.rows("UPDATE tasks SET holder = ? WHERE holder IS NOT NULL RETURNING number, record", holder)
    return [_RECORD.decode(record) for _, record in sorted(rows)]


async def find(sql: Sql, caller: str, task: str) -> Task | None:
    rows = await sql.rows("SELECT record, input, output FROM tasks WHERE caller = ? AND id = ?", caller, task)
    return _task(*rows[0]) if rows else None


async def input_of(sql: Sql, task: Task) -> Raw:
    [(payload,)] = await sql.rows("SELECT input FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id)
    return Raw(payload)


async def page(sql: Sql, filters: dict[str, str], before: int | None, limit: int) -> Page[Task]:
    """Newest first, of the tasks whose caller, session and state are as in `filters`."""
    chosen = {column: filters[column] for column in ("caller", "session", "state") if column in filters}
    where = "".join(f"{column} = ? AND " for column in chosen) + "number < ?"
    if chosen.get("state") in (TaskState.QUEUED, TaskState.RUNNING):
        where += " AND number IN (SELECT number FROM tasks WHERE holder IS NOT NULL)"
    values = (*chosen.values(), before or 2**62)
    select = f"FROM tasks WHERE {where} ORDER BY number DESC LIMIT ?"
    sizes = await sql.rows(f"SELECT number, length(input) + coalesce(length(output), 0) {select}", *values, limit + 1)
    fitting, more = fit_page(sizes, limit)
    rows = await sql.rows(f"SELECT record, input, output {select}", *values, len(fitting))
    return Page([_task(*row) for row in rows], str(fitting[-1][0]) if more else None)


def _fence(task: Task, holder: str) -> Row:
    return task.caller, task.id, holder, len(task.attempts), task.state.value


def _record(task: Task) -> bytes:
    error = task.error and replace(task.error, partial_output=None)
    return jsontext.encode(replace(task, input=None, output=None, error=error))


def _output(task: Task) -> bytes | None:
    output = task.error.partial_output if task.error else task.output
    return None if output is None else jsontext.encode(output)


def _task(record: bytes, input: bytes, output: bytes | None) -> Task:
    task = replace(_RECORD.decode(record), input=Raw(input))
    if output is None:
        return task
    if task.error:
        return replace(task, error=replace(task.error, partial_output=Raw(output)))
    return replace(task, output=Raw(output))
