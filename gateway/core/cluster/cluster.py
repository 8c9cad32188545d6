"""What the rest of the gateway needs of its cluster, and the cluster of one that a SQLite store makes."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from gateway.background import Background
from gateway.config.schema import Config
from gateway.core.cluster.peers import Peers
from gateway.core.cluster.remote_calls import RemoteCalls
from gateway.core.feeds import Feeds
from gateway.fairness.shares import Shares
from gateway.links.link import Delegate
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from gateway.model.nodes import NodeRecord, Peer
from gateway.model.reports import NodeRemoval, NodeStatus
from gateway.model.tasks import Task
from gateway.store.cluster import claims, removal
from gateway.store.engine.database import Database
from gateway.store.nonces import Nonce
from protocol.ids import new_id


class Member(Protocol):
    """The rest of this node, as its cluster needs it."""

    shares: Shares

    @property
    def unfinished(self) -> int:
        """How many tasks it holds."""

    def describe(self) -> NodeRecord: ...

    def peers_changed(self) -> None: ...

    async def lease_lost(self) -> None:
        """Other nodes have taken its tasks, and may have carried its conversations on."""

    async def exchange(self) -> None:
        """Take in what other nodes have learnt and spent."""


class Cluster(ABC):
    def __init__(self, config: Config, database: Database, feeds: Feeds, member: Member, name: str | None) -> None:
        self.peers = Peers(config, name)
        self.remote_calls = RemoteCalls(config, database, feeds, self.peers, member.shares)
        self._member = member

    @property
    @abstractmethod
    def holder(self) -> str:
        """The name under which this node holds tasks. It is new at each start, which fences out the one before."""

    @property
    @abstractmethod
    def problem(self) -> str | None:
        """Why this node cannot take work, if so."""

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    def serve(self, chores: Background, work: Background) -> None:
        """Start its endless loops in `chores`. What other nodes ask of this one runs in `work`."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def publish(self) -> None:
        """Tell the other nodes of a change now, and not at the next heartbeat."""

    @abstractmethod
    async def statuses(self) -> list[NodeStatus]: ...

    @abstractmethod
    async def remove(self, node: str, by: str) -> NodeRemoval:
        """Forget a node that is away, and settle what it held. It is safe to repeat if it is cut short."""

    @abstractmethod
    def must_be_claimed(self, task: Task, delegate: Delegate) -> bool:
        """Whether it matters which node runs the task, so that it is stored for the right one to claim."""

    @abstractmethod
    async def claim(self) -> list[claims.Claim]:
        """Take up tasks that nobody holds."""

    @abstractmethod
    async def release(self, task: Task, holder: str, secs_left: float) -> None:
        """Leave a task to another node. Its deadline is `secs_left` away."""

    @abstractmethod
    async def wait_for_others(self, topic: str, is_done: Callable[[], Awaitable[bool]], secs: float) -> None:
        """Wait for something that only another node can still bring about."""

    @abstractmethod
    async def nodes_with(self, scope: str) -> list[str | None]:
        """The living nodes that may have a link to this conversation. None is this one."""

    @abstractmethod
    def nonce(self, names: Iterable[str], secs: float) -> Nonce | None:
        """What to store of a message, so that no other node accepts it a second time."""


class SingleNode(Cluster):
    """The lock on the state folder is its lease, and every task and workspace is here."""

    def __init__(self, config: Config, database: Database, feeds: Feeds, member: Member) -> None:
        super().__init__(config, database, feeds, member, None)
        self._name = config.gateway.node or "local"
        self._database = database
        self._holder = new_id()
        self._has_adopted = False

    @property
    def holder(self) -> str:
        return self._holder

    @property
    def problem(self) -> None:
        return None

    async def start(self) -> None: ...

    def serve(self, chores: Background, work: Background) -> None: ...

    async def close(self) -> None: ...

    async def publish(self) -> None: ...

    async def statuses(self) -> list[NodeStatus]:
        me = Peer(self._name, self._holder, clock.now().timestamp(), 0, False, self._member.describe())
        return [me.status(self._member.unfinished, me.record)]

    async def remove(self, node: str, by: str) -> NodeRemoval:
        if node == self._name:
            raise removal.is_alive(node)
        raise Refusal(Code.NOT_FOUND, "this gateway has no other nodes, as gateway.database is not set")

    def must_be_claimed(self, task: Task, delegate: Delegate) -> bool:
        return False

    async def claim(self) -> list[claims.Claim]:
        """Only the gateway before this one can have left any."""
        if self._has_adopted:
            return []
        left = await self._database.write(claims.adopt_all, self._holder)
        self._has_adopted = True
        return left

    async def release(self, task: Task, holder: str, secs_left: float) -> None: ...

    async def wait_for_others(self, topic: str, is_done: Callable[[], Awaitable[bool]], secs: float) -> None: ...

    async def nodes_with(self, scope: str) -> list[str | None]:
        return [None]

    def nonce(self, names: Iterable[str], secs: float) -> None:
        return None
