"""What binds one task: its contract, and its caller's daily budget."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from gateway.background import Background
from gateway.core.access.budgets import DailyAccount
from gateway.core.runner.journal import Journal
from gateway.core.runner.stops import Stop, Stopped, StopReason
from gateway.core.runner.waits import Waits
from gateway.links.link import Delegate, Outcome
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.tasks import Task
from gateway.model.usage import Usage
from gateway.model.vocabulary import Contract
from gateway.routing import contracts
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.tasks import children
from protocol import jsontext

_COUNT_SECS = 0.25


class Spending:
    def __init__(
        self, journal: Journal, account: DailyAccount | None, waits: Waits, database: Database, background: Background
    ) -> None:
        self.of_children = Usage()  # as last counted
        self._database = database
        self._background = background
        self._following: asyncio.Task[None] | None = None
        self._journal = journal
        self._account = account
        self._waits = waits
        self.is_budgeted = account is not None
        self.is_bounded = bool(account or self._contract)

    @property
    def _contract(self) -> Contract | None:
        return self._journal.task.contract

    @property
    def spent(self) -> Usage:
        return (self._journal.task.usage or Usage()) + (self._journal.turn.usage or Usage()) + self.of_children

    async def enter(self, delegate: Delegate, before_waiting: Callable[[], None]) -> None:
        """Wait until an attempt may start. Raises `Stopped` if none may."""
        task, error = self._journal.task, None
        if self._contract:
            used = (task.usage or Usage()) + self.of_children
            error = contracts.before_start(self._contract, clock.now(), used, delegate.traits.may_delegate)
        if self._account and not error:
            # A child does not wait for budget that its own parent holds back.
            error = await self._account.enter(task.id, not task.origin or task.is_candidate, before_waiting)
        if error:
            raise Stopped(Stop(StopReason.TERMS, error))

    def check(self) -> None:
        """Stop the task if it has spent too much."""
        task, so_far = self._journal.task, self._journal.turn.usage or Usage()
        error = self._account.report(task.id, so_far) if self._account else None
        if self._contract and not error:
            error = contracts.exhausted(self._contract, self.spent)
        if error:
            self._waits.request_stop(Stop(StopReason.TERMS, error))

    async def count_children(self) -> None:
        if self._journal.task.candidates or (self._journal.turn.children and self._contract):
            self.of_children = await self._database.read(children.spent_by, self._journal.task)

    def follow_children(self) -> None:
        """They share its budget, and may run on other nodes."""
        if self._contract and self._contract.policy.budget and self._journal.turn.children and not self._following:
            self._following = self._background.keep(self._follow)

    def close(self) -> None:
        if self._following:
            self._following.cancel()

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_SECS)
            with suppress(StoreUnavailable):
                await self.count_children()
            if self._contract and (error := contracts.exhausted(self._contract, self.spent)):
                return self._waits.request_stop(Stop(StopReason.TERMS, error))

    def remainder(self) -> Contract | None:
        return self._contract and contracts.remainder(self._contract, self.spent)

    def settle(self, used: Usage | None, ran: bool) -> None:
        if self._account:
            self._account.settle(self._journal.task.id, used, ran)

    def judge(self, task: Task, outcome: Outcome) -> Outcome:
        """The outcome with the contract's verdict."""
        contract, provenance = self._contract, outcome.provenance
        if not self.is_bounded or provenance is None or not any(one.sent for one in task.attempts):
            return outcome
        used = (task.usage or Usage()) + (outcome.usage or Usage()) + (Usage() if task.is_own else self.of_children)
        unchecked = contracts.unchecked(contract.policy.budget if contract else None, used)
        if units := {*unchecked, *contracts.unchecked(self._account.budget if self._account else None, used)}:
            missing = " or ".join(sorted(units))
            self._journal.warn("BUDGET_NOT_CHECKED", f"the budget could not be checked: no {missing} were reported")
        if contract is None:
            return outcome
        done_at = (outcome.winner and outcome.winner.ended_at) or clock.now()
        broken = tuple(dict.fromkeys([*provenance.contract_violations, *contracts.violations(contract, done_at, used)]))
        satisfied = (
            False if broken or outcome.error or provenance.contract_satisfied is False else None if unchecked else True
        )
        verdict = replace(
            provenance, contract_id=contract.contract_id, contract_satisfied=satisfied, contract_violations=broken
        )
        if not broken or outcome.error or contract.policy.failure_policy == "fail_open":
            return replace(outcome, provenance=verdict)
        output = outcome.output or jsontext.raw(self._journal.turn.output(outcome.stop_reason))
        error = failure(Code.CONTRACT_VIOLATED, f"the result breaks its contract: {', '.join(broken):.500}", output)
        return replace(outcome, provenance=verdict, output=None, error=error)
