"""A task's writes by its holder, from its acceptance to its end. Those of many tasks share their statements."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gateway.model.checks import Verdict
from gateway.model.events import NewEvent
from gateway.model.options import TakenOptions
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.states import QuestionState, TaskState, check_move
from gateway.model.tasks import Handle, Task
from gateway.model.usage import LedgerLine
from gateway.store import nonces, outbox
from gateway.store.accounting import budgets, usage
from gateway.store.engine.database import WORK, Row, Sql, end_of
from gateway.store.outbox import Notice
from gateway.store.sessions import conversations, sessions
from gateway.store.sessions import events as log
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import children, inbox, push_targets, questions, stop_requests
from gateway.store.tasks.tasks import is_alone, record_of

CLAIM_SECS = 2.0  # for this long, only a node that can run an unheld task may claim it
LONGEST_UNSEEN_SECS = 300
UNRESERVE = "reserved = CASE WHEN state = 'running' THEN reserved END"  # a running task keeps its reservation
# A turn that a keeper holds gets a stand-in holder, which keeps it and its lane for its own node.
RELEASE = f"holder = coalesce(kept_by, ''), {UNRESERVE}, due_at = clock() + coalesce(kept_secs, ?)"
NO_HANDLE = Handle(b"")
_FENCE = "caller = ? AND id = ? AND holder = ? AND attempt = ? AND state = ?"

_ACCEPT = """
    INSERT INTO tasks (
        caller, id, session, state, delegate, frame, first_seq, lane, scope, holder, attempt, parent, unindexed, record)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (caller, id) DO NOTHING"""
# SQLite cannot name these columns. The first five are the fence, and `|| ''` keeps PostgreSQL on the unique index.
_ADVANCE = """
    UPDATE tasks SET state = column6, delegate = column7, lane = column8, scope = column9, holder = column10,
        attempt = column11, record = column13,
        last_seq = (SELECT head FROM sessions WHERE id = tasks.session) + column12,
        reserved = CASE WHEN column10 IS NOT NULL THEN reserved END,
        ended_at = CASE WHEN column10 IS NULL THEN clock() END
    FROM (VALUES (?, ?, ?, CAST(? AS BIGINT), ?,
        ?, ?, ?, ?, ?, CAST(? AS BIGINT), CAST(? AS BIGINT), CAST(? AS BLOB))) AS moved
    WHERE caller = column1 AND id = column2 AND holder || '' = column3 AND attempt = column4 AND state = column5"""


class AlreadyStored(Exception):
    """The caller has a task with this id."""


class FenceLost(Exception):
    """The task is no longer this holder's, at this attempt and in this state."""


class NotAlone(Exception):
    """Another task has joined the session, so this one cannot take its conversation elsewhere."""


class LaneKeys(Struct, frozen=True):
    """What ties a task to others."""

    lane: str | None = None  # in which tasks run one at a time
    scope: str | None = None  # of its conversation, if its delegate remembers one
    may_have_children: bool = False


class Step(Struct, frozen=True):
    """One write of a task by its holder, with all that must be committed with it."""

    holder: str
    task: Task
    events: Sequence[NewEvent]
    lane_keys: LaneKeys = LaneKeys()
    conversation: Conversation | None = None
    facts: AgentFacts | None = None
    used: LedgerLine | None = None
    withdraw: bool = False  # its open questions
    notices: Sequence[Notice] = ()
    budgeted: bool = False  # it settles with its caller's budget, if it leaves no attempt open
    handle: Handle | None = None  # by which its attempt can be rejoined, if that changes
    digest: bytes | None = None  # of its turn, as it ends
    cursor: int = 0  # the link's, at these events
    options: TakenOptions | None = None  # that stick to its session
    verdict: Verdict | None = None  # for its worktree
    pushes: bool = False  # its push targets are to be told
    takes_session: bool = False  # to another delegate, which it may only if no other task has gone to the first


