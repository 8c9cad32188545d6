"""An ACP agent as a delegate: starting it on demand, and lending its sessions."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import structlog

from gateway import metrics
from gateway.config.agents import KNOWN_AGENTS, UNKNOWN_AGENT, AgentProfile, recognise
from gateway.config.schema import AcpDelegateSettings, Limits
from gateway.links.acp import folders
from gateway.links.acp.connection import AgentGone
from gateway.links.acp.pool import ProcessPool
from gateway.links.acp.session import AcpSession
from gateway.links.acp.spares import Spares
from gateway.links.link import DOUBT_SECS, Delegate, Link, LinkChanged, NotSent, Place, Recall
from gateway.model.codes import Code, failure
from gateway.model.sessions import Conversation
from gateway.model.tasks import Task, scope_of
from protocol.acp.jsonrpc import RpcError
from protocol.ldp import Capability

log = structlog.get_logger()

_BASE_ENV = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "TERM")
_FIXED_AT_START = ("command", "agent", "env", "pass_env", "cwd", "tools", "tokens", "mode")


class AcpDelegate(Delegate):
    kind = "acp"

    def __init__(
        self, settings: AcpDelegateSettings, limits: Limits, pool: ProcessPool, lease: int, workspace_dir: Path
    ) -> None:
        super().__init__(settings.name)
        self._settings = settings
        self._limits = limits
        self._pool = pool
        self._lease = lease
        self._workspace_dir = workspace_dir
        self._profile = _profile_of(settings)
        self._sessions: dict[str, AcpSession] = {}
        self._outdated: set[AcpSession] = set()  # started under earlier settings, and still busy
        self._stopping: dict[str, asyncio.Task[None]] = {}
        self._spares = Spares(pool, workspace_dir, self._spawn, self._prepare_spare, lambda: self.configured)
        self.configure(settings)
        self._spares.start_over(settings)

    def configure(self, settings: AcpDelegateSettings) -> None:
        super().configure(settings)
        before, self._settings = self._settings, settings
        description = f"ACP agent {settings.name}"
        self.skills = {skill: Capability(skill, description) for skill in settings.skills or [settings.name]}
        self.context, self.tools = settings.context, settings.tools
        self._command = settings.command or _profile_of(settings).command
        if any(getattr(before, key) != getattr(settings, key) for key in _FIXED_AT_START):
            self._profile = _profile_of(settings)
            self._outdated.update(self._sessions.values())
            self.standing.forgive()
        if settings != before:
            self._spares.start_over(settings)
        for session in list(self._sessions.values()):
            session.settings = settings
            if session in self._outdated and not session.running:
                session.retire()

    def remembers(self, task: Task) -> bool:
        return task.context != "task"

    def lane(self, task: Task) -> str:
        return (
            f"workspace:{task.session}" if task.in_workspace else f"{self.name}/{scope_of(task)}"
        )  # agents take turns in a workspace

    def links(self) -> list[AcpSession]:
        return [session for session in self._sessions.values() if session.conversation.upstream_id]

    async def open_link(self, task: Task, recall: Recall, place: Place) -> Link:
        live = self._sessions.get(scope_of(task))
        if live and task.context == "session" and live.conversation.frame != task.frame:
            live.retire()
            live = None
        metrics.count(metrics.LINKS, self.name, "hit" if live else "miss")
        if live:
            with self._lending(live, task), self._judging():
                async with self._getting_ready(live):
                    await live.ensure_mode()
            return live
        session = await self._open_spare(task, recall, place) or await self._open_new(task, recall, place)
        metrics.count(metrics.HANDSHAKES, self.name, "ok")
        return session

    async def refresh(self) -> None:
        if problem := await asyncio.to_thread(self._missing):
            self.standing.mark_down(problem)
        elif self.standing.problem:  # only a start can tell, so let a task try
            self.standing.seems_up("unknown")

    def close_link(self, scope: str, stored: Conversation | None) -> asyncio.Task[None] | None:
        if session := self._sessions.get(scope):
            session.retire()
        return self._stopping.get(scope)

    async def close(self) -> None:
        for session in list(self._sessions.values()):
            session.retire()
        await asyncio.gather(self._spares.close(), *self._stopping.values())

    def _missing(self) -> str | None:
        if not shutil.which(self._command[0], path=self._environment().get("PATH")):
            return f"the program {self._command[0]} was not found; install it, or correct `command`"
        if (cwd := self._settings.cwd) and not cwd.is_dir():
            return f"the folder {cwd} does not exist; create it, or correct `cwd`"
        return None

    async def _open_spare(self, task: Task, recall: Recall, place: Place) -> AcpSession | None:
        """Not for a task that has a folder already: the agent's command may confine it to the one it began in."""
        if not self._spares or place.workspace:
            return None
        await self._until_stopped(task)
        scratch = self._scratch_folder(task)
        has_folder = not self._settings.cwd and await asyncio.to_thread(os.path.lexists, scratch)
        if has_folder or not self._spares:
            return None
        spare = self._spares.take()
        try:
            with self._lending(spare.session, task):
                await spare.move_in(scratch)
                async with self._getting_ready(spare.session):
                    await spare.session.open(place.tool_servers, await recall())
        except (NotSent, OSError) as fault:  # only a new start can tell whether the agent is at fault
            log.warning("spare_unusable", delegate=self.name, problem=str(fault))
            return None
        return spare.session

    async def _open_new(self, task: Task, recall: Recall, place: Place) -> AcpSession:
        await self._until_stopped(task)
        given = Path(place.workspace) if place.workspace else self._settings.cwd
        session = await self._spawn(task.caller, lambda: given or folders.make(self._scratch_folder(task)))
        with self._lending(session, task), self._judging():
            async with self._getting_ready(session):
                await session.open(place.tool_servers, await recall())
        return session

    async def _until_stopped(self, task: Task) -> None:
        """Two processes must never hold one conversation."""
        if stopping := self._stopping.get(scope_of(task)):
            await asyncio.shield(stopping)

    @contextmanager
    def _lending(self, session: AcpSession, task: Task) -> Iterator[None]:
        """The session is the task's, and is stopped unless the block makes it ready."""
        session.assign(task)
        self._sessions[scope_of(task)] = session
        self._pool.wake(session)
        try:
            yield
        except BaseException:
            session.retire()
            raise
        self.standing.seems_up("healthy")
        session.task_count += 1

    @contextmanager
    def _judging(self) -> Iterator[None]:
        try:
            yield
        except NotSent as fault:
            if not isinstance(fault, LinkChanged):
                metrics.count(metrics.HANDSHAKES, self.name, "failed")
                self.standing.mark_down(fault.error.message, DOUBT_SECS)
            raise

    async def _spawn(self, caller: str, make_folder: Callable[[], Path]) -> AcpSession:
        await self._pool.places.take(caller)
        session = AcpSession(self._settings, self._limits, self._secrets(), self._changed)
        session.profile, environment = self._profile, self._environment()
        try:
            session.cwd = await asyncio.to_thread(make_folder)
            await session.connection.process.start(self._command, environment, session.cwd, self._lease)
        except BaseException as fault:
            self._pool.places.give_back()
            if isinstance(fault, OSError):
                raise NotSent(
                    failure(Code.UNAVAILABLE, f"agent {self.name} could not be started: {fault}"), 0
                ) from None
            raise
        return session

    async def _prepare_spare(self, session: AcpSession) -> None:
        async with self._getting_ready(session):
            if not self.tools:  # which are granted to one conversation, and can be given only as a session opens
                await session.open([], None)

    @asynccontextmanager
    async def _getting_ready(self, session: AcpSession) -> AsyncIterator[None]:
        """The steps before a prompt: the handshake if it is new, then the block. None of their faults sends a task."""
        is_new = not session.is_initialized
        try:
            async with asyncio.timeout(self._limits.agent_start_secs):
                if is_new:
                    reported_name = await session.initialize()
                    if self._profile is UNKNOWN_AGENT:
                        self._profile = recognise(reported_name)
                    if session.profile.env != self._profile.env:  # it was started before we knew what makes it ask
                        raise LinkChanged(failure(Code.UNAVAILABLE, f"agent {self.name} was restarted, set up to ask"))
                    session.profile = self._profile
                yield
        except AgentGone as gone:
            raise (NotSent if is_new else LinkChanged)(gone.error) from None
        except RpcError as error:
            raise NotSent(session.connection.failure_of(error)) from None
        except TimeoutError:
            late = f"was not ready in {self._limits.agent_start_secs:g} s (limits.agent_start_secs); does it speak ACP?"
            raise NotSent(failure(Code.UNAVAILABLE, f"agent {self.name} {late}")) from None

    def _changed(self, session: AcpSession) -> None:
        scope = session.conversation.scope
        if self._sessions.get(scope) is not session:
            self._spares.ended(session)
        elif session.connection.ended:
            del self._sessions[scope]
            self._outdated.discard(session)
            self._stopping[scope] = stopping = self._pool.stop(session)
            stopping.add_done_callback(lambda _: self._stopping.pop(scope))
        elif session.remembers and session not in self._outdated:
            self._pool.rest(session)
        else:
            session.retire()

    def _scratch_folder(self, task: Task) -> Path:
        if task.context == "caller":
            return folders.scratch_folder(self._workspace_dir, "callers", task.caller)
        return folders.scratch_folder(self._workspace_dir, "sessions", task.session)

    def _environment(self) -> dict[str, str]:
        passed = {name: os.environ[name] for name in (*_BASE_ENV, *self._settings.pass_env) if name in os.environ}
        return passed | self._profile.env | {name: secret.value for name, secret in self._settings.env.items()}

    def _secrets(self) -> list[str]:
        """The values that it is given beyond the base set, less those too short to be keys, and paths."""
        given = [value for name, value in self._environment().items() if name not in _BASE_ENV]
        return [value for value in given if len(value) >= 8 and not value.startswith("/")]


def _profile_of(settings: AcpDelegateSettings) -> AgentProfile:
    return KNOWN_AGENTS[settings.agent] if settings.agent else UNKNOWN_AGENT
