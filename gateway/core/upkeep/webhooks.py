"""Telling webhooks of questions and endings. Tasks only store the notices, and never wait for their delivery."""

import asyncio
from contextlib import closing, suppress
from functools import partial

import structlog

from gateway import metrics
from gateway.background import Background
from gateway.backoff import backoff_secs
from gateway.config.schema import Config, Webhook
from gateway.core.feeds import Feeds
from gateway.links.webhook import WebhookSender
from gateway.store import outbox
from gateway.store.engine.database import NOTICES, Database, StoreUnavailable
from gateway.store.outbox import Notice

log = structlog.get_logger()
_AT_ONCE = 32
_IDLE_SECS = 1
_LONGEST_RETRY_SECS, _LONGEST_REST_SECS = 300, 10


class Webhooks:
    def __init__(self, config: Config, database: Database, feeds: Feeds) -> None:
        self._config = config
        self._database = database
        self._feeds = feeds
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._background = Background()

    def configure(self) -> None:
        for webhook in self._config.webhooks:
            if webhook.name not in self._serving:
                self._serving[webhook.name] = self._background.keep(partial(self._serve, webhook.name))

    async def close(self) -> None:
        await self._background.finish()

    async def _serve(self, name: str) -> None:
        failures = 0
        with closing(WebhookSender(self._config)) as sender:
            while webhook := next((one for one in self._config.webhooks if one.name == name), None):
                change, problems = self._feeds.next_change(NOTICES), list[str | None]()
                with suppress(StoreUnavailable):
                    secs = self._config.limits.connect_secs + _IDLE_SECS
                    longest_secs = 2 * max(secs, _LONGEST_RETRY_SECS)
                    if await self._database.read(outbox.any_due, name, longest_secs):
                        taken = await self._database.write(outbox.take, name, _AT_ONCE, secs, longest_secs)
                        problems = await asyncio.gather(*(self._deliver(sender, webhook, *one) for one in taken))
                if not problems:
                    await change.wait(_IDLE_SECS)
                elif all(problems):  # it is down, so its backlog must not keep us busy
                    if (failures := failures + 1) == 1:
                        log.warning("webhook_failing", webhook=name, problem=problems[0])
                    await asyncio.sleep(backoff_secs(failures, 0.25, _LONGEST_REST_SECS))
                else:
                    failures = 0
            del self._serving[name]

    async def _deliver(
        self, sender: WebhookSender, webhook: Webhook, number: int, tries: int, notice: Notice
    ) -> str | None:
        problem = await sender.post(webhook, notice.id, notice.body)
        metrics.count(metrics.DELIVERIES, webhook.name, "failed" if problem else "ok")
        retry_secs = backoff_secs(tries, 1, _LONGEST_RETRY_SECS) if problem else None
        with suppress(StoreUnavailable):  # it is then sent again
            await self._database.write(outbox.settle, number, retry_secs)
        return problem
