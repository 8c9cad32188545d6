"""One gateway node: its verbs, its start after a crash, its sweep and its drain."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial

import structlog

from gateway import metrics
from gateway.background import Background
from gateway.config.schema import Config
from gateway.core.access.quotas import Quotas
from gateway.core.access.sign_in import SignIns
from gateway.core.access.tool_grants import ToolGrants
from gateway.core.cluster.lease import Lease
from gateway.core.cluster.peers import Peers
from gateway.core.cluster.remote_calls import RemoteCalls
from gateway.core.dispatch.delegates import Delegates
from gateway.core.feeds import Feeds
from gateway.core.node import Node
from gateway.core.runner.active import ActiveRuns
from gateway.core.runner.intake import Intake
from gateway.core.runner.slots import Lanes
from gateway.core.upkeep.retention import Retention
from gateway.core.upkeep.webhooks import Webhooks
from gateway.core.verbs.agent_tools import AgentTools
from gateway.core.verbs.forks import Forks
from gateway.core.verbs.lifecycle import Lifecycle
from gateway.core.verbs.questions import Questions
from gateway.core.verbs.reports import Reports
from gateway.core.verbs.reviews import Reviews
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.tasks import Tasks
from gateway.core.workspaces import Workspaces
from gateway.model import clock
from gateway.model.states import TaskState
from gateway.store import settings
from gateway.store.engine.database import Database, SharedDatabase, StoreUnavailable
from protocol.ids import new_id

log = structlog.get_logger()

_SWEEP_SECS = 0.5


class Gateway:
    def __init__(
        self, config: Config, gateway_id: str, database: Database, shared: SharedDatabase | None, lease: int
    ) -> None:
        self.config = config
        self.id = gateway_id
        self.peers = Peers(config)
        self.feeds = Feeds(database, config.limits)
        self.grants = ToolGrants()
        self.reports = Reports(database)
        self.sign_ins = SignIns(config, database)
        self.quotas = Quotas(config, database, self.feeds)
        self.delegates = Delegates(config, gateway_id, database, self.peers, lease)
        self._node = node = Node(
            holder=new_id(),
            database=database,
            config=config,
            limits=config.limits,
            background=Background(),
            feeds=self.feeds,
            workspaces=Workspaces(config, self.peers, lease),
            grants=self.grants,
            id=gateway_id,
            router=self.delegates.router,
            quotas=self.quotas,
            reports=self.reports,
            lanes=Lanes(),
            peers=self.peers,
            remote_calls=RemoteCalls(config, database, self.feeds, self.peers),
        )
        self._sweeper = Background()
        self._webhooks = Webhooks(config, database, self.feeds)
        self.runs = ActiveRuns(node)
        self.membership = Lease(node, shared, self.delegates, self.runs)
        self._intake = Intake(node, self.delegates, self.runs, self.membership)
        self.sessions = Sessions(node, config, self.delegates, self.runs)
        self.tasks = Tasks(node, self.delegates, self.sessions, self.runs)
        self.forks = Forks(node, self.delegates, self.sessions, self.tasks)
        self.questions = Questions(node)
        self.lifecycle = Lifecycle(node, self.delegates, self.sessions, self.runs)
        self.reviews = Reviews(node, self.sessions)
        self.agent_tools = AgentTools(node, config, self.delegates, self.sessions, self.tasks, self.forks, self.runs)

    @property
    def problem(self) -> str | None:
        """Why it should not be sent new work now."""
        if self.runs.draining:
            return "the gateway is shutting down"
        if self.membership.problem:
            return self.membership.problem
        return self._node.database.problem and f"the store cannot be written: {self._node.database.problem}"

    async def start(self) -> None:
        await self.delegates.start()
        await self.membership.start()
        await self.quotas.configure()
        await self._intake.recover()
        await self.lifecycle.sweep()
        self._sweeper.keep(self._sweep)
        self._sweeper.keep(self._intake.run)
        if self.peers.name:
            self._sweeper.keep(self.feeds.make_up_for_lost_hints)
            self._sweeper.keep(partial(self._node.remote_calls.serve, self.peers.name, self._node.background))
        self._sweeper.keep(Retention(self.config, self._node.database).run)
        self._webhooks.configure()

    async def reloaded(self) -> None:
        self._webhooks.configure()
        await self.delegates.configure()
        await self.membership.publish()
        await self.quotas.configure()

    def metrics(self) -> bytes:
        runs, now = self.runs.all(), clock.now()
        queued = [run.task.created_at for run in runs if run.task.state == TaskState.QUEUED]
        unfinished = Counter({(one.name, state): 0 for one in self.delegates for state in ("queued", "running")})
        unfinished.update((run.task.delegate, run.task.state.value) for run in runs)
        metrics.set_all(metrics.UNFINISHED, dict(unfinished.items()))
        metrics.set_all(metrics.DELEGATE_UP, {(one.name,): not one.breaker.problem for one in self.delegates})
        metrics.QUEUE_AGE_SECS.set((now - min(queued, default=now)).total_seconds())
        metrics.OPEN_QUESTIONS.set(sum(len(run.journal.open_questions) for run in runs))
        metrics.PROCESSES.set(self.delegates.pool.slots.taken)
        metrics.READY.set(not self.problem)
        return metrics.render()

    async def drain(self) -> None:
        """Refuse new work and give running tasks time to end. The queue is kept for the next start."""
        self.runs.start_draining()
        await self.membership.publish()
        await self.runs.wait(self.runs.all(), self.config.limits.drain_secs)

    async def close(self) -> None:
        self.runs.start_draining()
        await self._sweeper.finish()
        await self.runs.abandon()
        self.feeds.close()
        with suppress(StoreUnavailable):
            await self._save_what_was_learnt()
        await self.delegates.close()
        await self._webhooks.close()
        await self._node.background.finish(within_secs=1)
        await self.membership.close()
        await self._node.workspaces.close()

    async def _save_what_was_learnt(self) -> None:
        await self._node.router.save(self._node.database)
        await self._node.quotas.save()
        await self.reports.save()

    async def _sweep(self) -> None:
        database, problem = self._node.database, None
        while True:
            await asyncio.sleep(_SWEEP_SECS)
            if bool(database.problem) != bool(problem):
                problem = database.problem
                log.warning("store_failing" if problem else "store_recovered", problem=problem)
            with suppress(StoreUnavailable):
                if database.problem:  # a load balancer sends nothing to a node that is not ready, so try ourselves
                    await database.write(settings.put, "probe", new_id())
                await self._save_what_was_learnt()
                if self.peers.shared:
                    await self._node.router.load(database)
                    await self.quotas.exchange()
                await self.lifecycle.sweep()
