"""What one task teaches the router. It counts once for each delegate, however many attempts it has there."""

from gateway.core.dispatch.router import Router
from gateway.core.runner.faults import Fault, is_delegates_fault
from gateway.links.link import Outcome
from gateway.model.codes import Code
from gateway.model.tasks import Task
from gateway.model.usage import Usage
from gateway.routing.evidence import Observation


class Lessons:
    def __init__(self, router: Router, task: Task) -> None:
        """The attempts that `task` has ended were counted by an earlier holder."""
        self._router = router
        self._taught = {
            one.delegate: Observation(one.error is None, None, task.usage_at(one.delegate).cost_usd)
            for one in task.attempts
            if one.ended_at
        }

    def note_outcome(self, task: Task, outcome: Outcome, secs: float, asked_a_person: bool) -> None:
        if is_delegates_outcome(task, outcome):
            succeeded = outcome.error is None
            millis = secs * 1000 if succeeded and not asked_a_person else None  # a person's time is not the delegate's
            self._teach(task, succeeded, millis, outcome.usage)

    def note_fault(self, task: Task, fault: Fault, used: Usage | None) -> None:
        if not task.is_own and is_delegates_fault(fault, task):
            self._teach(task, False, None, used)

    def note_checks(self, task: Task, passed: bool) -> None:
        if not task.is_own:
            self._router.note_checks(task.delegate, task.skill, passed, task.usage_at(task.delegate).cost_usd)

    def _teach(self, task: Task, succeeded: bool, millis: float | None, used: Usage | None) -> None:
        earlier = self._taught.get(task.delegate)
        if earlier and earlier.millis:
            millis = earlier.millis + (millis or 0)
        before = task.usage_at(task.delegate)
        cost = (before + used if used else before).cost_usd
        self._taught[task.delegate] = seen = Observation(succeeded, millis, cost)
        self._router.observe(task.delegate, task.skill, seen, earlier)


def is_delegates_outcome(task: Task, outcome: Outcome) -> bool:
    """Another gateway may fail a task for what its caller asked of it."""
    is_callers_doing = outcome.error and outcome.error.code in (Code.INVALID_OPTION, Code.UNSUPPORTED_INPUT)
    return not (task.is_own or is_callers_doing)
