"""Looking at a session's work."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from gateway.background import to_the_end
from gateway.config.schema import Caller, Limits
from gateway.core.cluster.remote_calls import RemoteCalls
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.settling import Settling
from gateway.core.verbs.tasks import Tasks
from gateway.core.workspaces.checks import ProjectChecks
from gateway.core.workspaces.workspaces import Workspaces
from gateway.fairness.shares import current
from gateway.model.api import Page, Proposals
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import SessionRecord
from gateway.model.workspaces import CONTEXT_LINES, Artifact, Checkpoint, Diff, Span, WorkspaceRecord
from gateway.workspaces import files, review
from gateway.workspaces.worktree import Worktree

T = TypeVar("T")
_PIECE_BYTES = 2**20


class Reviews:
    def __init__(
        self,
        limits: Limits,
        remote_calls: RemoteCalls,
        workspaces: Workspaces,
        sessions: Sessions,
        tasks: Tasks,
        settling: Settling,
        checks: ProjectChecks,
    ) -> None:
        self._checks = checks
        self._tasks = tasks
        self._settling = settling
        self._limits = limits
        self._workspaces = workspaces
        self._sessions = sessions
        self._diff_on = remote_calls.portable("diff", self._diff)
        self._patch_on = remote_calls.portable("patch", self._patch)
        self._proposals_on = remote_calls.portable("proposals", self._proposals)
        self._artifacts_on = remote_calls.portable("artifacts", self._artifacts)
        self._piece_on = remote_calls.portable("piece", self._piece)

    async def diff(
        self, caller: Caller, session_id: str, task: str | None, file: str | None, context: int = CONTEXT_LINES
    ) -> Diff:
        make = partial(self._diff_on, await self._host(caller, session_id), caller, session_id, task, file, context)
        return await _within_room(make, lambda diff: len(diff.patch) + 2 * sum(map(len, diff.files)))

    async def patch(
        self, caller: Caller, session_id: str, task: str | None, file: str | None, revision: str | None
    ) -> bytes:
        host = await self._host(caller, session_id)
        return await _within_room(partial(self._patch_on, host, caller, session_id, task, file, revision), len)

    async def proposals(self, caller: Caller, session_id: str, start: int, limit: int) -> Proposals:
        return await self._proposals_on(await self._host(caller, session_id), caller, session_id, start, limit)

    async def artifacts(self, caller: Caller, session_id: str, start: int, limit: int) -> Page[Artifact]:
        """The files of a plain folder, or those that were changed in a worktree."""
        return await self._artifacts_on(await self._host(caller, session_id), caller, session_id, start, limit)

    async def artifact(self, caller: Caller, session_id: str, name: str) -> AsyncIterator[bytes]:
        """At least one piece, and all of them from one version of the file."""
        host, offset, version = await self._host(caller, session_id), 0, None
        while True:
            read = partial(self._piece_on, host, caller, session_id, name, offset)
            piece, found = await _within_room(read, lambda made: len(made[0]))
            if version not in (None, found):
                raise Refusal(Code.STALE_REVISION, "the file changed while it was being read")
            yield piece
            if len(piece) < _PIECE_BYTES:
                return
            offset, version = offset + len(piece), found

    async def _host(self, caller: Caller, session_id: str) -> str | None:
        workspace = (await self._sessions.visible(caller, session_id)).last_workspace
        return workspace.node if workspace else None

    async def _diff(self, caller: Caller, session_id: str, task: str | None, file: str | None, context: int) -> Diff:
        most = self._limits.diff_bytes if file is None else self._limits.output_bytes
        session = await self._sessions.visible(caller, session_id)
        is_all_open_work = task is None and file is None and session.workspace is not None

        def read(worktree: Worktree, span: Span) -> Diff:
            diff = review.diff(worktree, span, file, most, context)
            if not (is_all_open_work and worktree.exists):
                return diff
            return replace(diff, left_out=review.left_out(worktree, diff.files), behind=review.behind(worktree, span))

        found, warning = await self._compare(caller, session_id, task, read)
        if is_all_open_work:
            with suppress(Refusal):  # the work can be read even if its project's settings cannot
                names, has_gate = await self._checks.offered(session)
                found = replace(found, project_checks=names, require_checks=has_gate)
        return replace(found, warning=warning)

    async def _patch(
        self, caller: Caller, session_id: str, task: str | None, file: str | None, revision: str | None
    ) -> bytes:
        def read(worktree: Worktree, span: Span) -> bytes:
            if revision is not None and not review.has_revision(span, revision):
                raise Refusal(Code.STALE_REVISION, "the work has changed since that revision; ask again")
            return review.exact_patch(worktree, span, file, self._limits.output_bytes)

        return (await self._compare(caller, session_id, task, read))[0]

    async def _compare(
        self, caller: Caller, session_id: str, task_id: str | None, read: Callable[[Worktree, Span], T]
    ) -> tuple[T, str | None]:
        """Of all the session's work, or of one turn; and a warning."""
        session, warning = await self._sessions.visible(caller, session_id), None
        self._workspaces.projects.check_session(caller, session)
        if session.workspace and not session.project:
            raise Refusal(Code.NO_WORKSPACE, "this session has no project, and so no diff")
        checkpoint = None
        if task_id is not None and session.project:
            task, checkpoint = await self._tasks.checkpoint_of(session, task_id)
            if task.ended and checkpoint.after is None:
                warning = "the end of this turn was not recorded, so this shows all that has changed since its start"
        if (span := _stored_span(session, checkpoint)) and session.last_workspace:
            stored = self._workspaces.worktree(session.last_workspace)
            return await self._workspaces.look(lambda: read(stored, span)), None
        record, rebuilt = await self._restored(caller, session_id)

        def look() -> T:
            with self._workspaces.worktree(record).looking() as worktree:
                return read(
                    worktree, review.since(worktree, checkpoint.before) if checkpoint else review.work_of(worktree)
                )

        return await self._workspaces.look(look), rebuilt or warning

    async def _proposals(self, caller: Caller, session_id: str, start: int, limit: int) -> Proposals:
        record, _ = await self._restored(caller, session_id)

        def read() -> Proposals:
            from gateway.workspaces import proposals  # YAML is slow to import, and most gateways never need it

            found, outside = proposals.find(record.path), []
            if record.git_dir and (found or record.paths):
                worktree = self._workspaces.worktree(record)
                changed = review.changed_files(worktree)
                found = [proposals.with_status(one, changed) for one in found]
                outside = review.outside(worktree, list(changed))
            more = str(start + limit) if len(found) > start + limit else None
            return Proposals(found[start : start + limit], more, outside_files=outside)

        return await self._workspaces.look(read)

    async def _artifacts(self, caller: Caller, session_id: str, start: int, limit: int) -> Page[Artifact]:
        record, _ = await self._restored(caller, session_id)
        if record.in_place:
            raise Refusal(
                Code.NO_WORKSPACE, f"this session works in place, so its files are among those of {record.path}"
            )

        def read() -> Page[Artifact]:
            worktree = self._workspaces.worktree(record) if record.git_dir else None
            names = review.changed_files(worktree) if worktree else files.names_in(record.path)
            servable = filter(None, (files.artifact(record.path, name) for name in names))
            found = list(islice(servable, start, start + limit + 1))
            return Page(found[:limit], str(start + limit) if len(found) > limit else None)

        return await self._workspaces.look(read)

    async def _piece(self, caller: Caller, session_id: str, name: str, offset: int) -> tuple[bytes, str]:
        record, _ = await self._restored(caller, session_id)

        def read() -> tuple[bytes, str]:
            with files.open_inside(record.path, name) as file:
                piece, status = os.pread(file.fileno(), _PIECE_BYTES, offset), os.fstat(file.fileno())
            return piece, f"{status.st_ino}/{status.st_mtime_ns}"

        return await self._workspaces.look(read)

    async def _restored(self, caller: Caller, session_id: str) -> tuple[WorkspaceRecord, str | None]:
        async def restore() -> tuple[WorkspaceRecord, str | None]:
            async with self._settling.held(caller, session_id) as session:  # or it could undo a merge's removal
                self._workspaces.projects.check_session(caller, session)
                return await self._sessions.restored(session)

        return await to_the_end(restore())


def _stored_span(session: SessionRecord, checkpoint: Checkpoint | None) -> Span | None:
    """If the worktree's files are not needed: for a turn that has ended, and for work that was merged or pushed."""
    if checkpoint:
        return Span(checkpoint.before.tree, checkpoint.before.head, checkpoint.after) if checkpoint.after else None
    if session.workspace or not session.former:
        return None
    return session.merged or next((push.reviewed for push in reversed(session.former.pushes)), None)


async def _within_room(make: Callable[[], Awaitable[T]], size_of: Callable[[T], int]) -> T:
    """No room is taken beforehand, as git may be slow. What has none is let go, and made again when there is some."""
    made, room = await make(), current.get().room
    if room is None or room.try_take(size := size_of(made)):
        return made
    del made
    await room.take(size)
    return await make()
