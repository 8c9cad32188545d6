"""Ending a merge, a push, a revert or an update by what git shows, also one that a crash or the store cut short."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import structlog
from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.cluster.peers import Peers
from gateway.core.verbs.links import SessionLinks
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.submissions import Submissions
from gateway.core.workspaces.workspaces import Workspaces
from gateway.model.codes import Refusal
from gateway.model.sessions import SessionRecord
from gateway.model.tasks import AFTER_PUSH
from gateway.model.workspaces import MergePlan, Push, Reset
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import merges, sessions, steps
from gateway.workspaces import disposal, merging, pushing, resets
from gateway.workspaces.worktree import Worktree
from protocol.ids import new_id

log = structlog.get_logger()


class Settling:
    def __init__(
        self,
        database: Database,
        peers: Peers,
        workspaces: Workspaces,
        sessions: Sessions,
        links: SessionLinks,
        submissions: Submissions,
    ) -> None:
        self._database = database
        self._peers = peers
        self._workspaces = workspaces
        self._sessions = sessions
        self._links = links
        self._submissions = submissions
        self._unsettled = True  # something may have been cut short

    @asynccontextmanager
    async def held(self, caller: Caller, session_id: str) -> AsyncIterator[SessionRecord]:
        """The session, with nothing of it left half done, and with its lock held."""
        async with self._workspaces.lock("session", session_id):
            with self._minding_the_store():
                record = await self._sessions.visible(caller, session_id)
                yield await self._sessions.visible(caller, session_id) if await self._settle(record) else record

    async def settle_all(self) -> None:
        if self._unsettled:
            with self._minding_the_store():
                self._unsettled, read, node = False, self._database.read, self._peers.name
                for session_id in (*await read(merges.unsettled, node), *await read(steps.unsettled, node)):
                    async with self._workspaces.lock("session", session_id):
                        with suppress(Refusal):  # without git, it stays unsettled until it is next used
                            if record := await read(sessions.find, session_id):
                                await self._settle(record)

    async def end_merge(self, record: SessionRecord, plan: MergePlan | None) -> bool:
        """Finish it if the base has moved, and otherwise undo it. Says whether it has landed."""
        worktree = self._worktree(record)
        if plan is None or not await self._workspaces.aside(lambda: merging.settle(worktree, plan)):
            await self._database.write(merges.undo, record.id)
            return False
        await self._links.close(record.key)
        try:
            ref, folder = await self._workspaces.aside(lambda: disposal.dispose(worktree, plan))
        except Refusal as refusal:  # the merge stands all the same
            log.warning("worktree_not_removed", session=record.id, problem=refusal.detail)
            ref, folder = None, str(worktree.path)
        await self._database.write(merges.finish, record, plan, ref, folder)
        return True

    async def end_push(self, record: SessionRecord, push: Push, warnings: list[str], *, was_taken: bool) -> bool:
        """Whether it has arrived. Unless git has said that it `was_taken`, the remote is asked."""
        aside, worktree, write = self._workspaces.aside, self._worktree(record), self._database.write
        try:
            if not (was_taken or await aside(lambda: pushing.has_arrived(self._workspaces.home(record), push))):
                await write(steps.amend_workspace, record.id, pending=None)
                return False
        except Refusal as refusal:
            doubt = f"it is not known whether the push to {push.branch} has arrived; push again ({refusal.detail})"
            await write(steps.finish_push, record, replace(push, is_in_doubt=True), None, [doubt])
            return False
        try:
            await aside(lambda: pushing.follow(worktree, push))
        except Refusal as refusal:
            warnings.append(f"the push has arrived, but the session's own branch lacks its commit: {refusal.detail}")
        task = None
        with suppress(Refusal):  # a reload may have removed the project meanwhile
            if (await aside(lambda: self._workspaces.home(record))).project.after_push:
                task = f"after-push-{new_id()[:18]}"
        await write(steps.finish_push, record, push, task, warnings)
        log.info("pushed", session=record.id, by=push.by, commit=push.commit)
        await self._start_after_push(record.id)
        return True

    async def end_reset(self, record: SessionRecord, reset: Reset, *, was_cut_short: bool) -> None:
        worktree, write = self._worktree(record), self._database.write
        if await asyncio.to_thread(lambda: worktree.is_confined):
            # A sandbox's guards hold only on the files that it began with.
            await self._links.close(record.key)
        try:
            warnings = await self._workspaces.aside(
                lambda: resets.carry_out(worktree, self._workspaces.home(record), reset)
            )
        except Refusal as refusal:
            if not was_cut_short:
                await write(steps.amend_workspace, record.id, pending=None)
                raise
            warnings = [f"the {reset.action} may be incomplete; revert {reset.id} to undo it ({refusal.detail})"]
            reset = replace(reset, message=f"{reset.message} This was cut short, and may be incomplete.")
        await write(steps.finish_reset, record, reset, warnings)

    async def _settle(self, record: SessionRecord) -> bool:
        """Whether there was anything to settle."""
        if not (record.project and record.workspace):
            return False
        pending = record.workspace.pending if self._peers.is_here(record.workspace.node) else None
        if cut_short := await self._database.read(merges.in_progress, record.id):
            await self.end_merge(*cut_short)
        elif isinstance(pending, Push):
            await self.end_push(record, pending, [], was_taken=False)
        elif pending:
            await self.end_reset(record, pending, was_cut_short=True)
        elif record.pushed:
            await self._start_after_push(record.id)
        return bool(cut_short or pending)

    async def _start_after_push(self, session_id: str) -> None:
        record = await self._database.read(sessions.find, session_id)
        if not (record and (pushed := record.pushed)):
            return
        if await self._database.read(steps.awaits_after_push, record):
            what = {"remote": pushed.remote, "branch": pushed.branch, "commit": pushed.commit}
            try:
                await self._submissions.submit_own(record, AFTER_PUSH, what, pushed.after_push)
            except Refusal:  # as while the gateway shuts down
                self._unsettled = True

    def _worktree(self, record: SessionRecord) -> Worktree:
        assert record.workspace
        return self._workspaces.worktree(record.workspace)

    @contextmanager
    def _minding_the_store(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable:
            self._unsettled = True
            raise
