"""The agent processes of all ACP delegates: their limit, and those that wait with their keepers."""

import asyncio
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from gateway.background import Background
from gateway.config.schema import Config
from gateway.confinement.sandboxes import Sandboxes
from gateway.fairness.semaphore import FairSemaphore
from gateway.links.acp import folders
from gateway.links.acp.session import AcpSession
from gateway.links.acp.states import LinkState
from gateway.processes.attachment import Process
from gateway.processes.keepers import Keepers
from gateway.processes.spec import KeeperLimits, Listener

NOBODY = ""  # in whose share a spare is


class ProcessPool:
    """Tasks wait their turn for a slot. When one waits, a spare gives up its own, or else an idle agent does."""

    def __init__(self, config: Config, keepers: Keepers, sandboxes: Sandboxes, *, is_daemon: bool) -> None:
        """Only a daemon has a successor, for whom its agents' turns could wait."""
        self.keepers = keepers
        self.sandboxes = sandboxes
        self._is_daemon = is_daemon
        self._unattached: set[str] = set()  # keepers that an earlier holder left
        self._working: dict[AcpSession, asyncio.TimerHandle] = {}
        self._config = config
        self._limits = limits = config.limits
        self.slots = FairSemaphore(lambda: limits.agent_processes, self._share_of, self._make_room)
        self._owners: dict[AcpSession, str] = {}  # whose slot each has. It goes back through `stop`
        self.allows_spares = False
        self._spares: list[AcpSession] = []
        self._idle: dict[AcpSession, asyncio.TimerHandle] = {}  # longest idle first
        self._stopping: dict[AcpSession, asyncio.Task[None]] = {}
        self._background = Background()

    async def allow_spares(self, workspace_dir: Path) -> None:
        """Only a daemon lives long enough to gain by them. One that was killed has left their folders behind."""
        await asyncio.to_thread(folders.discard_all, workspace_dir)
        self.allows_spares = True

    def resized(self) -> None:
        self.slots.fill()
        self._make_room()

    def rest(self, session: AcpSession) -> None:
        """Between tasks. One that is at work is not idle, for as long as a task could run."""
        later = asyncio.get_running_loop().call_later
        if session.state is LinkState.IDLE:
            self.wake(session)
            self._idle[session] = later(session.settings.idle_secs, session.retire)
            self._make_room()
        elif session not in self._working:
            self.wake(session)
            self._working[session] = later(self._limits.task_secs, session.retire, "limits.task_secs had passed")

    def keeping(self) -> KeeperLimits:
        limits = self._limits
        return KeeperLimits(limits.agent_line_bytes, limits.output_bytes, limits.detached_secs * self._is_daemon)

    def find_leftovers(self) -> None:
        """At a start, before any agent is started."""
        self._unattached = set(self.keepers.ids())

    @property
    def has_leftovers(self) -> bool:
        return bool(self._unattached)

    async def stop_leftovers(self, wanted: Collection[bytes]) -> None:
        """`wanted` are the handles of the attempts that may yet be rejoined."""
        unwanted = {keeper for keeper in self._unattached if keeper.encode() not in wanted}
        await asyncio.gather(*map(self.keepers.stop, unwanted))
        self._unattached -= unwanted

    async def attach(self, keeper: str, listener: Listener) -> Process | None:
        process = await self.keepers.attach(keeper, listener)
        self._unattached.discard(keeper)
        return process

    def seat(self, session: AcpSession, caller: str) -> None:
        """The session has the slot that was taken for that caller, or moves to its share."""
        if (before := self._owners.get(session)) is not None:
            self.slots.overdraw(caller)
            self.slots.release(before)
        self._owners[session] = caller

    def has_share_left(self, caller: str) -> bool:
        return self.slots.held[caller] < self._share_of(caller)

    def hold_spare(self, session: AcpSession) -> None:
        self._spares.append(session)
        self._make_room()

    def wake(self, session: AcpSession) -> None:
        if session in self._spares:
            self._spares.remove(session)
        if timer := self._idle.pop(session, None) or self._working.pop(session, None):
            timer.cancel()

    def stop(self, session: AcpSession) -> asyncio.Task[None]:
        """Its slot is free only once the last of its processes has ended."""
        self.wake(session)
        if session.state is LinkState.DETACHED:
            self._unattached.add(session.connection.process.id)
        self._stopping[session] = stopping = self._background.start(self._stop(session))
        return stopping

    async def _stop(self, session: AcpSession) -> None:
        try:
            await session.connection.process.stop()
        finally:
            del self._stopping[session]
            self.slots.release(self._owners.pop(session))

    def _share_of(self, caller: str) -> int:
        return self._limits.agent_processes if caller == NOBODY else self._config.agents_per_caller

    def _make_room(self) -> None:
        while session := self._next_to_go():
            session.retire()

    def _next_to_go(self) -> AcpSession | None:
        """A caller that is at its share gives up one of its own."""
        leaving = Counter(self._owners[session] for session in self._stopping)
        wanted = self.slots.taken - len(self._stopping)
        for caller, waiting in self.slots.waiting.items():
            left = self._share_of(caller) - self.slots.held[caller] + leaving[caller]
            if waiting > left and (own := next((one for one in self._idle if self._owners[one] == caller), None)):
                return own
            wanted += max(0, min(waiting, left))
        if wanted > self._limits.agent_processes:
            return next(iter(self._spares[::-1] or self._idle), None)  # the newest spare may not be ready yet
        return None
