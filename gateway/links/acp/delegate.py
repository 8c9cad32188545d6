"""An ACP agent as a delegate: starting it on demand, and lending its sessions."""

import asyncio
import hashlib
import os
import re
import shutil
from pathlib import Path

from gateway.config.agents import KNOWN_AGENTS, UNKNOWN_AGENT, recognise
from gateway.config.schema import AcpDelegateSettings, Limits
from gateway.links.acp.connection import AgentGone
from gateway.links.acp.pool import ProcessPool
from gateway.links.acp.process import Lease
from gateway.links.acp.prompt import rpc_failure
from gateway.links.acp.session import AcpSession
from gateway.links.link import Delegate, Link, LinkChanged, NotSent, Recall
from gateway.model.codes import Code, failure
from gateway.model.sessions import Conversation
from gateway.model.tasks import Task
from protocol.acp.jsonrpc import RpcError
from protocol.ldp import Capability

_BASE_ENV = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "TERM")


class AcpDelegate(Delegate):
    kind = "acp"

    def __init__(
        self, settings: AcpDelegateSettings, limits: Limits, pool: ProcessPool, lease: Lease, workspace_dir: Path
    ) -> None:
        super().__init__(settings.name, settings.context, settings.idempotent)
        description = f"ACP agent {settings.name}"
        self.skills = {skill: Capability(skill, description) for skill in settings.skills or [settings.name]}
        self._settings = settings
        self._limits = limits
        self._pool = pool
        self._lease = lease
        self._workspace_dir = workspace_dir
        self._profile = KNOWN_AGENTS[settings.agent] if settings.agent else UNKNOWN_AGENT
        self._command = settings.command or self._profile.command
        self._sessions: dict[str, AcpSession] = {}
        self._stopping: dict[str, asyncio.Task[None]] = {}

    @property
    def remembers(self) -> bool:
        return self.context != "task"

    def lane(self, task: Task) -> str:
        return f"{self.name}/{self.scope(task)}"

    def links(self) -> list[AcpSession]:
        return [session for session in self._sessions.values() if session.conversation.upstream_id]

    async def open_link(self, task: Task, recall: Recall) -> Link:
        scope = self.scope(task)
        warm = self._sessions.get(scope)
        session = warm or await self._spawn(task)
        self._pool.wake(session)
        session.running = 1
        try:
            await self._prepare(session, None if warm else self._cwd(task), recall)
        except BaseException as fault:
            session.retire()
            if isinstance(fault, NotSent) and not isinstance(fault, LinkChanged):
                self.mark(fault.error.message)
            raise
        self.mark(None)
        session.task_count += 1
        return session

    async def refresh(self) -> None:
        program = self._command[0]
        missing = f"the program {program} was not found; install it, or correct `command`"
        if not await asyncio.to_thread(shutil.which, program, path=self._environment().get("PATH")):
            self.mark(missing)
        elif self.problem == missing:
            self.health, self.problem = "unknown", None

    async def close_link(self, scope: str, stored: Conversation | None) -> None:
        if session := self._sessions.get(scope):
            session.retire()
        await self._wait_until_stopped(scope)

    async def close(self) -> None:
        await asyncio.gather(*(self.close_link(scope, None) for scope in {*self._sessions, *self._stopping}))

    async def _wait_until_stopped(self, scope: str) -> None:
        if stopping := self._stopping.get(scope):
            await asyncio.shield(stopping)

    async def _spawn(self, task: Task) -> AcpSession:
        scope, cwd = self.scope(task), self._cwd(task)
        await self._wait_until_stopped(scope)  # two processes must never hold one conversation
        await self._pool.reserve()
        session = AcpSession(task.caller, scope, self._settings, self._limits, self._changed)
        try:
            if not self._settings.cwd:
                await asyncio.to_thread(cwd.mkdir, 0o700, parents=True, exist_ok=True)
            await session.connection.process.start(self._command, self._environment(), cwd, self._lease)
        except BaseException as fault:
            self._pool.give_back()
            if isinstance(fault, OSError):
                raise NotSent(
                    failure(Code.UNAVAILABLE, f"agent {self.name} could not be started: {fault}"), 0
                ) from None
            raise
        self._sessions[scope] = session
        return session

    async def _prepare(self, session: AcpSession, cwd: Path | None, recall: Recall) -> None:
        """Make a new process, which comes with its `cwd`, or a warm one ready for a prompt."""
        try:
            async with asyncio.timeout(self._limits.agent_start_secs):
                if cwd is None:
                    return await session.ensure_mode()
                self._recognise(await session.initialize())
                return await session.open(self._profile, cwd, await recall())
        except AgentGone as gone:
            raise (NotSent if cwd else LinkChanged)(gone.error) from None
        except RpcError as error:
            raise NotSent(rpc_failure(self.name, error)) from None
        except TimeoutError:
            late = f"was not ready in {self._limits.agent_start_secs:g} s (limits.agent_start_secs); does it speak ACP?"
            raise NotSent(failure(Code.UNAVAILABLE, f"agent {self.name} {late}")) from None

    def _recognise(self, reported_name: str) -> None:
        if self._profile is UNKNOWN_AGENT:
            self._profile = recognise(reported_name)
            if self._profile.env:
                raise LinkChanged(failure(Code.UNAVAILABLE, f"agent {self.name} was restarted, set up to ask"))

    def _changed(self, session: AcpSession) -> None:
        scope = session.conversation.scope
        if self._sessions.get(scope) is not session:
            return
        if session.connection.ended:
            del self._sessions[scope]
            self._stopping[scope] = stopping = self._pool.stop(session)
            stopping.add_done_callback(lambda _: self._stopping.pop(scope))
        elif self.remembers:
            self._pool.rest(session)
        else:
            session.retire()

    def _cwd(self, task: Task) -> Path:
        if self._settings.cwd:
            return self._settings.cwd
        # Callers choose their ids, so an id lends the folder's name only a harmless prefix.
        kind, owner = ("callers", task.caller) if self.context == "caller" else ("sessions", task.session)
        prefix = re.sub(r"[^A-Za-z0-9]", "_", owner[:8])
        return self._workspace_dir / kind / f"{prefix}-{hashlib.sha256(owner.encode()).hexdigest()[:24]}"

    def _environment(self) -> dict[str, str]:
        passed = {name: os.environ[name] for name in (*_BASE_ENV, *self._settings.pass_env) if name in os.environ}
        return passed | self._profile.env | {name: secret.value for name, secret in self._settings.env.items()}
