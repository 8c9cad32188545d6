"""What routing has learnt, as opaque records."""

from collections.abc import Callable

from gateway.store.engine.database import Row, Sql


async def load(sql: Sql) -> list[Row]:
    return await sql.rows("SELECT skill, delegate, record FROM evidence")


async def update(sql: Sql, changed: Callable[[list[Row]], list[Row]]) -> list[Row]:
    """`changed` is given the rows as they are now, as other nodes add to them too. Gives them all afterwards."""
    await sql.lock("\nevidence")
    await sql.change_many(
        "INSERT INTO evidence VALUES (?, ?, ?) ON CONFLICT (skill, delegate) DO UPDATE SET record = excluded.record",
        changed(await load(sql)),
    )
    return await load(sql)
