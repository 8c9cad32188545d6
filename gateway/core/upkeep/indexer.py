"""Keeping the index of words up to date, beside tasks and never in their way."""

import asyncio
from contextlib import suppress

from gateway.fairness.shares import Work, current
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.tasks import indexing

_SEARCH_WAIT_SECS = 1


class Indexer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._indexing = asyncio.Lock()
        self._has_backlog = True

    async def run_once(self) -> None:
        """It rests for longer than it works, as nobody waits for it."""
        clock = asyncio.get_running_loop().time
        while True:
            began = clock()
            if not await self._step():
                if not (self._has_backlog and await self._database.read(indexing.has_backlog)):
                    self._has_backlog = False
                    return
                await self._database.write(indexing.mark_backlog)
            await asyncio.sleep(3 * (clock() - began))

    async def catch_up(self) -> None:
        """Before a search, so that it finds what has just been said."""
        before = current.set(Work(current.get().share))  # the request's room is for its answer
        try:
            with suppress(TimeoutError, StoreUnavailable):
                async with asyncio.timeout(_SEARCH_WAIT_SECS):
                    while await self._step():
                        pass
        finally:
            current.reset(before)

    async def _step(self) -> bool:
        async with self._indexing:
            if found := await self._database.read(indexing.next_found):
                await self._database.write(indexing.note, found)
            return bool(found)
