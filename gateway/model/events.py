"""The entries of a session's log."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Raw, Struct

from gateway.model import clock
from gateway.model.attachments import File
from gateway.model.questions import Question
from gateway.model.reports import AuditEntry
from protocol import jsontext


class Kind(StrEnum):
    TASK_ACCEPTED = "task_accepted"
    TASK_WAITING = "task_waiting"
    TASK_STARTED = "task_started"
    TASK_REQUEUED = "task_requeued"
    TASK_ENDED = "task_ended"
    TEXT = "text"
    TEXT_RETRACTED = "text_retracted"
    THOUGHT = "thought"
    SUBAGENT_TEXT = "subagent_text"
    ATTACHMENT = "attachment"
    ARTIFACT = "artifact"
    PLAN = "plan"
    TOOL_CALL = "tool_call"
    TOOL_CALL_UPDATE = "tool_call_update"
    PERMISSION = "permission"
    QUESTION_OPENED = "question_opened"
    QUESTION_CLOSED = "question_closed"
    STEER = "steer"
    OPTIONS_CHANGED = "options_changed"
    CHILD_TASK = "child_task"
    PROGRESS = "progress"
    USAGE = "usage"
    WARNING = "warning"
    AGENT_UPDATE = "agent_update"
    LATE_UPDATE = "late_update"
    BACKGROUND = "background"
    ATTESTATION = "attestation"
    FRAME = "frame"
    COMMAND_STARTED = "command_started"
    COMMAND_OUTPUT = "command_output"
    COMMAND_ENDED = "command_ended"
    TURN_ENDED = "turn_ended"
    CHECK_ENDED = "check_ended"
    REPAIR = "repair"
    REVERTED = "reverted"
    UPDATED = "updated"
    PUSHED = "pushed"
    WORK_KEPT = "work_kept"
    SESSION_CLOSED = "session_closed"
    SESSION_REOPENED = "session_reopened"


class NewEvent(Struct, frozen=True):
    """An event that has no place in the log yet."""

    kind: Kind
    at: datetime
    data: bytes
    opens: Question | None = None
    payload: Raw | None = None  # stored beside it, and not shown to watchers
    files: Sequence[File] = ()  # stored outside the log, under its task
    audit: AuditEntry | None = None


def event(
    kind: Kind, data: object, payload: Raw | None = None, files: Sequence[File] = (), audit: AuditEntry | None = None
) -> NewEvent:
    opens = data if isinstance(data, Question) else None
    return NewEvent(kind, clock.now(), jsontext.encode(data), opens, payload, files, audit)


class Event(Struct, frozen=True):
    seq: int
    kind: str  # a Kind; a client must expect kinds that it does not know
    task: str | None
    at: datetime
    data: Any
