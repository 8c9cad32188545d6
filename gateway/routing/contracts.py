"""Holding a task to its contract."""

from datetime import datetime

from msgspec.structs import replace

from gateway.model.codes import Code, failure
from gateway.model.usage import Usage
from gateway.model.vocabulary import Budget, Contract, Failure


def before_start(contract: Contract, now: datetime, used: Usage, delegates_further: bool) -> Failure | None:
    """Why no attempt may start, under either policy."""
    if contract.deadline and contract.deadline <= now:
        return failure(Code.DEADLINE_EXCEEDED, "the contract's deadline passed before the task could start")
    if delegates_further and contract.policy.max_delegation_depth == 0:
        return failure(Code.CONTRACT_VIOLATED, "the contract's max_delegation_depth allows no further delegation")
    return exhausted(contract, used)


def secs_left(contract: Contract, now: datetime, *, running: bool) -> float | None:
    """Until its deadline, if that binds. Under fail_open, work that has started may run past it."""
    if not contract.deadline or (running and contract.policy.failure_policy == "fail_open"):
        return None
    return (contract.deadline - now).total_seconds()


def exhausted(contract: Contract, used: Usage) -> Failure | None:
    """Why a fail_closed task must go no further."""
    budget = contract.policy.budget
    if budget and contract.policy.failure_policy == "fail_closed" and (limit := reached(budget, used)):
        return failure(Code.BUDGET_EXCEEDED, f"the task reached its contract's budget of {limit}")
    return None


def reached(budget: Budget, used: Usage, *, beyond: bool = False) -> str | None:
    """The limit that `used` has reached, or with `beyond`, passed."""
    for limit, figure, unit in _pairs(budget, used):
        if figure is not None and (figure > limit or (figure == limit and not beyond)):
            return f"{limit:g} {unit}"
    return None


def unchecked(budget: Budget | None, used: Usage) -> list[str]:
    return [unit for _, figure, unit in _pairs(budget or Budget(), used) if figure is None]


def violations(contract: Contract, now: datetime, used: Usage) -> list[str]:
    names = {"tokens": "budget_tokens_exceeded", "USD": "budget_cost_exceeded"}
    over = [
        names[unit] for limit, figure, unit in _pairs(contract.policy.budget or Budget(), used) if (figure or 0) > limit
    ]
    return ["deadline_exceeded", *over] if contract.deadline and now > contract.deadline else over


def remainder(contract: Contract, used: Usage) -> Contract:
    """What is left of it for the next delegate down."""
    budget, depth = contract.policy.budget, contract.policy.max_delegation_depth
    if budget:
        tokens, cost = budget.max_tokens, budget.max_cost_usd
        budget = Budget(
            tokens and max(0, tokens - (used.total_tokens or 0)), cost and max(0, cost - (used.cost_usd or 0))
        )
    return replace(contract, policy=replace(contract.policy, budget=budget, max_delegation_depth=depth and depth - 1))


def _pairs(budget: Budget, used: Usage) -> list[tuple[float, float | None, str]]:
    pairs = ((budget.max_tokens, used.total_tokens, "tokens"), (budget.max_cost_usd, used.cost_usd, "USD"))
    return [(limit, figure, unit) for limit, figure, unit in pairs if limit is not None]


def left_after(contract: Contract, used: Usage) -> Contract:
    """For a task that goes on with the same work, and so is no deeper."""
    return replace(contract, policy=replace(contract.policy, budget=remainder(contract, used).policy.budget))


def used_up(contract: Contract | None, now: datetime, used: Usage) -> Failure | None:
    """Why no repair or further candidate may start, under either policy."""
    if contract and contract.deadline and contract.deadline <= now:
        return failure(Code.DEADLINE_EXCEEDED, "the contract's deadline has passed")
    if contract and contract.policy.budget and (limit := reached(contract.policy.budget, used)):
        return failure(Code.BUDGET_EXCEEDED, f"the contract's budget of {limit} is spent")
    return None
