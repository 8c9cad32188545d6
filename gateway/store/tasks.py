"""Tasks, which are also the queue."""

from collections.abc import Callable, Sequence

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model.api import Page
from gateway.model.events import NewEvent
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.states import QuestionState, TaskState, check_move
from gateway.model.tasks import Task
from gateway.model.usage import LedgerLine
from gateway.store import budgets, conversations, marks, notices, questions, sessions, stops, usage
from gateway.store import events as log
from gateway.store.database import WORK, Row, Sql, end_of, marks_for, newest_first
from gateway.store.notices import Notice
from protocol import jsontext

RECORD = Decoder(Task)
CLAIM_SECS = 2.0  # for which an unheld task is kept for the nodes that can run it
UNRESERVE = "reserved = CASE WHEN state = 'running' THEN reserved END"  # what one has spent still counts
RELEASE = f"holder = '', {UNRESERVE}, due_at = clock() + ?"
_FENCE = "caller = ? AND id = ? AND holder = ? AND attempt = ? AND state = ?"


class AlreadyStored(Exception):
    """The caller has a task with this id."""


class FenceLost(Exception):
    """The task is no longer this holder's, at this attempt and in this state."""


class Placing(Struct, frozen=True):
    """What ties a task to others."""

    lane: str | None = None  # in which tasks run one at a time
    scope: str | None = None  # of its conversation, if its delegate remembers one


class Step(Struct, frozen=True):
    """One write of a task by its holder, with all that must be committed with it."""

    holder: str
    task: Task
    events: Sequence[NewEvent]
    placing: Placing = Placing()
    conversation: Conversation | None = None
    facts: AgentFacts | None = None
    used: LedgerLine | None = None
    withdraw: bool = False  # its open questions
    notices: Sequence[Notice] = ()
    budgeted: bool = False  # its caller has a budget


async def accept(sql: Sql, step: Step, entry: sessions.Entry) -> None:
    """Store a task as queued, or as already running if its link is ready."""
    task, session, frame = step.task, entry.session, entry.frame
    await sql.lock(session.id)
    if entry.new and not await sessions.create(sql, session):
        raise sessions.Stale
    if frame and frame.frame == task.frame:
        await sessions.claim(sql, entry, 0, task.created_at)
        await sessions.start_frame(sql, session.id, frame)
        entry = replace(entry, session=replace(session, revision=session.revision + 1), reopen=True)
    head = await sessions.claim(sql, entry, len(step.events), step.events[-1].at, tasks=1)
    stored = await sql.change(
        """INSERT INTO tasks
               (caller, id, session, state, delegate, frame, first_seq, lane, scope, holder, attempt, record, input,
                parent, due_at)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (caller, id) DO NOTHING""",
        *(task.caller, task.id, task.session, task.state.value, task.delegate, task.frame, head - len(step.events) + 1),
        *(step.placing.lane, step.placing.scope, step.holder, len(task.attempts), _record(task), task.input),
        task.origin and task.origin.task,
    )
    if not stored:
        raise AlreadyStored
    if entry.mark and not await marks.is_new(sql, entry.mark):
        raise marks.replayed()
    await log.insert(sql, task.session, task.id, step.events, head)
    if step.conversation:
        await conversations.save(sql, task.delegate, step.conversation)
    if frame and frame.frame > task.frame:
        await sessions.start_frame(sql, session.id, frame)


async def accept_unheld(sql: Sql, step: Step, entry: sessions.Entry, check_room: Callable[[int, int], None]) -> None:
    """Store a task for any node to claim. `check_room` is given its caller's unfinished and its session's queued."""
    task = step.task
    await sql.lock(task.session)
    [counts] = await sql.rows(
        """SELECT count(*), count(*) FILTER (WHERE session = ? AND state = 'queued')
           FROM tasks WHERE holder IS NOT NULL AND caller || '' = ?""",  # which keeps it off the index of all its tasks
        *(task.session, task.caller),
    )
    check_room(*counts)
    await accept(sql, step, entry)
    await release(sql, task, step.holder, CLAIM_SECS)


