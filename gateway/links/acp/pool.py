"""The limit on agent processes, shared by all ACP delegates."""

import asyncio
from collections import deque
from contextlib import suppress

from gateway.background import Background
from gateway.links.acp.session import AcpSession


class ProcessPool:
    """Tasks wait their turn for a place. An idle agent gives up its own when one waits, or after `idle_secs`."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._idle: dict[AcpSession, asyncio.TimerHandle] = {}  # longest idle first
        self._stopping: dict[AcpSession, asyncio.Task[None]] = {}
        self._background = Background()

    async def reserve(self) -> None:
        """Wait for a place, which goes back through `give_back` or `stop`."""
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._make_room()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back()
            with suppress(ValueError):
                self._waiting.remove(turn)
            raise

    def give_back(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                return turn.set_result(None)
        self._free += 1
        return None

    def rest(self, session: AcpSession) -> None:
        self._idle[session] = asyncio.get_running_loop().call_later(session.settings.idle_secs, session.retire)
        self._make_room()

    def wake(self, session: AcpSession) -> None:
        if timer := self._idle.pop(session, None):
            timer.cancel()

    def stop(self, session: AcpSession) -> asyncio.Task[None]:
        """Its place is free only once the last of its processes has ended."""
        self.wake(session)
        self._stopping[session] = stopping = self._background.start(self._stop(session))
        return stopping

    async def _stop(self, session: AcpSession) -> None:
        try:
            await session.connection.process.stop()
        finally:
            del self._stopping[session]
            self.give_back()

    def _make_room(self) -> None:
        while self._idle and len(self._waiting) > len(self._stopping):
            next(iter(self._idle)).retire()
