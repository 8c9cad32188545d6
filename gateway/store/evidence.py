"""What routing has learnt, as opaque records."""

from gateway.store.database import Row, Sql


async def load(sql: Sql) -> list[Row]:
    return await sql.rows("SELECT skill, delegate, record FROM evidence")


async def save(sql: Sql, rows: list[Row]) -> None:
    await sql.change_many(
        "INSERT INTO evidence VALUES (?, ?, ?) ON CONFLICT (skill, delegate) DO UPDATE SET record = excluded.record",
        rows,
    )
