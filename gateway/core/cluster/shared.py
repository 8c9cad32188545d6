"""Several nodes on one store. They reach each other only through it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

import structlog

from gateway.background import Background
from gateway.config.schema import Config
from gateway.core.cluster import placement
from gateway.core.cluster.cluster import Cluster, Member
from gateway.core.cluster.lease import Lease
from gateway.core.feeds import Feeds
from gateway.links.link import Delegate
from gateway.model.reports import NodeRemoval, NodeStatus
from gateway.model.tasks import GATEWAY, Task
from gateway.store.cluster import claims, nodes, removal
from gateway.store.engine.database import SharedDatabase, StoreUnavailable
from gateway.store.nonces import Nonce
from gateway.store.tasks import writes

log = structlog.get_logger()

_EXCHANGE_SECS = 0.5


class SharedCluster(Cluster):
    def __init__(self, config: Config, database: SharedDatabase, feeds: Feeds, member: Member) -> None:
        assert config.gateway.node
        super().__init__(config, database, feeds, member, config.gateway.node)
        self._name = config.gateway.node
        self._database = database
        self._feeds = feeds
        self._lease = Lease(self._name, config.limits, database, feeds, self.peers, member)

    @property
    def holder(self) -> str:
        return self._lease.holder

    @property
    def problem(self) -> str | None:
        return self._lease.problem

    async def start(self) -> None:
        await self._lease.start()

    def serve(self, chores: Background, work: Background) -> None:
        chores.keep(self._feeds.make_up_for_lost_hints)
        chores.keep(self._exchange)
        chores.keep(partial(self.remote_calls.serve, self._name, work))

    async def close(self) -> None:
        await self._lease.close()

    async def publish(self) -> None:
        await self._lease.publish()

    async def statuses(self) -> list[NodeStatus]:
        await self._lease.look()
        held = await self._database.read(nodes.unfinished_by_holder)
        me = self._member.describe()
        return [peer.status(held.get(peer.holder or "-", 0), me) for peer in self.peers.by_name.values()]

    async def remove(self, node: str, by: str) -> NodeRemoval:
        closed, stopped = await self._database.read(removal.sessions_on, node), 0
        for session in closed:
            stopped += await self._database.write(removal.give_up_workspace, session, node, by)
        await self._database.write(removal.forget, node)
        await self._lease.look()
        log.warning("node_removed", node=node, by=by, sessions=len(closed), tasks=stopped)
        return NodeRemoval(node, closed, stopped)

    def must_be_claimed(self, task: Task, delegate: Delegate) -> bool:
        return not delegate.configured or task.in_workspace or delegate.remembers(task)

    async def claim(self) -> list[claims.Claim]:
        if not await self._database.read(claims.any_for, self._claimant()):
            return []
        await self._lease.look()  # a task must not be given up for want of a node that has just joined
        claimant = self._claimant()
        claimed = await self._database.write(claims.take, claimant)
        return claimed if claimant.holder == self.holder else []

    async def release(self, task: Task, holder: str, secs_left: float) -> None:
        await self._database.write(writes.release, task, holder, placement.secs_to_next_look(task, secs_left))

    async def wait_for_others(self, topic: str, is_done: Callable[[], Awaitable[bool]], secs: float) -> None:
        await self._feeds.until(topic, is_done, secs)

    async def nodes_with(self, scope: str) -> list[str | None]:
        homes = await self._database.read(claims.homes_of, scope)
        return list[str | None](filter(self.peers.is_up, homes)) or [None]

    def nonce(self, names: Iterable[str], secs: float) -> Nonce | None:
        return Nonce(given, secs) if (given := tuple(names)) else None

    def _claimant(self) -> claims.Claimant:
        offered = [offer.name for offer in self._member.describe().delegates]
        return claims.Claimant(self._name, self.holder, [*offered, GATEWAY])

    async def _exchange(self) -> None:
        while True:
            await asyncio.sleep(_EXCHANGE_SECS)
            with suppress(StoreUnavailable):
                await self._member.exchange()
