"""The ledger of what was used."""

from datetime import datetime

from msgspec.structs import astuple

from gateway.model.tasks import Task
from gateway.model.usage import LedgerLine, Usage
from gateway.store.engine.database import Row, Sql, matching

_LINES = 2000
# Summed as floats, which no delegate's figures can overflow.
_SUMS = ", ".join(f"SUM(CAST({column} AS DOUBLE PRECISION))" for column in Usage.__struct_fields__)


async def record(sql: Sql, task: Task, line: LedgerLine, at: datetime) -> None:
    await sql.change(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(line.caller, task.session, task.id, line.delegate, line.source, line.model, at.timestamp()),
        *astuple(line.usage),
    )


async def of_session(sql: Sql, session: str) -> Usage | None:
    return _usage((await sql.rows(f"SELECT {_SUMS} FROM usage WHERE session = ?", session))[0]) or None


async def spent_since(sql: Sql, caller: str, since: datetime) -> tuple[Usage, Usage | None]:
    """The total, and the most that one attempt has used."""
    select = "FROM usage WHERE caller = ? AND at >= ?"
    [figures] = await sql.rows(f"SELECT {_SUMS}, {_SUMS.replace('SUM', 'MAX')} {select}", caller, since.timestamp())
    return _usage(figures[:5]), _usage(figures[5:]) or None


async def ledger(sql: Sql, filters: dict[str, str], since: datetime | None) -> list[LedgerLine]:
    """`filters` is by column. Delegates name their sources and models, so too many of those are summed as one."""
    source = f"FROM usage WHERE {matching(filters)} at >= ?"
    values = *filters.values(), since.timestamp() if since else 0
    order = "GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4 NULLS FIRST"
    rows = await sql.rows(f"SELECT caller, delegate, source, model, {_SUMS} {source} {order} LIMIT ?", *values, _LINES)
    if len(rows) == _LINES:
        select = f"SELECT caller, delegate, 'many', NULL, {_SUMS} {source} GROUP BY 1, 2 ORDER BY 1, 2"
        rows = await sql.rows(select, *values)
    return [LedgerLine(row[0], row[1], row[2], row[3], _usage(row[4:])) for row in rows]


async def by_project(sql: Sql, filters: dict[str, str], since: datetime | None) -> dict[str, Usage]:
    used = f"(SELECT * FROM usage WHERE {matching(filters)} at >= ?) AS used"
    rows = await sql.rows(
        f"SELECT project, {_SUMS} FROM {used} JOIN sessions ON id = session WHERE project IS NOT NULL GROUP BY 1",
        *(*filters.values(), since.timestamp() if since else 0),
    )
    return {row[0]: _usage(row[1:]) for row in rows}


async def by_step(sql: Sql, filters: dict[str, str], since: datetime, step_secs: int, most: int) -> dict[int, Usage]:
    """The newest steps of time, by their number since the epoch."""
    rows = await sql.rows(  # in microseconds, as PostgreSQL's cast rounds where SQLite's cuts
        f"""SELECT CAST(at * 1000000 AS BIGINT) / 1000000 / ?, {_SUMS}
            FROM usage WHERE {matching(filters)} at >= ? GROUP BY 1 ORDER BY 1 DESC LIMIT ?""",
        *(step_secs, *filters.values(), since.timestamp(), most),
    )
    return {row[0]: _usage(row[1:]) for row in rows}


def _usage(sums: Row) -> Usage:
    tokens = [None if count is None else int(count) for count in sums[:4]]
    return Usage(tokens[0], tokens[1], tokens[2], tokens[3], sums[4] and round(sums[4], 9))
