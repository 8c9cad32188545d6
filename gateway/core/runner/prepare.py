"""Getting an attempt ready: the workspace, the agent's tools, the link, and what the delegate has to be told."""

from functools import partial

from msgspec.structs import replace

from gateway.config.schema import Limits
from gateway.core.access.tool_grants import Grant, ToolGrants
from gateway.core.feeds import Feeds
from gateway.core.runner.asker import Asker
from gateway.core.runner.setup import Setup
from gateway.core.runner.stops import Stop, Stopped, StopReason
from gateway.core.workspaces.checks import ProjectChecks
from gateway.core.workspaces.workspaces import Workspaces
from gateway.fairness.shares import current
from gateway.links.link import Delegate, Link, NotSent, Worksite
from gateway.model.codes import Code, Refusal, failure
from gateway.model.history import History
from gateway.model.sessions import Conversation
from gateway.model.tasks import Task, scope_of
from gateway.store.engine.database import Database
from gateway.store.sessions import conversations, events, history, sessions
from gateway.store.tasks import tasks


class Preparer:
    def __init__(
        self,
        database: Database,
        limits: Limits,
        feeds: Feeds,
        workspaces: Workspaces,
        setup: Setup,
        checks: ProjectChecks,
        grants: ToolGrants,
    ) -> None:
        self._checks = checks
        self._setup = setup
        self._database = database
        self._limits = limits
        self._feeds = feeds
        self._workspaces = workspaces
        self._grants = grants

    def ready_link(self, task: Task, entry: sessions.Entry, delegate: Delegate) -> Link | None:
        """A link that is ready now, if the delegate has one and the new task needs no briefing."""
        session = entry.session
        builds_on_others = task.context == "session" and session.is_one_conversation and not entry.new
        has_history = entry.frame or session.own_context or builds_on_others
        needs_more = session.options or task.tried_options or task.attachments or task.steering or task.verify
        return None if has_history or needs_more else delegate.ready_link(task, entry.new)

    async def open_link(self, task: Task, delegate: Delegate, worksite: Worksite) -> Link:
        """Raises `NotSent`."""
        return await delegate.open_link(task, partial(self.recall, task, delegate), worksite)

    async def recall(self, task: Task, delegate: Delegate) -> Conversation | None:
        """The stored conversation that the task continues."""
        if not delegate.remembers(task):
            return None
        conversation = (await self._database.read(conversations.in_scope, scope_of(task))).get(delegate.name)
        return conversation if conversation and conversation.frame == task.frame else None

    async def history(self, task: Task, link: Link) -> History:
        """What the link's conversation has not heard."""
        told, budget = History(), self._limits.context_bytes
        if not task.is_own and (task.context != "caller" or link.remembers):  # a plain relay is never added to
            told = await self._database.read(history.for_task, task, link.conversation, link.blank, budget)
            told.handed_on = [one.handed_on for one in task.attempts if one.handed_on is not None]
        if any(one.sent for one in task.attempts) and not goes_on(task, link):
            told.steers = [
                one.text for one in (await self._database.read(events.turn_of, task.session, task.id)).steers
            ]
        return told

    async def wait_for_summary(self, task: Task) -> None:
        """A frame's seed may still be being written."""
        while task.frame:
            change = self._feeds.next_change(task.session)
            if not await self._database.read(history.awaits_summary, task):
                return
            with current.get().waiting("summary"):
                await change.wait()

    async def make_ready(self, task: Task, delegate: Delegate, reporter: Asker) -> None:
        """Its workspace. Raises `NotSent` or `Stopped`."""
        session = await self._database.read(sessions.find, task.session)
        if not (session and session.workspace and delegate.traits.uses_workspace):
            return
        if not task.is_command and (last := await self._database.read(tasks.previous, task)) and last.winner_session:
            where = f"the work of task {last.id} is in session {last.winner_session}, and not in this one"
            reporter.warn("WINNER_ELSEWHERE", f"{where}; to build on it, go on there")
        try:
            with current.get().waiting("git"):
                warning = await self._workspaces.restore(session, delegate.name if delegate.is_confined else None)
        except Refusal as refusal:
            raise NotSent(failure(refusal.code, refusal.detail), refusal.retry_after) from None
        if warning:
            reporter.warn("WORKSPACE_REBUILT", warning)
            delegate.close_link(scope_of(task), None)  # its process is still in the deleted folder
        if not session.workspace.git_dir or task.candidates:  # whose forks are made ready instead
            return
        with current.get().waiting("setup"):
            await self._setup.ensure(session, self._workspaces.worktree(session.workspace), reporter)
            try:
                if (
                    task.verify and task.verify.may_run_commands
                ):  # so that no turn is spent on work that cannot be checked
                    await self._checks.chosen(session, task.verify.checks, reporter)
            except Refusal as refusal:
                raise Stopped(Stop(StopReason.PREREQUISITE, failure(Code.CHECKS_FAILED, refusal.detail))) from None

    async def worksite(self, task: Task, delegate: Delegate, reporter: Asker) -> Worksite:
        session = await self._database.read(sessions.find, task.session)
        assert session
        if task.tried_options is not None:
            session = replace(session, options=task.tried_options, has_tried_options=True)
        if not delegate.traits.uses_workspace:
            if task.in_workspace:
                kind = delegate.kind.upper()
                reporter.warn(
                    "WORKSPACE_UNUSED", f"{delegate.name} is an {kind} delegate, and cannot see this workspace"
                )
            return Worksite(options=session.options, has_tried_options=session.has_tried_options)
        tools = tuple(dict.fromkeys((*session.tools, *delegate.tools)))
        servers = [self._grants.server_for(Grant(delegate.name, scope_of(task), tools))] if tools else []
        return Worksite(session.workspace, servers, session.mcp_servers, session.options, session.has_tried_options)


def goes_on(task: Task, link: Link) -> bool:
    """Whether this is a repair by an agent that still has the task in its conversation."""
    answered = [one.upstream_session for one in task.attempts if one.sent and one.ended_at and not one.error]
    return link.takes_follow_ups and not link.blank and answered[-1:] == [link.conversation.upstream_id]
