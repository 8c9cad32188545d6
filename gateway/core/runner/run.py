"""One task's way from its acceptance, or from a restart, to its one ending.

A run is a chain of phases. Each is a method here, which does its work and returns the next:

    accept, recover -> queue -> send -> end
                                send -> answer -> verify -> end       under `verify`
                                                  verify -> repair -> queue
                       queue -> join -> end, queue         a steer tries the turn that it is meant for
                       queue -> inherit -> queue           or takes over what that turn has left of their contract
                       queue -> switch -> queue            another delegate has come free first
    any of those    -> after_fault -> retry -> queue       the same delegate
                                      move  -> queue       another delegate
                                      fail, abort -> end
                                      leave                for the next holder

`accept` goes straight to `send` if a link is ready. `recover` does if a running attempt can be rejoined, and goes to
`verify` if its answer is stored. A phase that cannot go on raises a fault, and `faults.decide` says what follows. A
stop interrupts waits, and never a commit. The task is running from the commit in `_start_attempt` to the one in
`_requeue`, `_repair` or `_end`.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial

import structlog
from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.background import Background, Signal
from gateway.config.schema import Config
from gateway.core.access.quotas import Quotas
from gateway.core.cluster import placement
from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.router import Router
from gateway.core.runner import briefing, faults, prepare, transitions, verifying
from gateway.core.runner.checkpoints import Checkpoints
from gateway.core.runner.failover import Failover, Target
from gateway.core.runner.faults import End, Leave, Lost, Move, Retry, Stranded
from gateway.core.runner.joining import Joining, OpenTurn
from gateway.core.runner.journal import Journal
from gateway.core.runner.lessons import Lessons
from gateway.core.runner.payloads import Payloads
from gateway.core.runner.prepare import Preparer
from gateway.core.runner.prerequisites import Prerequisites, prerequisite_of
from gateway.core.runner.questions import QuestionDesk
from gateway.core.runner.reporter import Reporter
from gateway.core.runner.slots import Lanes, Slot, lane_keys_of
from gateway.core.runner.spending import Spending
from gateway.core.runner.stops import RESTART, SHUTDOWN, Stop, Stopped, StopReason
from gateway.core.runner.tally import Tally
from gateway.core.runner.telemetry import Telemetry, count_spending
from gateway.core.runner.verifying import Verifier
from gateway.core.runner.wait_notice import WaitNotice
from gateway.core.runner.waits import Abandoned, Waits
from gateway.fairness.shares import Shares, Work, current
from gateway.fairness.threads import parse_aside
from gateway.links.link import Delegate, Job, Link, LinkChanged, MaybeSent, NotSent, Outcome, Worksite
from gateway.model import clock
from gateway.model.checks import Verdict
from gateway.model.codes import Code, Refusal, failure
from gateway.model.events import Kind, NewEvent
from gateway.model.history import History, output_text
from gateway.model.options import TakenOptions, merged
from gateway.model.sessions import Conversation
from gateway.model.tasks import Handle, Task, scope_of
from gateway.model.usage import LedgerLine, Usage
from gateway.model.vocabulary import Contract, Failure
from gateway.model.workspaces import Checkpoint
from gateway.routing import contracts
from gateway.store.engine.database import RETRY_SECS, Database, StoreUnavailable
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import writes
from protocol import jsontext
from protocol.ids import new_id

log = structlog.get_logger()

Phase = Callable[[], Awaitable["Phase | None"]]

Find = Callable[[str, str], "Run | None"]
_NO_WORKSITE = Worksite()
_DELEGATE_CHECK_SECS = 2
_BUG = failure(Code.INTERNAL, "the gateway failed on this task, which may have run; see the gateway's log")


class Dependencies(Struct, frozen=True):
    """All that a run uses. It passes each of its parts only what that part needs."""

    gateway_id: str
    config: Config
    database: Database
    background: Background
    cluster: Cluster
    quotas: Quotas
    shares: Shares
    lanes: Lanes
    prerequisites: Prerequisites
    preparer: Preparer
    checkpoints: Checkpoints
    verifier: Verifier
    router: Router
    failover: Failover
    questions: QuestionDesk
    tally: Tally


class Run:
    def __init__(self, needs: Dependencies, task: Task, delegate: Delegate, entry: Entry | None, find: "Find") -> None:
        """`entry` says where a new task goes. One that an earlier holder left has none. `find` gives other runs."""
        self._find = find
        self._worksite = _NO_WORKSITE
        self._checkpoint: Checkpoint | None = None
        self._answer: Outcome | None = None  # while it is being checked
        self.decided, self.finished = Signal(), Signal()  # `decided`: the task is stored or refused
        self.under_way = Signal()  # it is queued, with its delegate, or finished
        self.back_in_line: Signal | None = None  # while it waits for its prerequisite, outside its lane
        self.refusal: Exception | None = None
        self._needs = needs
        self._entry, self._is_recovered = entry, entry is None
        self._holder = needs.cluster.holder
        self._waits = Waits(needs.config.limits, is_new=entry is not None)
        share = needs.shares.of(task.caller)
        self._payloads = Payloads(needs.database, share, task.input)
        self._slot = Slot(needs.lanes, task, delegate)
        self._journal = Journal(
            needs.database,
            needs.config,
            needs.background,
            self._holder,
            task,
            self._slot.lane_keys,
            share,
            self._waits.abandon,
        )
        self._waiting_for = WaitNotice(self._journal, needs.background).around
        self._work = Work(share, self._payloads.input_room, self._waiting_for)
        account = None if task.is_own else needs.quotas.accounts.get(task.caller)
        self._spending = Spending(self._journal, account, self._waits, needs.database, needs.background)
        self.reporter = Reporter(
            self._journal, self._payloads, self._spending, self._waits, needs.questions, needs.background
        )
        self._telemetry = Telemetry(task)
        self._lessons = Lessons(needs.router, task)
        self._tries = faults.NO_TRIES
        self._awaits_prerequisite = prerequisite_of(task) is not None
        self._link: Link | None = None
        self._briefing, self._heard = "", 0
        self._joins: list[Signal] = []
        if entry is None:
            self.decided.set()

    @property
    def task(self) -> Task:
        return self._journal.task

    @property
    def small_input(self) -> Raw | None:
        return self._payloads.small_input

    async def contract_left(self) -> Contract | None:
        await self._spending.count_children()
        return self._spending.remainder()

    @property
    def contract_after(self) -> Contract | None:
        return self.task.contract and contracts.left_after(self.task.contract, self._spending.spent)

    @property
    def traceparent(self) -> str | None:
        return self._telemetry.span.traceparent

    def open_turn(self) -> OpenTurn | None:
        if not (self._link and self.task.open_attempt):
            return None
        return OpenTurn(self._link, self._job(None), self._joins, self._journal)

    def cancel(self, error: Failure) -> None:
        self._waits.request_stop(Stop(StopReason.CANCELLED, error))

    def park(self) -> None:
        """Start nothing more, as the gateway is shutting down. A running attempt goes on."""
        self._waits.park()

    def abandon(self, *, detach: bool) -> None:
        """This node may hold the task no longer. With `detach`, a turn that a keeper holds goes on."""
        self._waits.abandon(RESTART if detach else SHUTDOWN)

    async def run(self) -> None:
        current.set(self._work)
        try:
            try:
                await self._follow(self._accept if self._entry else self._recover)
            except (Abandoned, writes.FenceLost):
                raise
            except Exception:
                log.exception("task_fault", task=self.task.id, session=self.task.session)
                self._journal.drop_unstored()  # the fault may lie in storing them
                await self._end(Outcome(error=_BUG))
        except Abandoned:
            await self._leave()
        except writes.FenceLost:
            log.warning("fence_lost", task=self.task.id, session=self.task.session)
            self._detach()
        finally:
            self._telemetry.attempt_ends(None)
            self._release_link()
            self._payloads.forget()
            self._work.end()
            self._journal.close()
            self.reporter.close()
            self._spending.close()
            self._slot.leave()
            self._spending.settle(None, ran=False)
            self.under_way.set()
            self.finished.set()

    async def _follow(self, phase: Phase | None) -> None:
        while phase:
            try:
                phase = await phase()
            except faults.ALL as fault:
                phase = partial(self._after_fault, fault.with_traceback(None))

    # The phases.

    async def _accept(self) -> Phase | None:
        """Store a new task. With a link ready and nothing to wait for, one commit says both accepted and running."""
        assert self._entry
        try:
            is_free = self._slot.is_free(is_first=self._entry.new)
            must_wait = not is_free or self._spending.is_bounded or self._awaits_prerequisite
            if not must_wait and self._payloads.try_keep_input():
                self._link = self._needs.preparer.ready_link(self.task, self._entry, self._delegate)
            if self._link:
                await self._slot.take_what_is_free()
                await self._start_attempt(self._link)
            else:
                await self._commit(self.task, [])
                self._telemetry.own_work_ends()
        except Exception as error:
            self.refusal = error
            return None
        finally:
            self.decided.set()
        return self._send if self._link else self._queue

    async def _recover(self) -> Phase:
        """Take up a task that an earlier holder left. Runs start in their lane's order, so none may wait before it."""
        attempt = self.task.open_attempt
        if not (attempt or self.task.is_being_checked or self.task.repairs):
            return self._queue
        if attempt and self.task.steering and self.task.steering.delivery is None:
            return partial(self._end, Outcome(error=RESTART.error))  # even an idempotent turn must not hear it twice
        await self._slot.take_what_is_free()  # it has had its turn already, so there is nothing to wait for
        await self._waits.insist(self._journal.read_back)
        if self.task.is_command or not attempt:
            await self._waits.insist(self._withdraw_questions_of_commands)
        if not attempt:
            return self._recover_answer if self.task.is_being_checked else self._queue
        if attempt.acknowledged:
            await self._waits.insist(partial(self._payloads.load_input, self.task))
            asked = await self._waits.insist(partial(self._needs.questions.open_for, self.task))
            self._link = await self._delegate.rejoin(self.task, attempt, self._journal.handle, self._journal.cursor)
            if self._link:
                for question in asked:
                    self.reporter.adopt(question)
                self._spending.check()
                self._spending.follow_children()
                return partial(self._send, rejoined=True)
            is_reachable_elsewhere = not (self._delegate.configured or self._runs_here or self._waits.stop)
            if is_reachable_elsewhere and (elsewhere := await self._waits.insist(self._placement)).nodes:
                raise Stranded(elsewhere.problem)
        stored = await self._waits.insist(partial(self._needs.preparer.recall, self.task, self._delegate))
        raise Lost(self._journal.turn.usage, stored)

    async def _recover_answer(self) -> Phase:
        self._answer = await self._waits.insist(partial(self._needs.verifier.stored_answer, self.task))
        is_elsewhere = self.task.in_workspace and not (self._delegate.configured or self._waits.stop)
        if is_elsewhere and (elsewhere := await self._waits.insist(self._placement)).nodes:
            raise Stranded(elsewhere.problem)
        return self._verify

    async def _queue(self) -> Phase:
        """Wait for the task's turn and for a link, then start an attempt. Without the store, start nothing."""
        self.under_way.set()
        self._payloads.forget()  # a queued task's input is not kept in memory
        if self.task.steering and self.task.steering.delivery is None and not self.task.attempts:
            return self._join
        try:
            if self.task.steering and self.task.steering.inherits:
                await self._waits.while_queued(self.task, self._wait_for_turn)
                return self._inherit
            if target := await self._waits.while_queued(self.task, self._wait_for_slot):
                return partial(self._switch, target)
            link = await self._waits.while_queued(self.task, self._connect)
        except StoreUnavailable:
            return partial(self._pause, RETRY_SECS)
        while True:  # the link is kept, or a failing store would have an agent started for each try
            with suppress(StoreUnavailable):
                told = await self._waits.while_queued(self.task, partial(self._read_for_attempt, link))
                await self._start_attempt(link, told)
                return self._send
            await self._waits.while_queued(self.task, partial(asyncio.sleep, RETRY_SECS))

    async def _join(self) -> Phase:
        joining = Joining(self._journal, self._payloads, self._waits, self._slot.lane_keys, self._node)
        if ending := await joining.decide(lambda: steered.open_turn() if (steered := self._steered) else None):
            return partial(self._end, *ending)
        return self._queue

    async def _inherit(self) -> Phase:
        task = await self._waits.insist(partial(self._needs.prerequisites.inherit, self.task))
        await self._waits.insist(partial(self._commit, task, []))
        return self._queue

    async def _switch(self, target: Target) -> Phase:
        task = target.redirect(self.task)
        try:
            await self._waits.insist(partial(self._journal.switch, task, lane_keys_of(task, target.delegate)))
        except writes.NotAlone:
            self._slot.give_back()
            return self._queue
        following = self._go_to(target)
        if self._spending.is_budgeted and self._slot.lacks_turn:  # whoever has that may be waiting for the budget
            await self._waits.insist(partial(self._commit, self.task, []))
            self._spending.settle(None, ran=False)
        return following

    async def _pause(self, secs: float) -> Phase:
        await self._waits.while_queued(self.task, partial(asyncio.sleep, secs))
        return self._queue

    async def _send(self, *, rejoined: bool = False) -> Phase:
        """Have the delegate do the work, or follow the work that it is doing."""
        link = self._link
        assert link
        self.under_way.set()
        if (stop := self._waits.stop) and not rejoined:
            raise LinkChanged(stop.error)  # recorded as an attempt that was never sent
        job = self._job(self._telemetry.attempt_begins(self.task))
        outcome = await self._waits.while_running(self.task, partial(link.send, job))
        for join in self._joins:  # its log must have each steer that it took
            await join.wait()
        if not self._waits.stop:  # a task that we stopped says nothing of its delegate
            secs, has_asked = self._waits.secs_in_state(self.task), bool(self._journal.turn.questions)
            self._needs.failover.note_outcome(self._delegate, self.task, outcome, secs)
            self._lessons.note_outcome(self.task, outcome, secs, has_asked)
        return self._after_turn(outcome)

    async def _store_answer(self, outcome: Outcome) -> Phase:
        """So that a crash from here on repeats at most a check."""
        self._telemetry.attempt_ends(None)
        turn = self._journal.turn
        outcome = replace(outcome, usage=outcome.usage or turn.usage)
        task, events = transitions.answered(self.task, outcome, turn)
        turn.add(Kind.TURN_ENDED, {})
        used, options = transitions.used(task, outcome.usage, outcome.provenance), self._options_to_keep(task, outcome)
        await self._waits.insist(partial(self._commit, task, events, self._conversation(), used, options=options))
        self._release_link()
        self._spending.settle(outcome.usage, ran=True)
        self._answer = replace(outcome, usage=None)
        return self._verify

    async def _verify(self, waited_secs: float = 0) -> Phase:
        """It keeps its lane, and needs no slot. `waited_secs` were for room on the disk."""
        self.under_way.set()
        self._slot.give_back()
        answer, turn, verifier = self._answer, self._journal.turn, self._needs.verifier
        assert answer
        assert self.task.verify
        output = verifying.output_of(self.task, answer, turn)
        try:
            async with aclosing(verifier.results(self.task, output, self.reporter)) as results:
                while found := await self._waits.while_running(self.task, partial(anext, results, None)):
                    await self._waits.insist(
                        partial(self._commit, *transitions.checked(self.task, found[0]), verdict=found[1])
                    )
        except StoreUnavailable:
            await self._waits.while_running(self.task, partial(asyncio.sleep, RETRY_SECS))
            return self._verify
        except Refusal as refusal:
            if refusal.retry_after is not None and waited_secs < self._needs.config.limits.retry_secs:
                await self._waits.while_running(self.task, partial(asyncio.sleep, RETRY_SECS))
                return partial(self._verify, waited_secs + RETRY_SECS)
            code = refusal.code if refusal.code is Code.SANDBOX_UNAVAILABLE else Code.CHECKS_FAILED
            return partial(self._abort, failure(code, f"the checks could not run: {refusal.detail}"))
        hindrance = None
        if not all(one.passed for one in self.task.checks) and self.task.repairs < self.task.verify.repairs:
            await self._waits.insist(self._spending.count_children)
            if not (hindrance := contracts.used_up(self.task.contract, clock.now(), self._spending.spent)):
                return partial(self._repair, output)
        return partial(
            self._end, await verifier.outcome(self.task, answer, turn, hindrance.message if hindrance else None)
        )

    async def _repair(self, output: Raw) -> Phase:
        answer = await parse_aside(len(output), partial(output_text, output))
        step = transitions.repairing(self.task, answer, verifying.repair_message(self.task), self._journal.turn)
        await self._waits.insist(partial(self._commit, *step))
        self._answer, self._tries = None, faults.NO_TRIES
        return self._queue

    async def _end(self, outcome: Outcome, task: Task | None = None, conversation: Conversation | None = None) -> None:
        self._telemetry.attempt_ends(outcome.error)
        task, turn = task or self.task, self._journal.turn
        if task.checkpoint:
            task = await self._needs.checkpoints.after(task, self._worksite.workspace, self.reporter, self._waits)
        self._telemetry.own_work_begins()
        if outcome.output is None:
            await self._payloads.make_room_for_result(turn.text_chars)
        if outcome.usage is None and turn.usage:
            outcome = replace(outcome, usage=turn.usage)
        used = transitions.used(task, outcome.usage, outcome.provenance)
        await self._waits.insist(self._spending.count_children)
        if self._is_to_be_checked and (passed := verifying.verdict_on(task, outcome)) is not None:
            self._lessons.note_checks(task, passed)
        if task.candidates:  # its winner's result has been through this gateway already
            outcome = self._spending.judge(task, replace(outcome, usage=self._spending.of_children or None))
        else:
            has_verified = not outcome.error and verifying.has_passed(task)
            outcome = transitions.with_place_of_failure(self._spending.judge(task, outcome), task, self._delegate)
            outcome = transitions.with_hop(outcome, self._needs.gateway_id, has_verified=has_verified)
        task, last = transitions.ended(task, outcome, turn)
        conversation, options = conversation or self._conversation(), self._options_to_keep(task, outcome)
        try:
            await self._waits.insist(partial(self._commit, task, last, conversation, used, options=options))
        except Abandoned:
            log.warning("outcome_not_stored", task=task.id, session=task.session, state=str(task.state))
            raise
        self._spending.settle(outcome.usage, ran=task.error is None)
        if not (task.has_joined or task.is_own):
            self._needs.tally.count(task)
        self._telemetry.own_work_ends()
        self._telemetry.ended(task)

    async def _after_fault(self, fault: faults.Fault) -> Phase:
        self._payloads.forget()
        # An acknowledgement may be on its way to the store. It changes nothing for a cancel, which must not wait.
        is_cancel = isinstance(fault, Stopped) and fault.reason is StopReason.CANCELLED
        task = self.task if is_cancel else await self._journal.settled()
        self._needs.failover.note_fault(self._delegate, task, fault)
        self._lessons.note_fault(task, fault, self._usage_of(fault))
        decision = faults.decide(fault, self._situation(task))
        if isinstance(decision, Move):
            if target := await self._waits.insist(partial(self._needs.failover.find, task, decision)):
                return partial(self._move, fault, decision, target)
            decision = decision.otherwise
        match decision:
            case Retry():
                return partial(self._retry, fault, decision)
            case Leave(warning):
                return partial(self._leave, warning)
            case End(error) if isinstance(fault, NotSent | MaybeSent):
                return partial(self._fail, fault, error)
            case End(error):
                return partial(self._abort, error)

    async def _retry(self, fault: faults.Fault, retry: Retry) -> Phase:
        self._tries, conversation = retry.tries, self._conversation(fault)
        await self._requeue(fault, self._failed(fault), conversation)
        return partial(self._pause, retry.pause_secs)

    async def _move(self, fault: faults.Fault, move: Move, target: Target) -> Phase:
        self._tries, task = move.tries, self._failed(fault)
        if move.hands_off:
            task = transitions.handed_on(task, self._journal.turn)
            self._release_link()
            if stopping := self._delegate.close_link(scope_of(task), None):
                await asyncio.shield(stopping)  # two agents must not be in one folder
        await self._requeue(fault, task, None, target)
        return self._go_to(target)

    async def _fail(self, fault: NotSent | MaybeSent, error: Failure) -> Phase:
        """The attempt is over, and no other will follow."""
        meta, provenance = (fault.meta, None) if isinstance(fault, MaybeSent) else (None, fault.provenance)
        outcome = Outcome(error=error, provenance=provenance, usage=self._usage_of(fault), meta=meta)
        return partial(self._end, outcome, self._failed(fault), self._conversation(fault))

    async def _abort(self, error: Failure) -> Phase:
        """Stop the delegate's work, if it has any. It may turn out to have just finished."""
        if self._link and self.task.open_attempt:
            outcome = await self._link.abort(self._job(None), error)
            if outcome.error or not self._is_to_be_checked:
                return partial(self._end, outcome)
            self._answer = outcome
        if answer := self._answer:  # which is kept, though it has not been checked
            return partial(self._end, replace(answer, output=None, error=replace(error, partial_output=answer.output)))
        return partial(self._end, Outcome(error=error))

    async def _leave(self, warning: str | None = None) -> None:
        """This node is done with the task. The next holder takes it up as it is stored."""
        if self._runs_here and self._waits.is_shutting_down:
            await self._journal.acknowledge(writes.NO_HANDLE)  # it ends with this node, so nobody need wait for it
        else:
            self._detach()
        with suppress(Abandoned, writes.FenceLost):  # if so, it is released when this node's lease ends
            if warning and warning not in self.task.warnings:
                await self._waits.insist(partial(self._commit, *transitions.stranded(self.task, warning)))
            elif not warning and self.task.waiting_for:
                await self._waits.insist(partial(self._commit, replace(self.task, waiting_for=None, warnings=()), []))
            await self._journal.flush()
            secs_left = self._waits.deadline(self.task).secs_left
            await self._waits.insist(partial(self._needs.cluster.release, self.task, self._holder, secs_left))

    # Helpers of the phases.

    def _after_turn(self, outcome: Outcome) -> Phase:
        return partial(self._store_answer if self._is_to_be_checked and not outcome.error else self._end, outcome)

    def _go_to(self, target: Target) -> Phase:
        if self._needs.cluster.must_be_claimed(self.task, target.delegate) and not self.task.in_workspace:
            return self._leave
        self._slot.move(self.task, target.delegate)
        return self._queue

    async def _wait_for_turn(self) -> None:
        """A follow-up or steer keeps its place in its lane, but lets others pass if its turn comes too early.

        Its prerequisite may yet need that lane, after a move or for a task that it hands on.
        """
        while True:
            with self._waiting_for("turn"):
                await self._slot.take_turn()
            await self._check_delegate_is_here()
            if not (self._awaits_prerequisite and (change := await self._needs.prerequisites.check(self.task))):
                break
            self._slot.give_up_turn()
            if (steered := self._steered) and steered.back_in_line:
                change = steered.back_in_line  # to line up behind it, before any later steer
            with self._waiting_for("turn" if self.task.steering else "prerequisite"):
                await self._stand_aside(change)
        self._awaits_prerequisite = False

    async def _stand_aside(self, change: Signal) -> None:
        """A node that has lost the delegate must let go of the task, or no other node could have its lane."""
        changed = asyncio.create_task(change.wait())  # one wait throughout, so that tasks wake in the order they came
        self.back_in_line = Signal()
        try:
            while self._delegate.configured and not changed.done():
                await asyncio.wait([changed], timeout=_DELEGATE_CHECK_SECS)
        finally:
            changed.cancel()
            self.back_in_line.set()
            self.back_in_line = None

    async def _wait_for_slot(self) -> Target | None:
        """Returns where to go, if another delegate has had a slot for it first."""
        await self._wait_for_turn()
        await self._needs.preparer.wait_for_summary(self.task)  # which needs the budget and a slot itself
        if self.task.in_workspace:  # first, as a long setup must not take up a slot
            await self._withdraw_questions_of_commands()
            await self._needs.preparer.make_ready(self.task, self._delegate, self.reporter)
        with self._waiting_for("budget"):  # likewise, and whoever has the budget may be waiting for the slot
            await self._spending.enter(self._delegate, before_waiting=self._slot.give_back)
        if not self._slot.try_take():
            others, switch = self._needs.failover.alternatives, self._needs.failover.switch
            with self._waiting_for("slot"):
                if target := await self._slot.take_first_free(partial(others, self.task), partial(switch, self.task)):
                    return target
        await self._spending.enter(self._delegate, before_waiting=self._slot.give_back)
        await self._check_delegate_is_here()  # a reload may have removed it meanwhile
        if secs := self._delegate.breaker.admit():
            raise faults.Resting(self._delegate, secs)
        return None

    async def _withdraw_questions_of_commands(self) -> None:
        if self._is_recovered and self.task.in_workspace:
            await self._needs.questions.withdraw_commands(self.task)

    async def _check_delegate_is_here(self) -> None:
        if not self._delegate.configured:
            if (elsewhere := await self._placement()).nodes:
                raise Stranded(elsewhere.problem)
            raise NotSent(failure(Code.NO_DELEGATE, elsewhere.problem or ""))

    async def _placement(self) -> placement.Placement:
        return await placement.find(self._needs.database, self._needs.cluster.peers, self.task)

    async def _connect(self) -> Link:
        if problem := self._needs.database.problem:
            raise StoreUnavailable(problem)
        self._worksite = await self._needs.preparer.worksite(self.task, self._delegate, self.reporter)
        with self._waiting_for("git"):
            self._checkpoint = await self._needs.checkpoints.before(self.task, self._worksite.workspace, self.reporter)
        self._link = await self._needs.preparer.open_link(self._task_to_send, self._delegate, self._worksite)
        return self._link

    async def _read_for_attempt(self, link: Link) -> History:
        with self._waiting_for("memory"):
            told = await self._needs.preparer.history(self.task, link)
            await self._payloads.load_input(self.task)
        if self._is_to_be_checked:
            turn, goes_on = self._journal.turn, prepare.goes_on(self.task, link)
            self.reporter.follow_up = jsontext.raw(turn.repairs[-1].message) if goes_on else None
            is_an_agent = bool(self._delegate.takes.get(self.task.skill))
            told.verifying = verifying.briefing_for(self.task, turn, is_an_agent=is_an_agent, remembers=goes_on)
        self._telemetry.own_work_begins()
        return told

    async def _start_attempt(self, link: Link, told: History | None = None) -> None:
        task = replace(self.task, checkpoint=self._checkpoint) if self._checkpoint else self.task
        self._briefing, self._heard = (told.as_text(), told.heard) if told else ("", 0)
        id, mode = new_id(), link.payload_mode_for(task)
        handle = link.reserve(id)
        started = transitions.started(task, link.conversation, mode, self._node, id, acknowledged=handle is not None)
        await self._commit(*started, self._conversation(), handle=handle)
        if told:
            briefing.warn_of(self.reporter, task.delegate, link.lost, told)
        self._telemetry.own_work_ends()

    async def _requeue(
        self, fault: faults.Fault, failed: Task, conversation: Conversation | None, target: Target | None = None
    ) -> None:
        self._telemetry.requeued(failed, fault.error)
        usage, turn = self._usage_of(fault), self._journal.turn
        used = transitions.used(failed, usage, None)
        task, events = transitions.requeued(target.redirect(failed) if target else failed, turn, usage)
        keys = lane_keys_of(task, target.delegate) if target else None
        await self._waits.insist(partial(self._commit, task, events, conversation, used, keys))
        self._release_link()  # only now, so that a crash before the commit still finds its keeper
        self._spending.settle(usage, ran=False)

    async def _commit(
        self,
        task: Task,
        events: Sequence[NewEvent],
        conversation: Conversation | None = None,
        used: LedgerLine | None = None,
        lane_keys: writes.LaneKeys | None = None,
        handle: Handle | None = None,
        options: TakenOptions | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        """Store the task's next state. The first commit of a new task is its acceptance."""
        entry, self._entry = self._entry, None
        if entry:
            await self._journal.accept(
                task, [*transitions.accepted(task, self._payloads.input, entry.files), *events], conversation, entry
            )
        else:
            facts = self._link.facts if self._link and not lane_keys else None  # not of the delegate that it leaves
            await self._journal.advance(
                task, events, conversation, facts, used, self._spending.is_budgeted, lane_keys, handle, options, verdict
            )
            if used:
                count_spending(used)

    def _job(self, traceparent: str | None) -> Job:
        task, attempt, contract = self._task_to_send, self.task.attempts[-1], self._spending.remainder()
        assert attempt.upstream_task and attempt.payload_mode
        id, mode = attempt.upstream_task, attempt.payload_mode
        return Job(task, id, mode, self._briefing, self._heard, contract, traceparent, self.reporter, self._worksite)

    def _options_to_keep(self, task: Task, outcome: Outcome) -> TakenOptions | None:
        """They stick to the session only once a delegate has taken them."""
        own, changed, of_session = task.options or {}, self._journal.turn.options, self._worksite.options
        if not (own or changed or of_session) or task.tried_options is not None or task.is_own:
            return None
        if not any(one.sent for one in task.attempts) or (outcome.error and outcome.error.code == Code.INVALID_OPTION):
            return None
        return TakenOptions(None if self._worksite is _NO_WORKSITE else of_session, merged(own, changed))

    def _situation(self, task: Task) -> faults.Situation:
        deadline = self._waits.deadline(task)
        return faults.Situation(
            task=task,
            idempotent=self._delegate.idempotent,
            runs_here=self._runs_here,
            hands_off=self._needs.config.routing.for_skill(task.skill).hand_off,
            stopping=self._waits.stop is not None,
            overdue=deadline.stop.error if deadline.secs_left <= 0 else None,
            tries=self._tries,
            retry_secs=self._needs.config.limits.retry_secs,
            now=asyncio.get_running_loop().time(),
            jitter=random.random(),
        )

    def _failed(self, fault: faults.Fault) -> Task:
        return transitions.attempt_failed(self.task, fault.error, sent=isinstance(fault, MaybeSent))

    def _usage_of(self, fault: faults.Fault) -> Usage | None:
        return (fault.usage or self._journal.turn.usage) if isinstance(fault, MaybeSent) else None

    def _conversation(self, fault: faults.Fault | None = None) -> Conversation | None:
        if isinstance(fault, Lost):
            return fault.conversation
        return self._link.to_store(briefed=bool(self._briefing)) if self._link else None

    def _detach(self) -> None:
        if self._link and self.task.open_attempt:
            self._link.detach()

    def _release_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.release()

    @property
    def _task_to_send(self) -> Task:
        """A repair goes on in the mode that its delegate has changed to, as after an approved plan."""
        task, changed = self.task, self._journal.turn.options
        goes_on = changed and task.repairs and task.attempts[0].delegate == task.delegate
        return replace(task, options=merged(task.options or {}, changed)) if goes_on else task

    @property
    def _is_to_be_checked(self) -> bool:
        return self.task.verify is not None and self.task.candidates is None

    @property
    def _steered(self) -> "Run | None":
        return self._find(self.task.caller, self.task.steering.task) if self.task.steering else None

    @property
    def _delegate(self) -> Delegate:
        return self._slot.delegate

    @property
    def _runs_here(self) -> bool:
        """Whether a keeper holds its open attempt, which then only the keeper's node can rejoin."""
        return bool(self._journal.handle and self._journal.handle.kept_secs)

    @property
    def _node(self) -> str | None:
        return self._needs.cluster.peers.name
