"""What may be used only once."""

import hashlib

from msgspec import Struct

from gateway.model.codes import Code, Refusal
from gateway.store.database import Sql


class Mark(Struct, frozen=True):
    names: tuple[str, ...]  # any one of them, seen before, makes it a repeat
    secs: float  # after which its own timestamp refuses it


async def is_new(sql: Sql, mark: Mark) -> bool:
    rows = ", ".join(["(?, clock() + ?)"] * len(mark.names))
    values = [value for name in mark.names for value in (hashlib.sha256(name.encode()).digest()[:16], mark.secs)]
    return await sql.change(f"INSERT INTO marks VALUES {rows} ON CONFLICT DO NOTHING", *values) == len(mark.names)


def replayed() -> Refusal:
    return Refusal(Code.REPLAYED, "this message was seen before; send a new one")
