"""What the gateways that share a store know of each other."""

from datetime import datetime

from msgspec import Struct

from gateway.model.api import Health
from gateway.model.sessions import Context
from gateway.model.tasks import DelegateKind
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


class NodeRecord(Struct, frozen=True, kw_only=True):
    id: str  # the gateway's, which all nodes share
    version: str
    started_at: datetime
    draining: bool
    delegates: list[Offer]
    projects: list[str]


class Peer(Struct, frozen=True):
    name: str
    holder: str | None  # None while it is away
    seen_at: float
    overdue: bool  # its lease has run out
    record: NodeRecord

    def offers(self, delegate: str) -> bool:
        return any(offer.name == delegate for offer in self.record.delegates)
