"""Folding a task's events into what its delegate said and did."""

from typing import Any

from msgspec import Struct

from gateway.model.events import Kind
from gateway.model.usage import Usage

_MAX_WARNINGS = 100


class ToolCall(Struct):
    id: str
    title: str = ""
    kind: str = "other"
    status: str = "pending"
    input: Any = None
    output: Any = None
    content: Any = None
    locations: Any = None

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress")


class Turn:
    """The one reading of events, whether they arrive live or are read back after a crash."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._thoughts: list[str] = []
        self.plan: list[dict[str, Any]] | None = None
        self.asked = False
        self.upstream_seq = 0  # of the last event that was taken over from another gateway
        self.usage: Usage | None = None
        self.tool_calls: dict[str, ToolCall] = {}
        self.warnings: list[str] = []

    def add(self, kind: str, data: dict[str, Any]) -> None:
        if kind != Kind.AGENT_UPDATE:
            self.upstream_seq = data.get("upstream_seq", self.upstream_seq)
        match kind:
            case Kind.TEXT:
                self._text.append(data["text"])
            case Kind.THOUGHT:
                self._thoughts.append(data["text"])
            case Kind.PLAN:
                self.plan = data["entries"]
            case Kind.USAGE:
                self.usage = Usage(**data)
            case Kind.QUESTION_OPENED:
                self.asked = True
            case Kind.TOOL_CALL | Kind.TOOL_CALL_UPDATE:
                call = self.tool_calls.setdefault(data["id"], ToolCall(data["id"]))
                for name in ("title", "kind", "status"):
                    if isinstance(data.get(name), str):
                        setattr(call, name, data[name])
                for name in data.keys() & {"input", "output", "content", "locations"}:
                    setattr(call, name, data[name])
            case Kind.WARNING if data["message"] not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
                self.warnings.append(data["message"])
            case Kind.TASK_REQUEUED:
                self.usage, self.upstream_seq = None, 0
                self._text.clear()
                self._thoughts.clear()
                self.tool_calls.clear()

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def thoughts(self) -> str:
        return "".join(self._thoughts)

    @property
    def is_empty(self) -> bool:
        return not self.tool_calls and not any(piece.strip() for piece in self._text)

    def open_tool_calls(self) -> list[ToolCall]:
        return [call for call in self.tool_calls.values() if call.is_open]

    def output(self, stop_reason: str | None) -> dict[str, Any]:
        return {
            "text": self.text,
            "stop_reason": stop_reason,
            "tool_calls": [
                {"id": call.id, "title": call.title, "kind": call.kind, "status": call.status}
                for call in self.tool_calls.values()
            ],
            "warnings": self.warnings,
        }
