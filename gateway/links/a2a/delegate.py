"""An A2A agent: finding out from its card what it offers and where, and lending links to it."""

import asyncio
from contextlib import suppress

from yarl import URL

from gateway.background import SingleFlight
from gateway.config.schema import A2aDelegateSettings, Config
from gateway.links.a2a.session import PLACE, A2aLink, Peer, Place
from gateway.links.a2a.transport import CardSource, Endpoint
from gateway.links.link import Delegate, Link, MaybeSent, NotSent, Recall, Worksite
from gateway.model.codes import Code, failure
from gateway.model.delegates import ATTACHMENTS
from gateway.model.sessions import Conversation
from gateway.model.tasks import Attempt, Handle, Task, scope_of
from gateway.model.vocabulary import Capability
from protocol.a2a.cards import Card, Interface, Skill
from protocol.ids import new_id


class A2aDelegate(Delegate):
    kind = "a2a"

    def __init__(self, settings: A2aDelegateSettings, config: Config, sender: str) -> None:
        super().__init__(settings.name)
        self.peer: Peer | None = None
        self._config = config
        self._sender = sender
        self._settings = settings
        self._source = self._new_source()
        self._discovery = SingleFlight[None]()
        self._links: set[A2aLink] = set()
        self.configure(settings)

    def configure(self, settings: A2aDelegateSettings) -> None:
        super().configure(settings)
        before, self._settings, self.context = self._settings, settings, settings.context
        self._source, known, self.peer = self._new_source(), self.peer, None
        if settings != before:
            self.breaker.forgive()
        if known and settings.url == before.url:
            with suppress(NotSent):
                self._take(known.card)

    def links(self) -> list[A2aLink]:
        return list(self._links)

    def ready_link(self, task: Task, is_first: bool) -> Link | None:
        is_blank = task.context == "task" or (is_first and task.context == "session")
        return self._lend(task, None) if is_blank and self.peer else None

    async def open_link(self, task: Task, recall: Recall, worksite: Worksite) -> Link:
        if self.peer is None:
            await self._discovery.run(None, self._discover)
        return self._lend(task, await recall())

    async def rejoin(self, task: Task, attempt: Attempt, handle: Handle | None, cursor: int) -> Link | None:
        place = PLACE.decode(handle.data) if handle else None
        return self._lend(task, place.conversation, place) if place else None

    async def refresh(self) -> None:
        with suppress(NotSent):
            await self._discovery.run(None, self._discover)

    def close_link(self, scope: str, stored: Conversation | None) -> None:
        """A2A cannot close a context."""

    async def close(self) -> None:
        self._discovery.cancel()
        await self._source.close()
        if self.peer:
            await self.peer.endpoint.close()

    def _new_source(self) -> CardSource:
        return CardSource(self._settings, URL(self._settings.url), self._config, self.breaker.mark_down)

    def _lend(self, task: Task, stored: Conversation | None, place: Place | None = None) -> A2aLink:
        conversation, remembers = stored or Conversation(scope_of(task), task.frame, new_id()), self.remembers(task)
        limits = self._config.limits
        link = A2aLink(
            task, conversation, remembers, limits, self._sender, lambda: self.peer, self._links.discard, place
        )
        if stored is None:
            link.start_blank(None)
        link.lend()
        self._links.add(link)
        return link

    async def _discover(self) -> None:
        try:
            async with asyncio.timeout(self._config.limits.connect_secs):
                card = await (source := self._source).fetch()
            if source is self._source:  # or a reload has come between
                self._take(card)
        except (NotSent, MaybeSent, TimeoutError) as fault:
            problem = str(fault) or f"delegate {self.name} does not answer (connect_secs)"
            self.breaker.mark_down(problem)
            raise (fault if isinstance(fault, NotSent) else NotSent(failure(Code.UNAVAILABLE, problem), 0)) from None
        self.breaker.seems_up("healthy")

    def _take(self, card: Card) -> None:
        interface, known = self._interface_of(card), self.peer and self.peer.endpoint
        if not (known and known.interface == interface):
            known = Endpoint(self._settings, interface, self._config, self.breaker.mark_down)
        self.peer, self.id = Peer(card, known), card.gateway_id
        offered = [one for one in card.skills or () if one.id] or [Skill(self.name, card.description)]
        skills = {one.id: Capability(one.id, one.description) for one in offered}
        self.skills, self.echoes = ({}, set(skills)) if self.id == self._sender else (skills, set())
        self.routes = dict.fromkeys(self.skills, (self.id,) if self.id else ())
        self.takes = dict.fromkeys(self.skills, (ATTACHMENTS,))

    def _interface_of(self, card: Card) -> Interface:
        """The messages have no colon before their address, because only operators are shown the text after one."""
        named = set(map(_origin_of, (self._settings.url, *self._settings.origins))) - {None}
        if interface := next((one for one in card.interfaces if _origin_of(one.url) in named), None):
            return interface
        if not card.interfaces:
            problem = f"the card of delegate {self.name} offers neither JSON-RPC nor REST, in A2A 1.0 or 0.3"
            raise NotSent(failure(Code.BAD_REPLY, problem))
        problem = f"the card of delegate {self.name} sends tasks to an address that its `origins` does not list"
        raise NotSent(failure(Code.FORBIDDEN, f"{problem}: {card.interfaces[0].url!r:.300}"))


def _origin_of(text: str) -> tuple[str, str, int | None] | None:
    with suppress(ValueError):
        url = URL(text)
        return (url.scheme, url.raw_host, url.port) if url.raw_host else None
    return None
