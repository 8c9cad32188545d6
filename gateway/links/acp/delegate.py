"""An ACP agent as a delegate: starting it on demand, and lending its sessions."""

import asyncio
import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import Literal

from gateway import metrics
from gateway.config.agents import KNOWN_AGENTS, UNKNOWN_AGENT, AgentProfile, recognise
from gateway.config.schema import AcpDelegateSettings, Limits
from gateway.links.acp.connection import AgentGone
from gateway.links.acp.pool import ProcessPool
from gateway.links.acp.session import AcpSession, Opening
from gateway.links.link import DOUBT_SECS, Delegate, Link, LinkChanged, NotSent, Place, Recall
from gateway.model.codes import Code, failure
from gateway.model.sessions import Conversation
from gateway.model.tasks import Task, scope_of
from protocol.acp.jsonrpc import RpcError
from protocol.ldp import Capability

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
        self.configure(settings)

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
        for session in list(self._sessions.values()):
            session.settings = settings
            if session in self._outdated and not session.running:
                session.retire()

    def links(self) -> list[AcpSession]:
        return [session for session in self._sessions.values() if session.conversation.upstream_id]

    async def open_link(self, task: Task, recall: Recall, place: Place) -> Link:
        warm = self._sessions.get(scope_of(task))
        if warm and task.context == "session" and warm.conversation.frame != task.frame:
            warm.retire()
            warm = None
        metrics.count(metrics.LINKS, self.name, "hit" if warm else "miss")
        cwd = Path(place.workspace) if place.workspace else self._cwd(task)
        session = warm or await self._spawn(task, cwd)
        self._pool.wake(session)
        session.running = 1
        try:
            await self._prepare(session, None if warm else Opening(cwd, place.tool_servers), recall)
        except BaseException as fault:
            session.retire()
            if isinstance(fault, NotSent) and not isinstance(fault, LinkChanged):
                metrics.count(metrics.HANDSHAKES, self.name, "failed")
                self.standing.mark_down(fault.error.message, DOUBT_SECS)
            raise
        self.standing.seems_up("healthy")
        if not warm:
            metrics.count(metrics.HANDSHAKES, self.name, "ok")
        session.task_count += 1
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
        await asyncio.gather(*self._stopping.values())

    def _missing(self) -> str | None:
        if not shutil.which(self._command[0], path=self._environment().get("PATH")):
            return f"the program {self._command[0]} was not found; install it, or correct `command`"
        if (cwd := self._settings.cwd) and not cwd.is_dir():
            return f"the folder {cwd} does not exist; create it, or correct `cwd`"
        return None

    async def _spawn(self, task: Task, cwd: Path) -> AcpSession:
        scope = scope_of(task)
        if stopping := self._stopping.get(scope):  # two processes must never hold one conversation
            await asyncio.shield(stopping)
        await self._pool.places.take(task.caller)
        session = AcpSession(task, self._settings, self._limits, self._secrets(), self._changed)
        session.profile, environment = self._profile, self._environment()
        try:
            if not (self._settings.cwd or task.in_workspace):
                await asyncio.to_thread(cwd.mkdir, 0o700, parents=True, exist_ok=True)
            await session.connection.process.start(self._command, environment, cwd, self._lease)
        except BaseException as fault:
            self._pool.places.give_back()
            if isinstance(fault, OSError):
                raise NotSent(
                    failure(Code.UNAVAILABLE, f"agent {self.name} could not be started: {fault}"), 0
                ) from None
            raise
        self._sessions[scope] = session
        return session

    async def _prepare(self, session: AcpSession, opening: Opening | None, recall: Recall) -> None:
        """Make a new process, which comes with its `opening`, or a warm one ready for a prompt."""
        try:
            async with asyncio.timeout(self._limits.agent_start_secs):
                if opening is None:
                    return await session.ensure_mode()
                reported_name = await session.initialize()
                if self._profile is UNKNOWN_AGENT:
                    self._profile = recognise(reported_name)
                if session.profile.env != self._profile.env:  # it was started before we knew what makes it ask
                    raise LinkChanged(failure(Code.UNAVAILABLE, f"agent {self.name} was restarted, set up to ask"))
                return await session.open(self._profile, opening, await recall())
        except AgentGone as gone:
            raise (NotSent if opening else LinkChanged)(gone.error) from None
        except RpcError as error:
            raise NotSent(session.connection.failure_of(error)) from None
        except TimeoutError:
            late = f"was not ready in {self._limits.agent_start_secs:g} s (limits.agent_start_secs); does it speak ACP?"
            raise NotSent(failure(Code.UNAVAILABLE, f"agent {self.name} {late}")) from None

    def _changed(self, session: AcpSession) -> None:
        scope = session.conversation.scope
        if self._sessions.get(scope) is not session:
            return
        if session.connection.ended:
            del self._sessions[scope]
            self._outdated.discard(session)
            self._stopping[scope] = stopping = self._pool.stop(session)
            stopping.add_done_callback(lambda _: self._stopping.pop(scope))
        elif session.remembers and session not in self._outdated:
            self._pool.rest(session)
        else:
            session.retire()

    def _cwd(self, task: Task) -> Path:
        if self._settings.cwd:
            return self._settings.cwd
        if task.context == "caller":
            return scratch_folder(self._workspace_dir, "callers", task.caller)
        return scratch_folder(self._workspace_dir, "sessions", task.session)

    def _environment(self) -> dict[str, str]:
        passed = {name: os.environ[name] for name in (*_BASE_ENV, *self._settings.pass_env) if name in os.environ}
        return passed | self._profile.env | {name: secret.value for name, secret in self._settings.env.items()}

    def _secrets(self) -> list[str]:
        """The values that it is given beyond the base set, less those too short to be keys, and paths."""
        given = [value for name, value in self._environment().items() if name not in _BASE_ENV]
        return [value for value in given if len(value) >= 8 and not value.startswith("/")]


def scratch_folder(workspace_dir: Path, kind: Literal["callers", "sessions"], owner: str) -> Path:
    """Callers choose their ids, so an id lends the folder's name only a harmless prefix."""
    prefix = re.sub(r"[^A-Za-z0-9]", "_", owner[:8])
    return workspace_dir / kind / f"{prefix}-{hashlib.sha256(owner.encode()).hexdigest()[:24]}"


def _profile_of(settings: AcpDelegateSettings) -> AgentProfile:
    return KNOWN_AGENTS[settings.agent] if settings.agent else UNKNOWN_AGENT
