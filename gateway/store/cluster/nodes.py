"""The nodes that share a store, and their leases. No node's own time of day is asked."""

from functools import lru_cache

from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.model.nodes import NodeRecord, Peer
from gateway.store.cluster import claims
from gateway.store.engine import dialects
from gateway.store.engine.database import NODES, Sql, placeholders
from gateway.store.sessions import sessions
from gateway.store.tasks import writes
from protocol import jsontext

_record = lru_cache(512)(Decoder(NodeRecord).decode)  # they are read every second, and seldom change
_OVERDUE = "seen_at + lease_secs < clock()"


async def every(sql: Sql) -> list[Peer]:
    rows = await sql.rows(f"SELECT name, holder, seen_at, lease_secs, {_OVERDUE}, record FROM nodes ORDER BY name")
    return [Peer(name, holder, at, secs, bool(late), _record(record)) for name, holder, at, secs, late, record in rows]


async def join(sql: Sql, name: str, holder: str, lease_secs: float, record: NodeRecord) -> Peer | None:
    """Returns the node that stands in the way: one with this name, or with another identity."""
    await sql.lock(NODES)
    await _give_up(sql, f"name = ? AND {_OVERDUE}", name)
    # Another node may have migrated the store while this one was away. The statement above waits for that to end.
    [(version,)] = await sql.rows("SELECT version FROM store_format")
    dialects.check_format(version, "gateway.database")
    for peer in await every(sql):
        if peer.holder not in (None, holder) and (
            peer.name == name or not (peer.overdue or peer.record.id == record.id)
        ):
            return peer
    await sql.change(
        """INSERT INTO nodes VALUES (?, ?, clock(), ?, ?, ?) ON CONFLICT (name) DO UPDATE
           SET holder = excluded.holder, seen_at = clock(), lease_secs = excluded.lease_secs,
               format = excluded.format""",
        *(name, holder, lease_secs, b"", version),
    )
    await _describe(sql, name, record)
    return None


async def renew(sql: Sql, holder: str, changed: NodeRecord | None) -> bool:
    """False if the node has been given up for dead."""
    renewed = await sql.rows("UPDATE nodes SET seen_at = clock() WHERE holder = ? RETURNING name", holder)
    if renewed and changed:
        await _describe(sql, renewed[0][0], changed)
    return bool(renewed)


async def leave(sql: Sql, holder: str) -> None:
    await _give_up(sql, "holder = ?", holder)


async def reap(sql: Sql, silent: Peer) -> bool:
    """Give a node up, unless it has renewed its lease since it was seen so."""
    return bool(await _give_up(sql, "holder = ? AND seen_at = ?", silent.holder, silent.seen_at))


async def unfinished_by_holder(sql: Sql) -> dict[str, int]:
    return dict(await sql.rows("SELECT holder, count(*) FROM tasks WHERE holder IS NOT NULL GROUP BY 1"))


async def release_everything(sql: Sql) -> None:
    """While no node runs. Each then has a minute to start, before its tasks are taken to be stranded."""
    await sql.change(f"UPDATE tasks SET {writes.RELEASE} WHERE holder IS NOT NULL", 60)


async def inherit(sql: Sql, node: str) -> None:
    """Make a copied store fit for sharing. Workspaces and keepers from before there were nodes are on this one."""
    await sql.change(
        "UPDATE tasks SET kept_by = ? WHERE holder IS NOT NULL AND kept_by = ?", *map(writes.stand_in_for, (node, ""))
    )
    await release_everything(sql)
    for (stored,) in await sql.rows("SELECT record FROM sessions WHERE node = ''"):
        record = sessions.RECORD.decode(stored)
        assert record.workspace
        await sessions.amend(sql, record.id, workspace=replace(record.workspace, node=node))


async def _describe(sql: Sql, name: str, record: NodeRecord) -> None:
    """Its conversations are free to move, if it drains or no longer has their delegates."""
    offered = [offer.name for offer in record.delegates if not record.draining]
    await sql.change("UPDATE nodes SET record = ? WHERE name = ?", jsontext.encode(record), name)
    await sql.change(f"DELETE FROM homes WHERE node = ? AND delegate NOT IN ({placeholders(offered)})", name, *offered)
    await claims.unpark(sql)
    sql.announce(NODES)


async def _give_up(sql: Sql, which: str, *values: object) -> list[str]:
    """A node in mid-commit holds its row, and is passed over. After this, it can commit nothing."""
    gone = await sql.rows(
        f"SELECT name, holder FROM nodes WHERE holder IS NOT NULL AND {which} FOR UPDATE SKIP LOCKED", *values
    )
    for name, holder in gone:
        await sql.change("UPDATE nodes SET holder = NULL WHERE name = ?", name)
        await claims.release_all(sql, holder)
        await claims.unpark(sql)
        sql.announce(NODES)
    return [name for name, _ in gone]
