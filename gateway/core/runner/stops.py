"""Why the gateway stops a task."""

from enum import Enum, auto

from msgspec import Struct

from gateway.model.codes import Code, failure
from gateway.model.vocabulary import Failure


class StopReason(Enum):
    CANCELLED = auto()  # by a caller, with its session, or with its parent
    SHUTDOWN = auto()  # this node is stopping, and ends what runs on it
    RESTART = auto()  # it is restarting, or has lost its lease; what runs on it may be rejoined
    TIMEOUT = auto()  # limits.task_secs or limits.queue_secs
    TERMS = auto()  # its contract, or its caller's budget
    PREREQUISITE = auto()  # the task that it was to follow did not complete, or its setup failed


class Stop(Struct, frozen=True):
    reason: StopReason
    error: Failure  # what the task ends with


class Stopped(Exception):
    """A wait was cut short."""

    def __init__(self, stop: Stop) -> None:
        self.reason, self.error = stop.reason, stop.error


SHUTDOWN = Stop(
    StopReason.SHUTDOWN,
    failure(Code.INTERRUPTED, "the gateway stopped while the task ran; some or all of its work may be done"),
)
RESTART = Stop(StopReason.RESTART, SHUTDOWN.error)
