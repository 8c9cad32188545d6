"""What is told of one task to the log, the metrics and the traces."""

import time

import structlog

from gateway import metrics
from gateway.model.codes import Code
from gateway.model.tasks import Task
from gateway.traces import Span

log = structlog.get_logger()


class Telemetry:
    def __init__(self, task: Task) -> None:
        self.span = Span("task", task.traceparent)
        self._own_secs = 0.0
        self._own_since = time.perf_counter()

    def own_work_begins(self) -> None:
        self._own_since = time.perf_counter()

    def own_work_ends(self) -> None:
        self._own_secs += time.perf_counter() - self._own_since

    def ended(self, task: Task) -> None:
        assert task.ended_at
        code, state = task.error.code if task.error else None, str(task.state)
        delegate, usage = task.delegate, task.usage
        facts = {"task": task.id, "session": task.session, "caller": task.caller, "delegate": delegate, "state": state}
        log.info("task_ended", **facts, code=code)
        self.span.end(code, {**facts, "skill": task.skill, "attempts": len(task.attempts)})
        metrics.count(metrics.TASKS, delegate, state, "" if not code else code if code in Code.__members__ else "OTHER")
        metrics.observe(metrics.TASK_SECS, (task.ended_at - task.created_at).total_seconds(), delegate)
        metrics.observe(metrics.OVERHEAD_SECS, self._own_secs)
        if usage and usage.total_tokens:
            metrics.count(metrics.TOKENS, delegate, amount=usage.total_tokens)
        if usage and usage.cost_usd:
            metrics.count(metrics.COST, delegate, amount=usage.cost_usd)
