"""How a session ends and comes back: close, expiry and resume. None of them may lose work."""

import asyncio
from functools import partial

import structlog

from gateway.config.schema import Caller
from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.core.verbs.links import SessionLinks
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.settling import Settling
from gateway.core.workspaces.workspaces import Workspaces
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import Session, SessionKey
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import fence, merges, sessions
from gateway.store.tasks import stop_requests
from gateway.workspaces import disposal

log = structlog.get_logger()


class Lifecycle:
    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        workspaces: Workspaces,
        delegates: Delegates,
        sessions: Sessions,
        runs: ActiveRuns,
        links: SessionLinks,
        settling: Settling,
    ) -> None:
        self._database = database
        self._cluster = cluster
        self._workspaces = workspaces
        self._delegates = delegates
        self._sessions = sessions
        self._runs = runs
        self._peers = cluster.peers
        self._links = links
        self._settling = settling
        self._resume_on = cluster.remote_calls.portable("resume", self._resume)
        self._close_on = cluster.remote_calls.portable("close", self._close)

    async def resume(self, caller: Caller, session_id: str, delegate: str | None) -> Session:
        """Reopen it, on another delegate if one is named. Its next task opens the link."""
        self._delegates.check_exists(delegate)
        record = await self._sessions.visible(caller, session_id)
        return await self._resume_on(self._sessions.host_for(record, delegate), caller, record.id, delegate)

    async def close(self, caller: Caller, session_id: str, force: bool = False) -> Session:
        """Take no more tasks, cancel the unfinished ones, end its agents and remove its worktree."""
        record = await self._sessions.visible(caller, session_id)
        host = record.workspace_node
        if not self._peers.is_up(host) and (force or not record.project):
            host = None  # its files stay on that node, until it is closed again
        return await self._close_on(host, caller, record.id, force)

    async def _resume(self, caller: Caller, session_id: str, delegate: str | None) -> Session:
        async with self._settling.held(caller, session_id) as record:
            self._workspaces.projects.check_session(caller, record)
            fresh = None
            if record.workspace:
                await self._sessions.restored(record)
            elif record.project:  # its last worktree was merged or given up
                fresh = await self._workspaces.create(record, self._sessions.preset(record.preset), None)
            try:
                resume = fence.writing(record.key, sessions.resume)
                await self._database.write(resume, record.id, delegate, fresh, clock.now())
            except sessions.Stale:
                await self._workspaces.discard(fresh)
            except (Refusal, StoreUnavailable):
                await self._workspaces.discard(fresh)
                raise
        return await self._sessions.view(record.key)

    async def _close(self, caller: Caller, session_id: str, force: bool) -> Session:
        async with self._settling.held(caller, session_id) as record:
            workspace, worktree = record.workspace, None
            if workspace and record.project and (self._peers.is_here(workspace.node) or not force):
                worktree = self._workspaces.worktree(workspace)
            if worktree and not force:
                await self._workspaces.aside(partial(disposal.refuse_if_unmerged, worktree))
            await self._database.write(fence.writing(record.key, sessions.close), record, caller.name, force)
            await self._runs.cancel(self._runs.of_session(record.id), stop_requests.SESSION_CLOSED)
            is_idle = partial(self._database.read, sessions.is_idle, record.id)
            await self._cluster.wait_for_others(record.id, is_idle, self._runs.stopping_secs)
            await self._links.close(record.key)
            if worktree:
                try:
                    if self._runs.of_session(record.id):
                        raise Refusal(Code.SESSION_BUSY, "its tasks have not stopped yet; close it again")
                    if not force:  # the agent may have written more while it was being stopped
                        await self._workspaces.aside(partial(disposal.refuse_if_unmerged, worktree))
                    ref, folder = await self._workspaces.aside(partial(disposal.dispose, worktree))
                except Refusal:
                    await self._database.write(sessions.resume, record.id, None, None, clock.now())
                    raise
                await self._database.write(merges.note_removal, record.id, ref, folder)
        return await self._sessions.view(record.key)

    async def expire_idle(self) -> None:
        while due := await self._database.read(sessions.due, clock.now()):
            await asyncio.gather(*map(self._expire, due))

    async def _expire(self, session: SessionKey) -> None:
        if await self._database.write(sessions.expire, session.id, clock.now()):
            log.info("session_expired", session=session.id)
            await self._links.close(session)
