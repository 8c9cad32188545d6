"""Delivering the outbox's notices of questions and endings. Tasks only store them, and never wait for this."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Protocol

import structlog

from gateway import metrics
from gateway.background import Background
from gateway.backoff import backoff_secs
from gateway.config.schema import Config, Limits
from gateway.core.feeds import Feeds
from gateway.links.webhook import WebhookSender, signed
from gateway.store import outbox
from gateway.store.engine.database import NOTICES, Database, StoreUnavailable
from gateway.store.outbox import Notice

log = structlog.get_logger()
_AT_ONCE = 32
_IDLE_SECS = 1
_LONGEST_RETRY_SECS, _LONGEST_REST_SECS = 300, 10


class Courier(Protocol):
    """It delivers the notices of some of the outbox's queues."""

    def queues(self) -> Collection[str]: ...

    async def deliver(self, queue: str, notice: Notice) -> str | None:
        """What went wrong, if anything."""

    def close(self) -> None: ...


class Deliveries:
    def __init__(self, limits: Limits, database: Database, feeds: Feeds) -> None:
        self.couriers: list[Courier] = []
        self._limits = limits
        self._database = database
        self._feeds = feeds
        self._serving: set[str] = set()
        self._background = Background()

    def configure(self) -> None:
        for courier in self.couriers:
            for queue in set(courier.queues()) - self._serving:
                self._serving.add(queue)
                self._background.keep(partial(self._serve, courier, queue))

    async def close(self) -> None:
        await self._background.finish()
        for courier in self.couriers:
            courier.close()

    async def _serve(self, courier: Courier, queue: str) -> None:
        failures = 0
        while queue in courier.queues():
            change, problems = self._feeds.next_change(NOTICES), list[str | None]()
            with suppress(StoreUnavailable):
                secs = self._limits.connect_secs + _IDLE_SECS
                longest_secs = 2 * max(secs, _LONGEST_RETRY_SECS)
                if await self._database.read(outbox.any_due, queue, longest_secs):
                    taken = await self._database.write(outbox.take, queue, _AT_ONCE, secs, longest_secs)
                    problems = await asyncio.gather(*(self._deliver(courier, queue, *one) for one in taken))
            if not problems:
                await change.wait(_IDLE_SECS)
            elif all(problems):  # it is down, so its backlog must not keep us busy
                if (failures := failures + 1) == 1:
                    log.warning("webhook_failing", webhook=queue, problem=problems[0])
                await asyncio.sleep(backoff_secs(failures, 0.25, _LONGEST_REST_SECS))
            else:
                failures = 0
        self._serving.remove(queue)

    async def _deliver(self, courier: Courier, queue: str, number: int, tries: int, notice: Notice) -> str | None:
        problem = await courier.deliver(queue, notice)
        metrics.count(metrics.DELIVERIES, queue.partition("\n")[0], "failed" if problem else "ok")
        retry_secs = backoff_secs(tries, 1, _LONGEST_RETRY_SECS) if problem else None
        with suppress(StoreUnavailable):  # it is then sent again
            await self._database.write(outbox.settle, number, retry_secs)
        return problem


class Webhooks:
    """The courier of those that the config names."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._senders = defaultdict[str, WebhookSender](partial(WebhookSender, config))

    def queues(self) -> list[str]:
        return [one.name for one in self._config.webhooks]

    async def deliver(self, queue: str, notice: Notice) -> str | None:
        if webhook := next((one for one in self._config.webhooks if one.name == queue), None):
            headers = signed(webhook, notice.id, notice.body)
            return await self._senders[queue].post(webhook.url.value, headers, notice.body)
        return "it is no longer configured"

    def close(self) -> None:
        for sender in self._senders.values():
            sender.close()
