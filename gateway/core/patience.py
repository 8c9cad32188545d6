"""A run's waits, and what cuts them short: a stop, a shutdown or a deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gateway.config.schema import Limits
from gateway.core.node import STORE_RETRY_SECS
from gateway.core.terms import Terms
from gateway.model.codes import Code, failure
from gateway.store.database import StoreUnavailable
from protocol.ldp import LdpError

T = TypeVar("T")

RESTARTED = failure(Code.INTERRUPTED, "the gateway stopped while the task ran; some or all of its work may be done")
CONTRACT_OVERDUE = "the contract's deadline passed"


class Stopped(Exception):
    def __init__(self, reason: LdpError) -> None:
        self.reason = reason


class LeftInStore(Exception):
    """This node is done with the task, which the next holder takes up as it is stored."""


class Patience:
    """Only waits are ever interrupted, and never a commit that moves the task."""

    def __init__(self, limits: Limits, terms: Terms) -> None:
        self.stop: LdpError | None = None
        self.parked = False  # it is to start nothing more
        self.abandoned = False  # this node may hold it no longer
        self._limits = limits
        self._terms = terms
        self._waiting: asyncio.Timeout | None = None

    def interrupt(self) -> None:
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    def queue_deadline(self, waited_secs: float = 0) -> tuple[float, str]:
        """The seconds left, and what to say when they are up."""
        limit = self._limits.queue_secs
        return self._sooner(limit - waited_secs, f"it waited {limit:g} s (limits.queue_secs)", running=False)

    def run_deadline(self, ran_secs: float) -> tuple[float, str]:
        limit = self._limits.task_secs
        return self._sooner(limit - ran_secs, f"it ran for {limit:g} s (limits.task_secs)", running=True)

    async def insist(self, use_store: Callable[[], Awaitable[T]]) -> T:
        """What has happened must be stored, so wait for the store to come back."""
        while True:
            try:
                return await use_store()
            except StoreUnavailable:
                if self.abandoned:
                    raise LeftInStore from None
                await asyncio.sleep(STORE_RETRY_SECS)

    async def while_queued(self, wait: Callable[[], Awaitable[T]]) -> T:
        secs, overdue = self.queue_deadline()
        try:
            if not (self.stop or self.parked):
                return await self.until_stopped(wait, secs)
        except TimeoutError:
            pass
        if self.parked and self.stop in (None, RESTARTED):
            raise LeftInStore
        raise Stopped(self.stop or failure(Code.DEADLINE_EXCEEDED, overdue))

    async def until_stopped(self, wait: Callable[[], Awaitable[T]], secs: float) -> T:
        try:
            async with asyncio.timeout(0 if self.stop else secs) as self._waiting:
                return await wait()
        finally:
            self._waiting = None

    def _sooner(self, secs: float, overdue: str, running: bool) -> tuple[float, str]:
        contract_secs = self._terms.secs_left(running=running)
        return (secs, overdue) if contract_secs is None or secs < contract_secs else (contract_secs, CONTRACT_OVERDUE)
