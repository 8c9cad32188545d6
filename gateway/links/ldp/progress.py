"""A delegate's TASK_UPDATEs as events of our own task, and another gateway's questions as our own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import asdict

from gateway.background import Background
from gateway.links.link import Reporter
from gateway.model.events import Kind
from gateway.model.options import Options
from gateway.model.questions import Answer, Ask
from gateway.model.usage import Usage
from protocol import ldp
from protocol.acp.messages import objects
from protocol.jsontext import dig, salvage
from protocol.ldp import extension

# The kinds that are taken over from another gateway's log, with the member that each must have.
_RELAYED: dict[str, tuple[str, type]] = {
    Kind.TEXT: ("text", str),
    Kind.TEXT_RETRACTED: ("text", str),
    Kind.THOUGHT: ("text", str),
    Kind.SUBAGENT_TEXT: ("text", str),
    Kind.PLAN: ("entries", list),
    Kind.TOOL_CALL: ("id", str),
    Kind.TOOL_CALL_UPDATE: ("id", str),
    Kind.WARNING: ("message", str),
    Kind.CHECK_ENDED: ("name", str),
}
_EVENT_OVERHEAD_BYTES = 100

Forward = Callable[[str, Answer], Awaitable[None]]


class Progress:
    def __init__(self, reporter: Reporter, most_bytes: int, forward: Forward) -> None:
        self.after = reporter.turn.upstream_seq  # the last of the other gateway's events that we have
        self._reporter = reporter
        self._bytes_left = most_bytes
        self._forward = forward
        self._polled: dict[str, Any] | None = None
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._background = Background()

    def close(self) -> None:
        self._background.cancel()

    async def note(self, update: ldp.TaskUpdate, *, polled: bool) -> None:
        added = extension.unpack(update.gateway)
        had_room = self._bytes_left > 0
        self._bytes_left -= len(update.gateway or update.message or "") + _EVENT_OVERHEAD_BYTES
        if had_room and self._bytes_left <= 0:
            self._reporter.warn(
                "PROGRESS_CUT", "the delegate's updates passed limits.output_bytes; the rest are dropped"
            )
        if not added:
            data = {"progress": update.progress, "message": update.message}
            if self._bytes_left > 0 and data != self._polled:  # a poll repeats itself, while a stream may mean to
                self._reporter.emit(Kind.PROGRESS, data)
            self._polled = data if polled else None
        for event in objects(added.get("events")):
            if isinstance(seq := event.get("seq"), int) and seq > self.after and isinstance(event.get("data"), dict):
                self.after = seq
                self._take(str(event.get("kind")), event["data"])
        for question in objects(added.get("questions")):  # those that opened before a restart of ours
            self._take(Kind.QUESTION_OPENED, question)
        if self._reporter.is_behind:
            await self._reporter.catch_up()

    def _take(self, kind: str, data: dict[str, Any]) -> None:
        if kind == Kind.QUESTION_OPENED and (id := str(data.get("id"))) not in self._asking:
            self._asking[id] = self._background.start(self._ask(id, data))
        elif kind == Kind.QUESTION_CLOSED:
            if asking := self._asking.get(id := str(data.get("id"))):
                asking.cancel()
            self._reporter.withdraw(id)  # one from before a restart of ours has no asker
        elif kind == Kind.OPTIONS_CHANGED:
            with suppress(msgspec.ValidationError):
                options = msgspec.convert(data.get("options"), Options)
                self._reporter.emit(Kind.OPTIONS_CHANGED, {"options": options, "upstream_seq": self.after})
        elif self._bytes_left <= 0:
            pass
        elif kind == Kind.USAGE:
            self._reporter.emit(
                Kind.USAGE,
                asdict(
                    salvage(
                        Usage, {key: min(value, 2**53) for key, value in data.items() if isinstance(value, int | float)}
                    )
                ),
            )
        elif kind == Kind.REPAIR:  # the answer so far is void, and the task is not over
            self._reporter.emit(Kind.TEXT_RETRACTED, {"text": self._reporter.turn.text, "upstream_seq": self.after})
        elif kind in (Kind.PROGRESS, Kind.TASK_WAITING):
            self._reporter.emit(
                Kind.PROGRESS, {"progress": None, "message": None} | data | {"upstream_seq": self.after}
            )
        elif kind in _RELAYED and isinstance(dig(data, _RELAYED[kind][0]), _RELAYED[kind][1]):
            self._reporter.emit(Kind(kind), data | {"upstream_seq": self.after})

    async def _ask(self, id: str, question: dict[str, Any]) -> None:
        try:
            ask = msgspec.convert(question, Ask)
        except msgspec.ValidationError:
            return self._reporter.warn("MESSAGE_UNREADABLE", "the delegate asked a question that could not be read")
        answer, rule = await self._reporter.ask(ask, id)
        if rule and ask.tool_call:
            decision = {"tool_call": str(ask.tool_call.get("id")), "rule": "ask", "decision": answer.decision}
            self._reporter.decided(ask, decision | {"option": answer.option}, rule)
        if answer.option is not None:
            return await self._forward(id, Answer(option=answer.option))
        return await self._forward(id, Answer("deny") if answer.decision == "deny" else Answer(values=answer.values))
