"""Removing a node that will not come back, and settling what it held."""

from gateway.model import clock
from gateway.model.codes import Code, Refusal, failure
from gateway.model.events import Kind, event
from gateway.model.reports import AuditEntry
from gateway.store.accounting import audit
from gateway.store.engine.database import NODES, WORK, Sql
from gateway.store.sessions import events, merges, sessions
from gateway.store.tasks import stop_requests, writes


async def sessions_on(sql: Sql, node: str) -> list[str]:
    """Those with a workspace there. Refuses a node that is alive, or that nothing is known of."""
    found = [session for (session,) in await sql.rows("SELECT id FROM sessions WHERE node = ? ORDER BY number", node)]
    if not (await _check_away(sql, node) or found):  # retention forgets a node, but not its workspaces
        raise Refusal(Code.NOT_FOUND, f"there is no node {node!r:.200}; `ldp-gateway nodes` lists them")
    return found


async def give_up_workspace(sql: Sql, session: str, node: str, by: str) -> int:
    """Close a session whose workspace is there, and count the tasks that this stops."""
    await sql.lock(session, NODES)
    await _check_away(sql, node)
    record = await sessions.find(sql, session)
    if not (record and record.workspace and record.workspace.node == node):
        return 0
    said = f"its workspace was on node {node}, which {by} has removed"
    if await merges.in_progress(sql, session):
        await merges.undo(sql, session)
        unknown = f"{said}; a merge was under way, and may have reached {record.workspace.base} there"
        await events.append(sql, session, None, [event(Kind.WARNING, {"code": Code.NODE_AWAY, "message": unknown})])
    stopped = await stop_requests.request(sql, failure(Code.NODE_AWAY, said), "session = ?", session)
    await merges.note_removal(sql, session, None, record.workspace.path)
    await sessions.end(sql, session)
    await audit.record(sql, AuditEntry(clock.now(), by, "close", record.caller, session, None, said))
    return stopped


async def forget(sql: Sql, node: str) -> None:
    """Its turns will not be rejoined, and the tasks that waited for it are looked at now."""
    await sql.lock(NODES, WORK)
    await _check_away(sql, node)
    await sql.change(
        "UPDATE tasks SET due_at = clock(), parked = NULL WHERE holder IN ('', ?)", writes.stand_in_for(node)
    )
    await sql.change("DELETE FROM homes WHERE node = ?", node)
    await sql.change("DELETE FROM nodes WHERE name = ?", node)
    sql.announce(NODES)
    sql.announce(WORK)


async def _check_away(sql: Sql, node: str) -> bool:
    """Whether it is listed."""
    listed = await sql.rows("SELECT holder FROM nodes WHERE name = ?", node)
    if listed and listed[0][0]:
        raise is_alive(node)
    return bool(listed)


def is_alive(node: str) -> Refusal:
    return Refusal(Code.NODE_ALIVE, f"node {node} is not away; stop it, or wait until its lease has run out")
