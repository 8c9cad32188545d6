"""The task that a follow-up names in `after`, and how it has ended."""

from gateway.background import Signal
from gateway.core.feeds import Feeds
from gateway.core.runner.stops import Stop, Stopped, StopReason
from gateway.model.codes import Code, failure
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.store.engine.database import Database, end_of
from gateway.store.tasks import tasks


class Prerequisites:
    def __init__(self, database: Database, feeds: Feeds) -> None:
        self._database = database
        self._feeds = feeds

    async def check(self, task: Task) -> Signal | None:
        """None if the task may run, or else what says when to check again. Raises `Stopped` if it never may."""
        earlier = await self._database.read(tasks.prerequisite_of, task)
        if earlier and not earlier.ended:
            change = self._feeds.next_change(end_of(earlier.session, earlier.id))
            earlier = await self._database.read(tasks.prerequisite_of, task)  # it may have ended just now
            if earlier and not earlier.ended:
                return change
        if earlier and earlier.state == TaskState.COMPLETED:
            return None
        message = f"it did not run, because task {task.after}, which it was to follow, {_ending_of(earlier)}"
        raise Stopped(Stop(StopReason.PREREQUISITE, failure(Code.PREREQUISITE_FAILED, message)))


def _ending_of(task: Task | None) -> str:
    if not (task and task.error):
        return "is no longer kept, so its outcome is unknown"
    return "was cancelled" if task.state == TaskState.CANCELLED else f"failed with {task.error.code:.100}"
