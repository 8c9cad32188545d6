"""Starting one delegate's agents, and attaching to those that an earlier gateway left."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from gateway.agents.agent import Agent, Cause, Diagnosis
from gateway.agents.known import KNOWN_AGENTS, Unknown, recognise
from gateway.config.schema import AcpDelegateSettings, Limits
from gateway.fairness.shares import current
from gateway.links.acp.connection import AgentGone
from gateway.links.acp.launch import Launch, first_launch, launch_of
from gateway.links.acp.pool import ProcessPool
from gateway.links.acp.prompt import read_label
from gateway.links.acp.session import AcpSession
from gateway.links.link import LinkChanged, NotSent
from gateway.model import disk
from gateway.model.codes import Code, failure
from gateway.model.vocabulary import Failure
from gateway.model.workspaces import WorkspaceRecord
from gateway.processes.sandbox.confine import NAMESPACE_FIX
from gateway.processes.sandbox.view import Unavailable
from gateway.processes.spec import LaunchSpec
from protocol.acp.jsonrpc import RpcError

_FIXED_AT_START = (
    "command",
    "agent",
    "env",
    "pass_env",
    "auth_method",
    "cwd",
    "tools",
    "token_reports",
    "mode",
    "sandbox",
)


class Launcher:
    def __init__(
        self, settings: AcpDelegateSettings, limits: Limits, pool: ProcessPool, on_change: Callable[[AcpSession], None]
    ) -> None:
        self.settings = settings
        self._limits = limits
        self._pool = pool
        self._on_change = on_change
        self._launch = first_launch(settings)

    def configure(self, settings: AcpDelegateSettings) -> bool:
        """Says whether the agents that it has started are now out of date."""
        before, self.settings = self.settings, settings
        if outdates := self.outdates(before):
            self._launch = first_launch(settings)
        return outdates

    @property
    def agent(self) -> type[Agent]:
        return self._launch.agent

    def outdates(self, started_with: AcpDelegateSettings) -> bool:
        return any(getattr(started_with, key) != getattr(self.settings, key) for key in _FIXED_AT_START)

    def missing(self) -> str | None:
        if not shutil.which(program := self._launch.command[0], path=self._launch.environment.get("PATH")):
            return f"the program {program} was not found; install it, or correct `command`"
        if (cwd := self.settings.cwd) and not cwd.is_dir():
            return f"the folder {cwd} does not exist; create it, or correct `cwd`"
        return None

    async def spawn(
        self, caller: str, make_folder: Callable[[], Path], workspace: WorkspaceRecord | None = None
    ) -> AcpSession:
        with current.get().waiting("process"):
            await self._pool.slots.acquire(caller)
        session = self._session(launch := self._launch)
        try:
            cwd = await asyncio.to_thread(make_folder)
            spec = LaunchSpec(launch.command, launch.environment, cwd)
            if (settings := session.settings).sandbox:
                session.listen(line := (sandboxes := self._pool.sandboxes).line())
                spec = await asyncio.to_thread(sandboxes.confine, spec, settings, workspace, line, launch.agent)
            session.connect(await self._pool.keepers.start(spec, self._pool.keeping(), session.connection), cwd)
        except BaseException as fault:
            self._pool.slots.release(caller)
            session.hang_up()
            if isinstance(fault, Unavailable):
                raise NotSent(self._unconfinable(str(fault))) from None
            if isinstance(fault, OSError) and (secs := disk.retry_after_for(fault)) is not None:
                raise NotSent(
                    failure(Code.WORKSPACE_FAILED, f"the agent's folder cannot be used: {fault}"), secs
                ) from None
            if isinstance(fault, OSError):
                raise NotSent(self._unavailable(f"could not be started: {fault}"), 0) from None
            raise
        self._pool.seat(session, caller)
        return session

    async def attach(self, caller: str, keeper: str, attempt: str | None, cursor: int) -> AcpSession | None:
        """None if that keeper is gone, or holds another turn. It is then stopped."""
        session = self._session(self._launch)
        if (process := await self._pool.attach(keeper, session.connection)) is None:
            return None
        if (label := read_label(process.label)) is None or label.attempt != attempt:
            await process.stop()
            return None
        self._pool.slots.overdraw(caller)
        self._pool.seat(session, caller)
        session.connect(process, Path())
        if label.request:
            session.recognise(launch_of(self.settings, KNOWN_AGENTS.get(label.agent or "", Unknown)))
        session.take_over(label, cursor, self._pool.sandboxes.line(label.line) if label.line else None)
        return session

    @asynccontextmanager
    async def getting_ready(self, session: AcpSession) -> AsyncIterator[None]:
        """The handshake if it is new, and then the block, under one deadline. No fault here has sent a task."""
        is_new = not session.is_greeted
        try:
            async with asyncio.timeout(self._limits.agent_start_secs):
                if is_new:
                    await self._greet(session)
                yield
        except AgentGone as gone:
            if session.line and session.line.has_failed:
                said = gone.error.message.rpartition("stderr: ")[2]
                raise NotSent(self._unconfinable(f"bubblewrap failed ({said}); {NAMESPACE_FIX}")) from None
            raise (NotSent if is_new else LinkChanged)(gone.error) from None
        except RpcError as error:
            raise NotSent(
                session.judge.failure_of(error, session.agent.diagnose(error) or Diagnosis(Cause.OTHER))
            ) from None
        except TimeoutError:
            late = f"was not ready in {self._limits.agent_start_secs:g} s (limits.agent_start_secs); does it speak ACP?"
            raise NotSent(self._unavailable(late)) from None

    def _session(self, launch: Launch) -> AcpSession:
        return AcpSession(self.settings, launch, self._limits, self._pool.keeping, self._on_change)

    async def _greet(self, session: AcpSession) -> None:
        reported_name = await session.greet()
        if self.settings.agent or self.outdates(session.settings):
            return
        if (agent := recognise(reported_name)) is not self._launch.agent:
            self._launch = launch_of(self.settings, agent)
        if session.launch.fingerprint != self._launch.fingerprint:  # it was started before we knew what it needs
            raise LinkChanged(self._unavailable("was restarted, set up to ask"))
        session.recognise(self._launch)

    def _unconfinable(self, cause: str) -> Failure:
        return failure(Code.SANDBOX_UNAVAILABLE, f"agent {self.settings.name} has no sandbox, as {cause}")

    def _unavailable(self, cause: str) -> Failure:
        return failure(Code.UNAVAILABLE, f"agent {self.settings.name} {cause}")
