"""Starting one delegate's agents: the program, its environment, and the steps before a prompt."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from gateway.agents.known import KNOWN_AGENTS, UNKNOWN_AGENT, AgentProfile, recognise
from gateway.config.schema import AcpDelegateSettings, Limits
from gateway.links.acp.connection import AgentGone
from gateway.links.acp.pool import ProcessPool
from gateway.links.acp.session import AcpSession
from gateway.links.link import LinkChanged, NotSent
from gateway.model.codes import Code, failure
from gateway.model.vocabulary import Failure
from protocol.acp.jsonrpc import RpcError

_BASE_ENV = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "TERM")
_FIXED_AT_START = ("command", "agent", "env", "pass_env", "cwd", "tools", "token_reports", "mode")


class Launcher:
    def __init__(
        self,
        settings: AcpDelegateSettings,
        limits: Limits,
        pool: ProcessPool,
        lease: int,
        on_change: Callable[[AcpSession], None],
    ) -> None:
        self.settings = settings
        self._limits = limits
        self._pool = pool
        self._lease = lease
        self._on_change = on_change
        self._profile = _profile_of(settings)

    def configure(self, settings: AcpDelegateSettings) -> bool:
        """Says whether the agents that it has started are now out of date."""
        before, self.settings = self.settings, settings
        if outdates := self.outdates(before):
            self._profile = _profile_of(settings)
        return outdates

    def outdates(self, started_with: AcpDelegateSettings) -> bool:
        return any(getattr(started_with, key) != getattr(self.settings, key) for key in _FIXED_AT_START)

    def missing(self) -> str | None:
        if not shutil.which(program := self._command()[0], path=self._environment().get("PATH")):
            return f"the program {program} was not found; install it, or correct `command`"
        if (cwd := self.settings.cwd) and not cwd.is_dir():
            return f"the folder {cwd} does not exist; create it, or correct `cwd`"
        return None

    async def spawn(self, caller: str, make_folder: Callable[[], Path]) -> AcpSession:
        await self._pool.slots.acquire(caller)
        command, environment = self._command(), self._environment()
        session = AcpSession(self.settings, self._profile, self._limits, _secrets_in(environment), self._on_change)
        try:
            await session.start(command, environment, await asyncio.to_thread(make_folder), self._lease)
        except BaseException as fault:
            self._pool.slots.release()
            if isinstance(fault, OSError):
                raise NotSent(self._unavailable(f"could not be started: {fault}"), 0) from None
            raise
        return session

    @asynccontextmanager
    async def getting_ready(self, session: AcpSession) -> AsyncIterator[None]:
        """The handshake if it is new, and then the block, under one deadline. No fault here has sent a task."""
        is_new = not session.is_initialized
        try:
            async with asyncio.timeout(self._limits.agent_start_secs):
                if is_new:
                    await self._greet(session)
                yield
        except AgentGone as gone:
            raise (NotSent if is_new else LinkChanged)(gone.error) from None
        except RpcError as error:
            raise NotSent(session.connection.failure_of(error)) from None
        except TimeoutError:
            late = f"was not ready in {self._limits.agent_start_secs:g} s (limits.agent_start_secs); does it speak ACP?"
            raise NotSent(self._unavailable(late)) from None

    async def _greet(self, session: AcpSession) -> None:
        reported_name = await session.initialize()
        if self._profile is UNKNOWN_AGENT:
            self._profile = recognise(reported_name)
        if session.profile.env != self._profile.env:  # it was started before we knew what makes it ask
            raise LinkChanged(self._unavailable("was restarted, set up to ask"))
        session.recognise(self._profile)

    def _unavailable(self, cause: str) -> Failure:
        return failure(Code.UNAVAILABLE, f"agent {self.settings.name} {cause}")

    def _command(self) -> tuple[str, ...]:
        return self.settings.command or self._profile.command

    def _environment(self) -> dict[str, str]:
        passed = {name: os.environ[name] for name in (*_BASE_ENV, *self.settings.pass_env) if name in os.environ}
        return passed | self._profile.env | {name: secret.value for name, secret in self.settings.env.items()}


def _secrets_in(environment: dict[str, str]) -> list[str]:
    """The values beyond the base set, less those too short to be keys, and paths."""
    given = [value for name, value in environment.items() if name not in _BASE_ENV]
    return [value for value in given if len(value) >= 8 and not value.startswith("/")]


def _profile_of(settings: AcpDelegateSettings) -> AgentProfile:
    return KNOWN_AGENTS[settings.agent] if settings.agent else UNKNOWN_AGENT
