"""Push configs, and sending the pushes that the outbox holds."""

from contextlib import closing
from uuid import NAMESPACE_URL, uuid5

from gateway.config.schema import ANONYMOUS
from gateway.core.gateway import Gateway
from gateway.doors.a2a.views import View
from gateway.links.webhook import WebhookSender
from gateway.model.pushes import PushTarget, queue_for
from gateway.model.questions import NO_QUESTIONS
from gateway.store.outbox import Notice
from protocol import jsontext
from protocol.a2a import legacy
from protocol.a2a.requests import MEDIA_TYPE, Authentication, PushConfig, Version


def target_for(config: PushConfig, version: Version) -> PushTarget:
    """One with no id is named after its URL, so that a repeated request adds none."""
    login = config.authentication or Authentication()
    return PushTarget(
        id=config.id or str(uuid5(NAMESPACE_URL, config.url)),
        url=config.url,
        token=config.token or None,
        scheme=login.scheme or ("Bearer" if login.credentials else None),
        credentials=login.credentials or None,
        form=version,
    )


def config_for(target: PushTarget, task: str) -> PushConfig:
    login = Authentication(target.scheme, target.credentials) if target.scheme else None
    return PushConfig(target.id, task, target.url, target.token, login)


class Pusher:
    """A courier of the outbox."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def queues(self) -> list[str]:
        config = self._gateway.config
        names = [*(one.name for one in config.callers), *[ANONYMOUS] * config.gateway.allow_anonymous]
        return [queue_for(name) for name in names] if config.gateway.push_hosts else []

    async def deliver(self, queue: str, notice: Notice) -> str | None:
        if (due := await self._gateway.push_targets.due(notice)) is None:
            return None
        task, target = due
        has_files = any(one.direction == "output" for one in task.attachments)
        is_whole = task.result is not None and not has_files
        task = await self._gateway.tasks.whole(task) if is_whole else task
        view = View(task, NO_QUESTIONS if task.ended else await self._gateway.questions.latest_of(task))
        told = view.task([*view.answer(), *view.findings(None)] if is_whole else None, None)
        is_legacy = target.form == "0.3"
        headers = {"Content-Type": "application/json" if is_legacy else MEDIA_TYPE}
        if target.credentials:
            headers["Authorization"] = f"{target.scheme} {target.credentials}"
        if target.token:
            headers["X-A2A-Notification-Token"] = target.token
        body = jsontext.encode(legacy.written(told) if is_legacy else {"task": told})
        with closing(WebhookSender(self._gateway.config)) as sender:
            return await sender.post(target.url, headers, body)

    def close(self) -> None: ...
