"""Folding a task's events into what its delegate said and did."""

from collections import Counter
from typing import Any

from msgspec import Struct, field

from gateway.model.attachments import Attachment
from gateway.model.events import Kind
from gateway.model.options import Options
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
    subagent: str | None = None  # that made the call

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress")

    def update(self, data: dict[str, Any]) -> None:
        for name in ("title", "kind", "status", "subagent"):
            if isinstance(data.get(name), str):
                setattr(self, name, data[name])
        for name in data.keys() & {"input", "output", "content", "locations"}:
            setattr(self, name, data[name])


class Steer(Struct, frozen=True):
    """Input that joined the turn."""

    id: str
    text: str
    at_char: int  # of the answer


class Repair(Struct, frozen=True):
    answer: str  # that failed its checks
    message: str  # what its delegate was told of that


class Digest(Struct, omit_defaults=True):
    """What a transcript shows of a turn beside its answer. It is stored, so that a page need not read every chunk."""

    thoughts: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    plan: list[dict[str, Any]] | None = None
    subagents: dict[str, str] = field(default_factory=dict)
    steers: list[Steer] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)


class Turn:
    """The one reading of events, whether they arrive live or are read back after a crash."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._thoughts: list[str] = []
        self._subagents: dict[str, list[str]] = {}
        self.attachments: list[Attachment] = []
        self.steers: list[Steer] = []
        self.options: Options = {}  # that the delegate has changed by itself
        self.plan: list[dict[str, Any]] | None = None
        self.questions: set[str] = set()  # the ids of those that it has opened
        self.denied = False  # it was refused something that it asked for
        self.denied_calls: set[str] = set()
        self.decided = Counter[str]()  # how many permissions were settled, by tool call
        self.children: dict[str, str] = {}  # with what made each
        self.repairs: list[Repair] = []
        self.events = 0
        self.upstream_seq = 0  # of the last event that was taken over from another gateway
        self.usage: Usage | None = None
        self.tool_calls: dict[str, ToolCall] = {}
        self.warnings: list[str] = []

    def add(self, kind: str, data: dict[str, Any]) -> None:
        self.events += 1
        if kind != Kind.AGENT_UPDATE:
            self.upstream_seq = data.get("upstream_seq", self.upstream_seq)
        match kind:
            case Kind.TEXT:
                self._text.append(data["text"])
            case Kind.THOUGHT:
                self._thoughts.append(data["text"])
            case Kind.TEXT_RETRACTED:
                self._text = [self.text.removesuffix(data["text"])]
            case Kind.SUBAGENT_TEXT:
                self._subagents.setdefault(str(data.get("subagent")), []).append(data["text"])
            case Kind.ATTACHMENT:
                self.attachments.append(
                    Attachment(data["name"], data["media_type"], data.get("size", 0), data.get("sha256", ""), "output")
                )
            case Kind.STEER if data["delivery"] == "joined":
                self.steers.append(Steer(data["id"], data["text"], data["at_char"]))
            case Kind.OPTIONS_CHANGED:
                self.options |= data["options"]
            case Kind.PLAN:
                self.plan = data["entries"]
            case Kind.USAGE:
                self.usage = Usage(**data)
            case Kind.QUESTION_OPENED:
                self.questions.add(data["id"])
            case Kind.PERMISSION:
                self.decided[data["tool_call"]] += 1
                if data.get("decision") == "deny":
                    self.denied_calls.add(data["tool_call"])
            case Kind.CHILD_TASK:
                self.children[data["id"]] = data["tool"]
            case Kind.TOOL_CALL | Kind.TOOL_CALL_UPDATE:
                self.tool_calls.setdefault(data["id"], ToolCall(data["id"])).update(data)
            case Kind.WARNING:
                self.denied |= data.get("code") == "PERMISSION_DENIED"
                if data["message"] not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
                    self.warnings.append(data["message"])
            case Kind.TURN_ENDED:  # its usage is the task's now
                self.usage, self.upstream_seq = None, 0
            case Kind.REPAIR:
                self.repairs.append(Repair(data["answer"], data["message"]))
                self.steers = [Steer(one.id, one.text, 0) for one in self.steers]
                self._text.clear()
                self.attachments.clear()
                self.denied = False
            case Kind.TASK_REQUEUED:
                self.usage, self.upstream_seq = None, 0
                self._text.clear()
                self._thoughts.clear()
                self.denied = False
                self.denied_calls.clear()
                self.decided.clear()
                self._subagents.clear()
                self.attachments.clear()
                self.tool_calls.clear()

    @property
    def text(self) -> str:
        self._text = ["".join(self._text)]  # or a long answer would be held twice
        return self._text[0]

    @property
    def text_chars(self) -> int:
        return sum(map(len, self._text))

    @property
    def thoughts(self) -> str:
        return "".join(self._thoughts)

    @property
    def is_empty(self) -> bool:
        return not (self.tool_calls or self.attachments or any(piece.strip() for piece in self._text))

    @property
    def digest(self) -> Digest:
        subagents = {name: "".join(pieces) for name, pieces in self._subagents.items()}
        return Digest(self.thoughts, list(self.tool_calls.values()), self.plan, subagents, self.steers, self.repairs)

    def open_tool_calls(self) -> list[ToolCall]:
        return [call for call in self.tool_calls.values() if call.is_open]

    def output(self, stop_reason: str | None) -> dict[str, Any]:
        named = [{"name": one.name, "media_type": one.media_type, "size": one.size} for one in self.attachments]
        return {
            "text": self.text,
            "stop_reason": stop_reason,
            "tool_calls": [
                {"id": call.id, "title": call.title, "kind": call.kind, "status": call.status}
                for call in self.tool_calls.values()
            ],
            "warnings": self.warnings,
            **({"attachments": named} if named else {}),
        }
