"""What an attempt says of its delegate's health, and finding another delegate for a task that is to move."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from gateway.config.schema import Limits
from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.router import Router
from gateway.core.runner.faults import NEEDS_REST, Fault, Move, is_delegates_fault
from gateway.core.runner.lessons import is_delegates_outcome
from gateway.links.link import Delegate, MaybeSent, NotSent, Outcome
from gateway.model.codes import Code
from gateway.model.routes import Route
from gateway.model.sessions import Context
from gateway.model.tasks import Task
from gateway.store.engine.database import Database
from gateway.store.sessions import sessions
from gateway.store.tasks import tasks


class Target(Struct, frozen=True):
    delegate: Delegate
    context: Context
    route: Route

    def redirect(self, task: Task) -> Task:
        return replace(
            task, delegate=self.delegate.name, context=self.context, route=self.route, waiting_for=None, warnings=()
        )


class Failover:
    def __init__(self, database: Database, limits: Limits, router: Router, cluster: Cluster) -> None:
        self._database = database
        self._limits = limits
        self._router = router
        self._cluster = cluster

    def note_outcome(self, delegate: Delegate, task: Task, outcome: Outcome, secs: float) -> None:
        if is_delegates_outcome(task, outcome):
            delegate.breaker.answered(secs)

    def note_fault(self, delegate: Delegate, task: Task, fault: Fault) -> None:
        if task.is_own or not is_delegates_fault(fault, task):
            return
        code, breaker, rest_secs = fault.error.code, delegate.breaker, self._limits.cool_down_secs
        if code == Code.AGENT_LIMIT_REACHED and delegate.traits.has_account:
            stated_secs = fault.retry_after if isinstance(fault, MaybeSent) else None
            breaker.pause(f"it is cooling down after {code}", stated_secs or rest_secs, probed=True)
        elif code in NEEDS_REST and delegate.traits.has_account:
            # A login can be renewed at any moment, so every task with nowhere else to go may try.
            breaker.mark_down(f"it is cooling down after {code}", rest_secs)
        elif isinstance(fault, NotSent) and fault.retry_after:
            breaker.pause("it asked for a pause", min(fault.retry_after, rest_secs))
        else:
            breaker.faulted(code)

    async def find(self, task: Task, move: Move) -> Target | None:
        """None if no other delegate can take the task, or if moving it would lose its conversation."""
        able = self._router.able(task.skill, None, task.hops)
        others = [one for one in able if self._can_take(one, task, move.tries.delegates, move.hands_off)]
        if task.named or not others or (task.repairs and not move.hands_off):
            return None
        read = self._database.read
        session = await read(sessions.find, task.session)
        assert session
        talking_to = await read(tasks.conversing, session.id, [task.delegate], or_queued=False, but=task.id)
        if not move.hands_off and task.delegate in (session.delegate, talking_to):
            return None
        names, current = [one.name for one in others], session.delegate
        if current not in names:
            current = await read(tasks.conversing, session.id, names, or_queued=True)
        if current:  # an earlier task has moved, and the session must not be split
            delegate, route = others[names.index(current)], Route("the session's conversation is there")
        else:
            delegate, route = self._router.choose(task.skill, others)
        context = session.context_with(delegate.context)
        if move.hands_off:  # the conversation goes with it
            await self._database.write(sessions.move_to, session.id, delegate.name)
            context = "session" if context == "caller" else context
        reason = f"{'handed off' if move.hands_off else 'failed over'} from {task.delegate}: {route.reason}"
        return Target(delegate, context, replace(route, reason=reason))

    def alternatives(self, task: Task) -> list[Delegate]:
        """This node's other delegates that could take a queued task, once they have a slot."""
        tried = {task.delegate, *(attempt.delegate for attempt in task.attempts)}
        able = () if task.named or task.repairs else self._router.able(task.skill, None, task.hops)
        return [
            one
            for one in able
            if one.configured and not one.breaker.on_probation and self._can_take(one, task, tried, False)
        ]

    async def switch(self, task: Task, delegate: Delegate) -> Target | None:
        """None if that would take the task from its conversation, or split its session between two."""
        read = self._database.read
        session = await read(sessions.find, task.session)
        assert session
        if session.delegate == task.delegate or delegate not in self.alternatives(task):
            return None
        if "session" in (context := session.context_with(delegate.context), task.context):
            talking_to = await read(tasks.conversing, session.id, [task.delegate], or_queued=False, but=task.id)
            if talking_to or not await read(tasks.is_alone, task):
                return None
        return Target(delegate, context, Route(f"it came free while {task.delegate} was at max_concurrent"))

    def _can_take(self, delegate: Delegate, task: Task, tried: Collection[str], hands_off: bool) -> bool:
        if delegate.name in tried or delegate.breaker.problem:
            return False
        if delegate.objection(task.skill, task.options or {}, bool(task.given)):
            return False
        if (hands_off or task.in_workspace) and not delegate.traits.uses_workspace:
            return False
        if task.in_workspace:
            return delegate.configured
        # `Tries` is forgotten when a task changes nodes, so its attempts keep it from going back and forth.
        changes_nodes = self._cluster.must_be_claimed(task, delegate)
        return not (changes_nodes and any(attempt.delegate == delegate.name for attempt in task.attempts))
