"""Telling webhooks of questions and endings. Tasks only store the notices, and never wait for their delivery."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import structlog
from msgspec.structs import replace

from gateway import metrics
from gateway.background import Background
from gateway.config.schema import Config, Webhook
from gateway.core.feeds import Feeds
from gateway.links import webhook as outbound
from gateway.model.events import Kind, NewEvent
from gateway.model.tasks import Task
from gateway.store import outbox
from gateway.store.engine.database import NOTICES, Database, StoreUnavailable
from gateway.store.outbox import Notice
from protocol import jsontext
from protocol.ids import new_id

log = structlog.get_logger()
_AT_ONCE = 32
_IDLE_SECS = 1
_LONGEST_RETRY_SECS, _LONGEST_REST_SECS = 300, 10
_TEXT_CHARS = 2000


def notices_of(config: Config, task: Task, events: Sequence[NewEvent]) -> list[Notice]:
    return [
        Notice(webhook.name, new_id(), jsontext.encode({"type": event.kind, "timestamp": event.at, "data": data}))
        for webhook in config.webhooks
        if webhook.callers is None or task.caller in webhook.callers
        for event, data in _news(task, events)
        if event.kind in webhook.events
    ]


def _news(task: Task, events: Sequence[NewEvent]) -> Iterator[tuple[NewEvent, dict[str, Any]]]:
    """Enough to act on, and no input or output."""
    where = {"caller": task.caller, "session": task.session, "task": task.id, "delegate": task.delegate}
    for event in events:
        if asked := event.opens:
            about = {"question": asked.id, "kind": asked.kind, "text": asked.text[:_TEXT_CHARS]}
            yield event, where | about | {"expires_at": asked.expires_at}
        elif event.kind == Kind.TASK_ENDED:
            error = task.error and replace(task.error, message=task.error.message[:_TEXT_CHARS], partial_output=None)
            yield event, where | {"skill": task.skill, "state": task.state, "error": error, "usage": task.usage}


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
                self._serving[webhook.name] = self._background.start(self._serve(webhook.name))

    async def close(self) -> None:
        await self._background.finish()

    async def _serve(self, name: str) -> None:
        rest_secs = 0.0
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:
            while webhook := next((one for one in self._config.webhooks if one.name == name), None):
                change, problems = self._feeds.next_change(NOTICES), list[str | None]()
                with suppress(StoreUnavailable):
                    if await self._database.read(outbox.any_due, name):
                        secs = self._config.limits.connect_secs
                        taken = await self._database.write(outbox.take, name, _AT_ONCE, secs + _IDLE_SECS)
                        problems = await asyncio.gather(*(self._deliver(http, webhook, *one) for one in taken))
                if not problems:
                    await change.wait(_IDLE_SECS)
                elif all(problems):  # it is down, so its backlog must not keep us busy
                    if not rest_secs:
                        log.warning("webhook_failing", webhook=name, problem=problems[0])
                    await asyncio.sleep(rest_secs := min(2 * rest_secs + 0.25, _LONGEST_REST_SECS))
                else:
                    rest_secs = 0
            del self._serving[name]

    async def _deliver(
        self, http: aiohttp.ClientSession, webhook: Webhook, number: int, tries: int, notice: Notice
    ) -> str | None:
        problem = await outbound.post(http, webhook, notice.id, notice.body, self._config.limits.connect_secs)
        metrics.count(metrics.DELIVERIES, webhook.name, "failed" if problem else "ok")
        retry_secs = min(2 ** min(tries - 1, 10), _LONGEST_RETRY_SECS) if problem else None
        with suppress(StoreUnavailable):  # it is then sent again
            await self._database.write(outbox.settle, number, retry_secs)
        return problem
