"""Holding a read to the room that its reader has in the budget of bytes."""

import traceback
from collections.abc import Awaitable, Callable

from gateway.fairness.memory import Room
from gateway.fairness.shares import current
from gateway.store.engine.database import T


class _NeedsRoom(Exception):
    pass


class Allowance:
    def __init__(self, room: Room | None = None) -> None:
        self.loaded = 0
        self._room = room

    def spend(self, size: int) -> None:
        self.loaded += size
        if self._room and not self._room.covers(self.loaded):
            raise _NeedsRoom


async def within_room(read: Callable[[Allowance], Awaitable[T]]) -> T:
    """The wait for room is outside the transaction, so it holds neither a reader nor a snapshot."""
    room, wanted = current.get().room, 0
    while True:
        allowance = Allowance(room)
        try:
            return await read(allowance)
        except _NeedsRoom as stopped:
            traceback.clear_frames(stopped.__traceback__)  # they hold what was read so far
        assert room
        await room.take(
            wanted := max(allowance.loaded, 2 * wanted)
        )  # doubled, so that it starts again only a few times