async def accept(sql: Sql, arrivals: Sequence[tuple[Step, Entry]]) -> None:
    """Store tasks as queued, or as already running if their links are ready."""
    await sql.lock(*{entry.session.id for _, entry in arrivals})
    alike = dict[object, tuple[Entry, list[Step]]]()
    for step, entry in arrivals:
        key = id(step) if entry.new or entry.frame else (entry.session.key, entry.session.revision, entry.reopen)
        alike.setdefault(key, (entry, []))[1].append(step)
    rows, events = list[Row](), list[Row]()
    opening = [(entry, len(steps[0].events)) for entry, steps in alike.values() if entry.is_bare]
    if opening and not await sessions.create_bare(sql, opening):
        raise sessions.Stale
    for entry, steps in alike.values():
        seq = 0 if entry.is_bare else await _enter(sql, entry, steps)
        for step in steps:
            task, lane_keys = step.task, step.lane_keys
            rows.append(
                (
                    *(task.caller, task.id, task.session, str(task.state), task.delegate, task.frame, seq + 1),
                    *(
                        lane_keys.lane,
                        lane_keys.scope,
                        step.holder,
                        len(task.attempts),
                        task.origin and task.origin.task,
                        1 if lane_keys.scope or entry.session.is_one_conversation else None,
                    ),
                    record_of(task),
                )
            )
            events += log.numbered(task.session, task.id, step.events, seq)
            seq += len(step.events)
    if await sql.change_many(_ACCEPT, rows) < len(rows):
        raise AlreadyStored
    if not await nonces.are_new(sql, *[entry.nonce for _, entry in arrivals if entry.nonce]):
        raise nonces.replayed()
    await log.insert(sql, events)
    for step, entry in arrivals:
        if entry.files:
            await log.store_beside(sql, step.task.session, step.task.id, step.events)
        if (
            entry.title
            and not entry.new
            and (record := await sessions.find(sql, entry.session.id))
            and not record.title
        ):
            await sessions.amend(sql, record.id, title=entry.title)
        if entry.frame and entry.frame.frame > step.task.frame:
            await sessions.start_frame(sql, entry.session.id, entry.frame)
    await _save_conversations(sql, [step for step, _ in arrivals])


async def accept_unheld(sql: Sql, step: Step, entry: Entry, check_room: Callable[[int, int], None]) -> None:
    """Store a task for any node to claim. `check_room` is given its caller's unfinished and its session's queued."""
    task = step.task
    await sql.lock(task.session)
    [counts] = await sql.rows(
        """SELECT (SELECT count(*) FROM tasks WHERE due_at IS NOT NULL AND holder IS NOT NULL AND caller = ?),
               (SELECT count(*) FROM tasks WHERE holder IS NOT NULL AND session = ? AND state = 'queued')""",
        *(task.caller, task.session),
    )
    check_room(*counts)
    await accept(sql, [(step, entry)])
    await release(sql, task, step.holder, CLAIM_SECS)


async def advance(sql: Sql, moves: Sequence[tuple[Task, Step]]) -> None:
    """Move tasks on from how they were. The same ending again changes nothing."""
    budgeted = {budgets.topic_for(step.task.caller) for _, step in moves if step.budgeted}
    await sql.lock(*{step.task.session for _, step in moves}, *budgeted)
    steps, rows, added = list[Step](), list[Row](), dict[str, int]()
    for before, step in moves:
        task, lane_keys = step.task, step.lane_keys
        if task.state != before.state or before.ended:
            check_move(before.state, task.state)
        if step.takes_session:
            if not await is_alone(sql, task):
                raise NotAlone
            await sessions.amend(sql, task.session)  # so that a task which was routed before this is routed again
        steps.append(step := await _withdraw_questions(sql, before, step) if step.withdraw else step)
        added[task.session] = count = added.get(task.session, 0) + len(step.events)
        holder, last_seq = (None, count) if task.ended else (step.holder, None)
        rows.append(
            (
                *_fence(before, step.holder),
                *(
                    str(task.state),
                    task.delegate,
                    lane_keys.lane,
                    lane_keys.scope,
                    holder,
                    len(task.attempts),
                    last_seq,
                ),
                record_of(task),
            )
        )
    if await sql.change_many(_ADVANCE, rows) < len(rows):
        ending = "SELECT record FROM tasks WHERE caller = ? AND id = ? AND holder IS NULL"
        if len(rows) > 1 or await sql.rows(ending, *rows[0][:2]) != [rows[0][-1:]]:
            raise FenceLost
        return
    await _append(sql, steps)
    await _save_conversations(sql, steps)
    for step in steps:
        await _follow_up(sql, step)
    for caller in {step.task.caller for step in steps if step.task.ended}:
        inbox.announce(sql, caller)


async def checkpoint(sql: Sql, step: Step) -> None:
    """Append a running task's events, with the cursor that they bring its link to."""
    await sql.lock(step.task.session)
    if not await sql.change(
        f"UPDATE tasks SET link_cursor = ? WHERE {_FENCE}", step.cursor, *_fence(step.task, step.holder)
    ):
        raise FenceLost
    await _append(sql, [step])
    await _tell(sql, step)


async def release(sql: Sql, task: Task, holder: str, secs: float) -> None:
    """Leave it to a node that can run it. If none has come after `secs`, any node may see to it."""
    await sql.lock(task.session)
    parked = "CASE WHEN stop IS NULL AND kept_by IS NULL THEN 1 END" if task.waiting_for == "node" else "NULL"
    await sql.change(f"UPDATE tasks SET {RELEASE}, parked = {parked} WHERE {_FENCE}", secs, *_fence(task, holder))
    sql.announce(WORK)


