"""The bytes of attachments. Each is stored once, with the event that tells of it."""

import base64
from collections.abc import Sequence

from msgspec import Raw
from msgspec.structs import replace

from gateway.model.attachments import Attachment, File
from gateway.model.tasks import Task
from gateway.store.engine.database import Sql
from protocol import jsontext
from protocol.acp.messages import objects

_WHICH = "FROM attachments WHERE session = ? AND task = ? AND name = ?"


async def add(sql: Sql, session: str, task: str, files: Sequence[File]) -> None:
    """An attempt's replace those of the attempt before."""
    await sql.change_many(
        """INSERT INTO attachments VALUES (?, ?, ?, ?)
           ON CONFLICT (session, task, name) DO UPDATE SET content = excluded.content""",
        [(session, task, file.about.name, file.content) for file in files],
    )


async def content_of(sql: Sql, task: Task, name: str, copies: float = 1) -> bytes | None:
    for (size,) in await sql.rows(f"SELECT length(content) {_WHICH}", task.session, task.id, name):
        sql.will_load(int(size * copies))
        return bytes((await sql.rows(f"SELECT content {_WHICH}", task.session, task.id, name))[0][0])
    return None


async def load(sql: Sql, task: Task, wanted: Sequence[Attachment]) -> list[File]:
    """They are counted as they will be in base64."""
    return [File(one, await content_of(sql, task, one.name, 4 / 3) or b"") for one in wanted]


async def inlined(sql: Sql, task: Task) -> Task:
    """With the `data` of each attachment that its output names."""
    if task.result is None or not (made := [one for one in task.attachments if one.direction == "output"]):
        return task
    members, files = jsontext.fields(task.result), {one.about.name: one.content for one in await load(sql, task, made)}
    named = objects(jsontext.loose(members.get("attachments", jsontext.NULL)))
    whole = [one | {"data": base64.b64encode(files.get(one["name"], b"")).decode()} for one in named]
    result: Raw = jsontext.raw({**members, "attachments": whole}) if whole else task.result
    return (
        replace(task, error=replace(task.error, partial_output=result)) if task.error else replace(task, output=result)
    )
