"""Callers' rate limits and daily budgets."""

import asyncio
import math
import time
from datetime import timedelta

from gateway.config.schema import Caller, Config
from gateway.core.access.budgets import DailyAccount
from gateway.core.feeds import Feeds
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from gateway.model.reports import BudgetStatus
from gateway.model.vocabulary import Budget
from gateway.store import settings
from gateway.store.accounting import budgets
from gateway.store.engine.database import Database


class Quotas:
    def __init__(self, config: Config, database: Database, feeds: Feeds) -> None:
        self.accounts: dict[str, DailyAccount] = {}
        self._config = config
        self._database = database
        self._feeds = feeds
        self._busy_until: dict[str, float] = {}  # when each caller's bucket will be full again, on the monotonic clock
        self._unsaved: set[str] = set()

    async def configure(self) -> None:
        accounts = {}
        for caller in self._config.callers:
            if caller.budget:
                accounts[caller.name] = self.accounts.get(caller.name) or await self._open(caller.name, caller.budget)
            if rate := caller.rate_per_sec:
                stored = await self._database.read(settings.get, f"rate/{caller.name}")
                until = self._busy_until.get(caller.name, float(stored or 0) - _wall_offset())
                self._busy_until[caller.name] = min(until, time.monotonic() + _burst_secs(rate))
        for name, account in self.accounts.items():
            budget = (kept := self._config.caller(name)) and kept.budget
            account.change_to(budget or Budget())
        self.accounts = accounts

    async def save(self) -> None:
        while self._unsaved:
            name = self._unsaved.pop()
            await self._database.write(settings.put, f"rate/{name}", str(self._busy_until[name] + _wall_offset()))

    async def exchange(self) -> None:
        await asyncio.gather(*(account.exchange() for account in self.accounts.values()))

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
            now = time.monotonic()
            until = max(self._busy_until.get(caller.name, now), now) + 1 / rate
            if (early := until - now - _burst_secs(rate)) > 1e-3:
                detail = f"this caller may send {rate:g} tasks a second (rate_per_sec)"
                raise Refusal(Code.RATE_LIMITED, detail, retry_after=math.ceil(early))
            self._busy_until[caller.name] = until
            self._unsaved.add(caller.name)

    def refund(self, caller: Caller) -> None:
        """The task that was admitted has not been stored after all."""
        if rate := caller.rate_per_sec:
            self._busy_until[caller.name] -= 1 / rate

    async def _open(self, caller: str, budget: Budget) -> DailyAccount:
        balance = await self._database.write(budgets.recount, caller)
        return DailyAccount(caller, budget, balance, self._database, self._feeds)


def _wall_offset() -> float:
    return time.time() - time.monotonic()


def _burst_secs(rate: float) -> float:
    return max(1, 1 / rate)
