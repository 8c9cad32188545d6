"""The task that another follows, by `after` or as its steer, and how it has ended."""

from functools import partial

from msgspec.structs import replace

from gateway.background import Signal
from gateway.core.feeds import Feeds
from gateway.core.runner.stops import Stop, Stopped, StopReason
from gateway.model.codes import Code, failure
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.usage import Usage
from gateway.routing import contracts
from gateway.store.engine.database import Database, end_of
from gateway.store.tasks import tasks

_STOPS = (Code.CANCELLED, Code.BUDGET_EXCEEDED, Code.QUESTION_UNANSWERED, Code.INVALID_OPTION)


def prerequisite_of(task: Task) -> str | None:
    """The task whose end this one has yet to wait for."""
    if task.steering:
        return task.steering.task if task.steering.inherits else None
    return None if task.started_at else task.after


class Prerequisites:
    def __init__(self, database: Database, feeds: Feeds) -> None:
        self._database = database
        self._feeds = feeds

    async def check(self, task: Task) -> Signal | None:
        """None if the task may run, or else what says when to check again. Raises `Stopped` if it never may."""
        look = partial(self._database.read, tasks.earlier_than, task, prerequisite_of(task))
        if (earlier := await look()) and not earlier.ended:
            change = self._feeds.next_change(end_of(earlier.session, earlier.id))
            earlier = await look()  # it may have ended just now
            if earlier and not earlier.ended:
                return change
        if task.steering or (earlier and earlier.state == TaskState.COMPLETED):  # `inherit` judges a steer
            return None
        raise _not_run(task.after, earlier)

    async def inherit(self, steer: Task) -> Task:
        """A queued steer is part of its task's work: what stopped that stops it, and they share a budget."""
        assert steer.steering
        steered = await self._database.read(tasks.earlier_than, steer, steer.steering.task)
        if not steered or (steered.error and (steered.error.code in _STOPS or not steered.started_at)):
            raise _not_run(steer.steering.task, steered)
        contract = steer.contract and contracts.left_after(steer.contract, steered.usage or Usage())
        return replace(steer, contract=contract, steering=replace(steer.steering, inherits=False))


def _not_run(id: str | None, earlier: Task | None) -> Stopped:
    message = f"it did not run, because task {id}, which it was to follow, {_ending_of(earlier)}"
    return Stopped(Stop(StopReason.PREREQUISITE, failure(Code.PREREQUISITE_FAILED, message)))


def _ending_of(task: Task | None) -> str:
    if not (task and task.error):
        return "is no longer kept, so its outcome is unknown"
    return "was cancelled" if task.state == TaskState.CANCELLED else f"failed with {task.error.code:.100}"
