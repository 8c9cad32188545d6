"""The tables under [routing]."""

from typing import Annotated, Any, Literal

from gateway.config.fields import (
    FilledIn,
    Fraction,
    Name,
    Named,
    Reading,
    Table,
    Then,
    WrittenAs,
    key,
    must,
    table,
)
from gateway.model.checks import Candidates, Verify
from gateway.model.routes import Strategy


def _usable(schema: dict[str, Any], _: Reading) -> dict[str, Any]:
    from gateway import schemas  # its library is slow to import

    if problem := schemas.flaw_in(schema):
        raise ValueError(f"{problem}; correct it")
    return schema


@table(frozen=True)
class VerifySettings(Table):
    """What is checked after each turn."""

    checks: list[Name] | None = key("Which of the project's checks. Without it, all.", default=None)
    schema: Annotated[dict[str, Any], Then(_usable)] | None = key("A JSON Schema for the answer.", default=None)
    repairs: int = key("How often a failure goes back to the delegate.", default=0, ge=0)


@table(frozen=True)
class CandidateSettings(Table):
    """Who tries each task."""

    delegates: Annotated[list[Name], must(len, "it is empty; name a delegate")] = key("Their names, in order.")
    run: Literal["together", "in_turn"] = key("All at once, or each only if those before it fail.", default="together")


_Verify = Annotated[
    Verify, WrittenAs(lambda: VerifySettings), Then(lambda one, _: Verify(one.checks, one.schema, one.repairs))
]
_Candidates = Annotated[
    Candidates, WrittenAs(lambda: CandidateSettings), Then(lambda one, _: Candidates(one.delegates, one.run))
]


@table(frozen=True)
class SkillRouting(Table):
    """How the tasks of one skill are routed."""

    name: FilledIn[str] = ""
    strategy: Strategy | None = key("The strategy for this skill, in place of the general one.", default=None)
    hand_off: bool = key("Let another agent take over from one that is at its limit.", default=False)
    verify: _Verify | None = key("For a task that gives no `verify` of its own.", default=None)
    candidates: _Candidates | None = key("For a task that names no candidates and no delegate.", default=None)


_USUAL_ROUTING = SkillRouting()


@table(frozen=True)
class Routing(Table):
    """How a delegate is chosen."""

    strategy: Strategy = key("What counts most in the choice.", default="balanced")
    explore: Fraction = key("The share of tasks that is routed at random.", default=0.01)
    skills: Named[SkillRouting] = key("Settings for single skills, by name.", factory=tuple)

    def for_skill(self, skill: str) -> SkillRouting:
        return next((one for one in self.skills if one.name == skill), _USUAL_ROUTING)
