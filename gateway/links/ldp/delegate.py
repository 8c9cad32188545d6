"""An LDP delegate: discovery, the handshake, and lending its sessions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from cachetools import LRUCache
from msgspec import Raw

from gateway import metrics
from gateway.background import Background, SingleFlight
from gateway.config.schema import Config, LdpDelegateSettings
from gateway.links.http_transport import HttpFault
from gateway.links.ldp.cache import SessionCache
from gateway.links.ldp.session import LdpSession, Peer, RejoinedSession
from gateway.links.ldp.transport import Transport
from gateway.links.link import DOUBT_SECS, Delegate, Link, MaybeSent, NotSent, Recall, Worksite
from gateway.model.codes import Code, failure
from gateway.model.sessions import Conversation
from gateway.model.tasks import Attempt, Handle, Task, scope_of
from protocol import jsontext, ldp
from protocol.ids import new_id
from protocol.ldp import extension, handshake
from protocol.ldp.identity import trust_domain


class LdpDelegate(Delegate):
    kind = "ldp"

    def __init__(self, settings: LdpDelegateSettings, config: Config, sender: str) -> None:
        super().__init__(settings.name)
        self._settings = settings
        self._config = config
        self._limits = config.limits
        self._sender = sender
        self._peer = self._peer_at(self._new_transport(None))
        self._card: ldp.IdentityCard | None = None
        self._cache = SessionCache(settings.ttl_secs, self._retire)
        self._discovery = SingleFlight[ldp.IdentityCard]()
        self._handshakes = SingleFlight[None]()
        self._closing = Background()
        self._forgotten = LRUCache[str, bool](10_000)  # upstream ids of conversations that the delegate has lost
        self.configure(settings)

    def configure(self, settings: LdpDelegateSettings) -> None:
        super().configure(settings)
        before, self._settings = self._settings, settings
        transport = self._new_transport(self._transport)
        if settings != before:
            self.breaker.forgive()
        if (settings.url, settings.ttl_secs) != (before.url, before.ttl_secs):
            self._cache.restart(settings.ttl_secs)
        if settings.url != before.url:  # tasks that are running there must still be polled there
            was_a_gateway, self._peer, self._card = self._peer.is_gateway, self._peer_at(transport), None
            self._peer.is_gateway = was_a_gateway  # until its card says, or sessions would share a conversation
        self._peer.transport = transport
        self.context = settings.context or ("session" if self._peer.is_gateway else "caller")

    def links(self) -> list[LdpSession]:
        return self._cache.sessions()

    def ready_link(self, task: Task, is_first: bool) -> Link | None:
        session = self._cache.peek(scope_of(task))
        if link := None if session is None or session.lost else self._lend(task):
            metrics.count(metrics.LINKS, self.name, "hit")
        return link

    async def open_link(self, task: Task, recall: Recall, worksite: Worksite) -> Link:
        metrics.count(metrics.LINKS, self.name, "hit" if self._cache.peek(scope_of(task)) else "miss")
        while (link := self._lend(task)) is None:
            await self._handshakes.run(scope_of(task), lambda: self._establish(task, recall))
        return link

    async def rejoin(self, task: Task, attempt: Attempt, handle: Handle | None, cursor: int) -> Link:
        session = handle.data.decode() if handle else attempt.upstream_session or ""  # format 1 has no handle
        upstream = Conversation(scope_of(task), task.frame, session)
        return RejoinedSession(task.caller, upstream, self._peer, self._meet)

    async def refresh(self) -> None:
        with suppress(NotSent):
            await self._discovery.run(None, self._discover)

    async def _meet(self) -> None:
        if not self._card:
            await self.refresh()

    def close_link(self, scope: str, stored: Conversation | None) -> None:
        if session := self._cache.remove(scope) or (stored and self._session("", stored, remembers=True)):
            self._forgotten[session.conversation.upstream_id] = True
            self._closing.start(session.close())

    async def close(self) -> None:
        self._discovery.cancel()
        self._handshakes.cancel()
        for session in self.links():
            self._retire(session)
        await self._closing.finish(self._limits.cancel_secs)
        await self._transport.close()

    @property
    def _transport(self) -> Transport:
        return self._peer.transport

    def _new_transport(self, before: Transport | None) -> Transport:
        keys, proxy = self._config.gateway.private_key, self._config.gateway.proxy
        return Transport(self._settings, self._limits, self._sender, keys, proxy, self.breaker.mark_down, before)

    def _peer_at(self, transport: Transport) -> Peer:
        return Peer(transport.url, transport, self._limits)

    def _lend(self, task: Task) -> LdpSession | None:
        scope = scope_of(task)
        if (cached := self._cache.peek(scope)) and cached.remembers and cached.conversation.frame != task.frame:
            self._cache.remove(scope)
            if not cached.running:
                self._closing.start(cached.close())
        most_tasks = {"task": 1, "caller": self._settings.max_session_tasks, "session": None}[task.context]
        return self._cache.lend(scope, most_tasks)

    def _session(self, caller: str, conversation: Conversation, remembers: bool) -> LdpSession:
        return LdpSession(caller, conversation, remembers, self._peer, self._take_back)

    def _take_back(self, session: LdpSession) -> None:
        if session.forgotten and session.remembers:
            self._forgotten[session.conversation.upstream_id] = True
        self._cache.take_back(session)

    def _retire(self, session: LdpSession) -> None:
        # A conversation's upstream session is closed only with ours, and a close could cancel a detached task.
        if not (session.remembers or session.forgotten or session.detached):
            self._closing.start(session.close())

    async def _discover(self) -> ldp.IdentityCard:
        async with self._before_any_task():
            card = await self._transport.fetch_card()
            ours = self._config.gateway
            if not trust_domain(ours.trust_domain, ours.trusted_domains).trusts(card.trust_domain.name):
                self._card, self.skills = None, {}
                raise NotSent(failure(Code.FORBIDDEN, self._distrust(card.trust_domain.name)))
        self._card, self.id, self._peer.id = card, card.delegate_id, card.delegate_id
        self._peer.is_gateway = extension.CARD_KEY in card.metadata
        through = jsontext.loose(Raw(card.metadata.get(extension.ROUTES_KEY, "null").encode()))
        via = (card.delegate_id,) if self._peer.is_gateway else ()
        self.routes = {one.name: via + extension.ids_in(jsontext.dig(through, one.name)) for one in card.capabilities}
        takes = jsontext.loose(Raw(card.metadata.get(extension.TAKES_KEY, "null").encode()))
        self.takes = self._peer.takes = {
            one.name: extension.ids_in(jsontext.dig(takes, one.name)) for one in card.capabilities
        }
        self.echoes = {skill for skill, route in self.routes.items() if self._transport.sender in route}
        self.skills = {skill.name: skill for skill in card.capabilities if skill.name not in self.echoes}
        self._peer.streaming = {
            skill.name for skill in card.capabilities if skill.quality and skill.quality.supports_streaming
        }
        self.context = self._settings.context or ("session" if self._peer.is_gateway else "caller")
        self.breaker.seems_up("healthy")
        return card

    def _distrust(self, domain: str) -> str:
        """The message has no colon, because only operators are shown the text after one."""
        return (
            f"delegate {self.name} is not trusted until gateway.trusted_domains lists its trust domain {domain!r:.80}, "
            f"as this gateway is in {self._config.gateway.trust_domain!r}"
        )

    async def _establish(self, task: Task, recall: Recall) -> None:
        card, stored = self._card or await self._discovery.run(None, self._discover), await recall()
        if stored and stored.upstream_id not in self._forgotten:
            return self._cache.add(self._session(task.caller, stored, remembers=True))
        peer, result = self._peer, "failed"
        try:
            async with self._before_any_task(lasting=True):
                conversation = Conversation(scope_of(task), task.frame, *await self._handshake(card))
            result = "ok"
        finally:
            metrics.count(metrics.HANDSHAKES, self.name, result)
        if peer is not self._peer:  # a reload has moved the delegate meanwhile
            return None
        session = self._session(task.caller, conversation, self.remembers(task))
        session.start_blank("it no longer knows the session" if stored else None)
        self.breaker.seems_up("healthy")
        return self._cache.add(session)

    async def _handshake(self, card: ldp.IdentityCard) -> tuple[str, str]:
        transport, proposed = self._transport, new_id()
        offer = await transport.exchange(handshake.hello(transport.sender), transport.url)
        if not isinstance(offer, ldp.CapabilityManifest):
            raise self._rejection(offer)
        proposal = handshake.propose(card, offer, self._config.gateway.trust_domain, self._settings.ttl_secs)
        answer = await transport.exchange(proposal, card.delegate_id, proposed)
        if not isinstance(answer, ldp.SessionAccept):
            raise self._rejection(answer)
        return handshake.accepted(answer, proposed)

    def _rejection(self, reply: ldp.Body) -> Exception:
        if not isinstance(reply, ldp.SessionReject | ldp.TaskFailed):
            return self._transport.bad_reply(f"{reply.type} has no place in a handshake")
        error = ldp.read_error(reply.error)
        message = f"delegate {self.name} refused a session: {getattr(reply, 'reason', None) or error.message:.500}"
        if error.code in (Code.UNAVAILABLE, Code.RATE_LIMITED):
            return NotSent(failure(Code(error.code), message), 0)
        return NotSent(failure(Code.SESSION_REJECTED, message))

    @asynccontextmanager
    async def _before_any_task(self, lasting: bool = False) -> AsyncIterator[None]:
        """Whatever goes wrong in here, no task was sent."""
        try:
            async with asyncio.timeout(self._limits.connect_secs):
                yield
        except (NotSent, MaybeSent, TimeoutError, ldp.InvalidMessage) as fault:
            refusal = self._as_not_sent(fault)
            self.breaker.mark_down(refusal.error.message, DOUBT_SECS if lasting and refusal.retry_after is None else 0)
            raise refusal from None

    def _as_not_sent(self, fault: Exception) -> NotSent:
        match fault:
            case NotSent():
                return fault
            case HttpFault() if fault.status == 500 and "signature" in str(fault).lower():  # Rust's way to say it
                return NotSent(failure(Code.UNAUTHENTICATED, f"{fault}; check this delegate's `secret`"))
            case HttpFault():
                cause = str(fault) if fault.status else f"the connection to delegate {self.name} broke"
                if not fault.status and self._transport.url.startswith("https:"):
                    cause += "; if it wants a client certificate, check `tls_cert`"
                return NotSent(failure(Code.UNAVAILABLE, cause), 0)
            case MaybeSent():
                return NotSent(fault.error)
            case TimeoutError():
                return NotSent(failure(Code.UNAVAILABLE, f"delegate {self.name} does not answer (connect_secs)"), 0)
        return NotSent(self._transport.bad_reply(str(fault)).error)
