"""This node's lease on a shared store: taking it, renewing it, losing it, and giving up the nodes that have not."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Literal

import structlog

from gateway import __version__
from gateway.background import Background
from gateway.core.dispatch.delegates import Delegates
from gateway.core.node import STORE_RETRY_SECS, Node
from gateway.core.runner.active import ActiveRuns
from gateway.model import clock
from gateway.model.codes import SetupError
from gateway.model.nodes import NodeRecord, Peer
from gateway.model.reports import NodeStatus
from gateway.store.cluster import nodes
from gateway.store.engine.database import NODES, SharedDatabase, StoreUnavailable
from protocol.ids import new_id

log = structlog.get_logger()
_LONGEST_BEAT_SECS = 1


class Lease:
    """Without a shared database, the lock on the state folder is lease enough, and this has nothing to do."""

    def __init__(self, node: Node, shared: SharedDatabase | None, delegates: Delegates, runs: ActiveRuns) -> None:
        self.problem: str | None = None
        self._node = node
        self._shared = shared
        self._delegates = delegates
        self._runs = runs
        self._name = node.config.gateway.node or "local"
        self._started_at = clock.now()
        self._described: NodeRecord | None = None
        self._background = Background()

    async def start(self) -> None:
        if database := self._shared:
            await self._join(database)
            self._background.keep(partial(self._keep_lease, database))
            self._background.keep(partial(self._watch_others, database))

    async def close(self) -> None:
        await self._background.finish()
        if self._shared and self._shared.holder:
            with suppress(StoreUnavailable):  # the lease then runs out by itself
                await self._shared.write(nodes.leave, self._node.holder)

    async def publish(self) -> None:
        """Tell of a change now, and not at the next heartbeat."""
        if self._shared:
            with suppress(StoreUnavailable):
                await self._renew(self._shared)
                await self.look()

    async def look(self) -> None:
        found = await self._node.database.read(nodes.every)
        self._node.peers.by_name = {peer.name: peer for peer in found}
        self._delegates.see_peers()

    async def statuses(self) -> list[NodeStatus]:
        if not self._shared:
            me = Peer(self._name, self._node.holder, clock.now().timestamp(), False, self._record())
            return [_status(me, len(self._runs))]
        await self.look()
        held = await self._shared.read(nodes.unfinished_by_holder)
        return [_status(peer, held.get(peer.holder or "-", 0)) for peer in self._node.peers.by_name.values()]

    def _record(self) -> NodeRecord:
        return NodeRecord(
            id=self._node.id,
            version=__version__,
            started_at=self._started_at,
            draining=self._runs.draining,
            delegates=self._delegates.offers(),
            projects=[project.name for project in self._node.config.projects],
        )

    @property
    def _beat_secs(self) -> float:
        return min(_LONGEST_BEAT_SECS, self._node.limits.lease_secs / 5)

    async def _join(self, database: SharedDatabase) -> None:
        """A namesake that goes on renewing its lease is alive. One that does not is waited out."""
        holder, lease_secs, first_seen = self._node.holder, self._node.limits.lease_secs, None
        while rival := await database.write_apart(nodes.join, self._name, holder, lease_secs, self._record()):
            if rival.name != self._name:
                raise SetupError(
                    f"gateway.id: node {rival.name} is {rival.record.id}, and this one {self._node.id}; "
                    "give all nodes the same id, or none"
                )
            if first_seen not in (None, rival.seen_at):
                raise SetupError(f"gateway.node: a running node is already named {self._name}; choose another name")
            if first_seen is None:
                log.info("waiting_for_lease", node=self._name)
            first_seen = rival.seen_at
            await asyncio.sleep(STORE_RETRY_SECS)
        database.holder, self._described, self.problem = holder, None, None
        await self.look()

    async def _renew(self, database: SharedDatabase) -> bool:
        record = self._record()
        renewed = await database.write_apart(
            nodes.renew, self._node.holder, None if record == self._described else record
        )
        self._described = record
        return renewed

    async def _keep_lease(self, database: SharedDatabase) -> None:
        while True:
            await asyncio.sleep(self._beat_secs)
            try:
                if not (self.problem or await self._renew(database)):
                    await self._start_afresh(database)
                if self.problem:
                    await self._join(database)
                    log.info("rejoined", node=self._name)
            except StoreUnavailable:
                pass
            except SetupError as error:
                if self.problem != str(error):
                    log.warning("cannot_rejoin", problem=str(error))
                self.problem = str(error)

    async def _start_afresh(self, database: SharedDatabase) -> None:
        """The others have taken this node's tasks, and may have carried its conversations on."""
        log.warning("lease_lost", node=self._name, tasks=len(self._runs))
        self.problem = "this node was given up for dead, and has yet to rejoin"
        self._node.holder = database.holder = new_id()
        await self._runs.abandon()
        await self._delegates.stop_agents()
        with suppress(StoreUnavailable):  # refused, like all the old holder's writes that are queued before it
            await database.write(nodes.every)

    async def _watch_others(self, database: SharedDatabase) -> None:
        while True:
            change = self._node.feeds.next_change(NODES)
            with suppress(StoreUnavailable):
                await self.look()
                # After an outage every lease looks overdue, and the others need time to renew theirs.
                trusted = database.connected_secs > self._node.limits.lease_secs
                if trusted and any(peer.holder and peer.overdue for peer in self._node.peers.others):
                    for name in await database.write(nodes.reap, self._node.holder):
                        log.warning("node_lost", node=name)
            await change.wait(self._beat_secs)


def _status(peer: Peer, tasks: int) -> NodeStatus:
    state: Literal["up", "draining", "away"] = "draining" if peer.record.draining else "up"
    return NodeStatus(
        name=peer.name,
        state=state if peer.holder and not peer.overdue else "away",
        version=peer.record.version,
        started_at=peer.record.started_at,
        seen_at=datetime.fromtimestamp(peer.seen_at, UTC),
        delegates=[offer.name for offer in peer.record.delegates],
        tasks=tasks,
    )
