"""Taking up stored work: tasks that nobody holds, and requests to cancel those that this node does."""

from contextlib import suppress

import structlog

from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.delegates import Delegates
from gateway.core.feeds import Feeds
from gateway.core.runner.active import ActiveRuns
from gateway.core.runner.run import Run
from gateway.model.states import TaskState
from gateway.store.cluster import claims
from gateway.store.engine.database import WORK, Database, StoreUnavailable
from gateway.store.tasks import stop_requests

log = structlog.get_logger()
_POLL_SECS = 0.5
_RECOVERY_SECS = 5


class Intake:
    def __init__(
        self, database: Database, feeds: Feeds, cluster: Cluster, delegates: Delegates, runs: ActiveRuns
    ) -> None:
        self._database = database
        self._feeds = feeds
        self._cluster = cluster
        self._delegates = delegates
        self._runs = runs

    async def recover(self) -> None:
        """Nobody should be told that a task is running when it died with the last gateway."""
        if runs := await self._resume(await self._cluster.claim()):
            log.info("tasks_recovered", count=len(runs))
        await self._runs.wait_until_under_way(runs, _RECOVERY_SECS)

    async def run(self) -> None:
        while True:
            change, claimed = self._feeds.next_change(WORK), list[claims.Claim]()
            with suppress(StoreUnavailable):
                for caller, task, reason in await self._database.read(stop_requests.asked_of, self._cluster.holder):
                    if run := self._runs.get(caller, task):
                        run.cancel(reason)
                if not self._runs.draining:
                    await self._resume(claimed := await self._cluster.claim())
            if len(claimed) < claims.BATCH:
                await change.wait(_POLL_SECS)

    async def _resume(self, claimed: list[claims.Claim]) -> list[Run]:
        """A task that was running has the first turn in its lane, whatever its age."""
        delegates, claimed = self._delegates, sorted(claimed, key=lambda one: one.task.state != TaskState.RUNNING)
        return [
            await self._runs.resume(task, (delegates.named if can_run else delegates.absent)(task.delegate), stop)
            for task, stop, can_run in claimed
        ]
