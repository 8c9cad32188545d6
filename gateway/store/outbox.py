"""What webhooks and push targets have yet to take. A notice is committed with the event that it tells of."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.store.engine.database import NOTICES, Sql


class Notice(NamedTuple):
    webhook: str
    id: str
    body: bytes


async def add(sql: Sql, notices: Sequence[Notice]) -> None:
    await sql.change_many("INSERT INTO notices (webhook, id, body, at, due_at) VALUES (?, ?, ?, clock(), 0)", notices)
    sql.announce(NOTICES)


async def any_due(sql: Sql, webhook: str, longest_secs: float) -> bool:
    """None is put off for more than `longest_secs`. One that seems so is due, as the clock has been set back."""
    select = "SELECT 1 FROM notices WHERE webhook = ? AND due_at"
    return bool(
        await sql.rows(f"{select} <= clock() LIMIT 1", webhook)
        or await sql.rows(f"{select} > clock() + ? LIMIT 1", webhook, longest_secs)
    )


async def take(sql: Sql, webhook: str, most: int, secs: float, longest_secs: float) -> list[tuple[int, int, Notice]]:
    """Some that are due, with their numbers and tries. Nobody else gets them for `secs`."""
    await sql.change("UPDATE notices SET due_at = 0 WHERE webhook = ? AND due_at > clock() + ?", webhook, longest_secs)
    rows = await sql.rows(
        """UPDATE notices SET due_at = clock() + ?, tries = tries + 1 WHERE number IN (
               SELECT number FROM notices WHERE webhook = ? AND due_at <= clock()
               ORDER BY due_at, number LIMIT ? FOR UPDATE SKIP LOCKED)
           RETURNING number, tries, id, body""",
        *(secs, webhook, most),
    )
    return [(number, tries, Notice(webhook, id, body)) for number, tries, id, body in sorted(rows)]


async def settle(sql: Sql, number: int, retry_secs: float | None) -> None:
    if retry_secs is None:
        await sql.change("DELETE FROM notices WHERE number = ?", number)
    else:
        await sql.change("UPDATE notices SET due_at = clock() + ? WHERE number = ?", retry_secs, number)
