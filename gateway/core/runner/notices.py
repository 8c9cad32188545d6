"""What webhooks are told of a task's events."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from gateway.config.schema import Config
from gateway.model.events import Kind, NewEvent
from gateway.model.tasks import Task
from gateway.store.outbox import Notice
from protocol import jsontext
from protocol.ids import new_id

_TEXT_CHARS = 2000


def notices_of(config: Config, task: Task, events: Sequence[NewEvent]) -> list[Notice]:
    return [
        Notice(webhook.name, new_id(), jsontext.encode({"type": event.kind, "timestamp": event.at, "data": data}))
        for webhook in config.webhooks
        if webhook.callers is None or task.caller in webhook.callers
        for event, data in _news(config, task, events)
        if event.kind in webhook.events
    ]


def is_worth_a_push(config: Config, events: Sequence[NewEvent]) -> bool:
    return bool(config.gateway.push_hosts) and any(
        one.kind in (Kind.QUESTION_OPENED, Kind.TASK_ENDED) for one in events
    )


def _news(config: Config, task: Task, events: Sequence[NewEvent]) -> Iterator[tuple[NewEvent, dict[str, Any]]]:
    """Enough to act on, and no input or output."""
    base = config.gateway.public_url or config.served_at
    link = base and f"{base.rstrip('/')}/console#/sessions/{quote(task.session, safe='')}"
    where = {"caller": task.caller, "session": task.session, "task": task.id, "delegate": task.delegate, "url": link}
    for event in events:
        if asked := event.opens:
            about = {"question": asked.id, "kind": asked.kind, "text": asked.text[:_TEXT_CHARS]}
            yield event, where | about | {"expires_at": asked.expires_at}
        elif event.kind == Kind.TASK_ENDED and not task.has_joined:
            error = task.error and replace(task.error, message=task.error.message[:_TEXT_CHARS], partial_output=None)
            ending = {"skill": task.skill, "state": task.state, "error": error, "usage": task.usage}
            yield event, where | ending | {"warnings": [warning[:_TEXT_CHARS] for warning in task.warnings]}
