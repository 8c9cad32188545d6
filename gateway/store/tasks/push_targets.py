"""Tasks' push targets. A notice for one only names it, as a push says how the task stands when it is sent."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.json import Decoder

from gateway.model.codes import Code, Refusal
from gateway.model.pushes import PushTarget, queue_for
from gateway.model.tasks import Task
from gateway.store import outbox
from gateway.store.engine.database import Sql
from gateway.store.outbox import Notice
from gateway.store.tasks import questions, tasks
from protocol import jsontext

_MOST = 10
_RECORD = Decoder(PushTarget)
_OF_TASK = "FROM push_targets WHERE session = ? AND task = ?"


class Due(Struct, frozen=True):
    """The body of such a notice, whose id is the target's."""

    caller: str
    session: str
    task: str


DUE = Decoder(Due)


async def put(sql: Sql, task: Task, target: PushTarget) -> None:
    """A new target is told at once of an end or an open question, so that it misses neither."""
    await sql.lock(task.session)
    if await tasks.find(sql, task.caller, task.id, 0) is None:
        raise tasks.not_found(task.id)
    if target in (known := await of(sql, task.session, task.id)):
        return
    if sum(one.id != target.id for one in known) >= _MOST:
        raise Refusal(Code.INVALID_MESSAGE, f"a task may have {_MOST} push configs; delete one")
    await sql.change(
        """INSERT INTO push_targets (session, task, id, record) VALUES (?, ?, ?, ?)
           ON CONFLICT (session, task, id) DO UPDATE SET record = excluded.record""",
        *(task.session, task.id, target.id, jsontext.encode(target)),
    )
    if await tasks.has_ended(sql, task) or await questions.open_for(sql, task.session, task.id):
        await _notify(sql, task, [target.id])


async def of(sql: Sql, session: str, task: str) -> list[PushTarget]:
    rows = await sql.rows(f"SELECT record {_OF_TASK} ORDER BY number", session, task)
    return [_RECORD.decode(record) for (record,) in rows]


async def remove(sql: Sql, task: Task, id: str) -> None:
    await sql.lock(task.session)
    await sql.change(f"DELETE {_OF_TASK} AND id = ?", task.session, task.id, id)


async def notify_all(sql: Sql, task: Task) -> None:
    await _notify(sql, task, [id for (id,) in await sql.rows(f"SELECT id {_OF_TASK}", task.session, task.id)])


async def _notify(sql: Sql, task: Task, targets: Sequence[str]) -> None:
    if targets:
        body = jsontext.encode(Due(task.caller, task.session, task.id))
        await outbox.add(sql, [Notice(queue_for(task.caller), id, body) for id in targets])
