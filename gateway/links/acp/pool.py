"""The limit on agent processes, shared by all ACP delegates."""

import asyncio
from pathlib import Path

from gateway.background import Background
from gateway.config.schema import Limits
from gateway.fairness import FairSemaphore
from gateway.links.acp import folders
from gateway.links.acp.session import AcpSession


class ProcessPool:
    """Tasks wait their turn for a slot. When one waits, a spare gives up its own, or else an idle agent does."""

    def __init__(self, limits: Limits) -> None:
        self.slots = FairSemaphore(lambda: limits.agent_processes, self._make_room)  # one goes back through `stop`
        self.allows_spares = False
        self._spares: list[AcpSession] = []
        self._idle: dict[AcpSession, asyncio.TimerHandle] = {}  # longest idle first
        self._stopping: dict[AcpSession, asyncio.Task[None]] = {}
        self._limits = limits
        self._background = Background()

    async def allow_spares(self, workspace_dir: Path) -> None:
        """Only a daemon lives long enough to gain by them. One that was killed has left their folders behind."""
        await asyncio.to_thread(folders.discard_all, workspace_dir)
        self.allows_spares = True

    def resized(self) -> None:
        self.slots.fill()
        self._make_room()

    def rest(self, session: AcpSession) -> None:
        self._idle[session] = asyncio.get_running_loop().call_later(session.settings.idle_secs, session.retire)
        self._make_room()

    def hold_spare(self, session: AcpSession) -> None:
        self._spares.append(session)
        self._make_room()

    def wake(self, session: AcpSession) -> None:
        if session in self._spares:
            self._spares.remove(session)
        if timer := self._idle.pop(session, None):
            timer.cancel()

    def stop(self, session: AcpSession) -> asyncio.Task[None]:
        """Its slot is free only once the last of its processes has ended."""
        self.wake(session)
        self._stopping[session] = stopping = self._background.start(self._stop(session))
        return stopping

    async def _stop(self, session: AcpSession) -> None:
        try:
            await session.connection.process.stop()
        finally:
            del self._stopping[session]
            self.slots.release()

    def _make_room(self) -> None:
        wanted = self.slots.taken + self.slots.waiting
        while (self._spares or self._idle) and wanted - len(self._stopping) > self._limits.agent_processes:
            next(iter(self._spares[::-1] or self._idle)).retire()  # the newest spare may not be ready yet
