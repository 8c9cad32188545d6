"""One delegate's spare agents: started ahead of need, and each handed over once."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from gateway.background import Background
from gateway.backoff import backoff_secs
from gateway.config.schema import AcpDelegateSettings
from gateway.links.acp import folders
from gateway.links.acp.launcher import Launcher
from gateway.links.acp.pool import NOBODY, ProcessPool
from gateway.links.acp.session import AcpSession
from gateway.links.acp.states import LinkState
from gateway.links.link import NotSent

log = structlog.get_logger()

_TICK_SECS = 0.25
_REPLACE_SECS = 1  # an agent's start would take the processor from the task that has just got the spare
_LONGEST_PAUSE_SECS = 300
_STOP_SECS = 15  # longer than a keeper takes


class Spare(NamedTuple):
    session: AcpSession
    folder: Path | None  # its own, unless the delegate has a `cwd`
    getting_ready: asyncio.Task[None]
    started_at: float

    async def move_in(self, name: Path) -> None:
        """Make its folder the one of that name, and wait for the end of its start."""
        if self.folder:
            await asyncio.to_thread(folders.hand_over, self.folder, name)
        await asyncio.shield(self.getting_ready)


class Spares:
    def __init__(
        self, launcher: Launcher, pool: ProcessPool, workspace_dir: Path, is_configured: Callable[[], bool]
    ) -> None:
        self._launcher = launcher
        self._pool = pool
        self._workspace_dir = workspace_dir
        self._is_configured = is_configured
        self._settings: AcpDelegateSettings | None = None
        self._spares: dict[AcpSession, Spare] = {}  # oldest first
        self._failures = 0  # in a row
        self._not_before = 0.0
        self._keeping = Background()
        self._chores = Background()

    def __bool__(self) -> bool:
        return bool(self._spares)

    def configure(self, settings: AcpDelegateSettings) -> None:
        if settings == self._settings:
            return
        self._settings = settings
        self._drop_all()
        self._failures, self._not_before = 0, 0
        if settings.warm:
            self._keeping.keep(partial(self._keep, settings))

    def take(self) -> Spare:
        """Even one that is still starting is ahead of a new one."""
        spare = self._spares.pop(next(iter(self._spares)))
        if spare.getting_ready.done():
            self._failures = 0
        self._not_before = max(self._not_before, time.monotonic() + _REPLACE_SECS)
        return spare

    def ended(self, session: AcpSession) -> None:
        if spare := self._spares.pop(session, None):
            self._chores.start(self._clear_away(spare, self._pool.stop(session)))
            if (error := session.connection.ended) and session.state is LinkState.GONE:
                self._back_off(session.settings.name, error.message)

    async def close(self) -> None:
        self._drop_all()
        await self._keeping.finish()
        await self._chores.finish(_STOP_SECS)

    def _drop_all(self) -> None:
        self._keeping.cancel()
        for session in list(self._spares):
            session.retire()

    async def _keep(self, settings: AcpDelegateSettings) -> None:
        while True:
            wanted, now = self._pool.allows_spares and self._is_configured(), time.monotonic()
            for spare in list(self._spares.values()):
                if not wanted or now - spare.started_at > settings.idle_secs:  # what it read at its start grows stale
                    spare.session.retire()
            is_due = wanted and len(self._spares) < settings.warm and now >= self._not_before
            if is_due and not self._pool.slots.is_full:
                await self._add(settings)
            await asyncio.sleep(_TICK_SECS)

    async def _add(self, settings: AcpDelegateSettings) -> None:
        """One at a time, so that an agent that cannot start is found out once."""
        cwd = settings.cwd or folders.new_spare(self._workspace_dir)
        folder = None if settings.cwd else cwd
        try:
            session = await self._launcher.spawn(NOBODY, lambda: folders.reserve(folder) if folder else cwd)
        except BaseException as fault:
            if folder:
                await asyncio.to_thread(folders.discard, folder)
            if not isinstance(fault, NotSent):
                raise
            return self._back_off(settings.name, fault.error.message)
        getting_ready = self._chores.start(self._get_ready(session))
        self._spares[session] = Spare(session, folder, getting_ready, time.monotonic())
        self._pool.hold_spare(session)
        await asyncio.shield(getting_ready)
        return None

    async def _get_ready(self, session: AcpSession) -> None:
        try:
            async with self._launcher.getting_ready(session):
                if not session.settings.tools:  # they are granted to one conversation, as its session opens
                    await session.open([], [], None)
        except NotSent as fault:
            if not session.state.has_ended:
                self._back_off(session.settings.name, fault.error.message)
            return session.retire()
        log.info("spare_ready", delegate=session.settings.name)
        return None

    async def _clear_away(self, spare: Spare, stopping: asyncio.Task[None]) -> None:
        await stopping
        if spare.folder:
            await asyncio.to_thread(folders.discard, spare.folder)

    def _back_off(self, delegate: str, problem: str) -> None:
        self._failures += 1
        secs = backoff_secs(self._failures, _REPLACE_SECS, _LONGEST_PAUSE_SECS)
        self._not_before = time.monotonic() + secs
        log.warning("spare_failed", delegate=delegate, problem=problem, retry_secs=secs)
