"""Which delegate gets a task."""

from collections.abc import Collection, Sequence
from typing import Protocol, TypeVar

from gateway.model.codes import Code, Refusal


class Candidate(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def skills(self) -> Collection[str]: ...

    @property
    def problem(self) -> str | None: ...


C = TypeVar("C", bound=Candidate)


def able(delegates: Sequence[C], skill: str, named: str | None) -> list[C]:
    return [delegate for delegate in delegates if skill in delegate.skills and named in (None, delegate.name)]


def choose(candidates: Sequence[C], current: str | None) -> C:
    """A conversation stays where it is; otherwise the first, in the config's order, that is not down."""
    return min(candidates, key=lambda delegate: (delegate.name != current, delegate.problem is not None))


def no_delegate(delegates: Sequence[Candidate], skill: str, named: str | None) -> Refusal:
    considered = [delegate for delegate in delegates if named in (None, delegate.name)]
    if not considered:
        names = ", ".join(delegate.name for delegate in delegates)
        return Refusal(Code.NO_DELEGATE, f"there is no delegate {named!r:.300}; there are: {names}")
    reasons = "; ".join(
        f"{delegate.name} offers {', '.join(delegate.skills):.300}"
        if delegate.skills
        else f"{delegate.name} offers nothing now ({delegate.problem or 'no skills are known'})"
        for delegate in considered
    )
    return Refusal(Code.NO_DELEGATE, f"the skill {skill!r} is not on offer{' there' if named else ''}: {reasons}")
