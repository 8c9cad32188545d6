"""Tying a transaction to the session that its caller was checked against.

Retention can remove a session at any moment, and another caller can then open one with the same id.
"""

from gateway.model.codes import Code, Refusal
from gateway.model.sessions import SessionKey
from gateway.store.engine.database import P, Sql, T, Transaction


async def exists(sql: Sql, key: SessionKey) -> bool:
    return bool(await sql.rows("SELECT 1 FROM sessions WHERE id = ? AND incarnation = ?", key.id, key.incarnation))


def not_found(session: str) -> Refusal:
    return Refusal(Code.SESSION_NOT_FOUND, f"this caller has no session {session!r:.300}")


def reading(key: SessionKey, transaction: Transaction[P, T]) -> Transaction[P, T]:
    async def fenced(sql: Sql, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if not await exists(sql, key):
            raise not_found(key.id)
        return await transaction(sql, *args, **kwargs)

    return fenced


def writing(key: SessionKey, transaction: Transaction[P, T]) -> Transaction[P, T]:
    async def fenced(sql: Sql, /, *args: P.args, **kwargs: P.kwargs) -> T:
        await sql.lock(key.id)
        return await reading(key, transaction)(sql, *args, **kwargs)

    return fenced
