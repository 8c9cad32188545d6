"""The unfinished tasks that this node holds."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from gateway.core.runner import transitions
from gateway.core.runner.run import Dependencies, Run
from gateway.core.runner.slots import lane_keys_of
from gateway.links.link import Delegate
from gateway.model.codes import Code, Refusal
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.vocabulary import Failure
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import writes
from protocol import jsontext

_KILL_SECS = 5  # what stopping may take beyond limits.cancel_secs
_POLL_SECS = 0.02
_USUAL_CONTRACT_BYTES = 1024


class ActiveRuns:
    def __init__(self, needs: Dependencies) -> None:
        self.draining = False
        self._needs = needs
        self._limits = needs.config.limits
        self._by_id: dict[tuple[str, str], Run] = {}
        self._by_session: dict[str, set[Run]] = {}
        self._per_caller = Counter[str]()
        self._contract_bytes = Counter[str]()  # by caller. Unlike inputs, they stay in memory

    def __len__(self) -> int:
        return len(self._by_id)

    def all(self) -> list[Run]:
        return list(self._by_id.values())

    def get(self, caller: str, task: str) -> Run | None:
        return self._by_id.get((caller, task))

    def of_session(self, session: str) -> list[Run]:
        return list(self._by_session.get(session, ()))

    def holding(self, task: Task) -> Run | None:
        """The task's run on this node. None while its acceptance is being stored, as that may be a duplicate."""
        run = self.get(task.caller, task.id)
        return run if run and run.decided.is_set else None

    async def accept(self, task: Task, delegate: Delegate, entry: Entry) -> Task:
        """Store a task, and run it here or leave it for the right node to claim. It comes back without its input."""
        if self.draining:
            raise Refusal(Code.UNAVAILABLE, "the gateway is shutting down")
        size, held = _weight_of(task), self._contract_bytes[task.caller]
        if size and held and held + size > self._limits.bytes_in_flight // 16:
            problem = "this caller's unfinished tasks have too many large contracts or schemas (limits.bytes_in_flight)"
            raise Refusal(Code.RATE_LIMITED, problem)
        if self._needs.cluster.must_be_claimed(task, delegate):
            step = writes.Step(
                "", task, transitions.accepted(task, task.input, entry.files), lane_keys_of(task, delegate)
            )
            await self._needs.database.write(writes.accept_unheld, step, entry, self._check_room)
            return replace(task, input=None)
        siblings = self._by_session.get(task.session, ())
        crowded = len(siblings) >= self._limits.queued_per_session
        queued = sum(run.task.state == TaskState.QUEUED for run in siblings) if crowded else 0
        self._check_room(self._per_caller[task.caller], queued)
        self._start(run := Run(self._needs, task, delegate, entry, self.get))
        await run.decided.wait()
        if run.refusal:
            raise run.refusal
        return run.task

    async def resume(self, task: Task, delegate: Delegate, cancel: Failure | None) -> Run:
        while repeat := self.get(task.caller, task.id):  # the same task sent again, which the store is about to refuse
            await repeat.finished.wait()
        run = Run(self._needs, task, delegate, None, self.get)
        if cancel:
            run.cancel(cancel)
        if self.draining:
            run.park()
        self._start(run)
        return run

    @property
    def stopping_secs(self) -> float:
        return self._limits.cancel_secs + _KILL_SECS

    async def cancel(self, runs: list[Run], reason: Failure) -> None:
        for run in runs:
            run.cancel(reason)
        await self.wait(runs, self.stopping_secs)

    def cancel_descendants(self, parent: Task, reason: Failure) -> None:
        """Those on this node, without the store."""
        for run in self.all():
            if (origin := run.task.origin) and (run.task.caller, origin.task) == (parent.caller, parent.id):
                run.cancel(reason)
                self.cancel_descendants(run.task, reason)

    async def wait(self, runs: Iterable[Run], secs: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(secs):
                for run in runs:
                    await run.finished.wait()

    async def wait_until_under_way(self, runs: Iterable[Run], secs: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(secs):
                for run in runs:
                    await run.under_way.wait()

    async def wait_until_rejoinable(self, secs: float) -> None:
        """Until each run has finished, or its running attempt is acknowledged."""
        with suppress(TimeoutError):
            async with asyncio.timeout(secs):
                while not all(_can_rejoin(run.task) for run in self._by_id.values()):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECS)

    def start_draining(self) -> None:
        self.draining = True
        for run in self.all():
            run.park()

    async def abandon(self, *, detach: bool) -> None:
        for run in self.all():
            run.abandon(detach=detach)
        await self.wait(self.all(), self.stopping_secs)

    def _check_room(self, of_caller: int, queued_in_session: int) -> None:
        if of_caller >= (limit := self._limits.tasks_per_caller):
            raise Refusal(Code.RATE_LIMITED, f"this caller has {limit} unfinished tasks (limits.tasks_per_caller)")
        if queued_in_session >= (limit := self._limits.queued_per_session):
            raise Refusal(Code.RATE_LIMITED, f"this session has {limit} queued tasks (limits.queued_per_session)")

    def _start(self, run: Run) -> None:
        task = run.task
        self._by_id[task.caller, task.id] = run
        self._by_session.setdefault(task.session, set()).add(run)
        self._per_caller[task.caller] += 1
        self._contract_bytes[task.caller] += (weight := _weight_of(task))
        self._needs.background.start(self._hold(run, weight))

    async def _hold(self, run: Run, weight: int) -> None:
        try:
            await run.run()
        finally:
            task = run.task
            del self._by_id[task.caller, task.id]
            self._per_caller[task.caller] -= 1
            self._contract_bytes[task.caller] -= weight
            self._by_session[task.session].remove(run)
            if not self._by_session[task.session]:
                del self._by_session[task.session]


def _weight_of(task: Task) -> int:
    terms = task.contract, task.verify
    return max(0, len(jsontext.encode(terms)) - _USUAL_CONTRACT_BYTES) if any(terms) else 0


def _can_rejoin(task: Task) -> bool:
    return task.open_attempt.acknowledged if task.open_attempt else task.is_being_checked
