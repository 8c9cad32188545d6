"""The runner: takes one task from its acceptance, or from a restart, to its one ending."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog
from msgspec.structs import replace

from gateway.background import Signal
from gateway.core.cluster import placement
from gateway.core.node import STORE_RETRY_SECS, Node
from gateway.core.runner import briefing, failover, prepare, transitions
from gateway.core.runner.faults import Retries, may_repeat
from gateway.core.runner.journal import Journal
from gateway.core.runner.slots import Seat, lane_keys_of, needs_claiming
from gateway.core.runner.spending import Terms
from gateway.core.runner.telemetry import Telemetry
from gateway.core.runner.waits import CONTRACT_OVERDUE, RESTARTED, LeftInStore, Patience, Stopped
from gateway.links.link import Delegate, Job, Link, LinkChanged, MaybeSent, NotSent, Outcome
from gateway.model import clock
from gateway.model.codes import NEVER_STARTED, Code, failure
from gateway.model.sessions import Conversation
from gateway.model.states import TaskState
from gateway.model.tasks import Task, scope_of
from gateway.model.usage import LedgerLine, Usage
from gateway.model.vocabulary import Failure
from gateway.store.engine.database import StoreUnavailable
from gateway.store.sessions import conversations, events
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import tasks, writes
from gateway.traces import Span

log = structlog.get_logger()

_BUG = failure(Code.INTERNAL, "the gateway failed on this task, which may have run; see the gateway's log")


class Run:
    def __init__(self, node: Node, task: Task, delegate: Delegate) -> None:
        self._seat = Seat(node.lanes, task, delegate)
        self.journal = Journal(node, task, self._seat.lane_keys, self.abandon)
        self.terms = Terms(self.journal)
        self.decided, self.finished = Signal(), Signal()  # the first, once it is stored or refused
        self.refusal: Exception | None = None
        if self.terms:
            self.journal.on_usage = self._check_spending
        self._node = node
        self._telemetry = Telemetry(task)
        self._link: Link | None = None
        self._briefing = ""
        self._heard = 0
        self._retries = Retries(node.limits.retry_secs)
        self._patience = Patience(node.limits, self.journal, self.terms)

    @property
    def task(self) -> Task:
        return self.journal.task

    @property
    def traceparent(self) -> str | None:
        return self._telemetry.span.traceparent

    def stop(self, reason: Failure) -> None:
        self._patience.stop = self._patience.stop or reason
        self._patience.interrupt()

    def park(self) -> None:
        """Start nothing more, as the gateway is shutting down. A running attempt goes on."""
        self._patience.parked = True
        if self.task.state == TaskState.QUEUED:
            self._patience.interrupt()

    def abandon(self) -> None:
        """This node may hold the task no longer."""
        self._patience.parked = self._patience.abandoned = True
        self.stop(RESTARTED)

    async def begin(self, entry: Entry) -> None:
        """Store a new task and run it."""
        try:
            await self._accept(entry)
        except Exception as error:
            self.refusal = error
        self.decided.set()
        return self._let_go() if self.refusal else await self._see_through(self._attempts)

    async def resume(self) -> None:
        """Take up a task that an earlier holder left."""
        await self._see_through(self._attempts if self.task.state == TaskState.QUEUED else self._recover)

    async def _accept(self, entry: Entry) -> None:
        """With a link ready and nothing to tell it first, one commit says both accepted and running."""
        task, session = self.task, entry.session
        first = transitions.accepted(task)
        has_history = entry.frame or (session.own_context if task.context != "session" else session.is_one_conversation)
        self._link = self._delegate.ready_link(task) if self._seat.is_free and not (has_history or self.terms) else None
        if self._link:
            await self._seat.take_place()
            task, started = transitions.started(
                task, self._link.conversation, self._link.payload_mode_for(self.task), self._node.peers.name
            )
            first += started
        await self.journal.accept(task, first, self._conversation(), entry)
        self._telemetry.own_work_ends()

    async def _see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            try:
                await work()
            except Stopped as stopped:
                await self._end(self.task, Outcome(error=stopped.reason))
            except (LeftInStore, writes.FenceLost):
                raise
            except Exception:
                log.exception("task_fault", task=self.task.id, session=self.task.session)
                await self._end(self.task, Outcome(error=_BUG))
        except LeftInStore:
            if self._node.peers.shared:
                secs = placement.secs_to_next_look(self.task, self._patience.time_left()[0])
                with suppress(LeftInStore, writes.FenceLost):  # the end of this node's lease then releases it
                    await self._patience.insist(lambda: self.journal.release(secs))
        except writes.FenceLost:
            log.warning("fence_lost", task=self.task.id, session=self.task.session)
        finally:
            self._let_go()

    async def _recover(self) -> None:
        await self._seat.take_what_is_free()  # it has run, or is running, so there is nothing to wait for
        task, attempt = self.task, self.task.attempts[-1]
        self.journal.turn = await self._patience.insist(
            lambda: self._node.database.read(events.turn_of, task.session, task.id)
        )
        if attempt.acknowledged:
            await self._patience.insist(self.journal.withdraw_left_questions)
            self._link = self._delegate.rejoin(task, attempt)
            if not (self._link or self._stop):
                await self._patience.insist(self._leave_to_others)
        if self._link:
            if self.terms:
                self._check_spending()
            return await self._attempts()
        used, stored = self.journal.turn.usage, await self._patience.insist(self._recall)
        # What the log shows as spent is counted now, so the agent's running total must not bring it again.
        counted = stored and replace(stored, totals=stored.totals + Usage(cost_usd=used.cost_usd if used else None))
        await self._after_fault(MaybeSent(RESTARTED, used), counted)
        return await self._attempts()

    async def _attempts(self) -> None:
        while not self.task.ended:
            try:
                if self._link:
                    outcome = await self._traced_send(self._link)
                    self._learn_from(outcome)
                    await self._end(self.task, outcome)
                else:
                    await self._start()
            except (NotSent, MaybeSent) as fault:
                await self._after_fault(fault, self._conversation())

    async def _start(self) -> None:
        """Wait for the lane and a link, then commit the attempt as running. Without the store, start nothing."""
        self.journal.task = replace(self.task, input=None)  # the queue is the table, not our memory
        try:
            await self._patience.while_queued(self._seat.take_turn)
            if not self._delegate.configured:
                return await self._leave_to_others()
            await self._meet_terms()  # first, as a wait for budget must not take up a place
            await self._patience.while_queued(self._seat.take_place)
            await self._meet_terms()
            if not self._delegate.configured:
                return None
            failover.check_usable(self._delegate)
            await self._patience.while_queued(lambda: briefing.wait_for_summary(self._node, self.task))
            place = await self._patience.while_queued(lambda: prepare.prepare(self._node, self.journal, self._delegate))
            self._link = await self._patience.while_queued(
                lambda: self._delegate.open_link(self.task, self._recall, place)
            )
            self._telemetry.own_work_begins()
            told = await briefing.read(self._node, self.task, self._link)
            self._briefing, self._heard = told.as_text(), told.heard
            payload = await self._node.database.read(tasks.input_of, self.task)
            task, started = transitions.started(
                replace(self.task, input=payload),
                self._link.conversation,
                self._link.payload_mode_for(self.task),
                self._node.peers.name,
            )
            await self.journal.advance(task, started, self._conversation(), self._link.facts)
            briefing.warn(self.journal, self._link, told)
            self._telemetry.own_work_ends()
        except StoreUnavailable:
            self._release_link()
            await self._patience.while_queued(lambda: asyncio.sleep(STORE_RETRY_SECS))

    async def _meet_terms(self) -> None:
        if forbidden := await self._patience.while_queued(partial(self.terms.enter, self._delegate.kind == "ldp")):
            raise Stopped(forbidden)

    async def _leave_to_others(self) -> None:
        """This node cannot run it. It returns only if the task has a new delegate, or was running and is lost."""
        task, (secs_left, overdue) = self.task, self._patience.time_left()
        queued, hosts = task.state == TaskState.QUEUED, await placement.hosts_of(self._node, task)
        if not hosts:
            if queued:
                where = " where its workspace is" if task.in_workspace and self._node.peers.shared else ""
                raise NotSent(failure(Code.NO_DELEGATE, f"delegate {task.delegate} is no longer configured{where}"))
            return None
        if secs_left <= 0:
            raise Stopped(failure(Code.DEADLINE_EXCEEDED, overdue))
        if not any(map(self._node.peers.is_up, hosts)):
            why = placement.why_it_waits(task, hosts)
            if queued and not task.in_workspace:
                given_up = transitions.attempt_failed(task, failure(Code.NODE_AWAY, why), sent=False)
                if other := await failover.elsewhere(self._node, given_up, {task.delegate}, False):
                    return await self._move_to(*other, None, None)
            await placement.warn_once(self.journal, why)
        raise LeftInStore

    async def _traced_send(self, link: Link) -> Outcome:
        span, error = Span("attempt", self.traceparent, outward=True), None
        try:
            error = (outcome := await self._send(link, span.traceparent)).error
            return outcome
        except (NotSent, MaybeSent) as fault:
            error = fault.error
            raise
        finally:
            span.end(error.code if error else None, {"delegate": self.task.delegate})

    async def _send(self, link: Link, traceparent: str | None) -> Outcome:
        task, attempt = self.task, self.task.attempts[-1]
        if self._stop and not attempt.acknowledged:
            raise LinkChanged(self._stop)
        assert attempt.upstream_task and attempt.payload_mode
        contract = self.terms.remainder()
        job = Job(
            task,
            attempt.upstream_task,
            attempt.payload_mode,
            self._briefing,
            self._heard,
            contract,
            traceparent,
            self.journal,
        )
        secs, overdue = self._patience.time_left()
        try:
            return await self._patience.until_stopped(lambda: link.send(job), secs)
        except TimeoutError:
            reason = self._stop or failure(Code.DEADLINE_EXCEEDED, overdue)
        if not self._stop and overdue != CONTRACT_OVERDUE:
            failover.note_fault(self._node, self._delegate, task, MaybeSent(reason))
        self._patience.stop = reason
        acknowledged = (await self.journal.settled()).attempts[-1].acknowledged
        if reason is RESTARTED and (acknowledged or self._delegate.idempotent):
            link.detach()
            raise LeftInStore
        return await link.abort(job, reason)

    async def _after_fault(self, fault: NotSent | MaybeSent, conversation: Conversation | None) -> None:
        """End the task, or put it back in the queue, here or elsewhere, if that cannot run it twice by accident."""
        sent, error = isinstance(fault, MaybeSent), fault.error
        usage, meta = (
            (fault.usage or self.journal.turn.usage, fault.meta) if isinstance(fault, MaybeSent) else (None, None)
        )
        task = transitions.attempt_failed(self.task, error, sent)
        if error is not RESTARTED:
            failover.note_fault(self._node, self._delegate, task, fault)
        hands_off = error.code in failover.NEEDS_REST and self._node.config.routing.for_skill(task.skill).hand_off
        repeats, other = may_repeat(fault, task, self._delegate.idempotent), None
        if (repeats or hands_off) and not (isinstance(fault, LinkChanged) or self._stop):
            self._retries.tried.add(task.delegate)
            moving = transitions.handed_on(task, self.journal.turn) if hands_off and sent else task
            other = await self._patience.insist(
                lambda: failover.elsewhere(self._node, moving, self._retries.tried, hands_off)
            )
        pause: float | None = 0
        if not other:
            pause = self._retries.pause_after(fault) if repeats else None
        if pause is None:
            if error.code in NEVER_STARTED and any(attempt.sent for attempt in task.attempts):
                error = failure(Code.INTERRUPTED, f"an earlier attempt may have run, and then: {error.message}")
            return await self._end(task, Outcome(error=error, usage=usage, meta=meta), conversation)
        log.info("task_requeued", task=task.id, session=task.session, delegate=task.delegate, code=error.code)
        self._release_link()
        used = transitions.used(task, usage, None)
        if other:
            if hands_off and (stopping := self._delegate.close_link(scope_of(task), None)):
                await asyncio.shield(stopping)  # two agents must not be in one folder
            return await self._move_to(*other, usage, used)
        await self._requeue(task, usage, used, conversation)
        if pause:
            self._retries.tried.clear()
        return await self._patience.while_queued(lambda: asyncio.sleep(pause))

    async def _requeue(
        self, task: Task, usage: Usage | None, used: LedgerLine | None, conversation: Conversation | None
    ) -> None:
        move = transitions.requeued(task, self.journal.turn, usage)
        await self._patience.insist(lambda: self.journal.advance(*move, conversation, used=used))
        self.terms.settle(usage, ran=False)

    async def _move_to(self, delegate: Delegate, task: Task, usage: Usage | None, used: LedgerLine | None) -> None:
        self.journal.lane_keys = lane_keys_of(task, delegate)
        await self._requeue(task, usage, used, None)
        if self._node.peers.shared and needs_claiming(task, delegate) and not task.in_workspace:
            raise LeftInStore
        self._seat = Seat(self._node.lanes, task, delegate, self._seat)

    def _learn_from(self, outcome: Outcome) -> None:
        """A task that we stopped says nothing of its delegate."""
        if self._stop:
            return
        task, succeeded = self.task, outcome.error is None
        millis = (clock.now() - task.attempts[-1].started_at).total_seconds() * 1000
        timed = succeeded and not self.journal.turn.asked  # a person's time is not the delegate's
        cost = outcome.usage.cost_usd if outcome.usage else None
        self._node.router.observe(task.delegate, task.skill, succeeded, millis if timed else None, cost)
        self._delegate.breaker.answered(millis / 1000)

    def _check_spending(self) -> None:
        if error := self.terms.check_spending():
            self.stop(error)

    async def _end(self, task: Task, outcome: Outcome, conversation: Conversation | None = None) -> None:
        self._telemetry.own_work_begins()
        if outcome.usage is None and self.journal.turn.usage:
            outcome = replace(outcome, usage=self.journal.turn.usage)
        outcome = transitions.with_hop(self.terms.judge(task, outcome), self._node.id)
        task, last = transitions.ended(task, outcome, self.journal.turn)
        conversation, facts = conversation or self._conversation(), self._link.facts if self._link else None
        used = transitions.used(task, outcome.usage, outcome.provenance)
        try:
            await self._patience.insist(lambda: self.journal.advance(task, last, conversation, facts, used))
        except LeftInStore:
            log.warning("outcome_not_stored", task=task.id, session=task.session, state=str(task.state))
            raise
        self.terms.settle(outcome.usage, ran=task.error is None)
        self._node.reports.count(task)
        self._telemetry.own_work_ends()
        self._telemetry.ended(task)

    @property
    def _stop(self) -> Failure | None:
        return self._patience.stop

    @property
    def _delegate(self) -> Delegate:
        return self._seat.delegate

    async def _recall(self) -> Conversation | None:
        if not self._delegate.remembers(self.task):
            return None
        stored = await self._node.database.read(conversations.in_scope, scope_of(self.task))
        conversation = stored.get(self._delegate.name)
        return conversation if conversation and conversation.frame == self.task.frame else None

    def _conversation(self) -> Conversation | None:
        """What to store of the link. One that has yet to take in its context must not be reopened as if it had."""
        link = self._link
        if link is None or link.forgotten or (link.blank and (link.lost or self._briefing)):
            return None
        return link.conversation if link.remembers else None

    def _release_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.release()

    def _let_go(self) -> None:
        self._release_link()
        self._seat.leave()
        self.terms.settle(None, ran=False)
        self.journal.forget_runner()
        self.finished.set()
