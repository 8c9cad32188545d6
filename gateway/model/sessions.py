"""A session, and what delegates remember of it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gateway.model.usage import Usage

Context = Literal["caller", "session", "task"]
CloseReason = Literal["closed", "expired"]


class SessionRecord(Struct, frozen=True, kw_only=True):
    """The facts of a session that tasks do not change, so that they can be cached."""

    id: str
    caller: str
    origin: Literal["ldp", "api"]
    idle_secs: float
    created_at: datetime


class Conversation(Struct, frozen=True):
    """The upstream session in which one delegate keeps a context."""

    scope: str
    upstream_id: str
    payload_mode: str = "text"
    totals: Usage = Usage()  # an agent's running totals, as it last reported them


def scope_of(context: Context, caller: str, session: str, task: str) -> str:
    """Names those who share one upstream conversation."""
    match context:
        case "caller":
            return f"caller/{caller}"
        case "session":
            return session_scope(session)
        case "task":
            return f"task/{caller}/{task}"


def session_scope(session: str) -> str:
    return f"session/{session}"
