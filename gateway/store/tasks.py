"""Tasks, which are also the queue."""

from collections.abc import Sequence

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model.api import Page
from gateway.model.events import NewEvent
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.states import IllegalMove, QuestionState, TaskState, check_move
from gateway.model.tasks import Task
from gateway.model.usage import LedgerLine
from gateway.store import conversations, notices, questions, sessions, stops, usage
from gateway.store import events as log
from gateway.store.database import Row, Sql, newest_first
from gateway.store.notices import Notice
from protocol import jsontext
from protocol.ldp import LdpError

RECORD = Decoder(Task)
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
    facts: AgentFacts | None = None
    used: LedgerLine | None = None
    withdraw: bool = False  # its open questions
    notices: Sequence[Notice] = ()


async def accept(sql: Sql, step: Step, entry: sessions.Entry) -> None:
    """Store a task as queued, or as already running if its link is ready."""
    task, session, frame = step.task, entry.session, entry.frame
    if entry.new and not await sessions.create(sql, session):
        raise sessions.Stale
    if frame and frame.frame == task.frame:
        await sessions.claim(sql, entry, 0, task.created_at)
        await sessions.start_frame(sql, session.id, frame)
        entry = sessions.Entry(replace(session, revision=session.revision + 1), reopen=True)
    head = await sessions.claim(sql, entry, len(step.events), step.events[-1].at, tasks=1)
    stored = await sql.change(
        """INSERT INTO tasks
               (caller, id, session, state, delegate, frame, first_seq, lane, holder, attempt, record, input,
                due_at, parent)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (caller, id) DO NOTHING""",
        *(task.caller, task.id, task.session, task.state.value, task.delegate, task.frame, head - len(step.events) + 1),
        *(step.lane, step.holder, len(task.attempts), _record(task), task.input, 0, task.origin and task.origin.task),
    )
    if not stored:
        raise AlreadyStored
    await log.insert(sql, task.session, task.id, step.events, head)
    if step.conversation:
        await conversations.save(sql, task.delegate, step.conversation)
    if frame and frame.frame > task.frame:
        await sessions.start_frame(sql, session.id, frame)


async def advance(sql: Sql, before: Task, step: Step) -> None:
    """Move a task on from `before`, in one transaction. The same ending again changes nothing."""
    task, events = step.task, step.events
    if task.state != before.state or before.ended:
        check_move(before.state, task.state)
    record, output = _record(task), _output(task)
    if step.withdraw and await _holds(sql, before, step.holder):
        await _append(sql, task, events[:-1])
        for question in await questions.open_for(sql, task.session, task.id):
            await questions.close(sql, question.id, QuestionState.WITHDRAWN)
        events = events[-1:]
    moved = await sql.change(
        f"""UPDATE tasks SET state = ?, delegate = ?, lane = ?, holder = ?, attempt = ?, record = ?, output = ?,
                last_seq = (SELECT head + ? FROM sessions WHERE id = tasks.session)
            WHERE {_FENCE}""",
        *(task.state.value, task.delegate, step.lane, None if task.ended else step.holder, len(task.attempts)),
        *(record, output, len(events) if task.ended else None, *_fence(before, step.holder)),
    )
    if not moved:
        ending = await sql.rows(
            "SELECT record, output FROM tasks WHERE caller = ? AND id = ? AND holder IS NULL", task.caller, task.id
        )
        if ending == [(record, output)]:
            return
        raise IllegalMove("the task has already ended otherwise") if ending and task.ended else FenceLost
    await _append(sql, task, events)
    if step.conversation:
        await conversations.save(sql, task.delegate, step.conversation)
    if step.facts:
        await sessions.note_agent(sql, task.session, step.facts)
    if step.used:
        await usage.record(sql, task, step.used, events[-1].at)
    if step.notices:
        await notices.add(sql, step.notices)
    if task.state == TaskState.CANCELLED:
        await stops.cancel_children(sql, task)


async def checkpoint(sql: Sql, step: Step) -> None:
    """Append a running task's events and nothing else."""
    if not await _holds(sql, step.task, step.holder):
        raise FenceLost
    await _append(sql, step.task, step.events)
    if step.notices:
        await notices.add(sql, step.notices)


