"""Looking at a session's work."""

from itertools import islice
from typing import BinaryIO

from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.node import Node
from gateway.core.sessions import Sessions
from gateway.model.api import Page, Proposals
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Artifact, Diff, WorkspaceRecord
from gateway.workspaces import files, review


class Reviews:
    def __init__(self, node: Node, sessions: Sessions) -> None:
        self._limits = node.limits
        self._workspaces = node.workspaces
        self._sessions = sessions

    async def diff(self, caller: Caller, session_id: str) -> Diff:
        record, warning = await self._restored(caller, session_id)
        if not record.git_dir:
            raise Refusal(Code.NO_WORKSPACE, "this session has no project, and so no diff; see its artifacts")
        worktree = self._workspaces.worktree(record)
        return replace(
            await self._workspaces.aside(lambda: review.diff(worktree, self._limits.diff_bytes)), warning=warning
        )

    async def proposals(self, caller: Caller, session_id: str, start: int, limit: int) -> Proposals:
        record, _ = await self._restored(caller, session_id)

        def read() -> Proposals:
            from gateway.workspaces import proposals  # YAML is slow to import, and most gateways never need it

            found, outside = proposals.find(record.path), []
            if record.git_dir:
                worktree = self._workspaces.worktree(record)
                outside = review.outside(worktree, review.changed_files(worktree))
            more = str(start + limit) if len(found) > start + limit else None
            return Proposals(found[start : start + limit], more, outside_files=outside)

        return await self._workspaces.aside(read)

    async def artifacts(self, caller: Caller, session_id: str, start: int, limit: int) -> Page[Artifact]:
        """The files of a plain folder, or those that were changed in a worktree."""
        record, _ = await self._restored(caller, session_id)

        def read() -> Page[Artifact]:
            worktree = self._workspaces.worktree(record) if record.git_dir else None
            names = review.changed_files(worktree) if worktree else files.names_in(record.path)
            servable = filter(None, (files.artifact(record.path, name) for name in names))
            found = list(islice(servable, start, start + limit + 1))
            return Page(found[:limit], str(start + limit) if len(found) > limit else None)

        return await self._workspaces.aside(read)

    async def open_artifact(self, caller: Caller, session_id: str, name: str) -> BinaryIO:
        record, _ = await self._restored(caller, session_id)
        return await self._workspaces.aside(lambda: files.open_inside(record.path, name))

    async def _restored(self, caller: Caller, session_id: str) -> tuple[WorkspaceRecord, str | None]:
        async with self._workspaces.lock("session", session_id):  # so as not to bring back one that a merge is removing
            session = await self._sessions.visible(caller, session_id)
            self._sessions.check_project(caller, session.project)
            return await self._sessions.restored(session)
