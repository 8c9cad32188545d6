"""A delegate's TASK_UPDATEs as events of our own task."""

from typing import Any

from msgspec import Raw

from gateway.links.link import Journal
from gateway.model.events import Kind
from protocol import jsontext, ldp
from protocol.acp.messages import objects
from protocol.jsontext import dig
from protocol.ldp import extension

# The kinds that are taken over from another gateway's log, with the member that each must have.
_RELAYED: dict[str, tuple[str, type]] = {
    Kind.TEXT: ("text", str),
    Kind.THOUGHT: ("text", str),
    Kind.PLAN: ("entries", list),
    Kind.TOOL_CALL: ("id", str),
    Kind.TOOL_CALL_UPDATE: ("id", str),
    Kind.WARNING: ("message", str),
}
_EVENT_OVERHEAD_BYTES = 100


class Progress:
    def __init__(self, journal: Journal, most_bytes: int) -> None:
        self._journal = journal
        self._bytes_left = most_bytes
        self._polled: dict[str, Any] | None = None

    def note(self, update: ldp.TaskUpdate, *, polled: bool) -> None:
        if self._bytes_left <= 0:
            return
        self._bytes_left -= len(update.gateway or update.message or "") + _EVENT_OVERHEAD_BYTES
        if self._bytes_left <= 0:
            self._journal.warn(
                "PROGRESS_CUT", "the delegate's updates passed limits.output_bytes; the rest are dropped"
            )
        elif not self._relay(extension.unpack(update.gateway).get("event")):
            data = {"progress": update.progress, "message": update.message}
            if data != self._polled:  # a poll repeats the state, while a stream may say the same thing twice
                self._journal.emit(Kind.PROGRESS, data)
            self._polled = data if polled else None

    def bridge_gap(self, output: Raw | None) -> None:
        """The stream broke, so only the output can say how the tool calls that we saw begin have ended."""
        self._journal.warn(
            "EVENTS_MISSED", "the delegate's stream broke, so the log lacks some events; the output is whole"
        )
        calls = jsontext.fields(output or jsontext.NULL).get("tool_calls", jsontext.NULL)
        for call in objects(jsontext.loose(calls)):
            self._relay({"kind": Kind.TOOL_CALL_UPDATE, "data": call})

    def _relay(self, event: object) -> bool:
        kind, data = str(dig(event, "kind")), dig(event, "data")
        if kind in _RELAYED and isinstance(dig(data, _RELAYED[kind][0]), _RELAYED[kind][1]):
            self._journal.emit(Kind(kind), data)
        return event is not None and kind != Kind.PROGRESS and kind != Kind.QUESTION_OPENED
