"""A caller's tasks, by when their state or their questions last changed. No index has that, so this reads them all."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.store.engine.database import Sql, fit_page, placeholders
from gateway.store.tasks import tasks

_CHANGED_AT = """coalesce(
    (SELECT at FROM events WHERE events.session = tasks.session AND seq = tasks.last_seq),
    (SELECT max(at) FROM events WHERE events.session = tasks.session AND seq >= tasks.first_seq AND task = tasks.id
        AND kind IN ('task_accepted', 'task_started', 'question_opened', 'question_closed')), 0)"""
_ASKS = """(holder IS NOT NULL AND EXISTS (SELECT 1 FROM questions
    WHERE questions.state = 'open' AND questions.session = tasks.session AND questions.task = tasks.id))"""


class Wanted(Struct, frozen=True, kw_only=True):
    limit: int
    session: str | None = None
    states: Sequence[TaskState] = tuple(TaskState)
    is_asking: bool | None = None
    was_tried: bool | None = None
    since: float = -1
    before: tuple[float, int] | None = None  # a cursor


class Found(NamedTuple):
    tasks: list[tuple[Task, float]]  # newest first, without their payloads, and each with that time
    total: int
    next: tuple[float, int] | None


async def page(sql: Sql, caller: str, wanted: Wanted) -> Found:
    """As many as make a page with their payloads."""
    which, values = f"caller = ? AND state IN ({placeholders(wanted.states)})", [caller, *map(str, wanted.states)]
    if wanted.session is not None:
        which, values = f"{which} AND session = ?", [*values, wanted.session]
    for condition, holds in ((_ASKS, wanted.is_asking), ("attempt > 0", wanted.was_tried)):
        which += "" if holds is None else f" AND {'' if holds else 'NOT '}{condition}"
    dated = f"FROM (SELECT number, {_CHANGED_AT} AS at FROM tasks WHERE {which}) AS dated WHERE at >= ?"
    [(total,)] = await sql.rows(f"SELECT count(*) {dated}", *values, float(wanted.since))
    found = await sql.rows(
        f"""SELECT at, number, (SELECT length(record) + {tasks.SIZE} FROM tasks WHERE number = newest.number)
            FROM (SELECT at, number {dated} AND (at, number) < (?, ?) ORDER BY at DESC, number DESC LIMIT ?) AS newest
            ORDER BY at DESC, number DESC""",
        *(*values, float(wanted.since), *(wanted.before or (1e15, 0)), wanted.limit + 1),
    )
    fitting, more = fit_page(found, wanted.limit)
    select = "SELECT record FROM tasks WHERE number = ?"
    listed = [(tasks.RECORD.decode(one), at) for at, number, _ in fitting for (one,) in await sql.rows(select, number)]
    return Found(listed, total, (fitting[-1][0], fitting[-1][1]) if more else None)
