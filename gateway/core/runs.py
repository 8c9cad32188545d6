"""The unfinished tasks that this node holds, and their lanes."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

from gateway.core.node import Node
from gateway.core.run import Run
from gateway.links.link import Delegate
from gateway.model.codes import Code, Refusal
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.store.sessions import Entry
from protocol.ldp import LdpError

_KILL_SECS = 5  # what stopping may take beyond limits.cancel_secs


class Runs:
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

    def begin(self, task: Task, delegate: Delegate, entry: Entry) -> Run:
        self._check_room(task)
        run = Run(self._node, task, delegate)
        self._start(run, run.begin(entry))
        return run

    def resume(self, task: Task, delegate: Delegate, stop: LdpError | None) -> Run:
        run = Run(self._node, task, delegate)
        if stop:
            run.stop(stop)
        self._start(run, run.resume())
        return run

    async def stop(self, runs: list[Run], reason: LdpError) -> None:
        for run in runs:
            run.stop(reason)
        await self.wait(runs, self._node.limits.cancel_secs + _KILL_SECS)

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
        await self.wait(self.all(), self._node.limits.cancel_secs + _KILL_SECS)

    def _check_room(self, task: Task) -> None:
        limits, siblings = self._node.limits, self._by_session.get(task.session, ())
        if self.draining:
            raise Refusal(Code.UNAVAILABLE, "the gateway is shutting down")
        if self._per_caller[task.caller] >= (limit := limits.tasks_per_caller):
            raise Refusal(Code.RATE_LIMITED, f"this caller has {limit} unfinished tasks (limits.tasks_per_caller)")
        limit = limits.queued_per_session
        if len(siblings) >= limit and sum(run.task.state == TaskState.QUEUED for run in siblings) >= limit:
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
