"""Forgetting what is older than limits.retention_days, in the gaps between tasks' writes."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import structlog

from gateway.config.schema import AcpDelegateSettings, Config
from gateway.links.acp import attachments, folders
from gateway.model import clock
from gateway.model.sessions import SessionRecord
from gateway.store import retention
from gateway.store.engine.database import Database, StoreUnavailable

log = structlog.get_logger()
_PASS_SECS = 600
_DOUBT_SECS = 86_400  # for which a step forward of the wall clock may yet be taken back


class Retention:
    def __init__(self, config: Config, database: Database, after_pass: Callable[[], Awaitable[None]]) -> None:
        self._after_pass = after_pass
        self._config = config
        self._database = database
        self._offsets = deque[tuple[float, float]]()  # of the wall clock from the monotonic one, rising, and when

    async def run(self) -> None:
        last_pass = time.monotonic() - _PASS_SECS + 10  # put off the first pass, to keep startup quick
        while True:
            self._note_clock()
            await asyncio.sleep(1)
            if time.monotonic() - last_pass >= min(_PASS_SECS, self._kept_secs):
                with suppress(StoreUnavailable):
                    await self._one_pass()
                last_pass = time.monotonic()

    @property
    def _kept_secs(self) -> float:
        return self._config.limits.retention_days * 86_400

    @property
    def _doubt_secs(self) -> float:
        """How far the wall clock has stepped forward of late. Nothing is removed early for that."""
        return max(0, time.time() - time.monotonic() - self._offsets[0][0])

    def _note_clock(self) -> None:
        now, offsets = time.monotonic(), self._offsets
        offset = math.ceil(time.time() - now)
        while offsets and offsets[-1][0] >= offset:
            offsets.pop()
        offsets.append((offset, now))
        while offsets[0][1] < now - _DOUBT_SECS:
            offsets.popleft()

    def _cutoff_for(self, name: str) -> float:
        """A daily budget needs all of today."""
        caller, cutoff = self._config.caller(name), time.time() - self._doubt_secs - self._kept_secs
        return min(cutoff, clock.midnight().timestamp()) if caller and caller.budget else cutoff

    async def _one_pass(self) -> None:
        cursor: int | None = 0
        removed = 0
        while cursor is not None:
            due, cursor = await self._database.read(retention.next_sessions, cursor, self._cutoff_for)
            while due:  # small sessions share a commit
                results = await asyncio.gather(*(self._trim(session, cutoff) for session, cutoff in due))
                due = [one for one, gone in zip(due, results, strict=True) if gone is False]
                removed += results.count(True)
        while await self._database.write(retention.trim_the_rest, self._cutoff_for(""), self._doubt_secs):
            pass
        if removed:
            log.info("sessions_removed", count=removed)
        await self._after_pass()

    async def _trim(self, session: SessionRecord, cutoff: float) -> bool | None:
        if gone := await self._database.write(retention.trim, session.key, cutoff):
            await asyncio.to_thread(self._clear_folders, session)
        return gone

    def _clear_folders(self, session: SessionRecord) -> None:
        """What an agent has left there may be somebody's work, and stays."""
        config, top = self._config, self._config.gateway.workspace_dir
        own = folders.scratch_folder(top, "sessions", session.key.name)
        shared = [folders.scratch_folder(top, "callers", caller.name) for caller in config.callers]
        shared += [one.cwd for one in config.delegates if isinstance(one, AcpDelegateSettings) and one.cwd]
        for folder in (own, *shared, *([Path(session.cwd)] if session.cwd else [])):
            attachments.remove(folder, session.key)
        folders.remove_if_empty(own)
