"""One prompt's updates as our events. They follow from the agent's lines alone, so a replay gives the same ones."""

from collections.abc import Collection
from typing import Any

from gateway.agents.agent import Agent, Sign
from gateway.links.acp.text import TextStream
from gateway.links.acp.tool_calls import Tracked
from gateway.links.link import Sink
from gateway.model import attachments
from gateway.model.attachments import ANY_BYTES, File
from gateway.model.events import Kind
from gateway.model.turn import ToolCall
from protocol.acp import messages
from protocol.jsontext import dig

CHUNKS = {"agent_message_chunk": Kind.TEXT, "agent_thought_chunk": Kind.THOUGHT}
_TOOL_CALLS = {"tool_call": Kind.TOOL_CALL, "tool_call_update": Kind.TOOL_CALL_UPDATE}


class Updates:
    def __init__(self, sink: Sink, agent: Agent, given_names: Collection[str]) -> None:
        """`given_names` are those of the task's own attachments."""
        self._given_names = given_names
        self.sink = sink
        self.size = 0  # of the lines that still count
        self.meta: dict[str, Any] = {}
        self.is_replaying = False  # a line whose events are stored already
        self._agent = agent
        self._calls: dict[str, Tracked] = {}
        self._answer = TextStream()
        self._other_text: dict[tuple[Kind, str | None], TextStream] = {}
        self._message_ids: set[str] = set()
        self._may_be_void = False  # the draft, if a new message follows
        self._is_repeat = False  # the chunk that is about to be taken
        self._attachments = 0
        self._has_unreadable = False

    def at_line(self, size: int, is_stored: bool) -> None:
        self.size += size
        self.is_replaying = is_stored

    def owns(self, update: dict[str, Any]) -> bool:
        """Whether an update continues one of these messages or tool calls."""
        if update.get("sessionUpdate") == "tool_call_update":
            return str(update.get("toolCallId")) in self._calls
        return isinstance(id := update.get("messageId"), str) and id in self._message_ids

    def running_calls(self) -> list[str]:
        return [id for id, tracked in self._calls.items() if tracked.is_announced and tracked.call.is_open]

    def take(self, update: dict[str, Any], line: bytes, subagent: str | None) -> None:
        kind = str(update.get("sessionUpdate"))
        if "_meta" in update and kind not in _TOOL_CALLS:
            self.keep_meta(update)
        is_repeat, self._is_repeat = self._is_repeat, False
        if kind in CHUNKS and not is_repeat:
            self._take_chunk(CHUNKS[kind], update, line, subagent)
        elif kind in _TOOL_CALLS:
            self.take_tool_call(_TOOL_CALLS[kind], update, len(line), subagent)
        elif kind == "plan" and not subagent and isinstance(update.get("entries"), list):
            self.emit(Kind.PLAN, {"entries": messages.objects(update.get("entries"))})
        elif kind == "notice" and update.get("severity") != "info":
            said = (update.get("title"), update.get("description"))
            self.warn("AGENT_NOTICE", ": ".join(str(part) for part in said if part))
        else:
            self.emit(Kind.AGENT_UPDATE, update)

    def take_tool_call(self, kind: Kind, update: dict[str, Any], size: int, subagent: str | None) -> Tracked:
        id = str(update.get("toolCallId"))
        if kind == Kind.TOOL_CALL or id not in self._calls:
            self._calls[id] = Tracked(id, is_announced=kind == Kind.TOOL_CALL)
            if not subagent:
                self._may_be_void = False
                (self._answer.settle if self._agent.names_messages else self._answer.end_message)()
            elif said := self._other_text.get((Kind.TEXT, subagent)):
                said.end_message()
        tracked = self._calls[id]
        if update.get("content") is not None or update.get("rawOutput") is not None:
            self.size -= tracked.replaceable_bytes
        if (data := tracked.take(update, size, self._agent, subagent)) is not None:
            self.emit(kind, data)
        return tracked

    def take_sign(self, sign: Sign) -> None:
        match sign:
            case Sign.RETRY:
                self._retract()
            case Sign.RETRY_AS_NEW_MESSAGE:
                self._may_be_void = True
            case Sign.MESSAGE_ENDED:
                self._answer.end_message()
            case Sign.REPEATED:
                self._answer.end_message()
                self._is_repeat = True
            case Sign.RETRIED_UNMARKED:
                self._answer.end_message()
                self.warn("TEXT_MAY_REPEAT", "the agent retried a call to its model, so some text may appear twice")

    def note_unreadable(self) -> None:
        if not self._has_unreadable:
            self._has_unreadable = True
            self.warn("MESSAGE_UNREADABLE", "a message of the agent could not be read, and is missing")

    def keep_meta(self, holder: dict[str, Any]) -> None:
        if isinstance(meta := holder.get("_meta"), dict):
            self.meta |= meta

    def end_turn(self, following: Sink, has_ended_well: bool) -> None:
        """What comes from here on goes to `following`."""
        going_on = []
        for tracked in self._calls.values():
            if tracked.holds_back:
                self.emit(Kind.TOOL_CALL_UPDATE, tracked.release())
            call = tracked.call
            outlives = self._agent.outlives_turn(call.kind) or (call.subagent and self._agent.has_jobs)
            if has_ended_well and call.is_open and outlives:
                self.emit(Kind.TOOL_CALL_UPDATE, {"id": call.id, "status": "background"})
                going_on.append(call)
        # Only the ids are still needed of the rest, to know whose a late update is.
        self._calls = {id: Tracked(id, status="completed") for id in self._calls}
        self.sink, self.size, self.meta, self.is_replaying = following, 0, {}, False
        self._answer, self._other_text = TextStream(), {}
        for call in going_on:
            self.go_on_with(call)

    def go_on_with(self, call: ToolCall) -> None:
        again = {"toolCallId": call.id, "title": call.title, "kind": call.kind, "status": "in_progress"}
        self.take_tool_call(Kind.TOOL_CALL, again, 0, call.subagent)

    def emit(self, kind: Kind, data: dict[str, Any]) -> None:
        if not self.is_replaying:
            self.sink.emit(kind, data)

    def warn(self, code: str, message: str) -> None:
        if not self.is_replaying:
            self.sink.warn(code, message)

    def _take_chunk(self, kind: Kind, update: dict[str, Any], line: bytes, subagent: str | None) -> None:
        if isinstance(id := update.get("messageId"), str):
            self._message_ids.add(id)
        else:
            id = None
        content = update.get("content")
        if not isinstance(text := content.get("text") if isinstance(content, dict) else None, str):
            if kind is not Kind.TEXT or subagent:
                self.emit(Kind.AGENT_UPDATE, update)
            else:
                self._take_content(update, id)
        elif not text:
            pass
        elif kind is Kind.TEXT and not subagent:
            self._say(text, id, line)
        elif text := self._other_text.setdefault((kind, subagent), TextStream()).add(text, id, line):
            if subagent:
                self.emit(Kind.SUBAGENT_TEXT, {"subagent": subagent, "text": text})
            else:
                self.emit(kind, {"text": text})

    def _say(self, text: str, id: str | None, line: bytes) -> None:
        if self._may_be_void:
            self._may_be_void = False
            if self._answer.is_new(id):
                self._retract()
        if text := self._answer.add(text, id, line):
            self.emit(Kind.TEXT, {"text": text, "draft": True} if self._agent.marks_retries else {"text": text})

    def _retract(self) -> None:
        if void := self._answer.retract():
            self.emit(Kind.TEXT_RETRACTED, {"text": void})

    def _attach(self, media_type: str, data: str) -> None:
        name = None
        while name is None or name in self._given_names:
            self._attachments += 1
            name = f"attachment-{self._attachments}{attachments.extension_for(media_type)}"
        try:
            if not self.is_replaying:
                self.sink.attach(File.of(name, media_type, attachments.decode(data), "output"))
        except ValueError:
            self.warn("MESSAGE_UNREADABLE", f"the agent's {name} is not base64, and is missing")

    def _take_content(self, update: dict[str, Any], id: str | None) -> None:
        """An answer that is not plain text: a resource, a link, an image or audio."""
        content = update.get("content")
        holder = dig(content, "resource") or content
        text, uri, data = dig(holder, "text"), dig(holder, "uri"), dig(holder, "data") or dig(holder, "blob")
        if isinstance(data, str):
            self._attach(str(dig(holder, "mimeType") or ANY_BYTES)[:200], data)
        elif (said := text or uri) and isinstance(said, str):
            self._answer.end_message()
            self._say(said, id, b"")
            self._answer.end_message()
        else:
            kind = dig(content, "type")
            self.warn("CONTENT_NOT_TEXT", f"the agent sent {kind!s:.40} content, which is in the log only")
            self.emit(Kind.AGENT_UPDATE, update)
