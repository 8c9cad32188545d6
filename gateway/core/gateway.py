"""One gateway node: its parts and what each depends on, its start, its sweep and its drain."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from gateway import __version__, metrics
from gateway.background import Background
from gateway.config.schema import Config
from gateway.confinement.sandboxes import Sandboxes
from gateway.core.access.quotas import Quotas
from gateway.core.access.sign_in import SignIns
from gateway.core.access.tool_grants import ToolGrants
from gateway.core.cluster.cluster import Cluster, SingleNode
from gateway.core.cluster.shared import SharedCluster
from gateway.core.dispatch.after_push import AfterPush
from gateway.core.dispatch.delegates import Delegates
from gateway.core.dispatch.own import CANDIDATES, OwnWork
from gateway.core.feeds import Feeds
from gateway.core.runner.active import ActiveRuns
from gateway.core.runner.checkpoints import Checkpoints
from gateway.core.runner.failover import Failover
from gateway.core.runner.intake import Intake
from gateway.core.runner.prepare import Preparer
from gateway.core.runner.prerequisites import Prerequisites
from gateway.core.runner.questions import QuestionDesk
from gateway.core.runner.run import Dependencies
from gateway.core.runner.setup import Setup
from gateway.core.runner.slots import Lanes
from gateway.core.runner.tally import Tally
from gateway.core.runner.verifying import Verifier
from gateway.core.upkeep.deliveries import Deliveries, Webhooks
from gateway.core.upkeep.indexer import Indexer
from gateway.core.upkeep.retention import Retention
from gateway.core.verbs.agent_tools import AgentTools
from gateway.core.verbs.candidates import CandidateRuns
from gateway.core.verbs.forks import Forks
from gateway.core.verbs.inboxes import Inboxes
from gateway.core.verbs.leftovers import Leftovers
from gateway.core.verbs.lifecycle import Lifecycle
from gateway.core.verbs.links import SessionLinks
from gateway.core.verbs.push_targets import PushTargets
from gateway.core.verbs.questions import Questions
from gateway.core.verbs.reports import Reports
from gateway.core.verbs.reviews import Reviews
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.settling import Settling
from gateway.core.verbs.steers import Steers
from gateway.core.verbs.submissions import Submissions
from gateway.core.verbs.tasks import Tasks
from gateway.core.verbs.verification import Verification
from gateway.core.verbs.worktrees import Worktrees
from gateway.core.workspaces.checks import ProjectChecks
from gateway.core.workspaces.commands import Commands
from gateway.core.workspaces.trust import Trust
from gateway.core.workspaces.workspaces import Workspaces
from gateway.fairness.shares import Shares
from gateway.links.acp.pool import ProcessPool
from gateway.model import clock
from gateway.model.nodes import NodeRecord
from gateway.model.states import TaskState
from gateway.model.tasks import AFTER_PUSH, CHECK
from gateway.processes.keepers import Keepers
from gateway.processes.validators import Validators
from gateway.store import settings
from gateway.store.engine.database import Database, SharedDatabase, StoreUnavailable
from protocol.ids import new_id

log = structlog.get_logger()

_SWEEP_SECS, _INSPECT_SECS = 0.5, 2
_SETTLING_SECS = 3  # for which a start waits on merges, pushes and reverts that were cut short


class Gateway:
    def __init__(
        self,
        config: Config,
        gateway_id: str,
        database: Database,
        shared: SharedDatabase | None,
        lease: int,
        tool_key: str,
        *,
        is_daemon: bool,
    ) -> None:
        self.config = config
        self.id = gateway_id
        self.detaching = False  # whether the last drain leaves agents' turns for the next gateway
        self._database = database
        self._started_at = clock.now()
        self._store_was_failing = False
        self._background = Background()  # what runs start, which has a moment to finish at a shutdown
        self._chores = Background()
        limits = config.limits

        self.shares = shares = Shares(lambda: limits.bytes_in_flight, lambda: config.has_one_caller)
        database.is_contended = shares.pacer.is_contended
        self.feeds = feeds = Feeds(database, limits)
        self.cluster: Cluster = (
            SharedCluster(config, shared, feeds, self) if shared else SingleNode(config, database, feeds, self)
        )
        cluster, remote_calls = self.cluster, self.cluster.remote_calls
        self.grants = ToolGrants(tool_key, config.gateway.state_dir)
        self.sign_ins = SignIns(config, database, feeds)
        self.quotas = Quotas(config, database, feeds)
        keepers = Keepers(config.gateway.state_dir / "keepers")
        self._sandboxes = sandboxes = Sandboxes(config, config.gateway.state_dir / "sandboxes", self.grants.socket)
        pool = ProcessPool(config, keepers, sandboxes, is_daemon=is_daemon)
        commands = Commands(config, keepers, sandboxes)
        self.delegates = delegates = Delegates(config, gateway_id, database, cluster.peers, pool)
        self._workspaces = workspaces = Workspaces(config, cluster.peers, lease, sandboxes)
        trust = Trust(database, workspaces)
        setup, checks = Setup(workspaces, commands, trust), ProjectChecks(remote_calls, workspaces, commands, trust)
        self._validators = validators = Validators(lambda: limits.schema_secs)
        self.deliveries = Deliveries(limits, database, feeds)
        self.deliveries.couriers.append(Webhooks(config))

        self._tally = Tally(database)
        self._desk = desk = QuestionDesk(database, feeds, limits)
        self.runs = runs = ActiveRuns(
            Dependencies(
                gateway_id=gateway_id,
                config=config,
                database=database,
                background=self._background,
                cluster=cluster,
                quotas=self.quotas,
                shares=shares,
                lanes=Lanes(),
                prerequisites=Prerequisites(database, feeds),
                preparer=Preparer(database, limits, feeds, workspaces, setup, checks, self.grants),
                verifier=Verifier(gateway_id, database, workspaces, checks, validators),
                checkpoints=Checkpoints(database, workspaces),
                failover=Failover(database, limits, delegates.router, cluster),
                questions=desk,
                tally=self._tally,
                router=self.delegates.router,
            )
        )
        self._intake = Intake(database, feeds, cluster, delegates, runs)

        self._indexer = Indexer(database)
        self.sessions = sessions = Sessions(config, database, cluster, workspaces, delegates, runs, self._indexer)
        self.tasks = tasks = Tasks(database, cluster, delegates, runs)
        verification = Verification(config, checks, validators)
        self.submissions = submissions = Submissions(
            gateway_id, limits, database, self.quotas, delegates, sessions, runs, verification, tasks
        )
        links = SessionLinks(database, cluster, delegates, runs)
        self._settling = settling = Settling(database, cluster.peers, workspaces, sessions, links, submissions)
        self.forks = Forks(
            limits, database, remote_calls, workspaces, delegates, sessions, tasks, submissions, settling
        )
        self.lifecycle = Lifecycle(database, cluster, workspaces, delegates, sessions, runs, links, settling)
        self.reviews = Reviews(limits, remote_calls, workspaces, sessions, tasks, settling, checks)
        self.worktrees = Worktrees(database, remote_calls, workspaces, sessions, tasks, submissions, settling, checks)
        self.leftovers = Leftovers(config, database, cluster, workspaces)
        self.agent_tools = AgentTools(config, database, desk, delegates, sessions, tasks, submissions, self.forks, runs)
        self.steers = Steers(config, feeds, tasks, submissions)
        desk.pass_on_reason = self.steers.pass_on_reason
        delegates.itself.work = {
            AFTER_PUSH: AfterPush(database, workspaces.projects, commands),
            CHECK: OwnWork(),
            CANDIDATES: CandidateRuns(
                config, gateway_id, database, feeds, runs, submissions, self.forks, self.lifecycle
            ),
        }
        self.questions = Questions(database, sessions)
        self.inboxes = Inboxes(database, feeds)
        self.push_targets = PushTargets(config, database)
        self.reports = Reports(database, self._tally, workspaces)

    @property
    def problem(self) -> str | None:
        """Why it should not be sent new work now."""
        if self.runs.draining:
            return "the gateway is shutting down"
        if self.cluster.problem:
            return self.cluster.problem
        return self._database.problem and f"the store cannot be written: {self._database.problem}"

    async def start(self) -> None:
        await asyncio.to_thread(self._sandboxes.clear_lines)
        await self.delegates.start()
        await self.cluster.start()
        await self.quotas.configure()
        await self._clear_leftovers()  # first, as two processes must never hold one conversation
        await self._intake.recover()
        await self.lifecycle.expire_idle()
        await asyncio.wait([self._chores.start(_attempt(self._settling.settle_all))], timeout=_SETTLING_SECS)
        # Each has a loop of its own, so that one which waits for git or for a process holds up no other.
        for chore in (
            self._watch_store,
            self._save_what_was_learnt,
            self._settling.settle_all,
            self.lifecycle.expire_idle,
            self._clear_leftovers,
            self._indexer.run_once,
        ):
            self._chores.keep(partial(_repeat, chore, _SWEEP_SECS))
        self._chores.keep(partial(_repeat, self._database.inspect, _INSPECT_SECS))
        self._chores.start(_attempt(self.leftovers.claim_own))
        self._chores.keep(self._intake.run)
        self.cluster.serve(self._chores, self._background)
        self._chores.keep(Retention(self.config, self._database, self.leftovers.forget_removed).run)
        self.deliveries.configure()

    async def reloaded(self) -> None:
        self.shares.resized()
        self.deliveries.configure()
        await self.delegates.configure()
        await self.cluster.publish()
        await self.quotas.configure()

    def metrics(self) -> bytes:
        runs, now = self.runs.all(), clock.now()
        queued = [run.task.created_at for run in runs if run.task.state == TaskState.QUEUED]
        unfinished = Counter({(one.name, state): 0 for one in self.delegates for state in ("queued", "running")})
        unfinished.update((run.task.delegate, run.task.state.value) for run in runs)
        metrics.set_all(metrics.UNFINISHED, dict(unfinished.items()))
        metrics.set_all(metrics.DELEGATE_UP, {(one.name,): not one.breaker.problem for one in self.delegates})
        for one in self.delegates:  # Prometheus sees no increase in a series' first value, and one task can cost much
            metrics.count(metrics.COST, one.name, amount=0)
        metrics.QUEUE_AGE_SECS.set((now - min(queued, default=now)).total_seconds())
        metrics.OPEN_QUESTIONS.set(sum(len(run.reporter.open_questions) for run in runs))
        metrics.PROCESSES.set(self.delegates.pool.slots.taken)
        in_flight = {(stage.name.lower(),): pool.taken for stage, pool in self.shares.pools.items()}
        metrics.set_all(metrics.BYTES_IN_FLIGHT, dict(in_flight.items()))
        metrics.READY.set(not self.problem)
        return metrics.render()

    async def drain(self, *, detach: bool = False) -> None:
        """Refuse new work and give running tasks time to end. The queue is kept for the next start.

        With `detach`, only those get time that the next gateway could not rejoin.
        """
        self.detaching = detach
        self.runs.start_draining()
        await self.cluster.publish()
        if detach:
            await self.runs.wait_until_rejoinable(self.config.limits.drain_secs)
        else:
            await self.runs.wait(self.runs.all(), self.config.limits.drain_secs)

    async def close(self) -> None:
        self.runs.start_draining()
        await self._chores.finish()
        await self.runs.abandon(detach=self.detaching)
        self.feeds.close()
        with suppress(StoreUnavailable):
            await self._save_what_was_learnt()
        await self.delegates.close()
        await self.deliveries.close()
        await self._background.finish(within_secs=1)
        await self.cluster.close()
        await self._validators.close()
        await self._workspaces.close()

    # What its cluster needs of it: `Member`.

    @property
    def unfinished(self) -> int:
        return len(self.runs)

    def describe(self) -> NodeRecord:
        return NodeRecord(
            id=self.id,
            version=__version__,
            started_at=self._started_at,
            draining=self.runs.draining,
            delegates=self.delegates.offers(),
            projects=[project.name for project in self.config.projects],
            callers={caller.name: caller.fingerprint for caller in self.config.callers},
        )

    def peers_changed(self) -> None:
        self.delegates.see_peers()

    async def lease_lost(self) -> None:
        await self.runs.abandon(detach=True)
        await self.delegates.stop_agents()

    async def exchange(self) -> None:
        await self.delegates.router.load(self._database)
        await self.quotas.exchange()

    async def _save_what_was_learnt(self) -> None:
        await self.delegates.router.save(self._database)
        await self.delegates.save_options()
        await self.quotas.save()
        await self._tally.save()

    async def _watch_store(self) -> None:
        if bool(problem := self._database.problem) != self._store_was_failing:
            self._store_was_failing = bool(problem)
            log.warning("store_failing" if problem else "store_recovered", problem=problem)
        if problem:  # a load balancer sends nothing to a node that is not ready, so try ourselves
            await self._database.write(settings.put, "probe", new_id())

    async def _clear_leftovers(self) -> None:
        await self.delegates.stop_leftovers()
        await self._desk.withdraw_orphans(self.cluster.holder)


async def _repeat(chore: Callable[[], Awaitable[None]], secs: float) -> None:
    while True:
        await asyncio.sleep(secs)
        await _attempt(chore)


async def _attempt(chore: Callable[[], Awaitable[None]]) -> None:
    with suppress(StoreUnavailable):
        await chore()
