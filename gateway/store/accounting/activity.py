"""Counts of ended tasks by the minute, for plots."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gateway.model.reports import Activity
from gateway.model.usage import Usage
from gateway.store.accounting import usage
from gateway.store.engine.database import Row, Sql, matching

STEP_SECS = 60
_MOST_STEPS = 10_000
_ADDED = ", ".join(
    f"{name} = activity.{name} + excluded.{name}" for name in ("completed", "failed", "cancelled", "millis")
)


async def add(sql: Sql, rows: Sequence[Row]) -> None:
    await sql.lock("\nactivity")
    await sql.change_many(
        f"INSERT INTO activity VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (at, caller, delegate) DO UPDATE SET {_ADDED}",
        rows,
    )


async def series(sql: Sql, filters: dict[str, str], since: datetime, step_secs: int) -> list[Activity]:
    """The newest steps, oldest first, each with what the ledger has for it. `filters` is by column."""
    rows = await sql.rows(
        f"""SELECT at / ?, SUM(completed), SUM(failed), SUM(cancelled), SUM(millis)
            FROM activity WHERE {matching(filters)} at > ? GROUP BY 1 ORDER BY 1 DESC LIMIT {_MOST_STEPS}""",
        *(step_secs, *filters.values(), int(since.timestamp()) - STEP_SECS),
    )
    ended = {row[0]: row[1:] for row in rows}
    used = await usage.by_step(sql, filters, since, step_secs, _MOST_STEPS)
    return [
        _step(step * step_secs, ended.get(step, (0, 0, 0, 0)), used.get(step, Usage()))
        for step in sorted({*ended, *used})[-_MOST_STEPS:]
    ]


def _step(at: int, ended: Row, used: Usage) -> Activity:
    completed, failed, cancelled = map(int, ended[:3])
    latency = round(ended[3] / completed, 1) if completed else None
    return Activity(
        datetime.fromtimestamp(at, UTC), completed, failed, cancelled, latency, used.total_tokens, used.cost_usd
    )
