"""A delegate that this node does not have: another node's, or one that the config no longer names."""

from collections.abc import Iterable

from gateway.links.breaker import Breaker
from gateway.links.link import Delegate, Link, NotSent, Recall, Worksite
from gateway.model.codes import Code, failure
from gateway.model.nodes import Offer
from gateway.model.sessions import Conversation
from gateway.model.tasks import Task


class AbsentDelegate(Delegate):
    """Tasks can be routed to it, and ended for it, but not sent."""

    def __init__(self, name: str, offer: Offer | None = None, problem: str | None = None) -> None:
        super().__init__(name)
        self.kind = offer.kind if offer else "acp"
        if offer:
            self.id, self.context, self.idempotent = offer.id, offer.context, offer.idempotent
            self.quality, self.skills, self.routes = offer.quality, offer.skills, offer.routes
            self.takes = offer.takes
            self.breaker = Breaker(name, offer.health, problem or offer.problem)

    async def open_link(self, task: Task, recall: Recall, worksite: Worksite) -> Link:
        raise NotSent(failure(Code.NO_DELEGATE, f"delegate {self.name} is no longer configured"))

    def links(self) -> Iterable[Link]:
        return ()

    async def refresh(self) -> None: ...

    def close_link(self, scope: str, stored: Conversation | None) -> None: ...

    async def close(self) -> None: ...


def offer_of(delegate: Delegate) -> Offer:
    return Offer(
        name=delegate.name,
        kind=delegate.kind,
        id=delegate.id,
        context=delegate.context,
        idempotent=delegate.idempotent,
        quality=delegate.quality,
        skills=dict(delegate.skills),
        routes=dict(delegate.routes),
        health=delegate.breaker.health,
        problem=delegate.breaker.problem,
        takes=dict(delegate.takes),
    )
