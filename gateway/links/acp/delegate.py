"""An ACP agent as a delegate: finding each conversation its process, and lending it to tasks."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog
from msgspec.structs import replace

from gateway import metrics
from gateway.config.schema import AcpDelegateSettings, Config, McpServer
from gateway.links.acp import chooser, folders, mcp_servers
from gateway.links.acp.launcher import Launcher
from gateway.links.acp.pool import ProcessPool
from gateway.links.acp.session import AcpSession
from gateway.links.acp.spares import Spares
from gateway.links.acp.states import LinkState
from gateway.links.link import DOUBT_SECS, Delegate, Link, LinkChanged, NotSent, Recall, Worksite
from gateway.model.codes import Code, Refusal
from gateway.model.delegates import EXTRAS
from gateway.model.options import MODE, AgentOption, Options
from gateway.model.sessions import Conversation
from gateway.model.tasks import Attempt, Handle, Task, scope_of
from gateway.model.vocabulary import Capability

log = structlog.get_logger()


class AcpDelegate(Delegate):
    kind = "acp"

    def __init__(self, settings: AcpDelegateSettings, config: Config, pool: ProcessPool, workspace_dir: Path) -> None:
        super().__init__(settings.name)
        self._config = config
        self._pool = pool
        self._workspace_dir = workspace_dir
        self._launcher = Launcher(settings, config.limits, pool, self._changed)
        self._sessions: dict[str, AcpSession] = {}
        self._outdated: set[AcpSession] = set()  # started under earlier settings, and still busy
        self._stopping: dict[str, asyncio.Task[None]] = {}
        self._spares = Spares(self._launcher, pool, workspace_dir, lambda: self.configured)
        self.configure(settings)

    def configure(self, settings: AcpDelegateSettings) -> None:
        super().configure(settings)
        description = f"ACP agent {settings.name}"
        self.skills = {skill: Capability(skill, description) for skill in settings.skills or [settings.name]}
        self.takes = dict.fromkeys(self.skills, EXTRAS)
        self._masked = mcp_servers.secrets_of(self._config.mcp_servers)
        self.context, self.tools, self.has_cwd = settings.context, settings.tools, settings.cwd is not None
        self.is_confined = settings.sandbox is not None
        if self._launcher.configure(settings):
            self._outdated.update(self._sessions.values())
            self.breaker.forgive()
        self._spares.configure(settings)
        for session in list(self._sessions.values()):
            session.configure(settings)
            if session in self._outdated and session.state is LinkState.IDLE:
                session.retire()

    def links(self) -> list[AcpSession]:
        return [session for session in self._sessions.values() if session.conversation.upstream_id]

    def _note_options(self, offered: list[AgentOption], *, are_defaults: bool) -> None:
        """What one session has chosen must not pass for what the next one gets."""
        known = {one.id: one.value for one in self.options}
        self.options = [one if are_defaults else replace(one, value=known.get(one.id, one.value)) for one in offered]

    def objection(self, skill: str, options: Options, has_attachments: bool) -> Refusal | None:
        settings, agent = self._launcher.settings, self._launcher.agent
        is_known = agent.name or settings.mode is not None  # or its asking mode shows only once it runs
        permitted = chooser.permitted_modes(settings, agent)
        problem = chooser.mode_objection(settings, permitted, options[MODE]) if is_known and MODE in options else None
        return Refusal(Code.INVALID_OPTION, problem) if problem else None

    async def open_link(self, task: Task, recall: Recall, worksite: Worksite) -> Link:
        session = await self._open(task, recall, worksite)
        try:
            async with self._launcher.getting_ready(session):
                await session.choose(task.options or {}, worksite)
        except BaseException as fault:
            if not (isinstance(fault, NotSent) and fault.error.code == Code.INVALID_OPTION):
                session.retire()  # as it is not known which options it has now
            session.release()
            raise
        finally:
            are_defaults = session.blank and not (task.options or worksite.options)
            self._note_options(session.chooser.offered, are_defaults=are_defaults)
        return session

    async def _open(self, task: Task, recall: Recall, worksite: Worksite) -> AcpSession:
        live = self._sessions.get(scope_of(task))
        is_other_frame = live and task.context == "session" and live.conversation.frame != task.frame
        if live and (is_other_frame or live in self._outdated or not live.has_servers(self._servers_for(worksite))):
            live.retire()
            live = None
        metrics.count(metrics.LINKS, self.name, "hit" if live else "miss")
        if live:
            with self._lending(live, task), self._judging():
                async with self._launcher.getting_ready(live):
                    await live.chooser.ensure_mode()
            return live
        session = await self._open_spare(task, recall, worksite) or await self._open_new(task, recall, worksite)
        metrics.count(metrics.HANDSHAKES, self.name, "ok")
        return session

    async def rejoin(self, task: Task, attempt: Attempt, handle: Handle | None, cursor: int) -> Link | None:
        if session := handle and await self._launcher.attach(
            task.caller, handle.data.decode(), attempt.upstream_task, cursor
        ):
            with self._lending(session, task):
                return session
        return None

    async def refresh(self) -> None:
        if problem := await asyncio.to_thread(self._launcher.missing):
            self.breaker.mark_down(problem)
        elif self.breaker.problem:  # only a start can tell, so let a task try
            self.breaker.seems_up("unknown")

    def close_link(self, scope: str, stored: Conversation | None) -> asyncio.Task[None] | None:
        if session := self._sessions.get(scope):
            session.retire()
        return self._stopping.get(scope)

    async def close(self) -> None:
        for session in list(self._sessions.values()):
            session.retire()
        await asyncio.gather(self._spares.close(), *self._stopping.values())

    async def _open_spare(self, task: Task, recall: Recall, worksite: Worksite) -> AcpSession | None:
        """Not for a task that has a folder already: the agent's command may confine it to the one it began in."""
        if not self._spares or worksite.workspace:
            return None
        await self._until_stopped(task)
        scratch = self._scratch_folder(task)
        has_folder = not self._launcher.settings.cwd and await asyncio.to_thread(os.path.lexists, scratch)
        if has_folder or not (self._spares and self._pool.has_share_left(task.caller)):
            return None
        spare = self._spares.take()
        self._pool.seat(spare.session, task.caller)
        try:
            with self._lending(spare.session, task):
                await spare.move_in(scratch)
                async with self._launcher.getting_ready(spare.session):
                    await spare.session.open(worksite.tool_servers, self._servers_for(worksite), await recall())
        except (NotSent, OSError) as fault:  # only a new start can tell whether the agent is at fault
            log.warning("spare_unusable", delegate=self.name, problem=str(fault))
            return None
        return spare.session

    async def _open_new(self, task: Task, recall: Recall, worksite: Worksite) -> AcpSession:
        await self._until_stopped(task)
        given = Path(worksite.workspace.path) if worksite.workspace else self._launcher.settings.cwd
        session = await self._launcher.spawn(
            task.caller, lambda: given or folders.make(self._scratch_folder(task)), worksite.workspace
        )
        with self._lending(session, task), self._judging():
            async with self._launcher.getting_ready(session):
                await session.open(worksite.tool_servers, self._servers_for(worksite), await recall())
        return session

    def _servers_for(self, worksite: Worksite) -> list[McpServer]:
        wanted = {*self._launcher.settings.mcp_servers, *worksite.mcp_servers}
        return [server for server in self._config.mcp_servers if server.name in wanted]

    async def _until_stopped(self, task: Task) -> None:
        """Two processes must never hold one conversation."""
        if stopping := self._stopping.get(scope_of(task)):
            await asyncio.shield(stopping)

    @contextmanager
    def _lending(self, session: AcpSession, task: Task) -> Iterator[None]:
        """The session is the task's, and is stopped unless the block makes it ready."""
        session.assign(task, self.remembers(task))
        session.connection.masked = self._masked
        self._sessions[scope_of(task)] = session
        if self._launcher.outdates(session.settings):  # by a reload during its start
            self._outdated.add(session)
        session.configure(self._launcher.settings)
        self._pool.wake(session)
        try:
            yield
        except BaseException:
            session.retire()
            raise
        self.breaker.seems_up("healthy")

    @contextmanager
    def _judging(self) -> Iterator[None]:
        try:
            yield
        except NotSent as fault:
            if not isinstance(fault, LinkChanged):
                metrics.count(metrics.HANDSHAKES, self.name, "failed")
                self.breaker.mark_down(fault.error.message, DOUBT_SECS)
            raise

    def _changed(self, session: AcpSession) -> None:
        scope = session.conversation.scope
        if self._sessions.get(scope) is not session:
            self._spares.ended(session)
        elif session.state.has_ended:
            del self._sessions[scope]
            self._outdated.discard(session)
            self._stopping[scope] = stopping = self._pool.stop(session)
            stopping.add_done_callback(lambda _: self._stopping.pop(scope))
        elif not session.remembers:
            session.retire('its task ended, under `context = "task"`')
        elif session in self._outdated and session.state is LinkState.IDLE:
            session.retire()
        else:
            self._pool.rest(session)

    def _scratch_folder(self, task: Task) -> Path:
        if task.context == "caller":
            return folders.scratch_folder(self._workspace_dir, "callers", task.caller)
        return folders.scratch_folder(self._workspace_dir, "sessions", task.session_key.name)
