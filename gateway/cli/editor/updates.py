"""A session's events as ACP's updates. Only what ACP's schema allows gets through."""

import base64
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from gateway.model.events import Kind
from protocol.acp.messages import TOOL_KINDS, objects
from protocol.jsontext import dig

Update = dict[str, Any]
_STATUSES = ("pending", "in_progress", "completed", "failed")
_VOID = "\n\n*(The agent has taken back {} above, and starts again.)*\n\n"
_OUTPUT_CHARS = 8000


def said(text: str, by: str = "agent_message") -> Update:
    return {"sessionUpdate": f"{by}_chunk", "content": {"type": "text", "text": text}}


def aside(text: str) -> Update:
    """The gateway's own words, which are no part of the answer."""
    return said(f"\nldp-gateway: {text}\n", "agent_thought")


def shown_file(name: str, media_type: str, content: bytes, by: str) -> Update:
    data = base64.b64encode(content).decode()
    if (kind := media_type.partition("/")[0]) in ("image", "audio"):
        block: dict[str, object] = {"type": kind, "mimeType": media_type, "data": data}
    else:
        block = {
            "type": "resource",
            "resource": {"uri": f"attachment:{quote(name)}", "mimeType": media_type, "blob": data},
        }
    return {"sessionUpdate": f"{by}_chunk", "content": block}


def as_code(text: str, language: str = "") -> list[Update]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return [{"type": "content", "content": {"type": "text", "text": f"{fence}{language}\n{text.rstrip()}\n{fence}"}}]


def tool_call(data: dict[str, Any], *, has_content: bool = False) -> Update:
    """A terminal is left out, as the editor has none by that id. The output stands in for content, if it has none."""
    call: Update = {"toolCallId": str(data.get("id"))}
    if isinstance(data.get("title"), str):
        call["title"] = data["title"]
    if data.get("kind") in TOOL_KINDS:
        call["kind"] = data["kind"]
    if (status := "in_progress" if data.get("status") == "background" else data.get("status")) in _STATUSES:
        call["status"] = status
    call |= {theirs: data[ours] for ours, theirs in (("input", "rawInput"), ("output", "rawOutput")) if data.get(ours)}
    if content := _content_of(data):
        call["content"] = content
    elif isinstance(data.get("output"), str) and data["output"] and not has_content:
        call["content"] = as_code(data["output"][-_OUTPUT_CHARS:])
    if places := [one for one in objects(data.get("locations")) if isinstance(one.get("path"), str)]:
        call["locations"] = places
    return call


class TurnUpdates:
    """Of one task."""

    def __init__(self, task: str) -> None:
        self.has_text = False
        self._task = task
        self._calls: dict[str, bool] = {}  # whether each has had content, which an update would replace
        self._commands = 0
        self._output = ""  # of the project's command that is running

    def of(self, kind: str, data: dict[str, Any]) -> Iterator[Update]:
        match kind:
            case Kind.TEXT:
                self.has_text = True
                yield said(data["text"])
            case Kind.THOUGHT | Kind.SUBAGENT_TEXT:
                yield said(data["text"], "agent_thought")
            case Kind.TEXT_RETRACTED:
                yield said(_VOID.format(f"the last {len(data['text'])} characters"))
            case Kind.TASK_REQUEUED | Kind.REPAIR if self.has_text:
                self.has_text = False
                yield said(_VOID.format("its answer"))
            case Kind.TOOL_CALL | Kind.TOOL_CALL_UPDATE:
                yield self._call(data)
            case Kind.PLAN:
                yield {"sessionUpdate": "plan", "entries": list(map(_plan_entry, data["entries"]))}
            case Kind.WARNING | Kind.TASK_WAITING | Kind.PROGRESS if data.get("message"):
                yield aside(str(data["message"]))
            case Kind.STEER if data["delivery"] == "joined":
                yield said(data["text"], "user_message")
            case Kind.COMMAND_STARTED:
                self._commands, self._output = self._commands + 1, ""
                yield self._command(title=f"{data['name']}: {data['command']}", kind="execute", status="in_progress")
            case Kind.COMMAND_OUTPUT:
                self._output = (self._output + data["text"])[-_OUTPUT_CHARS:]
            case Kind.COMMAND_ENDED:
                yield self._command(status="failed" if data["problem"] else "completed", output=self._output)

    def _command(self, **data: object) -> Update:
        return self._call({"id": f"{self._task}/command-{self._commands}", **data})

    def _call(self, data: dict[str, Any]) -> Update:
        is_known = (id := str(data.get("id"))) in self._calls
        self._calls[id] = self._calls.get(id) or bool(_content_of(data))
        call = tool_call(data, has_content=self._calls[id])
        if is_known:
            return {"sessionUpdate": "tool_call_update", **call}
        return {"sessionUpdate": "tool_call", "title": "A tool call", **call}


def _plan_entry(entry: dict[str, Any]) -> Update:
    priority, status = entry.get("priority"), entry.get("status")
    return {
        "content": str(entry.get("content", "")),
        "priority": priority if priority in ("high", "low") else "medium",
        "status": status if status in ("in_progress", "completed") else "pending",
    }


def _content_of(call: dict[str, Any]) -> list[Update]:
    return [one for one in objects(call.get("content")) if _is_showable(one)]


def _is_showable(content: dict[str, Any]) -> bool:
    if content.get("type") == "diff":
        return isinstance(content.get("path"), str) and isinstance(content.get("newText"), str)
    return content.get("type") == "content" and isinstance(dig(content, "content", "type"), str)
