"""Values that the gateway makes once and keeps."""

from gateway.store.engine.database import Sql


async def get_or_set(sql: Sql, name: str, value: str) -> str:
    await sql.change("INSERT INTO settings VALUES (?, ?) ON CONFLICT DO NOTHING", name, value)
    return str((await sql.rows("SELECT value FROM settings WHERE name = ?", name))[0][0])


async def get(sql: Sql, name: str) -> str | None:
    rows = await sql.rows("SELECT value FROM settings WHERE name = ?", name)
    return str(rows[0][0]) if rows else None


async def put(sql: Sql, name: str, value: str) -> None:
    await sql.lock(name)
    await sql.change(
        "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = ?", name, value, value
    )
