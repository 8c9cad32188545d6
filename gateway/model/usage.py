"""What work consumed. Unknown is None, never zero."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import astuple

Tokens = Annotated[int, Meta(ge=0)]
Dollars = Annotated[float, Meta(ge=0)]


class Usage(Struct, frozen=True):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    total_tokens: Tokens | None = None
    cost_usd: Dollars | None = None

    def __bool__(self) -> bool:
        return self != _UNKNOWN

    def __add__(self, other: "Usage") -> "Usage":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Usage(*(a if b is None else b if a is None else round(a + b, 9) for a, b in pairs))

    def since(self, earlier: "Usage") -> "Usage":
        """What running totals have gained. A total that fell was reset, so all of it is new."""
        pairs = zip(astuple(self), astuple(earlier), strict=True)
        return Usage(*(a if a is None or b is None or a < b else round(a - b, 9) for a, b in pairs))

    def at_least(self, other: "Usage") -> "Usage":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Usage(*(a if b is None else b if a is None else max(a, b) for a, b in pairs))

    def over(self, earlier: "Usage") -> "Usage":
        """The newest known value of each running total."""
        return Usage(*(b if a is None else a for a, b in zip(astuple(self), astuple(earlier), strict=True)))


_UNKNOWN = Usage()


class Spending(Struct, frozen=True):
    """One caller's day."""

    day: date
    spent: Usage = Usage()
    dearest: Usage | None = None  # the most that one attempt has used

    def on(self, day: date) -> "Spending":
        """Another node may be past midnight already. A day further ahead came from a wrong clock, and was this one."""
        if (self.day - day).days > 1:
            return Spending(day, self.spent, self.dearest)
        return self if day <= self.day else Spending(day, Usage(), self.dearest)

    def after(self, used: Usage | None, ran: bool) -> "Spending":
        if not (used or ran):
            return self
        used = used or Usage()
        return Spending(self.day, self.spent + used, used.at_least(self.dearest or Usage()))


class LedgerLine(Struct, frozen=True):
    caller: str
    delegate: str
    source: str  # who produced the work, which behind another gateway is not the delegate itself
    model: str | None
    usage: Usage


class UsageTotals(Usage, frozen=True, kw_only=True):
    by_caller: dict[str, Usage]
    by_delegate: dict[str, Usage]
    by_project: dict[str, Usage] = field(default_factory=dict)
    ledger: list[LedgerLine]


def totals_of(ledger: list[LedgerLine], by_project: dict[str, Usage]) -> UsageTotals:
    by_caller, by_delegate = dict[str, Usage](), dict[str, Usage]()
    for line in ledger:
        by_caller[line.caller] = by_caller.get(line.caller, Usage()) + line.usage
        by_delegate[line.delegate] = by_delegate.get(line.delegate, Usage()) + line.usage
    whole = sum(by_caller.values(), Usage())
    return UsageTotals(
        *astuple(whole), by_caller=by_caller, by_delegate=by_delegate, by_project=by_project, ledger=ledger
    )
