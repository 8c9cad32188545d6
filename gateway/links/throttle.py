"""Reading an agent or a command no faster than its caller's share of memory and time allows."""

from collections.abc import Awaitable
from contextlib import nullcontext

from gateway.fairness.memory import Stage
from gateway.fairness.shares import Share
from gateway.links.link import Sink

_LINE_BYTES = 2**20  # agents are few, so a line up to this size need not wait for room
_LIGHT_SECS = 0.001


class Throttle:
    def __init__(self, share: Share) -> None:
        self._pace = share.pace
        self._line = share.room(Stage.RESULT)

    def after_batch(self, unfinished_bytes: int, secs: float, sink: Sink | None) -> Awaitable[None] | None:
        """What to wait for before the next read, if anything."""
        if unfinished_bytes <= _LINE_BYTES:
            self._line.release()
        if is_heavy := secs > _LIGHT_SECS:
            self._pace.charge(secs)
        needs_room = unfinished_bytes > _LINE_BYTES and not self._line.size
        if needs_room or (is_heavy and self._pace.rest_secs) or (sink and sink.is_behind):
            return self._wait(needs_room, sink)
        return None

    def close(self) -> None:
        self._line.release()

    async def _wait(self, needs_room: bool, sink: Sink | None) -> None:
        await self._pace.rest()
        if sink and sink.is_behind:
            await sink.catch_up()
        if needs_room:
            with sink.waiting() if sink else nullcontext():
                await self._line.grow_past(_LINE_BYTES)
