"""Callers' rate limits and daily budgets."""

import asyncio
import math
import time
from datetime import date, timedelta

from gateway.config.schema import Caller, Config
from gateway.model import clock
from gateway.model.codes import Code, Refusal, failure
from gateway.model.reports import BudgetStatus
from gateway.model.usage import Usage
from gateway.routing.contracts import reached
from gateway.store import settings, usage
from gateway.store.database import Database
from protocol.ldp import Budget, LdpError


class Account:
    """One caller's day. A running task holds back what the dearest task so far cost, so parallel ones cannot all spend
    the same remainder."""

    def __init__(self, budget: Budget, spent: Usage, dearest: Usage | None) -> None:
        self.budget = budget
        self._day, self._spent, self._dearest = _today(), spent, dearest
        self._running: dict[str, Usage] = {}
        self._changed = asyncio.Event()

    @property
    def spent(self) -> Usage:
        self.exhausted()
        return self._spent

    def change_to(self, budget: Budget) -> None:
        self.budget = budget
        self._changed.set()

    def exhausted(self, *, beyond: bool = False) -> LdpError | None:
        if self._day != _today():
            self._day, self._spent = _today(), Usage()
        if limit := reached(
            self.budget, sum(self._running.values(), Usage(0, 0, 0, 0, 0) + self._spent), beyond=beyond
        ):
            return failure(Code.BUDGET_EXCEEDED, f"the caller's daily budget of {limit} is spent, until midnight UTC")
        return None

    async def enter(self, task: str, waits: bool) -> LdpError | None:
        """Wait until the task may start, or say why it may not."""
        while (
            not (error := self.exhausted()) and waits and self._running and task not in self._running and self._tight()
        ):
            self._changed.clear()
            await self._changed.wait()
        if not error:
            self._running.setdefault(task, Usage())
        return error

    def report(self, task: str, so_far: Usage) -> LdpError | None:
        self._running[task] = so_far
        return self.exhausted(beyond=True)

    def settle(self, task: str, used: Usage | None, ran: bool) -> None:
        self.exhausted()  # which turns the day over
        self._running.pop(task, None)
        self._spent += used or Usage()
        if ran or used:
            self._dearest = (used or Usage()).at_least(self._dearest or Usage())
        self._changed.set()

    def _tight(self) -> bool:
        if (dearest := self._dearest) is None:  # nothing is known of what a task costs, so one runs alone first
            return True
        return bool(reached(self.budget, sum((one.at_least(dearest) for one in self._running.values()), self._spent)))


class Allowances:
    def __init__(self, config: Config, database: Database) -> None:
        self.accounts: dict[str, Account] = {}
        self._config = config
        self._database = database
        self._busy_until: dict[str, float] = {}  # when each caller's bucket will be full again
        self._unsaved: set[str] = set()

    async def configure(self) -> None:
        accounts = {}
        for caller in self._config.callers:
            if caller.budget:
                accounts[caller.name] = self.accounts.get(caller.name) or Account(
                    caller.budget, *await self._database.read(usage.spent_since, caller.name, clock.midnight())
                )
            if rate := caller.rate_per_sec:
                stored = await self._database.read(settings.get, f"rate/{caller.name}")
                until = self._busy_until.get(caller.name, float(stored or 0))
                self._busy_until[caller.name] = min(until, time.time() + _burst_secs(rate))
        for name, account in self.accounts.items():
            budget = (kept := self._config.caller(name)) and kept.budget
            account.change_to(budget or Budget())
        self.accounts = accounts

    async def save(self) -> None:
        while self._unsaved:
            name = self._unsaved.pop()
            await self._database.write(settings.put, f"rate/{name}", str(self._busy_until[name]))

    def status(self, caller: Caller) -> list[BudgetStatus]:
        return [
            BudgetStatus(name, account.budget, account.spent, clock.midnight() + timedelta(days=1))
            for name, account in self.accounts.items()
            if caller.may_see(name)
        ]

    def admit(self, caller: Caller) -> None:
        """Count a new task, or refuse it."""
        if (account := self.accounts.get(caller.name)) and (error := account.exhausted()):
            secs = (clock.midnight() + timedelta(days=1) - clock.now()).total_seconds()
            raise Refusal(Code.BUDGET_EXCEEDED, error.message, retry_after=math.ceil(secs))
        if rate := caller.rate_per_sec:
            now = time.time()
            until = max(self._busy_until.get(caller.name, 0), now) + 1 / rate
            if (early := until - now - _burst_secs(rate)) > 1e-3:
                detail = f"this caller may send {rate:g} tasks a second (rate_per_sec)"
                raise Refusal(Code.RATE_LIMITED, detail, retry_after=math.ceil(early))
            self._busy_until[caller.name] = until
            self._unsaved.add(caller.name)


def _burst_secs(rate: float) -> float:
    return max(1, 1 / rate)


def _today() -> date:
    return clock.now().date()
