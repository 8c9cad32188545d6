"""Waiting for a gateway that is away."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gateway.client.connection import GatewayError, Refused, Unreachable
from gateway.model.codes import Code

T = TypeVar("T")


class Outage:
    """Paces reconnecting, and gives up in the end."""

    def __init__(self, limit_secs: float, on_start: Callable[[GatewayError], None] | None = None) -> None:
        self._on_start = on_start
        self._limit_secs = limit_secs
        self._began: float | None = None

    async def outlast(self, call: Callable[[], Awaitable[T]]) -> T:
        """For a call that is safe to repeat."""
        while True:
            try:
                return await call()
            except GatewayError as error:
                await self.pause(error)

    def over(self) -> None:
        self._began = None

    async def pause(self, error: GatewayError) -> None:
        if not (isinstance(error, Unreachable) or (isinstance(error, Refused) and error.code == Code.UNAVAILABLE)):
            raise error
        if self._began is None and self._on_start:
            self._on_start(error)
        self._began = self._began or time.monotonic()
        if (lasted := time.monotonic() - self._began) >= self._limit_secs:
            raise error
        await asyncio.sleep(min(0.05 + lasted / 4, 2))
