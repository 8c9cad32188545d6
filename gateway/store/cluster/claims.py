"""Tasks that no node holds, and who may take them."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.model.tasks import Task
from gateway.model.vocabulary import Failure
from gateway.store.engine.database import WORK, Row, Sql, placeholders
from gateway.store.tasks import stop_requests, tasks, writes

BATCH = 200
_UNHELD = "holder = '' AND parked IS NULL"
# No task is put off for so long, so the clock has been set back since.
_DUE = f"(due_at <= clock() OR due_at > clock() + {2 * writes.LONGEST_UNSEEN_SECS})"
_PARKED_AND_DUE = f"parked IS NOT NULL AND {_DUE}"

# The node with its workspace; else the living one that has its conversation; else any.
_ITS_NODE = """coalesce(
    (SELECT node FROM sessions WHERE id = tasks.session),
    (SELECT node FROM homes JOIN nodes ON nodes.name = homes.node
     WHERE homes.scope = tasks.scope AND homes.delegate = tasks.delegate AND nodes.holder IS NOT NULL),
    ?)"""
# Only one node at a time holds tasks of a lane, which keeps them in order.
_LANE_IS_FREE = """NOT EXISTS (
    SELECT 1 FROM tasks AS held WHERE held.lane = tasks.lane AND held.holder > '' AND held.holder != ?)"""

# While the nodes change, a task can be parked after a later one of its lane has been found fit to run.
_NONE_PARKED_BEFORE = """NOT EXISTS (
    SELECT 1 FROM tasks AS earlier WHERE earlier.lane = tasks.lane AND earlier.number < tasks.number
        AND earlier.parked IS NOT NULL)"""
# The turns that keepers hold for this node, and those whose node has been away for too long.
_KEPT = "FROM tasks WHERE holder = kept_by AND (holder = ? OR due_at <= clock())"


class Claimant(NamedTuple):
    node: str
    holder: str
    delegates: Sequence[str]


class Claim(NamedTuple):
    task: Task  # without its input
    stop: Failure | None
    can_run: bool  # if not, the claimant only ends it, sends it elsewhere, or says why it waits


async def adopt_all(sql: Sql, holder: str) -> list[Claim]:
    """Take over every unfinished task, oldest first, in a store that no other node uses."""
    rows = await sql.rows(
        f"""UPDATE tasks SET holder = ?, parked = NULL, {writes.UNRESERVE} WHERE holder IS NOT NULL
            RETURNING number, record, stop""",
        holder,
    )
    return [_claim(record, stop, True) for _, record, stop in sorted(rows)]


async def any_for(sql: Sql, claimant: Claimant) -> bool:
    if await sql.rows(f"SELECT 1 {_KEPT} LIMIT 1", writes.stand_in_for(claimant.node)):
        return True
    if await sql.rows(f"SELECT 1 FROM tasks WHERE {_PARKED_AND_DUE} LIMIT 1"):
        return True
    return bool(await sql.rows(f"SELECT 1 FROM tasks WHERE {_UNHELD} LIMIT 1") and await _open_to(sql, claimant, "1"))


async def take(sql: Sql, claimant: Claimant) -> list[Claim]:
    """Claim unheld tasks, oldest first. The claimant becomes the home of the conversations that it can run."""
    await sql.lock(WORK)
    await unpark(sql, _PARKED_AND_DUE)
    stand_in = writes.stand_in_for(claimant.node)
    can_run = f"(delegate IN ({placeholders(claimant.delegates)}) AND (holder = ? OR {_ITS_NODE} = ?))"
    kept = await sql.rows(
        f"SELECT number, scope, delegate, record, stop, {can_run} {_KEPT} FOR UPDATE SKIP LOCKED",
        *(*claimant.delegates, stand_in, claimant.node, claimant.node, stand_in),
    )
    rows = [*kept, *await _open_to(sql, claimant, f"{BATCH} FOR UPDATE SKIP LOCKED")]
    await sql.change_many(
        """UPDATE tasks SET holder = taken.column2 FROM (VALUES (CAST(? AS BIGINT), ?)) AS taken
           WHERE number = taken.column1""",
        [(row[0], claimant.holder) for row in rows],
    )
    await sql.change_many(
        "INSERT INTO homes VALUES (?, ?, ?) ON CONFLICT (scope, delegate) DO UPDATE SET node = excluded.node",
        list({(scope, delegate, claimant.node) for _, scope, delegate, _, _, can_run in rows if scope and can_run}),
    )
    return [_claim(*row[3:]) for row in rows]


async def unpark(sql: Sql, which: str = "parked IS NOT NULL") -> None:
    """Have claims look at parked tasks again."""
    locked = f"SELECT number FROM tasks WHERE {which} FOR UPDATE SKIP LOCKED"
    if await sql.change(f"UPDATE tasks SET parked = NULL WHERE number IN ({locked})"):
        sql.announce(WORK)


async def release_all(sql: Sql, holder: str) -> None:
    await sql.change(
        f"UPDATE tasks SET {writes.RELEASE} WHERE holder IS NOT NULL AND holder = ?",
        *(writes.CLAIM_SECS, holder),
    )
    sql.announce(WORK)


async def homes_of(sql: Sql, scope: str) -> set[str]:
    return {node for (node,) in await sql.rows("SELECT node FROM homes WHERE scope = ?", scope)}


async def _open_to(sql: Sql, claimant: Claimant, limit: str) -> list[Row]:
    """Unheld tasks that the claimant can run, that were cancelled while queued, or that no able node took in time."""
    can_run = f"(delegate IN ({placeholders(claimant.delegates)}) AND {_ITS_NODE} = ?)"
    who = *claimant.delegates, claimant.node, claimant.node
    return await sql.rows(
        f"""SELECT number, scope, delegate, record, stop, {can_run} FROM tasks WHERE {_UNHELD}
            AND ((stop IS NOT NULL AND state = 'queued') OR ({_LANE_IS_FREE}
                AND CASE WHEN {can_run} THEN {_NONE_PARKED_BEFORE} ELSE {_DUE} END))
            ORDER BY number LIMIT {limit}""",
        *(*who, claimant.holder, *who),
    )


def _claim(record: bytes, stop: bytes | None, can_run: object) -> Claim:
    return Claim(tasks.RECORD.decode(record), stop_requests.REASON.decode(stop) if stop else None, bool(can_run))
