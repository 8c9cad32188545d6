"""What may be used only once."""

import hashlib

from msgspec import Struct

from gateway.model.codes import Code, Refusal
from gateway.store.engine.database import Sql


class Nonce(Struct, frozen=True):
    names: tuple[str, ...]  # any one of them, seen before, makes it a repeat
    secs: float  # after which its own timestamp refuses it


async def are_new(sql: Sql, *nonces: Nonce) -> bool:
    rows = [(_mark(name), nonce.secs) for nonce in nonces for name in nonce.names]
    return await sql.change_many("INSERT INTO marks VALUES (?, clock() + ?) ON CONFLICT DO NOTHING", rows) == len(rows)


async def is_used(sql: Sql, name: str) -> bool:
    return bool(await sql.rows("SELECT 1 FROM marks WHERE mark = ?", _mark(name)))


async def use_up(sql: Sql, nonce: Nonce, topic: str) -> None:
    await are_new(sql, nonce)
    sql.announce(topic)


def _mark(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()[:16]


def replayed() -> Refusal:
    return Refusal(Code.REPLAYED, "this message was seen before; send a new one")
