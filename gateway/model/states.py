"""Every state, and every move between two."""

from enum import StrEnum


class SessionState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"


class TaskState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


MOVES: dict[StrEnum, set[StrEnum]] = {
    SessionState.OPEN: {SessionState.CLOSED},
    SessionState.CLOSED: {SessionState.OPEN},
    # A task fails from the queue when no link to its delegate can be opened.
    TaskState.QUEUED: {TaskState.RUNNING, TaskState.CANCELLED, TaskState.FAILED},
    # It goes back only if the delegate cannot have started it, or is idempotent.
    TaskState.RUNNING: {TaskState.QUEUED, TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELLED},
}


class IllegalMove(Exception):
    pass


def is_final(state: StrEnum) -> bool:
    return state not in MOVES


def check_move(before: StrEnum, after: StrEnum) -> None:
    if after not in MOVES.get(before, ()):
        raise IllegalMove(f"{before} cannot become {after}")
