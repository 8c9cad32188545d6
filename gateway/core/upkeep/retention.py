"""Forgetting what is older than limits.retention_days, in the gaps between tasks' writes."""

import asyncio
import time
from contextlib import suppress

import structlog

from gateway.config.schema import Config
from gateway.links.acp import folders
from gateway.model import clock
from gateway.store import retention
from gateway.store.engine.database import Database, StoreUnavailable

log = structlog.get_logger()
_PASS_SECS = 600


class Retention:
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database

    async def run(self) -> None:
        last_pass = time.monotonic() - _PASS_SECS + 10  # put off the first pass, to keep startup quick
        while True:
            await asyncio.sleep(1)
            if time.monotonic() - last_pass >= min(_PASS_SECS, self._kept_secs):
                with suppress(StoreUnavailable):
                    await self._one_pass()
                last_pass = time.monotonic()

    @property
    def _kept_secs(self) -> float:
        return self._config.limits.retention_days * 86_400

    def _cutoff_for(self, name: str) -> float:
        """A daily budget needs all of today."""
        caller, cutoff = self._config.caller(name), time.time() - self._kept_secs
        return min(cutoff, clock.midnight().timestamp()) if caller and caller.budget else cutoff

    async def _one_pass(self) -> None:
        cursor: int | None = 0
        removed = 0
        while cursor is not None:
            due, cursor = await self._database.read(retention.next_sessions, cursor, self._cutoff_for)
            while due:  # small sessions share a commit
                results = await asyncio.gather(*(self._trim(session, cutoff) for session, cutoff in due.items()))
                due = {session: due[session] for session, gone in zip(due, results, strict=True) if gone is False}
                removed += results.count(True)
        while await self._database.write(retention.trim_the_rest, self._cutoff_for("")):
            pass
        if removed:
            log.info("sessions_removed", count=removed)

    async def _trim(self, session: str, cutoff: float) -> bool | None:
        if gone := await self._database.write(retention.trim, session, cutoff):
            folder = folders.scratch_folder(self._config.gateway.workspace_dir, "sessions", session)
            await asyncio.to_thread(folders.remove_if_empty, folder)  # what an agent left there may be somebody's work
        return gone
