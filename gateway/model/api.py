"""The bodies of /v1 that are not simply a noun."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from msgspec import Raw, Struct

from gateway.model.sessions import Context
from protocol.ldp import Contract

T = TypeVar("T")

Health = Literal["healthy", "down", "unknown"]


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None = None


class Problem(Struct):
    """An RFC 9457 problem."""

    title: str
    status: int
    code: str
    detail: str
    type: str = "about:blank"


class TaskRequest(Struct, forbid_unknown_fields=True):
    skill: str
    input: Raw
    id: str | None = None
    session: str | None = None
    delegate: str | None = None
    contract: Contract | None = None


class LinkStatus(Struct, kw_only=True):
    """A live upstream LDP session or agent process."""

    upstream_session: str
    caller: str
    payload_mode: str
    task_count: int
    running: int
    last_used_at: datetime


class DelegateStatus(Struct, kw_only=True):
    name: str
    kind: Literal["ldp", "acp"]
    skills: list[str]
    context: Context
    health: Health
    problem: str | None
    active_sessions: int
    sessions: list[LinkStatus]
