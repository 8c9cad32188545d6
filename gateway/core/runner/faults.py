"""When a failed attempt may be followed by another."""

import random
import time

from gateway.links.link import LinkChanged, MaybeSent, NotSent
from gateway.model.codes import Code
from gateway.model.tasks import Task

_MAX_MENDS = 3
_MAX_RUNS = 3  # of an idempotent task
_CUT_SHORT = (Code.INTERRUPTED, Code.AGENT_EXITED, Code.DELEGATE_FAILED)


class Retries:
    def __init__(self, retry_secs: float) -> None:
        self._retry_secs = retry_secs
        self.tried: set[str] = set()  # delegates, since the last pause
        self._mends = 0
        self._backoff = 0.1
        self._give_up_at: float | None = None

    def pause_after(self, fault: NotSent | MaybeSent) -> float | None:
        """Seconds until the same delegate may be tried again, or None if that is no use."""
        if isinstance(fault, LinkChanged):
            self._mends += 1
            return 0 if self._mends <= _MAX_MENDS else None
        if isinstance(fault, MaybeSent):
            return self._backoff
        self._give_up_at = self._give_up_at or time.monotonic() + self._retry_secs
        left = self._give_up_at - time.monotonic()
        if fault.retry_after is None or fault.retry_after >= left:
            return None
        pause = max(fault.retry_after, random.uniform(self._backoff / 2, self._backoff))
        self._backoff = min(self._backoff * 2, max(2, self._retry_secs / 20))
        return min(pause, left)


def may_repeat(fault: NotSent | MaybeSent, task: Task, idempotent: bool) -> bool:
    if isinstance(fault, NotSent):
        return True
    return idempotent and fault.error.code in _CUT_SHORT and sum(attempt.sent for attempt in task.attempts) < _MAX_RUNS
