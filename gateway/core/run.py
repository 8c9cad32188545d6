"""The runner: takes one task from its acceptance, or from a restart, to its one ending."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
from msgspec.structs import replace

from gateway.core import briefing, moves, places
from gateway.core.journal import Journal
from gateway.core.node import STORE_RETRY_SECS, Node
from gateway.core.retries import Retries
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
from protocol.ldp import LdpError

T = TypeVar("T")

log = structlog.get_logger()

_RESTARTED = failure(Code.INTERRUPTED, "the gateway stopped while the task ran; some or all of its work may be done")
_BUG = failure(Code.INTERNAL, "the gateway failed on this task, which may have run; see the gateway's log")


class _Stopped(Exception):
    def __init__(self, reason: LdpError) -> None:
        self.reason = reason


class _LeftInStore(Exception):
    """This node is done with the task, which the next holder takes up as it is stored."""


class Run:
    def __init__(self, node: Node, task: Task, delegate: Delegate, lane: asyncio.Lock | None) -> None:
        self.journal = Journal(node, task, delegate.lane(task), self.abandon)
        self.stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.finished = asyncio.Event()
        self._node = node
        self._delegate = delegate
        self._lane = lane
        self._in_lane = False
        self._link: Link | None = None
        self._briefing = ""
        self._heard = 0
        self._retries = Retries(node.limits.retry_secs, delegate.idempotent)
        self._stop: LdpError | None = None
        self._parked = False
        self._waiting: asyncio.Timeout | None = None

    @property
    def task(self) -> Task:
        return self.journal.task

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
        self._link = None if self._lane or has_history else self._delegate.ready_link(task)
        if self._link:
            task, started = moves.started(task, self._link.conversation)
            first += started
        await self.journal.accept(task, first, self._conversation(), entry)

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
        await self._enter_lane()
        task, attempt = self.task, self.task.attempts[-1]
        self.journal.turn = await self._insist(lambda: self._node.database.read(events.turn_of, task.session, task.id))
        self._link = self._delegate.rejoin(task, attempt) if attempt.acknowledged else None
        if self._link:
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
                    outcome = await self._send(self._link)
                    await self._end(self.task, outcome)
                else:
                    await self._start()
            except (NotSent, MaybeSent) as fault:
                await self._after_fault(fault, self._conversation())

    async def _start(self) -> None:
        """Wait for the lane and a link, then commit the attempt as running. Without the store, start nothing."""
        self.journal.task = replace(self.task, input=None)  # the queue is the table, not our memory
        await self._while_queued(self._enter_lane)
        try:
            await self._while_queued(lambda: briefing.wait_for_summary(self._node, self.task))
            place = await self._while_queued(lambda: places.prepare(self._node, self.journal, self._delegate))
            self._link = await self._while_queued(lambda: self._delegate.open_link(self.task, self._recall, place))
            told = await briefing.read(self._node, self.task, self._link)
            self._briefing, self._heard = told.as_text(), told.heard
            payload = await self._node.database.read(tasks.input_of, self.task)
            task, started = moves.started(replace(self.task, input=payload), self._link.conversation)
            await self.journal.advance(task, started, self._conversation(), self._link.facts)
            briefing.warn(self.journal, self._link, told)
        except StoreUnavailable:
            self._release_link()
            await self._while_queued(lambda: asyncio.sleep(STORE_RETRY_SECS))

    async def _send(self, link: Link) -> Outcome:
        task, attempt = self.task, self.task.attempts[-1]
        if self._stop and not attempt.acknowledged:
            raise LinkChanged(self._stop)
        assert attempt.upstream_task and attempt.payload_mode
        job = Job(task, attempt.upstream_task, attempt.payload_mode, self._briefing, self._heard, self.journal)
        secs_left = self._node.limits.task_secs - (clock.now() - attempt.started_at).total_seconds()
        try:
            return await self._until_stopped(lambda: link.send(job), secs_left)
        except TimeoutError:
            limit = self._node.limits.task_secs
            reason = self._stop or failure(Code.DEADLINE_EXCEEDED, f"it ran for {limit:g} s (limits.task_secs)")
        acknowledged = (await self.journal.settled()).attempts[-1].acknowledged
        if reason is _RESTARTED and (acknowledged or self._delegate.idempotent):
            link.detach()
            raise _LeftInStore
        return await link.abort(job, reason)

    async def _after_fault(self, fault: NotSent | MaybeSent, conversation: Conversation | None) -> None:
        """End the task, or put it back in the queue if that cannot run it twice by accident."""
        sent, error = isinstance(fault, MaybeSent), fault.error
        usage = fault.usage if isinstance(fault, MaybeSent) else None
        task = moves.attempt_failed(self.task, error, sent)
        if (pause := self._retries.pause_after(fault, task)) is None:
            if error.code in NEVER_STARTED and any(attempt.sent for attempt in task.attempts):
                error = failure(Code.INTERRUPTED, f"an earlier attempt may have run, and then: {error.message}")
            return await self._end(task, Outcome(error=error, usage=usage), conversation)
        log.info("task_requeued", task=task.id, session=task.session, delegate=task.delegate, code=error.code)
        self._release_link()
        move = moves.requeued(task, self.journal.turn, usage)
        await self._insist(lambda: self.journal.advance(*move, conversation, used=moves.used(task, usage, None)))
        return await self._while_queued(lambda: asyncio.sleep(pause))

    async def _end(self, task: Task, outcome: Outcome, conversation: Conversation | None = None) -> None:
        task, last = moves.ended(task, outcome, self.journal.turn)
        conversation, facts = conversation or self._conversation(), self._link.facts if self._link else None
        used = moves.used(task, outcome.usage, outcome.provenance)
        await self._insist(lambda: self.journal.advance(task, last, conversation, facts, used))
        code = task.error and task.error.code
        log.info(
            "task_ended",
            task=task.id,
            session=task.session,
            caller=task.caller,
            delegate=task.delegate,
            state=task.state.value,
            code=code,
        )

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
        try:
            if not (self._stop or self._parked):
                return await self._until_stopped(wait, limit)
        except TimeoutError:
            pass
        if self._parked and self._stop in (None, _RESTARTED):
            raise _LeftInStore
        raise _Stopped(self._stop or failure(Code.DEADLINE_EXCEEDED, f"it waited {limit:g} s (limits.queue_secs)"))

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

    async def _enter_lane(self) -> None:
        if self._lane and not self._in_lane:
            self._in_lane = await self._lane.acquire()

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
        if self._lane and self._in_lane:
            self._lane.release()
        self.finished.set()
