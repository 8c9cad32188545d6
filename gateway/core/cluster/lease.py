"""This node's lease on a shared store: taking it, renewing it, losing it, and giving up the nodes that have not."""

import asyncio
from contextlib import suppress

import structlog

from gateway.background import Background
from gateway.config.schema import Limits
from gateway.core.cluster.cluster import Member
from gateway.core.cluster.peers import Peers
from gateway.core.feeds import Feeds
from gateway.model.codes import SetupError
from gateway.model.nodes import NodeRecord, Peer
from gateway.store.cluster import nodes
from gateway.store.engine.database import NODES, RETRY_SECS, SharedDatabase, StoreUnavailable
from protocol.ids import new_id

log = structlog.get_logger()
_LONGEST_BEAT_SECS = 1


class Lease:
    def __init__(
        self, name: str, limits: Limits, database: SharedDatabase, feeds: Feeds, peers: Peers, member: Member
    ) -> None:
        self.holder = new_id()  # and a new one after each loss
        self.problem: str | None = None
        self._name = name
        self._limits = limits
        self._database = database
        self._feeds = feeds
        self._peers = peers
        self._member = member
        self._described: NodeRecord | None = None
        self._background = Background()
        self._last_beats: dict[
            str, tuple[float, float]
        ] = {}  # by node: its `seen_at`, and since when we have seen that
        self._differing: dict[str, list[str]] = {}  # by node, the callers that were last warned of

    async def start(self) -> None:
        await self._join()
        self._background.keep(self._keep)
        self._background.keep(self._watch_others)

    async def close(self) -> None:
        await self._background.finish()
        if self._database.holder:
            with suppress(StoreUnavailable):  # the lease then runs out by itself
                await self._database.write(nodes.leave, self.holder)

    async def publish(self) -> None:
        with suppress(StoreUnavailable):
            await self._renew()
            await self.look()

    async def look(self) -> None:
        self._peers.update(await self._database.read(nodes.every))
        self._member.peers_changed()

    @property
    def _beat_secs(self) -> float:
        return min(_LONGEST_BEAT_SECS, self._limits.lease_secs / 5)

    async def _join(self) -> None:
        """A node of the same name that goes on renewing its lease is alive. One that does not is waited out."""
        holder, lease_secs, record, first_seen = self.holder, self._limits.lease_secs, self._member.describe(), None
        while rival := await self._database.write_apart(nodes.join, self._name, holder, lease_secs, record):
            if rival.name != self._name:
                raise SetupError(
                    f"gateway.id: node {rival.name} is {rival.record.id}, and this one {record.id}; "
                    "give all nodes the same id, or none"
                )
            if first_seen not in (None, rival.seen_at):
                raise SetupError(f"gateway.node: a running node is already named {self._name}; choose another name")
            if first_seen is None:
                log.info("waiting_for_lease", node=self._name)
            first_seen = rival.seen_at
            if self._is_silent(rival):
                await self._database.write_apart(nodes.reap, rival)
            await asyncio.sleep(RETRY_SECS)
        self._database.write_as(holder)
        self._described, self.problem = None, None
        await self.look()

    async def _renew(self) -> bool:
        record = self._member.describe()
        changed = None if record == self._described else record
        renewed = await self._database.write_apart(nodes.renew, self.holder, changed)
        self._described = record
        return renewed

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(self._beat_secs)
            try:
                if not (self.problem or await self._renew()):
                    await self._start_afresh()
                if self.problem:
                    await self._join()
                    log.info("rejoined", node=self._name)
            except StoreUnavailable:
                pass
            except SetupError as error:
                if self.problem != str(error):
                    log.warning("cannot_rejoin", problem=str(error))
                self.problem = str(error)

    async def _start_afresh(self) -> None:
        log.warning("lease_lost", node=self._name, tasks=self._member.unfinished)
        self.problem = "this node was given up for dead, and has yet to rejoin"
        self.holder = new_id()
        self._database.write_as(self.holder)
        await self._member.lease_lost()
        # Writes commit in order, so once this one has been refused, none of the old holder's is still queued.
        with suppress(StoreUnavailable):
            await self._database.write(nodes.every)

    async def _watch_others(self) -> None:
        while True:
            change = self._feeds.next_change(NODES)
            with suppress(StoreUnavailable):
                await self.look()
                living = [peer for peer in self._peers.others if peer.holder]
                self._compare_callers(living)
                # After an outage every node seems silent, and the others need time to renew their leases.
                trusted = self._database.connected_secs > self._limits.lease_secs
                for peer in living:
                    if self._is_silent(peer) and trusted and await self._database.write(nodes.reap, peer):
                        log.warning("node_lost", node=peer.name)
            await change.wait(self._beat_secs)

    def _is_silent(self, peer: Peer) -> bool:
        """For longer than its lease, by this node's own clock, as the store's can step."""
        now = asyncio.get_running_loop().time()
        seen_at, since = self._last_beats.get(peer.name, (None, now))
        if seen_at != peer.seen_at:
            self._last_beats[peer.name] = _, since = peer.seen_at, now
        return now - since > peer.lease_secs

    def _compare_callers(self, living: list[Peer]) -> None:
        mine = self._described or self._member.describe()
        differing = {peer.name: peer.record.callers_unlike(mine) for peer in living}
        for node, callers in differing.items():
            if callers and callers != self._differing.get(node):
                log.warning("callers_differ", node=node, callers=callers, fix="give all nodes the same [callers]")
        self._differing = differing
