"""The verbs that move a worktree's work: merge, push, update and revert; and the one that checks it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.cluster.remote_calls import RemoteCalls
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.settling import Settling
from gateway.core.verbs.submissions import Submissions
from gateway.core.verbs.tasks import Tasks
from gateway.core.workspaces.checks import ProjectChecks, refuse_unknown
from gateway.core.workspaces.workspaces import Workspaces
from gateway.model.api import CheckRequest, MergeRequest, PushRequest
from gateway.model.checks import Verify
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import Session, SessionRecord
from gateway.model.tasks import CHECK, Task
from gateway.model.words import title_of
from gateway.model.workspaces import Reset, Snapshot
from gateway.store.engine.database import Database
from gateway.store.sessions import merges, steps
from gateway.workspaces import merging, pushing, resets
from gateway.workspaces.repository import Repository
from gateway.workspaces.worktree import Worktree

log = structlog.get_logger()
_AFTER_PUSH_SECS = 30  # for which the answer to a push waits


class Worktrees:
    def __init__(
        self,
        database: Database,
        remote_calls: RemoteCalls,
        workspaces: Workspaces,
        sessions: Sessions,
        tasks: Tasks,
        submissions: Submissions,
        settling: Settling,
        checks: ProjectChecks,
    ) -> None:
        self._checks = checks
        self._database = database
        self._workspaces = workspaces
        self._sessions = sessions
        self._tasks = tasks
        self._submissions = submissions
        self._settling = settling
        self._aside = workspaces.aside
        self._merge_on = remote_calls.portable("merge", self._merge)
        self._push_on = remote_calls.portable("push", self._push)
        self._update_on = remote_calls.portable("update", self._update)
        self._revert_on = remote_calls.portable("revert", self._revert)

    async def merge(self, caller: Caller, session_id: str, request: MergeRequest) -> Session:
        _check_message(request.commit)
        return await self._merge_on(await self._host(caller, session_id), caller, session_id, request)

    async def push(self, caller: Caller, session_id: str, request: PushRequest) -> Session:
        _check_message(request.commit)
        session = await self._push_on(await self._host(caller, session_id), caller, session_id, request)
        if not (session.pushed and session.pushed.after_push):
            return session
        if task := await self._tasks.find(session.caller, session.pushed.after_push):
            await self._tasks.wait(task, _AFTER_PUSH_SECS)
        return await self._sessions.get(caller, session_id)

    async def update(self, caller: Caller, session_id: str) -> Session:
        return await self._update_on(await self._host(caller, session_id), caller, session_id)

    async def revert(self, caller: Caller, session_id: str, subject: str) -> Session:
        """`subject` is the id of a task, or of a revert or an update."""
        return await self._revert_on(await self._host(caller, session_id), caller, session_id, subject)

    async def check(self, caller: Caller, session_id: str, request: CheckRequest) -> Task:
        """Run the project's checks, as a task that takes its turn in the worktree."""
        session = await self._sessions.visible(caller, session_id)
        self._workspaces.projects.check_session(caller, session)
        if known := request.id and await self._tasks.find(session.caller, request.id):
            if known.is_command and (known.skill, known.session) == (CHECK, session.id):
                return known
            raise Refusal(Code.TASK_ID_CONFLICT, f"the id {request.id!r} is that of another task")
        if not (session.project and session.workspace):
            raise Refusal(Code.NO_WORKSPACE, "this session has no worktree, and so nothing to check")
        refuse_unknown(wanted := request.checks or None, await self._checks.names(session), has_project=True)
        return await self._submissions.submit_own(session, CHECK, {"checks": wanted}, request.id, Verify(wanted))

    async def _host(self, caller: Caller, session_id: str) -> str | None:
        return (await self._sessions.visible(caller, session_id)).workspace_node

    async def _merge(self, caller: Caller, session_id: str, request: MergeRequest) -> Session:
        async with self._settling.held(caller, session_id) as record:
            if not record.workspace and record.merged_commit:  # a repeat, after an answer that was lost
                return await self._sessions.view(record.key)
            async with self._idle(caller, record, "merge") as (worktree, home):
                await self._database.write(merges.begin, record.id)
                plan, refusal, squash = None, None, request.squash
                async with self._workspaces.lock("repository", home.git_dir):
                    try:
                        made = await self._aside(
                            lambda: merging.plan(worktree, home, request.commit, request.revision, squash)
                        )
                        await self._checks.guard(record, home, made.tree)
                        await self._database.write(merges.note_plan, record.id, plan := replace(made, by=caller.name))
                        await self._aside(lambda: merging.land(worktree, made))
                    except Refusal as error:  # git may have been ended just after it moved the base
                        refusal = error
                    finally:
                        has_landed = await self._settling.end_merge(record, plan)
                    if refusal and not has_landed:
                        raise refusal
        log.info("merged", session=record.id, by=caller.name, commit=made.commit)
        return await self._sessions.view(record.key)

    async def _push(self, caller: Caller, session_id: str, request: PushRequest) -> Session:
        async with self._settling.held(caller, session_id) as record, self._idle(caller, record, "push") as place:
            worktree, home = place
            plan = await self._aside(
                lambda: pushing.plan(worktree, home, request.commit, request.revision, request.branch)
            )
            if not caller.operator and await self._aside(lambda: pushing.is_to_a_base(worktree, home, plan)):
                raise Refusal(Code.FORBIDDEN, f"only an operator may push straight to {plan.branch}")
            await self._checks.guard(record, home, plan.reviewed.end.tree)
            push, replaceable = await self._aside(lambda: pushing.look_before(worktree, home, plan))
            warnings = await self._aside(lambda: pushing.warnings_of(worktree, plan))
            await self._database.write(steps.begin, record.id, push := replace(push, by=caller.name))
            try:
                await self._aside(lambda: pushing.send(worktree, home, push, replaceable))
            except pushing.Rejected:
                await self._database.write(steps.amend_workspace, record.id, pending=None)
                raise
            except Refusal:
                if not await self._settling.end_push(record, push, warnings, was_taken=False):
                    raise
            else:
                await self._settling.end_push(record, push, warnings, was_taken=True)
        return await self._sessions.view(record.key)

    async def _update(self, caller: Caller, session_id: str) -> Session:
        async with self._settling.held(caller, session_id) as record, self._idle(caller, record, "update") as place:
            worktree, home = place
            start = await self._aside(lambda: resets.newest_start(worktree, home))
            if reset := await self._aside(lambda: resets.plan_update(worktree, start)):
                await self._reset(caller, record, replace(reset, warning=start.warning))
            elif start.warning != worktree.record.warning:
                await self._database.write(steps.amend_workspace, record.id, warning=start.warning)
        return await self._sessions.view(record.key)

    async def _revert(self, caller: Caller, session_id: str, subject: str) -> Session:
        async with self._settling.held(caller, session_id) as record, self._idle(caller, record, "revert") as place:
            what, target = await self._before(record, subject)
            reset = await self._aside(lambda: resets.plan_revert(place[0], subject, what, target))
            if reset.after != reset.before:  # or a repeat would be what an undo undoes
                await self._reset(caller, record, reset)
        return await self._sessions.view(record.key)

    async def _before(self, record: SessionRecord, subject: str) -> tuple[str, Snapshot]:
        """What it was, in words for the agent, and the files before it."""
        if record.last_reset and (reset := await self._database.read(steps.find_reset, record.id, subject)):
            return f"{'the last' if subject == record.last_reset else 'an earlier'} {reset.action}", reset.before
        task, checkpoint = await self._tasks.checkpoint_of(record, subject)
        asked = title_of((await self._tasks.whole(task)).input)
        return f"the project's {task.skill} ran" if task.is_own else f"the turn that began {asked!r}", checkpoint.before

    async def _reset(self, caller: Caller, record: SessionRecord, reset: Reset) -> None:
        await self._database.write(steps.begin, record.id, reset := replace(reset, by=caller.name))
        await self._settling.end_reset(record, reset, was_cut_short=False)

    @asynccontextmanager
    async def _idle(
        self, caller: Caller, record: SessionRecord, verb: str
    ) -> AsyncIterator[tuple[Worktree, Repository]]:
        """No task starts meanwhile, so what is planned stays true until it is stored."""
        self._workspaces.projects.check_session(caller, record)
        workspace, rebuilt = await self._sessions.restored(record)
        if rebuilt:
            raise Refusal(Code.WORKSPACE_MISSING, f"{rebuilt}; review it, and {verb} again")
        if not workspace.git_dir:
            raise Refusal(Code.NO_WORKSPACE, f"this session has no project, and so nothing to {verb}")
        async with self._workspaces.lock("folder", workspace.path):
            await self._database.read(steps.check_idle, record.id)
            yield self._workspaces.worktree(workspace), await self._aside(lambda: self._workspaces.home(record))


def _check_message(commit: str | None) -> None:
    if commit is not None and (not commit.strip() or "\0" in commit):
        raise Refusal(Code.INVALID_MESSAGE, "a commit message cannot be empty or hold a NUL")
