"""What is told of one task to the log, the metrics and the traces."""

import time

import structlog

from gateway import metrics
from gateway.model.codes import Code
from gateway.model.tasks import Task
from gateway.model.usage import LedgerLine
from gateway.model.vocabulary import Failure
from gateway.traces import Span

log = structlog.get_logger()


class Telemetry:
    def __init__(self, task: Task) -> None:
        self.span = Span("task", task.traceparent)
        self._attempt: tuple[Span, str] | None = None  # with its delegate
        self._own_secs = 0.0  # the gateway's overhead: its time on the task, less all waits
        self._own_since = time.perf_counter()

    def own_work_begins(self) -> None:
        self._own_since = time.perf_counter()

    def own_work_ends(self) -> None:
        self._own_secs += time.perf_counter() - self._own_since

    def attempt_begins(self, task: Task) -> str | None:
        """Returns the `traceparent` to send with it."""
        self._attempt = Span("attempt", self.span.traceparent, outward=True), task.delegate
        return self._attempt[0].traceparent

    def attempt_ends(self, error: Failure | None) -> None:
        if self._attempt:
            (span, delegate), self._attempt = self._attempt, None
            span.end(error.code if error else None, {"delegate": delegate})

    def requeued(self, task: Task, error: Failure) -> None:
        self.attempt_ends(error)
        log.info("task_requeued", task=task.id, session=task.session, delegate=task.delegate, code=error.code)

    def ended(self, task: Task) -> None:
        assert task.ended_at
        code, state = task.error.code if task.error else None, str(task.state)
        delegate = task.delegate
        facts = {"task": task.id, "session": task.session, "caller": task.caller, "delegate": delegate, "state": state}
        log.info("task_ended", **facts, code=code)
        self.span.end(code, {**facts, "skill": task.skill, "attempts": len(task.attempts)})
        metrics.count(metrics.TASKS, delegate, state, "" if not code else code if code in Code.__members__ else "OTHER")
        metrics.observe(metrics.TASK_SECS, (task.ended_at - task.created_at).total_seconds(), delegate)
        metrics.observe(metrics.OVERHEAD_SECS, self._own_secs)


def count_spending(line: LedgerLine) -> None:
    """Once it is in the ledger, so that the metrics agree with that."""
    if line.usage.total_tokens:
        metrics.count(metrics.TOKENS, line.delegate, amount=line.usage.total_tokens)
    if line.usage.cost_usd:
        metrics.count(metrics.COST, line.delegate, amount=line.usage.cost_usd)
