"""What may be used only once."""

import hashlib

from msgspec import Struct

from gateway.store.database import Sql


class Mark(Struct, frozen=True):
    names: tuple[str, ...]  # any one of them, seen before, makes it a repeat
    secs: float  # after which its own timestamp refuses it


async def is_new(sql: Sql, mark: Mark) -> bool:
    await sql.lock(*mark.names)
    for name in mark.names:
        digest = hashlib.sha256(name.encode()).digest()[:16]
        if not await sql.change("INSERT INTO marks VALUES (?, clock() + ?) ON CONFLICT DO NOTHING", digest, mark.secs):
            return False
    return True
