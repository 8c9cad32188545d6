"""Joining a flood of chunks into one message, without parsing each. They differ only in their text."""

import re

from protocol.acp.jsonrpc import Call

_KINDS = ("agent_message_chunk", "agent_thought_chunk")
_STRING_BODY = rb'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_TEXT = re.compile(rb'"text"\s*:\s*"(' + _STRING_BODY + rb')"')
_is_string_body = re.compile(_STRING_BODY).fullmatch


class ChunkRun:
    """The lines that follow a chunk and are like it."""

    def __init__(self, before: bytes, after: bytes) -> None:
        self._before, self._after = before, after
        self._texts: list[bytes] = []
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._texts)

    def add(self, line: bytes) -> bool:
        """False if it is another kind of line."""
        start, end = len(self._before), len(line) - len(self._after)
        is_alike = start <= end and line.startswith(self._before) and line.endswith(self._after)
        if not (is_alike and _is_string_body(line, start, end)):
            return False
        self._texts.append(line[start:end])
        self._size += len(line)
        return True

    def take(self) -> tuple[bytes, int]:
        """One line with all their text, and the size that they had."""
        joined, size = b"".join([self._before, *self._texts, self._after]), self._size
        self._texts, self._size = [], 0
        return joined, size


def run_after(call: Call) -> ChunkRun | None:
    """None unless it is a chunk with nothing but text, as anything else could count once for each."""
    update = call.params.get("update")
    if not (call.method == "session/update" and call.id is None and isinstance(update, dict)):
        return None
    content = update.get("content")
    is_plain = update.get("sessionUpdate") in _KINDS and update.keys() <= {"sessionUpdate", "content", "messageId"}
    if not (is_plain and isinstance(content, dict) and isinstance(content.get("text"), str)):
        return None
    match list(_TEXT.finditer(call.line)):
        case [text]:
            return ChunkRun(call.line[: text.start(1)], call.line[text.end(1) :])
    return None
