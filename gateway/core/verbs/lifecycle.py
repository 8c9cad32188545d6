"""How a session ends and comes back: close, merge, expiry and resume. None of them may lose work."""

import asyncio
from contextlib import suppress
from functools import partial

import structlog
from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.core.verbs.sessions import Sessions
from gateway.core.workspaces import Workspaces
from gateway.model import clock
from gateway.model.api import MergeRequest
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import Session, SessionKey, SessionRecord
from gateway.model.workspaces import MergePlan
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import conversations, fence, merges, sessions
from gateway.store.tasks import stop_requests
from gateway.workspaces import merging

log = structlog.get_logger()
_CLOSE_LINKS_SECS = 10


class Lifecycle:
    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        workspaces: Workspaces,
        delegates: Delegates,
        sessions: Sessions,
        runs: ActiveRuns,
    ) -> None:
        self._database = database
        self._cluster = cluster
        self._workspaces = workspaces
        self._delegates = delegates
        self._sessions = sessions
        self._runs = runs
        self._peers = cluster.peers
        self._unsettled = True  # a merge may have been cut short, by a crash or by the store
        self._resume_on = cluster.remote_calls.portable("resume", self._resume)
        self._close_on = cluster.remote_calls.portable("close", self._close)
        self._merge_on = cluster.remote_calls.portable("merge", self._merge)
        self._close_links_on = cluster.remote_calls.portable("close_links", self._close_own_links, _CLOSE_LINKS_SECS)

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

    async def merge(self, caller: Caller, session_id: str, request: MergeRequest) -> Session:
        if request.commit is not None and (not request.commit.strip() or "\0" in request.commit):
            raise Refusal(Code.INVALID_MESSAGE, "a commit message cannot be empty or hold a NUL")
        record = await self._sessions.visible(caller, session_id)
        return await self._merge_on(record.workspace_node, caller, record.id, request)

    async def _resume(self, caller: Caller, session_id: str, delegate: str | None) -> Session:
        async with self._workspaces.lock("session", session_id):
            record, fresh = await self._settled(caller, session_id), None
            self._sessions.check_project(caller, record.project)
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
        async with self._workspaces.lock("session", session_id):
            record = await self._settled(caller, session_id)
            workspace, worktree = record.workspace, None
            if workspace and record.project and (self._peers.is_here(workspace.node) or not force):
                worktree = self._workspaces.worktree(workspace)
            if worktree and not force:
                await self._workspaces.aside(worktree.refuse_if_unmerged)
            await self._database.write(fence.writing(record.key, sessions.close), record, caller.name, force)
            await self._runs.cancel(self._runs.of_session(record.id), stop_requests.SESSION_CLOSED)
            is_idle = partial(self._database.read, sessions.is_idle, record.id)
            await self._cluster.wait_for_others(record.id, is_idle, self._runs.stopping_secs)
            await self.close_links(record.key)
            if worktree:
                try:
                    if self._runs.of_session(record.id):
                        raise Refusal(Code.SESSION_BUSY, "its tasks have not stopped yet; close it again")
                    if not force:  # the agent may have written more while it was being stopped
                        await self._workspaces.aside(worktree.refuse_if_unmerged)
                    ref, folder = await self._workspaces.aside(worktree.dispose)
                except Refusal:
                    await self._database.write(sessions.resume, record.id, None, None, clock.now())
                    raise
                await self._database.write(merges.note_removal, record.id, ref, folder)
        return await self._sessions.view(record.key)

    async def _merge(self, caller: Caller, session_id: str, request: MergeRequest) -> Session:
        async with self._workspaces.lock("session", session_id):
            record = await self._settled(caller, session_id)
            if not record.workspace and record.merged_commit:  # a repeat, after an answer that was lost
                return await self._sessions.view(record.key)
            self._sessions.check_project(caller, record.project)
            workspace, rebuilt = await self._sessions.restored(record)
            if rebuilt:
                raise Refusal(Code.WORKSPACE_MISSING, f"{rebuilt}; review it, and merge again")
            if not workspace.git_dir:
                raise Refusal(Code.NO_WORKSPACE, "this session has no project to merge into")
            worktree, plan = self._workspaces.worktree(workspace), None
            await self._database.write(merges.begin, record.id)
            try:
                async with self._workspaces.lock("repository", workspace.git_dir):
                    made = await self._workspaces.aside(
                        lambda: merging.plan(worktree, request.commit, request.revision)
                    )
                    await self._database.write(merges.note_plan, record.id, plan := replace(made, by=caller.name))
                    await self._workspaces.aside(lambda: merging.land(worktree, made))
            finally:
                await self._settle(record, plan)
        log.info("merged", session=record.id, by=caller.name, commit=made.commit)
        return await self._sessions.view(record.key)

    async def settle_merges(self) -> None:
        if self._unsettled:
            unsettled, self._unsettled = await self._database.read(merges.unsettled, self._peers.name), False
            for session_id in unsettled:
                async with self._workspaces.lock("session", session_id):
                    with suppress(Refusal):  # without git, it stays unsettled until it is next used
                        await self._settle_stored(session_id)

    async def expire_idle(self) -> None:
        while due := await self._database.read(sessions.due, clock.now()):
            await asyncio.gather(*map(self._expire, due))

    async def close_links(self, session: SessionKey) -> None:
        """On the nodes that have them; best effort."""
        for node in await self._cluster.nodes_with(session.scope):
            with suppress(Refusal):
                await self._close_links_on(node, session)

    async def _expire(self, session: SessionKey) -> None:
        if await self._database.write(sessions.expire, session.id, clock.now()):
            log.info("session_expired", session=session.id)
            await self.close_links(session)

    async def _close_own_links(self, session: SessionKey) -> None:
        stored = await self._database.read(conversations.in_scope, session.scope)
        if not self._runs.of_session(session.id):  # a task may have reopened it meanwhile
            await self._delegates.close_links(session.scope, stored)

    async def _settled(self, caller: Caller, session_id: str) -> SessionRecord:
        """The session, with no merge of it left half done. Its lock is held."""
        record = await self._sessions.visible(caller, session_id)
        return await self._sessions.visible(caller, session_id) if await self._settle_stored(record.id) else record

    async def _settle_stored(self, session_id: str) -> bool:
        try:
            if cut_short := await self._database.read(merges.in_progress, session_id):
                await self._settle(*cut_short)
        except StoreUnavailable:
            self._unsettled = True
            raise
        return cut_short is not None

    async def _settle(self, record: SessionRecord, plan: MergePlan | None) -> None:
        """End a merge by what the repository shows: finish it if the base has moved, and otherwise undo it."""
        assert record.workspace
        worktree = self._workspaces.worktree(record.workspace)
        try:
            if plan is None or not await self._workspaces.aside(lambda: merging.has_landed(worktree, plan)):
                return await self._database.write(merges.undo, record.id)
            await self.close_links(record.key)
            try:
                ref, folder = await self._workspaces.aside(lambda: worktree.dispose(plan.tree))
            except Refusal as refusal:  # the merge stands all the same
                log.warning("worktree_not_removed", session=record.id, problem=refusal.detail)
                ref, folder = None, record.workspace.path
            return await self._database.write(merges.finish, record, plan, ref, folder)
        except StoreUnavailable:
            self._unsettled = True
            raise
