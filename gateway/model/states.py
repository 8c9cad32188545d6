"""Every state, and every move between two."""

from enum import StrEnum


class SessionState(StrEnum):
    OPEN = "open"
    MERGING = "merging"
    CLOSED = "closed"


class TaskState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class QuestionState(StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


MOVES: list[tuple[StrEnum, set[StrEnum]]] = [
    (SessionState.OPEN, {SessionState.MERGING, SessionState.CLOSED}),
    (SessionState.MERGING, {SessionState.OPEN, SessionState.CLOSED}),
    (SessionState.CLOSED, {SessionState.OPEN}),
    # A task fails from the queue when no link to its delegate can be opened.
    (TaskState.QUEUED, {TaskState.RUNNING, TaskState.CANCELLED, TaskState.FAILED}),
    # It goes back only if the delegate cannot have started it, or is idempotent.
    (TaskState.RUNNING, {TaskState.QUEUED, TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELLED}),
    (QuestionState.OPEN, {QuestionState.ANSWERED, QuestionState.EXPIRED, QuestionState.WITHDRAWN}),
]
_NEXT = {(type(state), state): following for state, following in MOVES}  # sessions and questions both have "open"


class IllegalMove(Exception):
    pass


def is_final(state: StrEnum) -> bool:
    return (type(state), state) not in _NEXT


def check_move(before: StrEnum, after: StrEnum) -> None:
    if after not in _NEXT.get((type(before), before), ()):
        raise IllegalMove(f"{before} cannot become {after}")
