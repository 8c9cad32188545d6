"""Sessions: opening, using, changing, closing and expiry."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model import clock
from gateway.model.attachments import File
from gateway.model.checks import Verdict
from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind, NewEvent, event
from gateway.model.options import TakenOptions, merged
from gateway.model.reports import AuditEntry
from gateway.model.sessions import AgentFacts, CloseReason, Frame, SessionKey, SessionRecord
from gateway.model.states import SessionState, check_move
from gateway.model.workspaces import WorkspaceRecord
from gateway.store.accounting import audit
from gateway.store.engine.database import Row, Sql
from gateway.store.nonces import Nonce
from gateway.store.sessions import events as log
from gateway.store.sessions import words
from gateway.store.tasks import stop_requests, tasks
from protocol import jsontext
from protocol.ids import new_id

RECORD = Decoder(SessionRecord)
FACTS = Decoder(AgentFacts)
BUSY = "EXISTS (SELECT 1 FROM tasks WHERE tasks.session = sessions.id AND holder IS NOT NULL)"
NEVER_SECS = 1e12  # the idle time of a session that has a folder of its own
_FRAME = Decoder(Frame)
_SWEEP_BATCH, _VERDICTS = 200, 200
_CREATE = """
    INSERT INTO sessions (id, incarnation, caller, project, state, idle_secs, active_at, check_at,
        revision, lineage, node, head, iterations, facts, record)
    VALUES (?, ?, ?, ?, 'open', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""


class Stale(Exception):
    """The session's record has changed since it was read, or its id has been taken."""


class Entry(Struct, frozen=True):
    """The session that a task goes into, as its sender saw it."""

    session: SessionRecord
    new: bool = False
    reopen: bool = False  # if it has expired
    frame: Frame | None = None  # to start: the task's own, or the one that the task seeds
    nonce: Nonce | None = None  # of the message that brought it, if another node may have seen that
    files: Sequence[File] = ()  # its attachments
    title: str | None = None  # for a session that has none

    @property
    def is_bare(self) -> bool:
        """It is new, and has nothing but this task."""
        session = self.session
        return self.new and not (self.frame or session.parent or session.title or session.labels)


async def create(sql: Sql, session: SessionRecord, frame: Frame | None = None, title: str | None = None) -> bool:
    """False if the id is taken. A fork with its parent's delegate and no workspace keeps its lineage.

    `title` is one made from its first input, whose words are indexed later.
    """
    await sql.lock(session.id)
    lineage, facts = session.id, None
    if session.parent and not session.workspace:
        for inherited in await sql.rows("SELECT lineage, facts FROM sessions WHERE id = ?", session.parent.session):
            if inherited[1] and FACTS.decode(inherited[1]).delegate == session.delegate:
                lineage, facts = inherited
    created = await sql.change(_CREATE, *_row_of(session, title, lineage, facts, 0))
    if created and (session.title or session.labels):
        await words.describe(sql, session)
    if created and frame:
        await start_frame(sql, session.id, frame)
    return created == 1


async def create_bare(sql: Sql, opening: Sequence[tuple[Entry, int]]) -> bool:
    """Each with room for that many events of its task. False if an id is taken."""
    rows = [_row_of(one.session, one.title, one.session.id, None, count) for one, count in opening]
    return await sql.change_many(_CREATE, rows) == len(rows)


def _row_of(session: SessionRecord, title: str | None, lineage: str, facts: bytes | None, head: int) -> Row:
    at, record = session.created_at.timestamp(), jsontext.encode(replace(session, title=title) if title else session)
    return (
        *(session.id, session.incarnation, session.caller, session.project, session.idle_secs, at),
        *(at + session.idle_secs, session.revision, lineage, _node_of(session), head, min(head, 1), facts, record),
    )


async def find(sql: Sql, session: str) -> SessionRecord | None:
    rows = await sql.rows("SELECT record FROM sessions WHERE id = ?", session)
    return RECORD.decode(rows[0][0]) if rows else None


async def amend(sql: Sql, session: str, /, **changes: Any) -> None:
    await sql.lock(session)
    record = await find(sql, session)
    assert record
    record = replace(record, revision=record.revision + 1, **changes)
    await sql.change(
        "UPDATE sessions SET revision = ?, record = ?, node = ? WHERE id = ?",
        *(record.revision, jsontext.encode(record), _node_of(record), session),
    )


async def describe(sql: Sql, session: str, /, **changes: Any) -> None:
    """What a caller says of it."""
    await amend(sql, session, **changes)
    record = await find(sql, session)
    assert record
    await words.describe(sql, record)


async def keep_options(sql: Sql, session: str, taken: TakenOptions) -> None:
    """Unless the caller has replaced the session's meanwhile."""
    record = await find(sql, session)
    assert record
    options = merged(record.options, taken.added)
    is_news = not record.has_tried_options or list(options.items()) != list(record.options.items())
    if is_news and taken.of_session in (None, record.options):
        await amend(sql, session, options=options, has_tried_options=True)


async def note_verdict(sql: Sql, session: str, verdict: Verdict) -> None:
    if (record := await find(sql, session)) and (workspace := record.workspace):
        others = [one for one in workspace.verdicts if one.name != verdict.name][-_VERDICTS:]
        await amend(sql, session, workspace=replace(workspace, verdicts=(*others, verdict)))


async def start_frame(sql: Sql, session: str, frame: Frame) -> None:
    await amend(sql, session, frame=frame.frame, own_context=True)
    seq = await log.append(sql, session, None, [event(Kind.FRAME, frame)])
    await sql.change("INSERT INTO frames VALUES (?, ?, ?)", session, frame.frame, seq)


async def frame_of(sql: Sql, session: str, frame: int) -> Frame:
    rows = await sql.rows(
        "SELECT data FROM frames JOIN events USING (session, seq) WHERE session = ? AND frame = ?", session, frame
    )
    return _FRAME.decode(rows[0][0]) if rows else Frame(frame, [])


async def note_agent(sql: Sql, session: str, facts: AgentFacts) -> None:
    """A provider's prompt cache is of no use to another provider or model, so those start a new lineage."""
    [(lineage, stored)] = await sql.rows("SELECT lineage, facts FROM sessions WHERE id = ?", session)
    before = FACTS.decode(stored) if stored else facts
    if before.delegate == facts.delegate:
        facts = AgentFacts(facts.delegate, facts.model or before.model, facts.commands or before.commands)
    if before.delegate != facts.delegate or before.model not in (None, facts.model):
        lineage = new_id()
    await sql.change(
        "UPDATE sessions SET lineage = ?, facts = ? WHERE id = ?", lineage, jsontext.encode(facts), session
    )


async def claim(sql: Sql, entry: Entry, count: int, at: datetime, turns: int = 0) -> int:
    """Make room for `count` events from the session's caller, and return the new head. Refuses before it writes."""
    session, now, pending = entry.session, at.timestamp(), entry.session.workspace and entry.session.workspace.pending
    rows = (
        []
        if pending
        else await sql.rows(
            f"""UPDATE sessions SET head = head + ?, iterations = iterations + ?, active_at = ?
            WHERE id = ? AND incarnation = ? AND revision = ?
                AND state = 'open' AND (active_at + idle_secs > ? OR ? OR {BUSY})
            RETURNING head""",
            *(count, turns, now, session.id, session.incarnation, session.revision, now, entry.reopen),
        )
    )
    if rows:
        return int(rows[0][0])
    select = "SELECT state, closed_reason, revision FROM sessions WHERE id = ? AND incarnation = ?"
    found = await sql.rows(select, session.id, session.incarnation)
    state, reason, revision = found[0] if found else (None, None, None)  # retention may have removed it
    if revision != session.revision:
        raise Stale
    if state == SessionState.MERGING:
        raise Refusal(Code.SESSION_BUSY, f"session {session.id} is being merged")
    if pending:
        raise Refusal(Code.SESSION_BUSY, f"session {session.id} is being pushed, reverted or updated; try again")
    if reason in ("closed", "merged"):
        advice = "resume it (`ldp-gateway sessions resume`), or open a new one"
        raise Refusal(Code.SESSION_EXPIRED, f"session {session.id} was {reason}; {advice}")
    if not entry.reopen:
        raise Refusal(Code.SESSION_EXPIRED, f"session {session.id} was idle for longer than its TTL; open a new one")
    await _move(sql, session.id, None)
    return await claim(sql, entry, count, at, turns)


async def add(sql: Sql, session: str, events: Sequence[NewEvent]) -> None:
    """Append a caller's events that belong to no task."""
    await sql.lock(session)
    record = await find(sql, session)
    assert record
    head = await claim(sql, Entry(record), len(events), events[-1].at)
    await log.insert(sql, log.numbered(session, None, events, head - len(events)))


async def close(sql: Sql, session: SessionRecord, by: str, force: bool) -> None:
    await sql.lock(session.id)
    await end(sql, session.id)
    cancelled = await stop_requests.request(sql, stop_requests.SESSION_CLOSED, "session = ?", session.id)
    if cancelled or session.workspace or by != session.caller:  # LDP clients close idle sessions all day
        detail = f"{'forced; ' * force}tasks cancelled: {cancelled}"
        await audit.record(sql, AuditEntry(clock.now(), by, "close", session.caller, session.id, None, detail))


async def end(sql: Sql, session: str) -> None:
    if not await _move(sql, session, "closed"):
        await sql.change(
            "UPDATE sessions SET closed_reason = 'closed' WHERE id = ? AND closed_reason = 'expired'", session
        )
        sql.announce(session)


async def resume(sql: Sql, session: str, delegate: str | None, workspace: WorkspaceRecord | None, at: datetime) -> None:
    await sql.lock(session)
    if workspace and await sql.rows("SELECT 1 FROM sessions WHERE id = ? AND node IS NOT NULL", session):
        raise Stale  # another node has given it one
    await _move(sql, session, None)
    await sql.change("UPDATE sessions SET active_at = ? WHERE id = ?", at.timestamp(), session)
    if workspace:
        await amend(sql, session, workspace=workspace, merged_commit=None, merged=None)
        await sql.change("UPDATE sessions SET lineage = ? WHERE id = ?", new_id(), session)
    if delegate:
        last = await tasks.latest(sql, session)
        await move_to(sql, session, delegate, with_context=last is not None and last.delegate != delegate)


async def move_to(sql: Sql, session: str, delegate: str, with_context: bool = True) -> None:
    await amend(sql, session, delegate=delegate, **({"own_context": True} if with_context else {}))
    await note_agent(sql, session, AgentFacts(delegate))


async def count_lasting(sql: Sql, caller: str) -> int:
    """A caller's open sessions that never expire."""
    rows = await sql.rows(
        """SELECT count(*) FROM sessions INDEXED BY sessions_to_check
           WHERE state = 'open' AND check_at >= ? AND caller = ?""",
        *(NEVER_SECS, caller),
    )
    return int(rows[0][0])


async def lasting(sql: Sql, node: str | None) -> list[SessionRecord]:
    """The open ones that have a folder of their own on the node."""
    rows = await sql.rows(
        """SELECT record FROM sessions INDEXED BY sessions_to_check
           WHERE state = 'open' AND check_at >= ? AND coalesce(?, node) = node""",
        *(NEVER_SECS, node),
    )
    return [RECORD.decode(record) for (record,) in rows]


async def with_folders(sql: Sql) -> list[SessionRecord]:
    """All that have a workspace, on any node. It reads every session."""
    return [RECORD.decode(record) for (record,) in await sql.rows("SELECT record FROM sessions WHERE node IS NOT NULL")]


async def is_idle(sql: Sql, session: str) -> bool:
    return not await sql.rows(f"SELECT 1 FROM sessions WHERE id = ? AND {BUSY}", session)


async def due(sql: Sql, at: datetime) -> list[SessionKey]:
    """A batch of those that may have been idle for too long."""
    select = "SELECT id, incarnation FROM sessions WHERE state = 'open' AND check_at <= ? LIMIT ?"
    return [SessionKey(*row) for row in await sql.rows(select, at.timestamp(), _SWEEP_BATCH)]


async def expire(sql: Sql, session: str, at: datetime) -> bool:
    """Close it if it has been idle for too long, or else put off the next look at it."""
    await sql.lock(session)
    now = at.timestamp()
    for active_at, idle_secs, busy in await sql.rows(
        f"SELECT active_at, idle_secs, {BUSY} FROM sessions WHERE id = ? AND state = 'open'", session
    ):
        if (deadline := (now if busy else active_at) + idle_secs) <= now:
            return await _move(sql, session, "expired")
        await sql.change("UPDATE sessions SET check_at = ? WHERE id = ?", deadline, session)
    return False


def _node_of(session: SessionRecord) -> str | None:
    return (session.workspace.node or "") if session.workspace else None


async def _move(sql: Sql, session: str, reason: CloseReason | None) -> bool:
    """Close for `reason`, or with none, reopen. False if it already is so."""
    before, after = (SessionState.OPEN, SessionState.CLOSED) if reason else (SessionState.CLOSED, SessionState.OPEN)
    check_move(before, after)
    moved = await sql.change(
        "UPDATE sessions SET state = ?, closed_reason = ? WHERE id = ? AND state = ?",
        *(after.value, reason, session, before.value),
    )
    if moved:
        said = event(Kind.SESSION_CLOSED, {"reason": reason}) if reason else event(Kind.SESSION_REOPENED, {})
        await log.append(sql, session, None, [said])
    return bool(moved)
