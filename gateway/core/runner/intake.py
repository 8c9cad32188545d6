"""Taking up stored work: tasks that nobody holds, and requests to stop those that this node does."""

from contextlib import suppress

import structlog

from gateway.core.cluster.lease import Lease
from gateway.core.dispatch.delegates import Delegates
from gateway.core.node import Node
from gateway.core.runner.active import ActiveRuns
from gateway.core.runner.run import Run
from gateway.model.states import TaskState
from gateway.store.cluster import claims
from gateway.store.engine.database import WORK, StoreUnavailable
from gateway.store.tasks import stop_requests

log = structlog.get_logger()
_POLL_SECS = 0.5
_RECOVERY_SECS = 5


class Intake:
    def __init__(self, node: Node, delegates: Delegates, runs: ActiveRuns, membership: Lease) -> None:
        self._node = node
        self._database = node.database
        self._delegates = delegates
        self._runs = runs
        self._membership = membership

    async def recover(self) -> None:
        """Nobody should be told that a task is running when it died with the last gateway."""
        shared = self._node.peers.shared
        left = await self._claim() if shared else await self._database.write(claims.adopt_all, self._node.holder)
        if runs := await self._resume(left):
            log.info("tasks_recovered", count=len(runs))
        await self._runs.wait([run for run in runs if self._is_lost(run)], _RECOVERY_SECS)

    async def run(self) -> None:
        while True:
            change, claimed = self._node.feeds.next_change(WORK), list[claims.Claim]()
            with suppress(StoreUnavailable):
                for caller, task, reason in await self._database.read(stop_requests.asked_of, self._node.holder):
                    if run := self._runs.get(caller, task):
                        run.stop(reason)
                if self._node.peers.shared and not self._runs.draining:
                    await self._resume(claimed := await self._claim())
            if len(claimed) < claims.BATCH:
                await change.wait(_POLL_SECS)

    async def _claim(self) -> list[claims.Claim]:
        if not await self._database.read(claims.any_for, self._claimant()):
            return []
        await self._membership.look()  # a task must not be given up for want of a node that has just joined
        claimant = self._claimant()
        claimed = await self._database.write(claims.take, claimant)
        return claimed if claimant.holder == self._node.holder else []

    def _claimant(self) -> claims.Claimant:
        return claims.Claimant(self._node.peers.name or "", self._node.holder, [one.name for one in self._delegates])

    async def _resume(self, claimed: list[claims.Claim]) -> list[Run]:
        """A task that was running has the first turn in its lane, whatever its age."""
        delegates, claimed = self._delegates, sorted(claimed, key=lambda one: one.task.state != TaskState.RUNNING)
        return [
            await self._runs.resume(task, (delegates.named if can_run else delegates.absent)(task.delegate), stop)
            for task, stop, can_run in claimed
        ]

    def _is_lost(self, run: Run) -> bool:
        task = run.task
        return task.state == TaskState.RUNNING and not (
            task.attempts[-1].acknowledged or self._delegates.named(task.delegate).idempotent
        )
