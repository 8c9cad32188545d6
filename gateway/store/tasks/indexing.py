"""Bringing tasks into the index of words, apart from their own commits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Raw, Struct
from msgspec.json import Decoder

from gateway.model.attachments import Attachment
from gateway.model.history import output_text
from gateway.model.vocabulary import as_text
from gateway.model.words import rough_text, words_in
from gateway.store import settings
from gateway.store.engine.database import Sql, fit_page, placeholders
from gateway.store.sessions import sessions, words
from gateway.store.tasks import tasks

_TASKS, _SESSIONS, _BYTES = 50, 50, 2**17
_READ_BYTES = 2**19
_BACKLOG = "unindexed"  # the setting with the number of the newest session from before there was an index


class _Attached(Struct):
    """As much of a task's record as has words."""

    attachments: tuple[Attachment, ...] = ()


_ATTACHED = Decoder(_Attached)


class Found(NamedTuple):
    session: int
    task: int
    words: list[str]
    is_all: bool  # the task has ended


async def next_found(sql: Sql) -> list[Found]:
    sized = await sql.rows(
        f"""SELECT number, (SELECT number FROM sessions WHERE id = tasks.session), {tasks.SIZE}
            FROM tasks INDEXED BY tasks_unindexed
            WHERE unindexed IS NOT NULL AND (unindexed = 1 OR holder IS NULL) ORDER BY 1 DESC LIMIT ?""",
        _TASKS,
    )
    session_of, found = {number: session for number, session, _ in fit_page(sized, _TASKS, _BYTES)[0]}, []
    for number, has_ended, record, input, result in await tasks.starts_of(sql, list(session_of), _READ_BYTES):
        names = " ".join(one.name for one in _ATTACHED.decode(record).attachments)
        said = {*words_in(names), *_words_of(input, as_text), *_words_of(result, output_text)}
        found.append(Found(session_of[number], number, list(said), bool(has_ended)))
    return found


def _words_of(start: bytes | None, read: Callable[[Raw], str]) -> list[str]:
    return words_in(read(Raw(start)) if len(start) < _READ_BYTES else rough_text(start)) if start else []


async def note(sql: Sql, found: Sequence[Found]) -> None:
    await sql.lock("\nwords")
    marked = set[int]()
    for is_all in {one.is_all for one in found}:
        # Retention may have removed one since, or another node have been quicker.
        numbers = [one.task for one in found if one.is_all == is_all]
        mark = f"UPDATE tasks SET unindexed = ? WHERE number IN ({placeholders(numbers)}) AND unindexed IS NOT NULL"
        marked.update(row[0] for row in await sql.rows(f"{mark} RETURNING number", None if is_all else 2, *numbers))
    await words.add(sql, [(one.session, word, one.task) for one in found if one.task in marked for word in one.words])


async def has_backlog(sql: Sql) -> bool:
    return await settings.get(sql, _BACKLOG) not in (None, "0")


async def mark_backlog(sql: Sql) -> None:
    """Of a few older sessions, newest first."""
    await sql.lock("\nwords", _BACKLOG)
    select = "SELECT number, record FROM sessions WHERE number <= ? ORDER BY number DESC LIMIT ?"
    rows = await sql.rows(select, int(await settings.get(sql, _BACKLOG) or 0), _SESSIONS)
    for record in (sessions.RECORD.decode(stored) for _, stored in rows):
        await words.describe(sql, record)
        which = "" if record.is_one_conversation else " AND scope IS NOT NULL"
        await sql.change(f"UPDATE tasks SET unindexed = 1 WHERE session = ?{which}", record.id)
    await settings.put(sql, _BACKLOG, str(rows[-1][0] - 1 if rows else 0))
