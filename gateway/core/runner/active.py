"""The unfinished tasks that this node holds, and their lanes."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gateway.core.node import Node
from gateway.core.runner import transitions
from gateway.core.runner.run import Run
from gateway.core.runner.slots import lane_keys_of, needs_claiming
from gateway.links.link import Delegate
from gateway.model.codes import Code, Refusal
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.vocabulary import Failure
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import writes

_KILL_SECS = 5  # what stopping may take beyond limits.cancel_secs


class ActiveRuns:
    def __init__(self, node: Node) -> None:
        self.draining = False
        self._node = node
        self._by_id: dict[tuple[str, str], Run] = {}
        self._by_session: dict[str, set[Run]] = {}
        self._per_caller = Counter[str]()

    def __len__(self) -> int:
        return len(self._by_id)

    def all(self) -> list[Run]:
        return list(self._by_id.values())

    def get(self, caller: str, task: str) -> Run | None:
        return self._by_id.get((caller, task))

    def of_session(self, session: str) -> list[Run]:
        return list(self._by_session.get(session, ()))

    def holding(self, task: Task) -> Run | None:
        """Not a run that is still storing what may prove to be a repeat."""
        run = self.get(task.caller, task.id)
        return run if run and run.decided.is_set else None

    async def accept(self, task: Task, delegate: Delegate, entry: Entry) -> Task:
        """Store a task, and run it here or leave it for the right node to claim."""
        if self.draining:
            raise Refusal(Code.UNAVAILABLE, "the gateway is shutting down")
        if self._node.peers.shared and needs_claiming(task, delegate):
            step = writes.Step("", task, transitions.accepted(task), lane_keys_of(task, delegate))
            await self._node.database.write(writes.accept_unheld, step, entry, self._check_room)
            return task
        siblings = self._by_session.get(task.session, ())
        crowded = len(siblings) >= self._node.limits.queued_per_session
        queued = sum(run.task.state == TaskState.QUEUED for run in siblings) if crowded else 0
        self._check_room(self._per_caller[task.caller], queued)
        run = Run(self._node, task, delegate)
        self._start(run, run.begin(entry))
        await run.decided.wait()
        if run.refusal:
            raise run.refusal
        return replace(run.task, input=task.input)

    async def resume(self, task: Task, delegate: Delegate, stop: Failure | None) -> Run:
        while repeat := self.get(task.caller, task.id):  # which the store is about to refuse
            await repeat.finished.wait()
        run = Run(self._node, task, delegate)
        run.decided.set()
        if stop:
            run.stop(stop)
        if self.draining:
            run.park()
        self._start(run, run.resume())
        return run

    @property
    def stopping_secs(self) -> float:
        return self._node.limits.cancel_secs + _KILL_SECS

    async def stop(self, runs: list[Run], reason: Failure) -> None:
        for run in runs:
            run.stop(reason)
        await self.wait(runs, self.stopping_secs)

    async def wait(self, runs: Iterable[Run], secs: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(secs):
                for run in runs:
                    await run.finished.wait()

    def start_draining(self) -> None:
        self.draining = True
        for run in self.all():
            run.park()

    async def abandon(self) -> None:
        for run in self.all():
            run.abandon()
        await self.wait(self.all(), self.stopping_secs)

    def _check_room(self, of_caller: int, queued_in_session: int) -> None:
        if of_caller >= (limit := self._node.limits.tasks_per_caller):
            raise Refusal(Code.RATE_LIMITED, f"this caller has {limit} unfinished tasks (limits.tasks_per_caller)")
        if queued_in_session >= (limit := self._node.limits.queued_per_session):
            raise Refusal(Code.RATE_LIMITED, f"this session has {limit} queued tasks (limits.queued_per_session)")

    def _start(self, run: Run, work: Coroutine[Any, Any, None]) -> None:
        task = run.task
        self._by_id[task.caller, task.id] = run
        self._by_session.setdefault(task.session, set()).add(run)
        self._per_caller[task.caller] += 1
        self._node.background.start(self._hold(run, work))

    async def _hold(self, run: Run, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        finally:
            task = run.task
            del self._by_id[task.caller, task.id]
            self._per_caller[task.caller] -= 1
            self._by_session[task.session].remove(run)
            if not self._by_session[task.session]:
                del self._by_session[task.session]
