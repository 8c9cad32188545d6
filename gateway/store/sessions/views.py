"""Sessions as callers see them, with all that is derived."""

from datetime import UTC, datetime

from msgspec.structs import asdict

from gateway.model.api import Page
from gateway.model.sessions import AgentFacts, Session, SessionRecord
from gateway.model.states import SessionState
from gateway.store.accounting import usage
from gateway.store.engine.database import Sql, fit_page, matching, with_prefix
from gateway.store.sessions import sessions, words
from gateway.store.tasks import tasks

_WORKSPACE_BYTES = 32 * 1024  # allowed for the names of its changed files, which are added later


async def view(sql: Sql, session: str) -> tuple[Session, SessionRecord]:
    """One with nothing to do is `asleep` here, and has no `workspace`: the store knows neither links nor files."""
    [(state, reason, head, iterations, active_at, lineage, announced, stored, busy)] = await sql.rows(
        f"SELECT state, closed_reason, head, iterations, active_at, lineage, facts, record, {sessions.BUSY} "
        "FROM sessions WHERE id = ?",
        session,
    )
    record, last = sessions.RECORD.decode(stored), await tasks.latest(sql, session)
    delegate = record.delegate or (last.delegate if last else None)
    facts = sessions.FACTS.decode(announced) if announced else AgentFacts()
    if facts.delegate != delegate:
        facts = AgentFacts()
    produced = last.provenance if last and last.delegate == delegate else None
    waiting = await sql.rows("SELECT id FROM questions WHERE state = 'open' AND session = ? ORDER BY number", session)
    asked = await sql.rows(
        "SELECT id, task, state FROM questions WHERE session = ? ORDER BY number DESC LIMIT 1", session
    )
    described = {name: value for name, value in asdict(record).items() if name in Session.__struct_fields__}
    seen = Session(
        **{**described, "delegate": delegate, "workspace": None},
        state=SessionState(state),
        closed_reason=reason,
        activity="waiting" if waiting else "busy" if busy else "asleep",
        open_questions=[question for (question,) in waiting],
        timed_out_question=asked[0][0] if last and asked and asked[0][1:] == (last.id, "expired") else None,
        head=head,
        iterations=iterations,
        skill=last.skill if last else None,
        model=facts.model or (produced.model_version if produced and produced.model_version != "unknown" else None),
        agent_session=next((one.upstream_session for one in reversed(last.attempts) if one.sent), None)
        if last
        else None,
        commands=facts.commands,
        cache_lineage=lineage,
        usage=await usage.of_session(sql, session),
        active_at=datetime.fromtimestamp(active_at, UTC),
    )
    return seen, record


async def page(
    sql: Sql, filters: dict[str, str], search: words.Search, before: int | None, limit: int
) -> Page[tuple[Session, SessionRecord]]:
    """By activity, a cursor is a time in microseconds. No index has that, as each task would have to move it."""
    size = f"length(record) + coalesce(length(facts), 0) + CASE WHEN node IS NULL THEN 0 ELSE {_WORKSPACE_BYTES} END"
    filters, wanted = with_prefix(filters), await words.rarest_first(sql, search.words)
    source, place, where = "sessions", "number", matching(filters)
    if wanted:  # the rarest word's sessions are gone through, newest first, until the page is full
        source, place = "words AS first CROSS JOIN sessions", "first.session"
        where += "first.word = ? AND sessions.number = first.session AND "
        where += "EXISTS (SELECT 1 FROM words WHERE session = first.session AND word = ?) AND " * len(wanted[1:])
    if search.by_activity:
        place = "CAST(active_at * 1000000 AS BIGINT)"
    found = await sql.rows(
        f"SELECT id, {place}, {size} FROM {source} WHERE {where} {place} < ? ORDER BY {place} DESC LIMIT ?",
        *(*filters.values(), *wanted, before or 2**62, limit + 1),
    )
    rows, has_more = fit_page(found, limit)
    sql.will_load(sum(row[-1] for row in rows))
    return Page([await view(sql, row[0]) for row in rows], str(rows[-1][1]) if has_more else None)
