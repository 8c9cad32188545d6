"""What binds one task: its contract, and its caller's daily budget."""

from msgspec.structs import replace

from gateway.core.runner.journal import Journal
from gateway.links.link import Outcome
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.tasks import Task
from gateway.model.usage import Usage
from gateway.model.vocabulary import Contract, Failure
from gateway.routing import contracts
from protocol import jsontext


class Terms:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._account = journal.account
        self._contract = journal.task.contract

    def __bool__(self) -> bool:
        return bool(self._account or self._contract)

    def secs_left(self, *, running: bool) -> float | None:
        """Until the deadline. Under fail_open, work that has started may run past it."""
        contract = self._contract
        if not (contract and contract.deadline) or (running and contract.policy.failure_policy == "fail_open"):
            return None
        return (contract.deadline - clock.now()).total_seconds()

    async def enter(self, passes_on: bool) -> Failure | None:
        """Wait until an attempt may start, or say why none may."""
        task = self._journal.task
        error = self._contract and contracts.before_start(self._contract, clock.now(), task.usage or Usage(), passes_on)
        # A child does not wait for budget that its own parent holds back.
        return error or (await self._account.enter(task.id, waits=not task.origin) if self._account else None)

    def check_spending(self) -> Failure | None:
        task, so_far = self._journal.task, self._journal.turn.usage or Usage()
        daily = self._account.report(task.id, so_far) if self._account else None
        return daily or (
            contracts.exhausted(self._contract, so_far + (task.usage or Usage())) if self._contract else None
        )

    def remainder(self) -> Contract | None:
        if self._contract is None:
            return None
        spent = (self._journal.task.usage or Usage()) + (self._journal.turn.usage or Usage())
        return contracts.remainder(self._contract, spent)

    def settle(self, used: Usage | None, ran: bool) -> None:
        if self._account:
            self._account.settle(self._journal.task.id, used, ran)

    def judge(self, task: Task, outcome: Outcome) -> Outcome:
        """The outcome with the contract's verdict."""
        contract, provenance = self._contract, outcome.provenance
        if not self or provenance is None:
            return outcome
        used = (task.usage or Usage()) + (outcome.usage or Usage())
        unchecked = contracts.unchecked(contract.policy.budget if contract else None, used)
        if units := {*unchecked, *contracts.unchecked(self._account.budget if self._account else None, used)}:
            missing = " or ".join(sorted(units))
            self._journal.warn("BUDGET_NOT_CHECKED", f"the budget could not be checked: no {missing} were reported")
        if contract is None:
            return outcome
        broken = tuple(
            dict.fromkeys([*provenance.contract_violations, *contracts.violations(contract, clock.now(), used)])
        )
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
