"""The audit trail. Each entry is written in the transaction that does the deed."""

from msgspec.json import Decoder

from gateway.model.api import Page
from gateway.model.reports import AuditEntry
from gateway.store.engine.database import Sql, newest_first
from protocol import jsontext

_RECORD = Decoder(AuditEntry)


async def record(sql: Sql, entry: AuditEntry) -> None:
    await sql.change(
        "INSERT INTO audit (at, caller, session, record) VALUES (?, ?, ?, ?)",
        *(entry.at.timestamp(), entry.caller, entry.session, jsontext.encode(entry)),
    )


async def page(sql: Sql, filters: dict[str, str], before: int | None, limit: int) -> Page[AuditEntry]:
    """`filters` is by column."""
    rows, more = await newest_first(sql, "audit", "record", "length(record)", filters, before, limit)
    return Page([_RECORD.decode(stored) for (stored,) in rows], more)
