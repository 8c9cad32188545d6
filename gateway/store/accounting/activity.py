"""Counts of ended tasks by the minute, for plots."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gateway.model.reports import Activity
from gateway.store.engine.database import Row, Sql, matching

STEP_SECS = 60
_MOST_STEPS = 10_000
_ADDED = ", ".join(
    f"{name} = coalesce(activity.{name} + excluded.{name}, activity.{name}, excluded.{name})"
    for name in ("completed", "failed", "cancelled", "millis", "tokens", "cost_usd")
)


async def add(sql: Sql, rows: Sequence[Row]) -> None:
    await sql.lock("\nactivity")
    await sql.change_many(
        f"""INSERT INTO activity VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (at, caller, delegate) DO UPDATE SET {_ADDED}""",
        rows,
    )


async def series(sql: Sql, filters: dict[str, str], since: datetime, step_secs: int) -> list[Activity]:
    """The newest steps, oldest first. `filters` is by column."""
    rows = await sql.rows(
        f"""SELECT at / ?, SUM(completed), SUM(failed), SUM(cancelled), SUM(millis), SUM(tokens), SUM(cost_usd)
            FROM activity WHERE {matching(filters)} at > ? GROUP BY 1 ORDER BY 1 DESC LIMIT {_MOST_STEPS}""",
        *(step_secs, *filters.values(), int(since.timestamp()) - STEP_SECS),
    )
    return [
        Activity(
            datetime.fromtimestamp(step * step_secs, UTC),
            int(completed),
            int(failed),
            int(cancelled),
            round(millis / int(completed), 1) if completed else None,
            None if tokens is None else int(tokens),
            cost and round(cost, 9),
        )
        for step, completed, failed, cancelled, millis, tokens, cost in reversed(rows)
    ]
