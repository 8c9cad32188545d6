"""What may be used only once."""

import hashlib

from msgspec import Struct

from gateway.model.codes import Code, Refusal
from gateway.store.engine.database import Sql


class Nonce(Struct, frozen=True):
    names: tuple[str, ...]  # any one of them, seen before, makes it a repeat
    secs: float  # after which its own timestamp refuses it


async def are_new(sql: Sql, *nonces: Nonce) -> bool:
    rows = [(hashlib.sha256(name.encode()).digest()[:16], nonce.secs) for nonce in nonces for name in nonce.names]
    return await sql.change_many("INSERT INTO marks VALUES (?, clock() + ?) ON CONFLICT DO NOTHING", rows) == len(rows)


def replayed() -> Refusal:
    return Refusal(Code.REPLAYED, "this message was seen before; send a new one")
