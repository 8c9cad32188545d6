"""Reading a session back: for a delegate that needs its context, and for people."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from gateway.model.api import Page
from gateway.model.codes import Code
from gateway.model.history import History, Message, newest_within, output_text, said_in, size_of
from gateway.model.sessions import Conversation, Frame, Said, SessionRecord
from gateway.model.states import TaskState
from gateway.model.tasks import GATEWAY, Task
from gateway.model.turn import Digest
from gateway.model.vocabulary import as_text
from gateway.store.engine.database import PAGE_BYTES, Sql
from gateway.store.sessions import events, sessions, steps
from gateway.store.tasks import afterwork, tasks
from protocol import jsontext

_END = 2**62


async def for_task(sql: Sql, task: Task, conversation: Conversation, blank: bool, budget: int) -> History:
    """What a conversation has not heard. `blank` says that it is new."""
    session = await sessions.find(sql, task.session)
    assert session
    if task.context == "task":
        return await _history(sql, session, task.frame, [], budget)
    number = await _number_of(sql, task)
    only = None if task.context == "session" and session.is_one_conversation else task.delegate
    if task.context == "caller":  # it spans sessions, so check whether it took part in this session's last turn
        last = await tasks.ended_before(sql, session.id, task.frame, number, only)
        blank = last is not None and not _took_part(conversation, last[1])
    if only and not blank:
        return History()

    def has_heard(earlier: Task) -> bool:
        """A blank conversation has had no briefing, but may have run a command, or refused a prompt and would again."""
        was_refused = earlier.error is not None and earlier.error.code == Code.AGENT_REFUSED
        last = next((one for one in reversed(earlier.attempts) if one.sent), None)  # another may have taken it over
        is_its_own = last is not None and last.upstream_session == conversation.upstream_id
        return is_its_own and (not blank or was_refused or earlier.state == TaskState.COMPLETED)

    turns = await _turns(
        sql,
        session.id,
        task.frame,
        range(0 if blank else conversation.heard, number),
        only,
        has_heard,
        budget,
    )
    if blank:
        told = await _history(sql, session, task.frame, turns, budget)
    else:
        told = History()
        told.turns, told.cut = newest_within(turns, budget)
    unfinished = None if only else await _first_unfinished(sql, task.session, task.frame, number, task.delegate)
    told.heard, told.still_running = unfinished - 1 if unfinished else number, unfinished is not None
    since = conversation.heard if not blank else 0 if turns else number - 1
    told.resets = await steps.resets_told(sql, session, since, number)
    return told


async def for_fork(sql: Sql, session_id: str, at: Task | None, budget: int) -> tuple[History, int]:
    """The current frame, as far as its turns have ended or up to one of them, and the head at which that is so."""
    session = await sessions.find(sql, session_id)
    assert session
    frame, last = (at.frame, await _number_of(sql, at)) if at else (session.frame, _END)
    turns = await _turns(sql, session.id, frame, range(last + 1), None, lambda _: False, budget)
    for steer in (await events.turn_of(sql, session.id, at.id)).steers if at else ():  # which came after it
        turns += said_in(joined) if (joined := await tasks.find(sql, session.caller, steer.id)) else []
    [(head,)] = await sql.rows("SELECT head FROM sessions WHERE id = ?", session.id)
    told = await _history(sql, session, frame, turns, budget)
    told.still_running = await _first_unfinished(sql, session.id, frame, last, "") is not None
    told.resets = await steps.resets_told(sql, session, 0, last) if turns else []
    span = at and await events.span_of(sql, session.id, at.id)
    return told, (span and span[1]) or head


async def awaits_summary(sql: Sql, task: Task) -> bool:
    summary = await _summary(sql, task.caller, await sessions.frame_of(sql, task.session, task.frame))
    return summary is not None and not summary.ended


async def messages(
    sql: Sql, session: SessionRecord, frame: int | None, cursor: tuple[int, int], limit: int
) -> Page[Message]:
    """Oldest first. A cursor is the seq at which a seed or a turn starts, and how many of its messages to skip."""
    seq, skip = cursor
    where = "WHERE session = ? AND coalesce(?, frame) = frame"
    first_task = "coalesce((SELECT number FROM tasks WHERE session = ? AND first_seq >= ? ORDER BY number LIMIT 1), ?)"
    starts = await sql.rows(
        f"SELECT first_seq, frame, id FROM tasks {where} AND number >= {first_task} ORDER BY number LIMIT ?",
        *(session.id, frame, session.id, seq, _END, limit + 1),
    )
    more = max(starts)[0] if len(starts) > limit else None  # a steer that has joined a turn gives no message
    starts += await sql.rows(f"SELECT seq, frame, NULL FROM frames {where} AND seq >= ?", session.id, frame, seq)
    items, size = list[Message](), 0
    for start, number, task in sorted(starts):
        if start == more:
            return Page(items, f"{start}.0")
        found = await _turn_messages(sql, session, task) if task else await _seed_messages(sql, session, number, start)
        for index in range(skip if start == seq else 0, len(found)):
            size += len(jsontext.encode(found[index]))
            if len(items) == limit or (items and size > PAGE_BYTES):
                return Page(items, f"{start}.{index}")
            items.append(found[index])
    return Page(items)


async def _turns(
    sql: Sql, session: str, frame: int, numbers: range, only: str | None, has_heard: Callable[[Task], bool], budget: int
) -> list[Said]:
    """Walk back until the budget is spent."""
    turns, size, before = list[Said](), 0, numbers.stop
    while size <= budget and (found := await tasks.ended_before(sql, session, frame, before, only)):
        before, task = found
        if before <= numbers.start:
            break
        if any(attempt.sent for attempt in task.attempts) and _is_a_turn(task) and not has_heard(task):
            said = said_in(task)
            turns[:0], size = said, size + size_of(said)
    return turns


async def _number_of(sql: Sql, task: Task) -> int:
    return int((await sql.rows("SELECT number FROM tasks WHERE caller = ? AND id = ?", task.caller, task.id))[0][0])


def _is_a_turn(task: Task) -> bool:
    """What candidates did in their own copies of a workspace has not happened in this one."""
    return not (task.is_own and task.in_workspace)


def _took_part(conversation: Conversation, task: Task) -> bool:
    return any(attempt.upstream_session == conversation.upstream_id for attempt in task.attempts)


async def _first_unfinished(sql: Sql, session: str, frame: int, before: int, not_of: str) -> int | None:
    rows = await sql.rows(
        """SELECT number FROM tasks INDEXED BY tasks_unfinished
           WHERE session = ? AND holder IS NOT NULL AND frame = ? AND number < ? AND delegate NOT IN (?, ?)""",
        *(session, frame, before, not_of, GATEWAY),
    )
    return min((number for (number,) in rows), default=None)


async def _history(sql: Sql, session: SessionRecord, number: int, turns: list[Said], budget: int) -> History:
    frame = await sessions.frame_of(sql, session.id, number)
    seed = await _seed(sql, session.caller, frame)
    summary_failed = frame.summary_task is not None and seed is frame.seed
    turns, turns_cut = newest_within(turns, max(budget // 2, budget - size_of(seed)))
    seed, seed_cut = newest_within(seed, budget - size_of(turns))
    instructions = "\n\n".join(filter(None, (session.preset_instructions, session.instructions)))
    return History(instructions, seed, turns, turns_cut or seed_cut, summary_failed)


async def _summary(sql: Sql, caller: str, frame: Frame) -> Task | None:
    return await tasks.find(sql, caller, frame.summary_task) if frame.summary_task else None


async def _seed(sql: Sql, caller: str, frame: Frame) -> list[Said]:
    summary = await _summary(sql, caller, frame)
    if summary and summary.state == TaskState.COMPLETED and (text := output_text(summary.output)).strip():
        return [Said("summary", text)]
    return frame.seed


async def _seed_messages(sql: Sql, session: SessionRecord, number: int, seq: int) -> list[Message]:
    frame = await sessions.frame_of(sql, session.id, number)
    if (summary := await _summary(sql, session.caller, frame)) and not summary.ended:
        return []
    [(at,)] = await sql.rows("SELECT at FROM events WHERE session = ? AND seq = ?", session.id, seq)
    moment, seed = datetime.fromtimestamp(at, UTC), await _seed(sql, session.caller, frame)
    return [Message(role=said.role, text=said.text, frame=number, at=moment) for said in seed]


async def _turn_messages(sql: Sql, session: SessionRecord, task_id: str) -> list[Message]:
    task = await tasks.find(sql, session.caller, task_id)
    assert task
    if task.has_joined:
        return []
    text, warnings = output_text(task.result), list(task.warnings)
    if (digest := await tasks.digest_of(sql, task)) is None:
        turn = await events.turn_of(sql, session.id, task_id)
        digest, text, warnings = turn.digest, turn.text if task.result is None else text, turn.warnings
    about = partial(Message, frame=task.frame, task=task.id)
    error = task.error and replace(task.error, partial_output=None)
    if task.is_command:
        at = task.ended_at or task.created_at
        return [about(role=task.skill, text=text, at=at, warnings=warnings, state=task.state, error=error)]
    said, begin = [about(role="user", text=as_text(task.input), at=task.created_at, attachments=task.given)], 0
    for repair in digest.repairs:
        at = task.started_at or task.created_at
        said.append(about(role="assistant", text=repair.answer, at=at, delegate=task.delegate))
        said.append(about(role="repair", text=repair.message, at=at))
    for steer in digest.steers:
        at = task.started_at or task.created_at
        if before := text[begin : steer.at_char]:
            said.append(about(role="assistant", text=before, at=at, delegate=task.delegate))
        said.append(about(role="user", text=steer.text, at=at, steer=steer.id))
        begin = max(begin, steer.at_char)
    said += [
        about(
            role="assistant",
            text=text[begin:].lstrip("\n") if begin else text,
            attachments=[one for one in task.attachments if one.direction == "output"],
            at=task.ended_at or task.started_at or task.created_at,
            delegate=task.delegate,
            state=task.state,
            error=error,
            warnings=warnings,
            **_shown(digest),
        ),
    ]
    if later := await afterwork.turn_after(sql, task):
        turn, at = later[0], datetime.fromtimestamp(later[1], UTC)
        more = {
            "delegate": task.delegate,
            "warnings": turn.warnings,
            "attachments": turn.attachments,
            **_shown(turn.digest),
        }
        said.append(about(role="background", text=turn.text, at=at, **more))
    return said


def _shown(digest: Digest) -> dict[str, Any]:
    return {name: value for name, value in asdict(digest).items() if name not in ("steers", "repairs")}
