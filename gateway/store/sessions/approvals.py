"""Allowances that a session remembers."""

from msgspec.json import Decoder

from gateway.model import clock
from gateway.model.api import Page
from gateway.model.questions import Approval, Question
from gateway.model.reports import AuditEntry
from gateway.model.sessions import SessionRecord
from gateway.store.accounting import audit
from gateway.store.engine.database import Sql, newest_first
from protocol import jsontext

_RECORD = Decoder(Approval)


async def add(sql: Sql, question: Question, by: str) -> None:
    kind = str((question.tool_call or {}).get("kind"))[:40]
    approval = Approval(id=question.id, kind=kind, text=question.text[:2000], by=by, created_at=clock.now())
    await sql.change(
        "INSERT INTO approvals (session, sameness, id, record) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        *(question.session, question.sameness, question.id, jsontext.encode(approval)),
    )


async def find(sql: Sql, session: str, sameness: str) -> Approval | None:
    rows = await sql.rows("SELECT record FROM approvals WHERE session = ? AND sameness = ?", session, sameness)
    return _RECORD.decode(rows[0][0]) if rows else None


async def page(sql: Sql, session: str, before: int | None, limit: int) -> Page[Approval]:
    rows, more = await newest_first(sql, "approvals", "record", "length(record)", {"session": session}, before, limit)
    return Page([_RECORD.decode(record) for (record,) in rows], more)


async def withdraw(sql: Sql, session: SessionRecord, id: str, by: str) -> Approval | None:
    for (record,) in await sql.rows(
        "DELETE FROM approvals WHERE session = ? AND id = ? RETURNING record", session.id, id
    ):
        detail = f"no longer remembered: {(approval := _RECORD.decode(record)).text:.500}"
        await audit.record(sql, AuditEntry(clock.now(), by, "answer", session.caller, session.id, id, detail))
        return approval
    return None
