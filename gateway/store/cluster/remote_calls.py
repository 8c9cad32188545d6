"""What one node asks of another. A call is taken at most once."""

from gateway.store.engine.database import Sql


def topic_for(node_or_errand: str) -> str:
    return f"\nerrand/{node_or_errand}"


async def send(sql: Sql, call: str, node: str, secs: float, request: bytes) -> None:
    await sql.change("INSERT INTO errands VALUES (?, ?, clock() + ?, ?, NULL)", call, node, secs, request)
    sql.announce(topic_for(node))


async def any_for(sql: Sql, node: str) -> bool:
    return bool(await sql.rows("SELECT 1 FROM errands WHERE node = ? AND due_at > clock() LIMIT 1", node))


async def take(sql: Sql, node: str) -> list[tuple[str, bytes]]:
    """Their ids and requests."""
    return await sql.rows(
        """UPDATE errands SET node = NULL WHERE id IN (
               SELECT id FROM errands WHERE node = ? AND due_at > clock() FOR UPDATE SKIP LOCKED)
           RETURNING id, request""",
        node,
    )


async def answer(sql: Sql, call: str, reply: bytes) -> None:
    await sql.change("UPDATE errands SET reply = ? WHERE id = ?", reply, call)
    sql.announce(topic_for(call))


async def is_answered(sql: Sql, call: str) -> bool:
    return bool(await sql.rows("SELECT 1 FROM errands WHERE id = ? AND reply IS NOT NULL", call))


async def collect(sql: Sql, call: str) -> tuple[bool, bytes | None]:
    """Remove it, and give whether it was taken, and any reply."""
    rows = await sql.rows("DELETE FROM errands WHERE id = ? RETURNING node IS NULL, reply", call)
    return (bool(rows[0][0]), rows[0][1]) if rows else (True, None)
