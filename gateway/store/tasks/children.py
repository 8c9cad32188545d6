"""What a task's children have come to."""

from msgspec.json import Decoder

from gateway.model.tasks import Task
from gateway.model.usage import Usage
from gateway.store.engine.database import Sql
from gateway.store.tasks import tasks

_USAGE = Decoder(Usage)


def topic_for(caller: str, parent: str) -> str:
    """It is announced when a child ends."""
    return f"\nchildren/{caller}/{parent}"


async def of(sql: Sql, parent: Task) -> list[Task]:
    """Without their payloads. A task that goes on with its work, in its own session, is none."""
    return [one for one in await _made_by(sql, parent) if one.session != parent.session]


async def spent_by(sql: Sql, parent: Task) -> Usage:
    """Its descendants, also those that are running."""
    total, family = Usage(), await of(sql, parent)
    for one in family:
        if not one.is_own:  # whose usage is its children's
            total += (one.usage or Usage()) + await _so_far(sql, one)
        family += await _made_by(sql, one)
    return total


async def _made_by(sql: Sql, parent: Task) -> list[Task]:
    """An id is free again once retention has removed its task, so only later tasks count."""
    rows = await sql.rows(
        """SELECT record FROM tasks WHERE caller = ? AND parent = ?
           AND number > (SELECT number FROM tasks WHERE caller = ? AND id = ?) ORDER BY number""",
        *(parent.caller, parent.id) * 2,
    )
    return [tasks.RECORD.decode(record) for (record,) in rows]


async def _so_far(sql: Sql, task: Task) -> Usage:
    """In its open attempt."""
    select = """SELECT kind, data FROM events WHERE session = ? AND task = ? AND kind IN ('usage', 'task_started')
                ORDER BY seq DESC LIMIT 1"""
    last = await sql.rows(select, task.session, task.id) if task.open_attempt else []
    return _USAGE.decode(last[0][1]) if last and last[0][0] == "usage" else Usage()