def stand_in_for(node: str) -> str:
    return f"away:{node}"


async def _enter(sql: Sql, entry: Entry, steps: list[Step]) -> int:
    """Make room in the session for the tasks' first events, and return the seq before those."""
    session, first, count = entry.session, steps[0].task, sum(len(step.events) for step in steps)
    if entry.new and not await sessions.create(sql, session, title=entry.title):
        raise sessions.Stale
    if entry.frame and entry.frame.frame == first.frame:
        await sessions.claim(sql, entry, 0, first.created_at)
        await sessions.start_frame(sql, session.id, entry.frame)
        entry = Entry(replace(session, revision=session.revision + 1), reopen=True)
    turns = sum(not step.task.is_command for step in steps)
    return await sessions.claim(sql, entry, count, steps[-1].events[-1].at, turns) - count


async def _withdraw_questions(sql: Sql, before: Task, step: Step) -> Step:
    """Store all but the step's last event, withdraw the open questions, and return the step with that event."""
    if not await _holds(sql, before, step.holder):
        return step
    await _append(sql, [replace(step, events=step.events[:-1])])
    for question in await questions.open_for(sql, before.session, before.id):
        await questions.close(sql, question, QuestionState.WITHDRAWN)
    return replace(step, events=step.events[-1:])


async def _append(sql: Sql, steps: list[Step]) -> None:
    by_session, rows = dict[str, list[Step]](), list[Row]()
    for step in steps:
        if step.events:
            by_session.setdefault(step.task.session, []).append(step)
    needs = {id: (sum(len(step.events) for step in its), its[-1].events[-1].at) for id, its in by_session.items()}
    heads = await log.make_room(sql, needs)
    for session, its_steps in by_session.items():
        seq = heads[session] - needs[session][0]
        for step in its_steps:
            rows += log.numbered(session, step.task.id, step.events, seq)
            seq += len(step.events)
    await log.insert(sql, rows)
    for step in steps:
        if beside := [one for one in step.events if one.files or one.audit]:
            await log.store_beside(sql, step.task.session, step.task.id, beside)
    for question in [event.opens for step in steps for event in step.events if event.opens]:
        await questions.insert(sql, question)


async def _save_conversations(sql: Sql, steps: list[Step]) -> None:
    if changed := [(step.task.delegate, step.conversation) for step in steps if step.conversation]:
        await conversations.save(sql, *changed)


async def _follow_up(sql: Sql, step: Step) -> None:
    task = step.task
    if handle := step.handle:
        kept_by = stand_in_for(task.attempts[-1].node or "") if handle.kept_secs else None
        await sql.change(
            "UPDATE tasks SET handle = ?, link_cursor = 0, kept_by = ?, kept_secs = ? WHERE caller = ? AND id = ?",
            *(handle.data or None, kept_by, handle.kept_secs, task.caller, task.id),
        )
    if step.digest is not None:
        await sql.change("UPDATE tasks SET digest = ? WHERE caller = ? AND id = ?", step.digest, task.caller, task.id)
    if step.options is not None:
        await sessions.keep_options(sql, task.session, step.options)
    if step.facts:
        await sessions.note_agent(sql, task.session, step.facts)
    if step.used:
        await usage.record(sql, task, step.used, step.events[-1].at)
    if step.verdict:
        await sessions.note_verdict(sql, task.session, step.verdict)
    if step.budgeted and not task.open_attempt:
        if not task.ended:  # `_ADVANCE` frees what an ended one had reserved
            await sql.change("UPDATE tasks SET reserved = NULL WHERE caller = ? AND id = ?", task.caller, task.id)
        spent = step.used.usage if step.used else None
        await budgets.settle(sql, task.caller, spent, task.state == TaskState.COMPLETED)
    if step.notices or step.pushes:
        await _tell(sql, step)
    if task.state == TaskState.CANCELLED or (task.ended and step.lane_keys.may_have_children):
        await stop_requests.end_children(sql, task)
    if task.ended and task.origin:
        sql.announce(children.topic_for(task.caller, task.origin.task))
    if task.steering:  # whose sender waits to hear how it is delivered
        sql.announce(task.session)
    if task.ended:
        sql.announce(end_of(task.session, task.id))


async def _tell(sql: Sql, step: Step) -> None:
    if step.notices:
        await outbox.add(sql, step.notices)
    if step.pushes:
        await push_targets.notify_all(sql, step.task)


async def _holds(sql: Sql, task: Task, holder: str) -> bool:
    return bool(await sql.rows(f"SELECT 1 FROM tasks WHERE {_FENCE}", *_fence(task, holder)))


def _fence(task: Task, holder: str) -> Row:
    return task.caller, task.id, holder, len(task.attempts), str(task.state)
