"""The verbs on sessions."""

from uuid import uuid4

import structlog
from cachetools import LRUCache
from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.delegates import Delegates
from gateway.core.ids import id_fault
from gateway.core.journal import Node, event
from gateway.core.runs import Runs
from gateway.model import clock
from gateway.model.codes import Code, Refusal, failure
from gateway.model.events import Kind
from gateway.model.sessions import SessionRecord
from gateway.store import sessions
from protocol.ldp import TrustDomain
from protocol.ldp.handshake import DEFAULT_TTL_SECS, Proposal, expiry_grace

log = structlog.get_logger()

_API_IDLE_SECS = 3600


class Sessions:
    def __init__(self, node: Node, trust: TrustDomain, delegates: Delegates, runs: Runs) -> None:
        self._node = node
        self._database = node.database
        self._trust = trust
        self._delegates = delegates
        self._runs = runs
        # Whether a session is open is decided by each write, so nothing in here goes stale.
        self._records = LRUCache[str, SessionRecord](10_000)

    async def accept_proposal(self, caller: Caller, proposed_id: str, proposal: Proposal) -> str:
        """Open an inbound LDP session, under the proposed id unless that is taken or unfit."""
        limits, ttl_secs = self._node.limits, proposal.ttl_secs
        if distrust := proposal.distrust(self._trust, caller.trust_domain):
            raise Refusal(Code.SESSION_REJECTED, distrust)
        if ttl_secs and ttl_secs > limits.session_ttl_max_secs:
            raise Refusal(Code.SESSION_REJECTED, f"the longest TTL here is {limits.session_ttl_max_secs:g} s")
        secs = ttl_secs or min(DEFAULT_TTL_SECS, limits.session_ttl_max_secs)
        session = SessionRecord(
            id=str(uuid4()) if id_fault(proposed_id, limits.id_chars) else proposed_id,
            caller=caller.name,
            origin="ldp",
            idle_secs=secs + expiry_grace(secs),
            created_at=clock.now(),
        )
        while not await self._database.write(sessions.create, session):
            session = replace(session, id=str(uuid4()))
        self._records[session.id] = session
        return session.id

    def draft(self, caller: Caller) -> SessionRecord:
        """A session that is stored with its first task."""
        return SessionRecord(
            id=str(uuid4()), caller=caller.name, origin="api", idle_secs=_API_IDLE_SECS, created_at=clock.now()
        )

    async def owned(self, caller: Caller, session_id: str) -> SessionRecord:
        session = self._records.get(session_id)
        if session is None and (session := await self._database.read(sessions.find, session_id)):
            self._records[session_id] = session
        if session is None or session.caller != caller.name:
            raise Refusal(Code.SESSION_NOT_FOUND, f"this caller has no session {session_id!r:.300}")
        return session

    async def attest(self, caller: Caller, session_id: str, claim: object, evidence: object) -> None:
        session = await self.owned(caller, session_id)
        attestation = event(Kind.ATTESTATION, {"claim": claim, "evidence": evidence})
        await self._database.write(sessions.use, session.id, None, [attestation])

    async def close(self, caller: Caller, session_id: str) -> None:
        """Take no more tasks, cancel the unfinished ones, and end its agents."""
        session = await self.owned(caller, session_id)
        await self._database.write(sessions.close, session.id, clock.now())
        await self._runs.stop(self._runs.of_session(session.id), failure(Code.CANCELLED, "its session was closed"))
        await self._delegates.close_links(session.id)

    async def expire(self) -> None:
        while await self._database.read(sessions.any_due, clock.now()):
            for session_id in await self._database.write(sessions.expire, clock.now()):
                log.info("session_expired", session=session_id)
                await self._delegates.close_links(session_id)
