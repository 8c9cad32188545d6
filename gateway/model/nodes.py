"""What the gateways that share a store know of each other."""

from datetime import UTC, datetime

from msgspec import Struct, field

from gateway.model.api import Health
from gateway.model.delegates import TRAITS, DelegateKind, Traits
from gateway.model.reports import NodeStatus
from gateway.model.sessions import Context
from gateway.model.tasks import GATEWAY
from gateway.model.vocabulary import Capability


class Offer(Struct, frozen=True, kw_only=True):
    """A delegate, as the nodes without it need to know it."""

    name: str
    kind: DelegateKind
    id: str | None
    context: Context
    idempotent: bool
    quality: float | None
    skills: dict[str, Capability]
    routes: dict[str, tuple[str, ...]]
    health: Health
    problem: str | None
    takes: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]


class NodeRecord(Struct, frozen=True, kw_only=True):
    id: str  # the gateway's, which all nodes share
    version: str
    started_at: datetime
    draining: bool
    delegates: list[Offer]
    projects: list[str]
    callers: dict[str, str] | None = None  # by name, a short digest of each one's settings

    def callers_unlike(self, other: "NodeRecord") -> list[str]:
        if self.callers is None or other.callers is None:
            return []
        return sorted({name for name, _ in self.callers.items() ^ other.callers.items()})


class Peer(Struct, frozen=True):
    name: str
    holder: str | None  # None while it is away
    seen_at: float
    lease_secs: float
    overdue: bool  # its lease has run out, by the store's clock
    record: NodeRecord

    def status(self, tasks: int, asker: NodeRecord) -> NodeStatus:
        is_up = self.holder and not self.overdue
        return NodeStatus(
            name=self.name,
            state="away" if not is_up else "draining" if self.record.draining else "up",
            version=self.record.version,
            started_at=self.record.started_at,
            seen_at=datetime.fromtimestamp(self.seen_at, UTC),
            delegates=[offer.name for offer in self.record.delegates],
            tasks=tasks,
            differing_callers=self.record.callers_unlike(asker) if is_up else [],
        )

    def offers(self, delegate: str) -> bool:
        return delegate == GATEWAY or any(offer.name == delegate for offer in self.record.delegates)
