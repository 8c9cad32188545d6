"""What operators and the console are told about a gateway."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from gateway.model.usage import Usage
from gateway.model.vocabulary import Budget


class Activity(Struct, frozen=True):
    """The tasks that ended in one step of time, and what was used in it."""

    at: datetime
    completed: int
    failed: int
    cancelled: int
    latency_ms: float | None
    total_tokens: int | None
    cost_usd: float | None


class BudgetStatus(Struct, frozen=True):
    caller: str
    budget: Budget
    spent: Usage
    resets_at: datetime


class AuditEntry(Struct, frozen=True):
    at: datetime
    by: str
    action: Literal["answer", "cancel", "close", "merge", "push", "revert", "update"]
    caller: str  # whose work it was
    session: str
    subject: str | None = None  # the question, task or commit
    detail: str | None = None


class NodeStatus(Struct, frozen=True, kw_only=True):
    name: str
    state: Literal["up", "draining", "away"]
    version: str
    started_at: datetime
    seen_at: datetime
    delegates: list[str]
    tasks: int  # unfinished
    differing_callers: list[str] = field(default_factory=list)  # from those of the node that answers


class NodeRemoval(Struct, frozen=True):
    name: str
    closed_sessions: list[str]  # whose workspaces were on it
    stopped_tasks: int
