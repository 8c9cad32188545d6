"""What may be used only once."""

import hashlib

from msgspec import Struct

from gateway.model.codes import Code, Refusal
from gateway.store.engine.database import Sql


class Mark(Struct, frozen=True):
    names: tuple[str, ...]  # any one of them, seen before, makes it a repeat
    secs: float  # after which its own timestamp refuses it


async def are_new(sql: Sql, *marks: Mark) -> bool:
    rows = [(hashlib.sha256(name.encode()).digest()[:16], mark.secs) for mark in marks for name in mark.names]
    return await sql.change_many("INSERT INTO marks VALUES (?, clock() + ?) ON CONFLICT DO NOTHING", rows) == len(rows)


def replayed() -> Refusal:
    return Refusal(Code.REPLAYED, "this message was seen before; send a new one")
