"""Having an agent's keeper hold a turn, and telling it which lines it may drop."""

import asyncio

from gateway.background import Background
from gateway.links.acp.prompt import Label
from gateway.links.acp.questions import Requests
from gateway.links.link import Reporter
from gateway.processes.attachment import Process
from gateway.processes.spec import KeeperLimits

_RETRY_SECS = 0.25


class Hold:
    """A keeper stops reading at its bound, unless it may drop lines. It may once a replay could do without them."""

    def __init__(self, process: Process, requests: Requests, limits: KeeperLimits) -> None:
        self._process = process
        self._requests = requests
        self._limits = limits
        self._bytes = 0  # since it was last told
        self._background = Background()

    def begin(self, label: Label) -> None:
        if self._limits.detached_secs:
            self._process.hold(label.encode(), self._limits)

    def count(self, reporter: Reporter, number: int, size: int) -> None:
        self._bytes += size
        if self._bytes > self._limits.kept_bytes // 4:
            self._bytes = 0
            self._background.start(self._free(reporter, number))

    def end(self) -> None:
        self._background.cancel()

    async def _free(self, reporter: Reporter, number: int) -> None:
        while True:
            if await reporter.flush():
                asked_at = self._requests.first_line or number + 1  # only its line could answer a request
                self._process.committed(min(number, asked_at - 1))
                if asked_at > number:
                    return
            await asyncio.sleep(_RETRY_SECS)