async def rate(sql: Sql, task: Task, score: float) -> float | None:
    """Store a caller's feedback on an ended task, and return what it replaces."""
    [(stored,)] = await sql.rows("SELECT record FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id)
    before = RECORD.decode(stored)
    rated = jsontext.encode(replace(before, feedback=score))
    await sql.change("UPDATE tasks SET record = ? WHERE caller = ? AND id = ?", rated, task.caller, task.id)
    return before.feedback


async def adopt(sql: Sql, holder: str) -> list[tuple[Task, LdpError | None]]:
    """Take over every unfinished task, oldest first, without their inputs and with any reason to stop."""
    rows = await sql.rows("UPDATE tasks SET holder = ? WHERE holder IS NOT NULL RETURNING number, record, stop", holder)
    return [(RECORD.decode(record), stop and stops.REASON.decode(stop)) for _, record, stop in sorted(rows)]


async def find(sql: Sql, caller: str, task: str) -> Task | None:
    rows = await sql.rows("SELECT record, input, output FROM tasks WHERE caller = ? AND id = ?", caller, task)
    return _task(*rows[0]) if rows else None


async def input_of(sql: Sql, task: Task) -> Raw:
    [(payload,)] = await sql.rows("SELECT input FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id)
    return Raw(payload)


async def latest(sql: Sql, session: str) -> Task | None:
    """A session's newest task, without its payloads."""
    rows = await sql.rows("SELECT record FROM tasks WHERE session = ? ORDER BY number DESC LIMIT 1", session)
    return RECORD.decode(rows[0][0]) if rows else None


async def conversing(sql: Sql, session: str, delegates: Sequence[str], *, or_queued: bool, but: str = "") -> str | None:
    """Which of `delegates` the session last sent a task to, other than `but`, if that was in a conversation."""
    among, before = ", ".join("?" * len(delegates)), 2**62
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
        """SELECT frame, number, record, input, output FROM tasks WHERE session = ? AND number < ?
           AND (frame < ? OR (holder IS NULL AND frame = ? AND coalesce(?, delegate) = delegate))
           ORDER BY number DESC LIMIT 1""",
        *(session, number, frame, frame, delegate),
    )
    return (rows[0][1], _task(*rows[0][2:])) if rows and rows[0][0] == frame else None


async def page(sql: Sql, filters: dict[str, str], before: int | None, limit: int) -> Page[Task]:
    """`filters` is by column."""
    unfinished = filters.get("state") in (TaskState.QUEUED, TaskState.RUNNING)
    also = " AND number IN (SELECT number FROM tasks WHERE holder IS NOT NULL)" if unfinished else ""
    size = "length(input) + coalesce(length(output), 0)"
    rows, more = await newest_first(sql, "tasks", "record, input, output", size, filters, before, limit, also)
    return Page([_task(*row) for row in rows], more)


async def _append(sql: Sql, task: Task, events: Sequence[NewEvent]) -> None:
    if events:
        await log.append(sql, task.session, task.id, events)
    for event in events:
        if event.opens:
            await questions.insert(sql, event.opens)


async def _holds(sql: Sql, task: Task, holder: str) -> bool:
    return bool(await sql.rows(f"SELECT 1 FROM tasks WHERE {_FENCE}", *_fence(task, holder)))


def _fence(task: Task, holder: str) -> Row:
    return task.caller, task.id, holder, len(task.attempts), task.state.value


def _record(task: Task) -> bytes:
    error = task.error and replace(task.error, partial_output=None)
    return jsontext.encode(replace(task, input=None, output=None, error=error))


def _output(task: Task) -> bytes | None:
    return None if task.result is None else jsontext.encode(task.result)


def _task(record: bytes, input: bytes, output: bytes | None) -> Task:
    task = replace(RECORD.decode(record), input=Raw(input))
    if output is None:
        return task
    if task.error:
        return replace(task, error=replace(task.error, partial_output=Raw(output)))
    return replace(task, output=Raw(output))
