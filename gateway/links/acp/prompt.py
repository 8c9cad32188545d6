"""One prompt: the agent's updates as our events, and what its ending means."""

import asyncio
import re
from typing import Any

from gateway.agents.known import AgentProfile
from gateway.links.acp.connection import Pending
from gateway.links.link import Reporter
from gateway.model.codes import Code, failure
from gateway.model.events import Kind
from gateway.model.turn import ToolCall
from gateway.model.vocabulary import Failure
from protocol.acp import messages
from protocol.jsontext import dig

_CHUNKS = {"agent_message_chunk": Kind.TEXT, "agent_thought_chunk": Kind.THOUGHT}
_TOOL_CALLS = {"tool_call": Kind.TOOL_CALL, "tool_call_update": Kind.TOOL_CALL_UPDATE}
_TOOL_FIELDS = {"rawInput": "input", "rawOutput": "output"} | {
    name: name for name in ("title", "name", "kind", "status", "content", "locations", "_meta")
}
_RESTS = (
    (
        Code.AGENT_LIMIT_REACHED,
        re.compile(
            r"(?i)(usage|rate|spending|weekly|session)[ _-]?limit|hit your limit"
            r"|(?<!disk )quota[ _](exceeded|exhausted)"
            r"|(exceeded|exhausted|insufficient)\W{1,3}(\w+ ){0,3}quota|insufficient_quota|credit balance|\b429\b"
        ),
    ),
    (
        Code.AGENT_AUTH_REQUIRED,
        re.compile(r"(?i)(token|login|credentials?) (has |have |is )?expired|(log|sign) ?in again|run /login|\b401\b"),
    ),
)


class Prompt:
    def __init__(self, reporter: Reporter, profile: AgentProfile, response: Pending) -> None:
        self.response = response
        self.reporter = reporter
        self.size = 0
        self.meta: dict[str, Any] = {}
        self.denied = False
        self.calls_to_us: set[str] = set()
        self._profile = profile
        self._flagged = False  # the agent marked the turn as failed
        self._message_ids: set[str] = set()
        self._clock = asyncio.get_running_loop().time
        self._heard_at = self._clock()

    def heard(self) -> None:
        self._heard_at = self._clock()

    @property
    def silent_secs(self) -> float:
        return self._clock() - max(self._heard_at, self.reporter.waited_until)

    @property
    def may_be_silent(self) -> bool:
        return self.reporter.is_waiting or bool(self.reporter.turn.open_tool_calls())

    def owns(self, update: dict[str, Any]) -> bool:
        """Whether an update continues a message or a tool call of this prompt."""
        if update.get("sessionUpdate") == "tool_call_update":
            return str(update.get("toolCallId")) in self.reporter.turn.tool_calls
        return str(update.get("messageId")) in self._message_ids

    def take(self, update: dict[str, Any]) -> None:
        kind, emit = str(update.get("sessionUpdate")), self.reporter.emit
        self._keep_meta(update)
        if isinstance(update.get("messageId"), str):
            self._message_ids.add(update["messageId"])
        if kind in _CHUNKS and isinstance(text := dig(update, "content", "text"), str):
            if text:
                emit(_CHUNKS[kind], {"text": text})
        elif kind in _TOOL_CALLS:
            self.take_tool_call(_TOOL_CALLS[kind], update)
        elif kind == "plan":
            emit(Kind.PLAN, {"entries": messages.objects(update.get("entries"))})
        elif kind == "notice" and update.get("severity") != "info":
            said = (update.get("title"), update.get("description"))
            self.reporter.warn("AGENT_NOTICE", ": ".join(str(part) for part in said if part))
        else:
            if kind == "agent_message_chunk":
                content = dig(update, "content", "type")
                self.reporter.warn(
                    "CONTENT_NOT_TEXT", f"the agent sent {content!s:.40} content, which is in the log only"
                )
            emit(Kind.AGENT_UPDATE, update)

    def take_tool_call(self, kind: Kind, call: dict[str, Any]) -> ToolCall:
        id = str(call.get("toolCallId"))
        known = {ours: call[theirs] for theirs, ours in _TOOL_FIELDS.items() if call.get(theirs) is not None}
        self.reporter.emit(kind, {"id": id, **known})
        if messages.calls_our_tool(call):
            self.calls_to_us.add(id)
        elif kind == Kind.TOOL_CALL:
            self.calls_to_us.discard(id)
        return self.reporter.turn.tool_calls[id]

    def judge(self, response: dict[str, Any]) -> Failure | None:
        """The failure that this ending is, if any: `end_turn` does not prove success."""
        self._keep_meta(response)
        stop_reason, turn = response.get("stopReason"), self.reporter.turn
        if response.get("_meta"):
            self.reporter.emit(Kind.AGENT_UPDATE, {"stopReason": stop_reason, "_meta": response["_meta"]})
        if self._flagged:
            return failure(Code.AGENT_FAILED, f"the agent reported an error: {turn.text.strip()[-500:]}")
        if stop_reason == "refusal":
            return failure(Code.AGENT_REFUSED, "the agent refused the task")
        if stop_reason == "cancelled" and not self.denied:  # Codex ends a turn so after a denial
            return failure(Code.INTERRUPTED, "the agent cancelled the turn by itself")
        if turn.is_empty:
            return failure(Code.EMPTY_RESULT, "the agent ended its turn with no text and no tool call")
        if stop_reason != "end_turn":
            self.reporter.warn(
                "STOPPED_EARLY",
                f"the agent stopped before it had finished ({stop_reason or 'it gave no reason'!s:.80})",
            )
        return None

    def _keep_meta(self, holder: dict[str, Any]) -> None:
        if isinstance(meta := holder.get("_meta"), dict):
            self.meta |= meta
            if marker := self._profile.failure_meta:
                self._flagged |= dig(meta, *marker[:-1]) == marker[-1]


def cause_for_rest(error: Failure, meta: dict[str, Any]) -> Code | None:
    """ACP has no code for a used-up allowance and agents seldom use its code for a login, so their words decide."""
    if error.code == Code.AGENT_AUTH_REQUIRED:
        return Code.AGENT_AUTH_REQUIRED
    if error.code not in (Code.AGENT_FAILED, Code.EMPTY_RESULT):
        return None
    said = error.message if error.code == Code.AGENT_FAILED else str(meta)[:4000]
    return next((code for code, words in _RESTS if words.search(said)), None)
