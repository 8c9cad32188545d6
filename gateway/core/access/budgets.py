"""One caller's daily budget. Tasks start and end against the store, so it holds across nodes and restarts."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

from gateway.core.feeds import Feeds
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.usage import Usage
from gateway.model.vocabulary import Budget, Failure
from gateway.routing.contracts import reached
from gateway.store.accounting import budgets
from gateway.store.accounting.budgets import Balance
from gateway.store.engine.database import Database


class DailyAccount:
    """A caller's daily budget. Each running task reserves the highest cost so far, to limit parallel spending."""

    def __init__(self, caller: str, budget: Budget, balance: Balance, database: Database, feeds: Feeds) -> None:
        self.budget = budget
        self._caller = caller
        self._balance = balance  # as last seen
        self._database = database
        self._feeds = feeds
        self._running: dict[str, Usage] = {}  # on this node
        self._line = asyncio.Lock()  # of the tasks that wait, only the first keeps asking

    @property
    def spent(self) -> Usage:
        return _spent_today(self._balance)

    def change_to(self, budget: Budget) -> None:
        self.budget = budget
        self._feeds.wake(budgets.topic_for(self._caller))

    def exhausted(self, *, beyond: bool = False) -> Failure | None:
        if limit := self._reached(self._balance, Usage(), beyond):
            return failure(Code.BUDGET_EXCEEDED, f"the caller's daily budget of {limit} is spent, until midnight UTC")
        return None

    async def enter(self, task: str, waits: bool, before_waiting: Callable[[], None]) -> Failure | None:
        """Wait until the task may start, or say why it may not."""
        if task in self._running:
            return self.exhausted()
        if (waits and self._line.locked()) or not await self._is_decided(task, waits):
            before_waiting()
            async with self._line:
                while True:
                    change = self._feeds.next_change(budgets.topic_for(self._caller))
                    if await self._is_decided(task, waits):
                        break
                    await change.wait()
        return None if task in self._running else self.exhausted()

    def report(self, task: str, so_far: Usage) -> Failure | None:
        self._running[task] = self._balance.running[task] = so_far
        return self.exhausted(beyond=True)

    def settle(self, task: str, used: Usage | None, ran: bool) -> None:
        """Update the balance in memory, as the attempt's last commit has done in the store."""
        self._running.pop(task, None)
        spending, running = self._balance
        running.pop(task, None)
        self._balance = Balance(spending.on(clock.now().date()).after(used, ran), running)

    async def exchange(self) -> None:
        self._balance = await self._database.write(budgets.exchange, self._caller, dict(self._running))

    async def _is_decided(self, task: str, waits: bool) -> bool:
        may_start = partial(self._may_start, task, waits)
        self._balance, allowed = await self._database.write(budgets.reserve, self._caller, task, may_start)
        if allowed:
            self._running[task] = self._balance.running[task] = Usage()
        return allowed or self.exhausted() is not None

    def _may_start(self, task: str, waits: bool, balance: Balance) -> bool:
        if self._reached(balance, Usage()):
            return False
        if not waits or task in balance.running or not balance.running:
            return True
        dearest = balance.spending.dearest  # until something is known of what a task costs, one runs alone
        return dearest is not None and not self._reached(balance, dearest)

    def _reached(self, balance: Balance, each_at_least: Usage, beyond: bool = False) -> str | None:
        running = (so_far.at_least(each_at_least) for so_far in self._all_running(balance).values())
        return reached(self.budget, sum(running, Usage(0, 0, 0, 0, 0) + _spent_today(balance)), beyond=beyond)

    def _all_running(self, balance: Balance) -> Mapping[str, Usage]:
        """The store says which tasks run, and this node knows best what its own have used."""
        own = dict(self._running)
        return {task: own.get(task, so_far) for task, so_far in balance.running.items()}


def _spent_today(balance: Balance) -> Usage:
    return balance.spending.on(clock.now().date()).spent
