"""An LDP delegate: discovery, the handshake, and lending its sessions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from cachetools import LRUCache

from gateway.background import Background, SingleFlight
from gateway.config.schema import LdpDelegateSettings, Limits
from gateway.links.ldp.cache import SessionCache
from gateway.links.ldp.session import LdpSession, RejoinedSession
from gateway.links.ldp.transport import HttpFault, Transport
from gateway.links.link import Delegate, Link, MaybeSent, NotSent, Recall
from gateway.model.codes import Code, failure
from gateway.model.sessions import Conversation
from gateway.model.tasks import Attempt, Task
from protocol import ldp
from protocol.ldp import handshake

GATEWAY_MARK = "ldp_gateway"  # the key in a card's metadata by which our gateways know each other


class LdpDelegate(Delegate):
    kind = "ldp"

    def __init__(self, settings: LdpDelegateSettings, limits: Limits, sender: str, trust: ldp.TrustDomain) -> None:
        super().__init__(settings.name, settings.context or "caller", settings.idempotent)
        self._settings = settings
        self._limits = limits
        self._trust = trust
        self._transport = Transport(settings, limits, sender)
        self._card: ldp.IdentityCard | None = None
        self._cache = SessionCache(settings.ttl_secs, self._retire)
        self._discovery = SingleFlight[ldp.IdentityCard]()
        self._handshakes = SingleFlight[None]()
        self._closing = Background()
        self._forgotten = LRUCache[str, bool](10_000)  # upstream ids of conversations that the delegate has lost
        self._handshake_failed = False  # for a reason that a good card does not disprove

    def links(self) -> list[LdpSession]:
        return self._cache.sessions()

    def ready_link(self, task: Task) -> Link | None:
        return self._cache.lend(self.scope(task), self._tasks_per_session)

    async def open_link(self, task: Task, recall: Recall) -> Link:
        card = self._card or await self._discovery.run(None, self._discover)  # it may change the context
        scope = self.scope(task)
        while (link := self.ready_link(task)) is None:
            await self._handshakes.run(scope, lambda: self._establish(card, task.caller, scope, recall))
        return link

    def rejoin(self, task: Task, attempt: Attempt) -> Link:
        conversation = Conversation(self.scope(task), attempt.upstream_session or "", attempt.payload_mode or ldp.TEXT)
        return RejoinedSession(task.caller, conversation, self._peer, self._transport, self._limits, lambda _: None)

    async def refresh(self) -> None:
        with suppress(NotSent):
            await self._discovery.run(None, self._discover)

    async def close_link(self, scope: str, stored: Conversation | None) -> None:
        if session := self._cache.remove(scope) or (stored and self._session("", stored)):
            self._closing.start(session.close())

    async def close(self) -> None:
        self._discovery.cancel()
        self._handshakes.cancel()
        for session in self.links():
            if not session.left_running:
                self._retire(session)
        await self._closing.finish(self._limits.cancel_secs)
        await self._transport.close()

    @property
    def _peer(self) -> str:
        return self._card.delegate_id if self._card else self._transport.url

    @property
    def _tasks_per_session(self) -> int | None:
        return {"task": 1, "caller": self._settings.max_session_tasks, "session": None}[self.context]

    def _session(self, caller: str, conversation: Conversation) -> LdpSession:
        return LdpSession(caller, conversation, self._peer, self._transport, self._limits, self._take_back)

    def _take_back(self, session: LdpSession) -> None:
        if session.forgotten and self.remembers:
            self._forgotten[session.conversation.upstream_id] = True
        if session.unreachable:
            self.mark(session.unreachable)
            session.unreachable = None
        self._cache.take_back(session)

    def _retire(self, session: LdpSession) -> None:
        # A conversation's upstream session is closed only with ours.
        if not (self.remembers or session.forgotten):
            self._closing.start(session.close())

    async def _discover(self) -> ldp.IdentityCard:
        async with self._before_any_task():
            card = await self._transport.fetch_card()
            if not self._trust.trusts(card.trust_domain.name):
                self._card, self.skills = None, {}
                distrust = f"its trust domain {card.trust_domain.name!r:.80} is not in gateway.trusted_domains"
                raise NotSent(failure(Code.FORBIDDEN, f"delegate {self.name} is not trusted: {distrust}"))
        self._card, self.skills = card, {skill.name: skill for skill in card.capabilities}
        self.context = self._settings.context or ("session" if GATEWAY_MARK in card.metadata else "caller")
        if not self._handshake_failed:
            self.mark(None)
        return card

    async def _establish(self, card: ldp.IdentityCard, caller: str, scope: str, recall: Recall) -> None:
        stored = await recall()
        if stored and stored.upstream_id not in self._forgotten:
            return self._cache.add(self._session(caller, stored))
        try:
            async with self._before_any_task():
                session = self._session(caller, Conversation(scope, *await self._handshake(card)))
        except NotSent as refusal:
            self._handshake_failed = refusal.retry_after is None
            raise
        if stored:
            session.lost = "it no longer knows the session"
        self._handshake_failed = False
        self.mark(None)
        return self._cache.add(session)

    async def _handshake(self, card: ldp.IdentityCard) -> tuple[str, str]:
        transport, proposed = self._transport, str(uuid4())
        offer = await transport.exchange(handshake.hello(transport.sender), transport.url)
        if not isinstance(offer, ldp.CapabilityManifest):
            raise self._rejection(offer)
        proposal = handshake.propose(card, offer, self._trust.name, self._settings.ttl_secs)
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
    async def _before_any_task(self) -> AsyncIterator[None]:
        """Whatever goes wrong in here, no task was sent."""
        try:
            async with asyncio.timeout(self._limits.connect_secs):
                yield
        except (NotSent, MaybeSent, TimeoutError, ldp.InvalidMessage) as fault:
            refusal = self._as_not_sent(fault)
            self.mark(refusal.error.message)
            raise refusal from None

    def _as_not_sent(self, fault: Exception) -> NotSent:
        match fault:
            case NotSent():
                return fault
            case HttpFault() if fault.status == 500 and "signature" in str(fault).lower():  # Rust's way to say it
                return NotSent(failure(Code.UNAUTHENTICATED, f"{fault}; check this delegate's `secret`"))
            case HttpFault():
                cause = str(fault) if fault.status else f"the connection to delegate {self.name} broke"
                return NotSent(failure(Code.UNAVAILABLE, cause), 0)
            case MaybeSent():
                return NotSent(fault.error)
            case TimeoutError():
                return NotSent(failure(Code.UNAVAILABLE, f"delegate {self.name} does not answer (connect_secs)"), 0)
        return NotSent(self._transport.bad_reply(str(fault)).error)
