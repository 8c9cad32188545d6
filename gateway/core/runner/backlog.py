"""Events on their way to the store. Chunks that wait for the same commit become one event."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from gateway.background import Background
from gateway.fairness.memory import Room
from gateway.model.attachments import File
from gateway.model.events import Kind, NewEvent, event
from gateway.model.questions import Question
from gateway.model.reports import AuditEntry
from gateway.store.engine.database import RETRY_SECS

_CHUNKS = (Kind.TEXT, Kind.THOUGHT, Kind.SUBAGENT_TEXT, Kind.COMMAND_OUTPUT)
_MERGED_CHARS = 32_768
_MOST_BYTES, _MOST_EVENTS = 2**20, 256  # other tasks' writes wait for the commit of these


class Backlog:
    def __init__(self, room: Room) -> None:
        self._room = room
        self._sealed_bytes = 0
        self._events: list[NewEvent] = []
        self._open: tuple[Kind, dict[str, Any]] | None = None  # the last of the chunks that are being merged
        self._pieces: list[str] = []
        self._chars = 0
        self._is_draining = False

    def __bool__(self) -> bool:
        return bool(self._events or self._open)

    @property
    def is_too_long(self) -> bool:
        """Whether nothing more should be read from the delegate until some of it is stored."""
        return len(self._events) > _MOST_EVENTS or self._room.size > _MOST_BYTES or self._room.is_overdrawn

    def add(self, kind: Kind, data: dict[str, Any] | Question) -> None:
        if kind not in _CHUNKS or isinstance(data, Question):
            self._seal()
            self._push(kind, data)
            return
        if (last := self._open) and (last[0] is not kind or last[1].get("subagent") != data.get("subagent")):
            self._seal()
        self._open = kind, data
        self._pieces.append(text := data["text"])
        self._chars += len(text)
        if self._chars > _MERGED_CHARS:
            self._seal()

    def add_with(self, kind: Kind, data: dict[str, Any], files: Sequence[File], audit: AuditEntry | None) -> None:
        """One that brings something for another table."""
        self._seal()
        self._keep(replace(self._event(kind, data), files=files, audit=audit))

    def drain(self, background: Background, flush: Callable[[], Awaitable[bool]]) -> None:
        """Have `flush` called until nothing is left. It says False while the store is failing."""
        if not self._is_draining:
            self._is_draining = True
            background.start(self._drain(flush))

    def peek(self) -> list[NewEvent]:
        """All of them. They stay until `drop`."""
        self._seal()
        return self._events[:]

    def drop(self, count: int) -> None:
        if count:
            self._sealed_bytes -= sum(map(_size_of, self._events[:count]))
            del self._events[:count]
            self._room.count(self._sealed_bytes)

    def clear(self) -> None:
        self.drop(len(self.peek()))

    async def _drain(self, flush: Callable[[], Awaitable[bool]]) -> None:
        try:
            while self:
                if not await flush():
                    await asyncio.sleep(RETRY_SECS)
        finally:
            self._is_draining = False

    def _seal(self) -> None:
        if self._open:
            kind, data = self._open
            self._push(kind, data | {"text": "".join(self._pieces)})
            self._open, self._pieces, self._chars = None, [], 0

    def _push(self, kind: Kind, data: dict[str, Any] | Question) -> None:
        self._keep(self._event(kind, data))

    def _keep(self, new: NewEvent) -> None:
        self._events.append(new)
        self._sealed_bytes += _size_of(new)
        self._room.count(self._sealed_bytes)

    def _event(self, kind: Kind, data: dict[str, Any] | Question) -> NewEvent:
        return event(kind, data)


def _size_of(new: NewEvent) -> int:
    return len(new.data) + (sum(file.about.size for file in new.files) if new.files else 0)