async def advance(sql: Sql, before: Task, step: Step) -> None:
    """Move a task on from `before`, in one transaction. The same ending again changes nothing."""
    task, events = step.task, step.events
    await sql.lock(task.session, *([budgets.topic_for(task.caller)] if step.budgeted else ()))
    if task.state != before.state or before.ended:
        check_move(before.state, task.state)
    record, output, running = _record(task), _output(task), task.state == TaskState.RUNNING
    if step.withdraw and await _holds(sql, before, step.holder):
        await _append(sql, task, events[:-1])
        for question in await questions.open_for(sql, task.session, task.id):
            await questions.close(sql, question, QuestionState.WITHDRAWN)
        events = events[-1:]
    moved = await sql.change(
        f"""UPDATE tasks SET state = ?, delegate = ?, lane = ?, scope = ?, holder = ?, attempt = ?, record = ?,
                output = ?, reserved = CASE WHEN ? THEN reserved END,
                last_seq = (SELECT head + ? FROM sessions WHERE id = tasks.session)
            WHERE {_FENCE}""",
        *(task.state.value, task.delegate, step.placing.lane, step.placing.scope, None if task.ended else step.holder),
        *(len(task.attempts), record, output, running, len(events) if task.ended else None),
        *_fence(before, step.holder),
    )
    if not moved:
        ending = await sql.rows(
            "SELECT record, output FROM tasks WHERE caller = ? AND id = ? AND holder IS NULL", task.caller, task.id
        )
        if ending == [(record, output)]:
            return
        raise FenceLost
    await _append(sql, task, events)
    if step.conversation:
        await conversations.save(sql, task.delegate, step.conversation)
    if step.facts:
        await sessions.note_agent(sql, task.session, step.facts)
    if step.used:
        await usage.record(sql, task, step.used, events[-1].at)
    if step.budgeted and not running:
        spent = step.used.usage if step.used else None
        await budgets.settle(sql, task.caller, spent, task.state == TaskState.COMPLETED)
    if step.notices:
        await notices.add(sql, step.notices)
    if task.state == TaskState.CANCELLED:
        await stops.cancel_children(sql, task)
    if task.ended:
        sql.announce(end_of(task.session, task.id))


async def release(sql: Sql, task: Task, holder: str, secs: float) -> None:
    """Leave it to a node that can run it. If none has come after `secs`, any node may see to it."""
    await sql.lock(task.session)
    await sql.change(
        f"UPDATE tasks SET {RELEASE} WHERE {_FENCE}",
        *(secs, *_fence(task, holder)),
    )
    sql.announce(WORK)


async def checkpoint(sql: Sql, step: Step) -> None:
    """Append a running task's events and nothing else."""
    await sql.lock(step.task.session)
    if not await _holds(sql, step.task, step.holder):
        raise FenceLost
    await _append(sql, step.task, step.events)
    if step.notices:
        await notices.add(sql, step.notices)


async def rate(sql: Sql, task: Task, score: float) -> float | None:
    """Store a caller's feedback on an ended task, and return what it replaces."""
    await sql.lock(task.session)
    [(stored,)] = await sql.rows("SELECT record FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id)
    before = RECORD.decode(stored)
    rated = jsontext.encode(replace(before, feedback=score))
    await sql.change("UPDATE tasks SET record = ? WHERE caller = ? AND id = ?", rated, task.caller, task.id)
    return before.feedback


async def has_ended(sql: Sql, task: Task) -> bool:
    unfinished = "SELECT 1 FROM tasks WHERE caller = ? AND id = ? AND holder IS NOT NULL"
    return not await sql.rows(unfinished, task.caller, task.id)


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
    among, before = marks_for(delegates), 2**62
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
