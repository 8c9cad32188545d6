"""The verbs on sessions."""

import asyncio
from datetime import datetime
from typing import Any, Literal
from uuid import uuid4

import structlog
from cachetools import LRUCache
from msgspec import UNSET
from msgspec.structs import asdict, replace

from gateway.config.schema import Caller, Config
from gateway.core.delegates import Delegates
from gateway.core.ids import check_ids, id_fault
from gateway.core.node import Node
from gateway.core.runs import Runs
from gateway.model import clock
from gateway.model.api import Page, Seed, SessionChanges, SessionRequest
from gateway.model.codes import Code, Refusal, failure
from gateway.model.events import Kind, event
from gateway.model.history import Message, size_of
from gateway.model.sessions import Frame, Said, Session, SessionRecord, session_scope
from gateway.model.usage import UsageTotals, totals_of
from gateway.store import conversations, history, session_views, sessions, usage
from protocol import jsontext
from protocol.ldp.handshake import DEFAULT_TTL_SECS, Proposal, expiry_grace

log = structlog.get_logger()

_API_IDLE_SECS = 3600
_DESCRIPTION_BYTES = 16 * 1024
_CACHE_BYTES = 16 * 2**20


class Sessions:
    def __init__(self, node: Node, config: Config, delegates: Delegates, runs: Runs) -> None:
        self._node = node
        self._database = node.database
        self._config = config
        self._delegates = delegates
        self._runs = runs
        self._records = LRUCache[str, SessionRecord](_CACHE_BYTES, lambda record: len(jsontext.encode(record)) + 1000)

    def draft(
        self, caller: Caller, id: str | None = None, origin: Literal["ldp", "api"] = "api", **facts: Any
    ) -> SessionRecord:
        """A session that is not stored yet."""
        facts.setdefault("idle_secs", _API_IDLE_SECS)
        return SessionRecord(id=id or str(uuid4()), caller=caller.name, origin=origin, created_at=clock.now(), **facts)

    async def accept_proposal(self, caller: Caller, proposed_id: str, proposal: Proposal) -> str:
        """Open an inbound LDP session, under the proposed id unless that is taken or unfit."""
        limits, ttl_secs = self._node.limits, proposal.ttl_secs
        if distrust := proposal.distrust(self._config.gateway.trust, caller.trust_domain):
            raise Refusal(Code.SESSION_REJECTED, distrust)
        if ttl_secs and ttl_secs > limits.session_ttl_max_secs:
            raise Refusal(Code.SESSION_REJECTED, f"the longest TTL here is {limits.session_ttl_max_secs:g} s")
        secs = ttl_secs or min(DEFAULT_TTL_SECS, limits.session_ttl_max_secs)
        fit_id = None if id_fault(proposed_id, limits.id_chars) else proposed_id
        session = self.draft(caller, fit_id, "ldp", idle_secs=secs + expiry_grace(secs))
        while not await self._database.write(sessions.create, session):
            session = replace(session, id=str(uuid4()))
        self._records[session.id] = session
        return session.id

    async def create(self, caller: Caller, request: SessionRequest) -> Session:
        check_ids(self._node.limits.id_chars, id=request.id)
        _check_description(request.title, request.labels)
        self._check_project(caller, request.project)
        self._delegates.check_exists(request.delegate)
        seed = self.read_seed(request.seed, request.instructions)
        session = self.draft(
            caller,
            request.id,
            project=request.project,
            delegate=request.delegate,
            title=request.title,
            labels={} if request.labels is None else request.labels,
            instructions=request.instructions,
            own_context=bool(request.instructions),
        )
        await self._database.write(sessions.create, session, Frame(0, seed) if seed else None)
        return await self.same_as(session)

    async def same_as(self, wanted: SessionRecord) -> Session:
        """The stored session with this id, if it was made by the same request. What can change is not compared."""
        found = await self._view(wanted.id)
        made_from = [
            (one.caller, one.project, one.instructions, one.parent and (one.parent.session, one.parent.mode))
            for one in (wanted, found)
        ]
        if made_from[0] != made_from[1]:
            raise Refusal(Code.SESSION_ID_CONFLICT, f"the id {wanted.id!r} belongs to another session")
        return found

    def read_seed(self, seed: Seed | None, instructions: str | None = None) -> list[Said]:
        messages = [] if not seed else [Said("user", seed)] if isinstance(seed, str) else seed
        if size_of(messages) + len((instructions or "").encode()) > (limit := self._node.limits.context_bytes):
            raise Refusal(Code.TOO_LARGE, f"the seed and instructions pass {limit} bytes (limits.context_bytes)")
        return messages

    async def visible(self, caller: Caller, session_id: str, *, cached: bool = False) -> SessionRecord:
        session = self._records.get(session_id) if cached else None
        if session is None and (session := await self._database.read(sessions.find, session_id)):
            self._records[session_id] = session
        if session is None or not caller.may_see(session.caller):
            raise Refusal(Code.SESSION_NOT_FOUND, f"this caller has no session {session_id!r:.300}")
        return session

    async def owned(self, caller: Caller, session_id: str, *, cached: bool = False) -> SessionRecord:
        session = await self.visible(caller, session_id, cached=cached)
        if session.caller != caller.name:
            raise Refusal(Code.FORBIDDEN, f"only {session.caller} can add to this session; fork it instead")
        return session

    async def get(self, caller: Caller, session_id: str) -> Session:
        return await self._view((await self.visible(caller, session_id, cached=True)).id)

    async def page(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[Session]:
        page = await self._database.read(session_views.page, caller.narrow(filters), cursor, limit)
        return Page(self._with_links(page.items), page.next)

    async def messages(
        self, caller: Caller, session_id: str, frame: int | None, cursor: tuple[int, int], limit: int
    ) -> Page[Message]:
        session = await self.visible(caller, session_id)
        if frame is not None and frame > session.frame:
            raise Refusal(Code.NOT_FOUND, f"this session's frames are 0 to {session.frame}")
        return await self._database.read(history.messages, session, frame, cursor, limit)

    async def usage(self, caller: Caller, filters: dict[str, str], since: datetime | None) -> UsageTotals:
        return totals_of(await self._database.read(usage.ledger, caller.narrow(filters), since))

    async def change(self, caller: Caller, session_id: str, changes: SessionChanges) -> Session:
        session = await self.visible(caller, session_id)
        given = {name: value for name, value in asdict(changes).items() if value is not UNSET}
        _check_description(*given.values())
        await self._database.write(sessions.amend, session.id, **given)
        return await self._view(session.id)

    async def attest(self, caller: Caller, session_id: str, claim: object, evidence: object) -> None:
        session = await self.owned(caller, session_id, cached=True)
        attestation = event(Kind.ATTESTATION, {"claim": claim, "evidence": evidence})
        await self._database.write(sessions.add, session.id, [attestation])

    async def resume(self, caller: Caller, session_id: str, delegate: str | None) -> Session:
        """Reopen it, on another delegate if one is named. Its next task opens the link."""
        session = await self.get(caller, session_id)
        self._delegates.check_exists(delegate)
        moved_to = None if delegate == session.delegate else delegate
        await self._database.write(sessions.resume, session.id, moved_to, clock.now())
        return await self._view(session.id)

    async def close(self, caller: Caller, session_id: str) -> Session:
        """Take no more tasks, cancel the unfinished ones, and end its agents."""
        session = await self.visible(caller, session_id, cached=True)
        await self._database.write(sessions.close, session.id)
        await self._runs.stop(self._runs.of_session(session.id), failure(Code.CANCELLED, "its session was closed"))
        await self._close_links(session.id)
        return await self._view(session.id)

    async def expire(self) -> None:
        while await self._database.read(sessions.any_due, clock.now()):
            expired = await self._database.write(sessions.expire, clock.now())
            for session_id in expired:
                log.info("session_expired", session=session_id)
            await asyncio.gather(*map(self._close_links, expired))

    async def _close_links(self, session_id: str) -> None:
        scope = session_scope(session_id)
        stored = await self._database.read(conversations.in_scope, scope)
        if not self._runs.of_session(session_id):  # a task may have reopened it meanwhile
            await self._delegates.close_links(scope, stored)

    async def _view(self, session_id: str) -> Session:
        return self._with_links([await self._database.read(session_views.view, session_id)])[0]

    def _with_links(self, views: list[Session]) -> list[Session]:
        live = self._delegates.live_scopes()
        return [
            replace(view, activity="idle") if view.activity == "asleep" and session_scope(view.id) in live else view
            for view in views
        ]

    def _check_project(self, caller: Caller, name: str | None) -> None:
        usable = [
            project.name for project in self._config.projects if caller.operator or project.name in caller.projects
        ]
        if name is not None and name not in usable:
            known = ", ".join(usable) or "none"
            raise Refusal(Code.PROJECT_NOT_FOUND, f"this caller has no project {name!r:.300}; it has: {known}")


def _check_description(*parts: object) -> None:
    if len(jsontext.encode(parts)) > _DESCRIPTION_BYTES:
        raise Refusal(Code.TOO_LARGE, f"a session's title and labels may take {_DESCRIPTION_BYTES} bytes")
