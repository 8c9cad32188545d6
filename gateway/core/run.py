"""The runner: takes one task from its acceptance, or from a restart, to its one ending."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import structlog
from msgspec.structs import replace

from gateway.core import briefing, failover, moves, places
from gateway.core.journal import Journal
from gateway.core.node import STORE_RETRY_SECS, Node
from gateway.core.retries import Retries, may_repeat
from gateway.core.seat import Seat
from gateway.core.telemetry import Telemetry
from gateway.core.terms import Terms
from gateway.links.link import Delegate, Job, Link, LinkChanged, MaybeSent, NotSent, Outcome
from gateway.model import clock
from gateway.model.codes import NEVER_STARTED, Code, failure
from gateway.model.events import Kind, event
from gateway.model.sessions import Conversation
from gateway.model.states import TaskState
from gateway.model.tasks import Task, scope_of
from gateway.model.usage import Usage
from gateway.store import conversations, events, tasks
from gateway.store.database import StoreUnavailable
from gateway.store.sessions import Entry
from gateway.traces import Span
from protocol.ldp import LdpError

T = TypeVar("T")

log = structlog.get_logger()

_RESTARTED = failure(Code.INTERRUPTED, "the gateway stopped while the task ran; some or all of its work may be done")
_CONTRACT_OVERDUE = "the contract's deadline passed"
_BUG = failure(Code.INTERNAL, "the gateway failed on this task, which may have run; see the gateway's log")


class _Stopped(Exception):
    def __init__(self, reason: LdpError) -> None:
        self.reason = reason


class _LeftInStore(Exception):
    """This node is done with the task, which the next holder takes up as it is stored."""


class Run:
    def __init__(self, node: Node, task: Task, delegate: Delegate) -> None:
        self._seat = Seat(node.lanes, task, delegate)
        self.journal = Journal(node, task, self._seat.lane, self.abandon)
        self.terms = Terms(self.journal, node.allowances.accounts.get(task.caller))
        self.stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.finished = asyncio.Event()
        if self.terms:
            self.journal.on_usage = self._check_spending
        self._node = node
        self._telemetry = Telemetry(task)
        self._link: Link | None = None
        self._briefing = ""
        self._heard = 0
        self._retries = Retries(node.limits.retry_secs)
        self._stop: LdpError | None = None
        self._parked = False
        self._waiting: asyncio.Timeout | None = None

    @property
    def task(self) -> Task:
        return self.journal.task

    @property
    def traceparent(self) -> str | None:
        return self._telemetry.span.traceparent

    def stop(self, reason: LdpError) -> None:
        self._stop = self._stop or reason
        self._interrupt_wait()

    def park(self) -> None:
        """Start nothing more, as the gateway is shutting down. A running attempt goes on."""
        self._parked = True
        if self.task.state == TaskState.QUEUED:
            self._interrupt_wait()

    def abandon(self) -> None:
        """This node may hold the task no longer."""
        self._parked = True
        self.stop(_RESTARTED)

    async def begin(self, entry: Entry) -> None:
        """Store a new task and run it."""
        try:
            await self._accept(entry)
        except Exception as error:
            self.stored.set_exception(error)
            return self._let_go()
        self.stored.set_result(None)
        return await self._see_through(self._attempts)

    async def resume(self) -> None:
        """Take up a task that an earlier holder left."""
        self.stored.set_result(None)
        await self._see_through(self._attempts if self.task.state == TaskState.QUEUED else self._recover)

    async def _accept(self, entry: Entry) -> None:
        """With a link ready and nothing to tell it first, one commit says both accepted and running."""
        task, session = self.task, entry.session
        first = [event(Kind.TASK_ACCEPTED, {"skill": task.skill, "frame": task.frame})]
        has_history = entry.frame or (session.own_context if task.context != "session" else session.is_one_conversation)
        self._link = self._delegate.ready_link(task) if self._seat.is_free and not (has_history or self.terms) else None
        if self._link:
            await self._seat.take_place()
            task, started = moves.started(task, self._link.conversation)
            first += started
        await self.journal.accept(task, first, self._conversation(), entry)
        self._telemetry.own_work_ends()

    async def _see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            try:
                await work()
            except _Stopped as stopped:
                await self._end(self.task, Outcome(error=stopped.reason))
            except (_LeftInStore, tasks.FenceLost):
                raise
            except Exception:
                log.exception("task_fault", task=self.task.id, session=self.task.session)
                await self._end(self.task, Outcome(error=_BUG))
        except _LeftInStore:
            pass
        except tasks.FenceLost:
            log.warning("fence_lost", task=self.task.id, session=self.task.session)
        finally:
            self._let_go()

    async def _recover(self) -> None:
        await self._seat.take_turn()
        await self._seat.take_place()
        task, attempt = self.task, self.task.attempts[-1]
        self.journal.turn = await self._insist(lambda: self._node.database.read(events.turn_of, task.session, task.id))
        self._link = self._delegate.rejoin(task, attempt) if attempt.acknowledged else None
        if self._link:
            await self._insist(self.journal.withdraw_left_questions)
            if self.terms:
                self._check_spending()
            return await self._attempts()
        used, stored = self.journal.turn.usage, await self._insist(self._recall)
        # What the log shows as spent is counted now, so the agent's running total must not bring it again.
        counted = stored and replace(stored, totals=stored.totals + Usage(cost_usd=used.cost_usd if used else None))
        await self._after_fault(MaybeSent(_RESTARTED, used), counted)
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
        for take in (self._seat.take_turn, self._seat.take_place):  # a wait for budget must not take up a place
            await self._while_queued(take)
            if forbidden := await self._while_queued(partial(self.terms.enter, self._delegate.kind == "ldp")):
                raise _Stopped(forbidden)
        failover.check_usable(self._delegate)
        try:
            await self._while_queued(lambda: briefing.wait_for_summary(self._node, self.task))
            place = await self._while_queued(lambda: places.prepare(self._node, self.journal, self._delegate))
            self._link = await self._while_queued(lambda: self._delegate.open_link(self.task, self._recall, place))
            self._telemetry.own_work_begins()
            told = await briefing.read(self._node, self.task, self._link)
            self._briefing, self._heard = told.as_text(), told.heard
            payload = await self._node.database.read(tasks.input_of, self.task)
            task, started = moves.started(replace(self.task, input=payload), self._link.conversation)
            await self.journal.advance(task, started, self._conversation(), self._link.facts)
            briefing.warn(self.journal, self._link, told)
            self._telemetry.own_work_ends()
        except StoreUnavailable:
            self._release_link()
            await self._while_queued(lambda: asyncio.sleep(STORE_RETRY_SECS))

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
        limit = self._node.limits.task_secs
        ran_secs = (clock.now() - attempt.started_at).total_seconds()
        secs, overdue = _sooner(
            limit - ran_secs, self.terms.secs_left(running=True), f"it ran for {limit:g} s (limits.task_secs)"
        )
        try:
            return await self._until_stopped(lambda: link.send(job), secs)
        except TimeoutError:
            reason = self._stop or failure(Code.DEADLINE_EXCEEDED, overdue)
        if not self._stop and overdue != _CONTRACT_OVERDUE:
            failover.note_fault(self._node, self._delegate, task, MaybeSent(reason))
        self._stop = reason
        acknowledged = (await self.journal.settled()).attempts[-1].acknowledged
        if reason is _RESTARTED and (acknowledged or self._delegate.idempotent):
            link.detach()
            raise _LeftInStore
        return await link.abort(job, reason)

    async def _after_fault(self, fault: NotSent | MaybeSent, conversation: Conversation | None) -> None:
        """End the task, or put it back in the queue, here or elsewhere, if that cannot run it twice by accident."""
        sent, error = isinstance(fault, MaybeSent), fault.error
        usage, meta = (
            (fault.usage or self.journal.turn.usage, fault.meta) if isinstance(fault, MaybeSent) else (None, None)
        )
        task = moves.attempt_failed(self.task, error, sent)
        if error is not _RESTARTED:
            failover.note_fault(self._node, self._delegate, task, fault)
        hands_off = error.code in failover.NEEDS_REST and self._node.config.routing.for_skill(task.skill).hand_off
        repeats, other = may_repeat(fault, task, self._delegate.idempotent), None
        if (repeats or hands_off) and not (isinstance(fault, LinkChanged) or self._stop):
            self._retries.tried.add(task.delegate)
            moving = moves.handed_on(task, self.journal.turn) if hands_off and sent else task
            other = await self._insist(lambda: failover.elsewhere(self._node, moving, self._retries.tried, hands_off))
        pause: float | None = 0
        if not other:
            pause = self._retries.pause_after(fault) if repeats else None
        if pause is None:
            if error.code in NEVER_STARTED and any(attempt.sent for attempt in task.attempts):
                error = failure(Code.INTERRUPTED, f"an earlier attempt may have run, and then: {error.message}")
            return await self._end(task, Outcome(error=error, usage=usage, meta=meta), conversation)
        log.info("task_requeued", task=task.id, session=task.session, delegate=task.delegate, code=error.code)
        self._release_link()
        if other and hands_off and (stopping := self._delegate.close_link(scope_of(task), None)):
            await asyncio.shield(stopping)  # two agents must not be in one folder
        move = moves.requeued(other[1] if other else task, self.journal.turn, usage)
        used = moves.used(task, usage, None)
        await self._insist(lambda: self.journal.advance(*move, None if other else conversation, used=used))
        self.terms.settle(usage, ran=False)
        if other:
            self._seat = Seat(self._node.lanes, self.task, other[0], self._seat)
            self.journal.lane = self._seat.lane
        elif pause:
            self._retries.tried.clear()
        return await self._while_queued(lambda: asyncio.sleep(pause))

    def _learn_from(self, outcome: Outcome) -> None:
        """A task that we stopped says nothing of its delegate."""
        if self._stop:
            return
        task, succeeded = self.task, outcome.error is None
        millis = (clock.now() - task.attempts[-1].started_at).total_seconds() * 1000
        timed = succeeded and not self.journal.turn.asked  # a person's time is not the delegate's
        cost = outcome.usage.cost_usd if outcome.usage else None
        self._node.router.observe(task.delegate, task.skill, succeeded, millis if timed else None, cost)
        self._delegate.standing.answered(millis / 1000)

    def _check_spending(self) -> None:
        if error := self.terms.check_spending():
            self.stop(error)

    async def _end(self, task: Task, outcome: Outcome, conversation: Conversation | None = None) -> None:
        self._telemetry.own_work_begins()
        if outcome.usage is None and self.journal.turn.usage:
            outcome = replace(outcome, usage=self.journal.turn.usage)
        outcome = moves.with_hop(self.terms.judge(task, outcome), self._node.id)
        task, last = moves.ended(task, outcome, self.journal.turn)
        conversation, facts = conversation or self._conversation(), self._link.facts if self._link else None
        used = moves.used(task, outcome.usage, outcome.provenance)
        await self._insist(lambda: self.journal.advance(task, last, conversation, facts, used))
        self.terms.settle(outcome.usage, ran=task.error is None)
        self._node.reports.count(task)
        self._telemetry.own_work_ends()
        self._telemetry.ended(task)

    async def _insist(self, use_store: Callable[[], Awaitable[T]]) -> T:
        """What has happened must be stored, so wait for the store to come back."""
        while True:
            try:
                return await use_store()
            except StoreUnavailable:
                if self._stop is _RESTARTED:
                    raise _LeftInStore from None
                await asyncio.sleep(STORE_RETRY_SECS)

    async def _while_queued(self, wait: Callable[[], Awaitable[T]]) -> T:
        limit = self._node.limits.queue_secs
        secs, overdue = _sooner(
            limit, self.terms.secs_left(running=False), f"it waited {limit:g} s (limits.queue_secs)"
        )
        try:
            if not (self._stop or self._parked):
                return await self._until_stopped(wait, secs)
        except TimeoutError:
            pass
        if self._parked and self._stop in (None, _RESTARTED):
            raise _LeftInStore
        raise _Stopped(self._stop or failure(Code.DEADLINE_EXCEEDED, overdue))

    async def _until_stopped(self, wait: Callable[[], Awaitable[T]], secs: float) -> T:
        """Only waits are ever interrupted, and never a commit that moves the task."""
        try:
            async with asyncio.timeout(0 if self._stop else secs) as self._waiting:
                return await wait()
        finally:
            self._waiting = None

    def _interrupt_wait(self) -> None:
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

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


def _sooner(secs: float, contract_secs: float | None, overdue: str) -> tuple[float, str]:
    """The nearer of a limit and the contract's deadline, and what to say when it comes."""
    return (secs, overdue) if contract_secs is None or secs < contract_secs else (contract_secs, _CONTRACT_OVERDUE)
