"""Which delegate gets a task, and learning from how it went."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from random import Random

from msgspec.json import Decoder

from gateway.config.schema import Config
from gateway.links.link import Delegate
from gateway.model.codes import Code, Refusal
from gateway.model.routes import Figures, Route, SkillStanding
from gateway.routing.evidence import Estimate, Evidence
from gateway.routing.scoring import Contender, scores
from gateway.store import evidence
from gateway.store.database import Database, StoreUnavailable
from protocol import jsontext
from protocol.ldp import Quality

_EVIDENCE = Decoder(Evidence)
_ONLY, _NAMED = Route("the only delegate with this skill"), Route("the caller named it")


class Router:
    def __init__(self, config: Config, delegates: Sequence[Delegate], random: Random) -> None:
        self._config = config
        self._delegates = delegates
        self._random = random
        self._evidence = defaultdict[str, dict[str, Evidence]](dict)  # by skill, then delegate
        self._unsaved: set[str] = set()

    async def load(self, database: Database) -> None:
        for skill, delegate, record in await database.read(evidence.load):
            self._evidence[skill][delegate] = _EVIDENCE.decode(record)

    async def save(self, database: Database) -> None:
        skills, self._unsaved = self._unsaved, set()
        rows = [
            (skill, name, jsontext.encode(seen)) for skill in skills for name, seen in self._evidence[skill].items()
        ]
        try:
            if rows:
                await database.write(evidence.save, rows)
        except StoreUnavailable:
            self._unsaved |= skills
            raise

    def able(self, skill: str, named: str | None, hops: Collection[str]) -> list[Delegate]:
        return [
            one for one in self._delegates if skill in one.skills and named in (None, one.name) and one.id not in hops
        ]

    def refusal(self, skill: str, named: str | None, hops: Collection[str]) -> Refusal:
        """Why `able` found nobody."""
        considered = [one for one in self._delegates if named in (None, one.name)]
        if not considered:
            names = ", ".join(one.name for one in self._delegates)
            return Refusal(Code.NO_DELEGATE, f"there is no delegate {named!r:.300}; there are: {names}")
        if loops := [one.name for one in considered if skill in one.echoes or skill in one.skills]:
            return Refusal(
                Code.LOOP_DETECTED, f"{skill!r} is offered only by way of a loop, through {', '.join(loops)}"
            )
        # What follows a problem's colon, such as an address, is for operators.
        reasons = "; ".join(
            f"{one.name} offers {', '.join(one.skills):.300}"
            if one.skills
            else f"{one.name} offers nothing now ({(one.standing.problem or 'no skills are known').partition(':')[0]})"
            for one in considered
        )
        return Refusal(Code.NO_DELEGATE, f"the skill {skill!r} is not on offer{' there' if named else ''}: {reasons}")

    def choose(self, skill: str, able: Sequence[Delegate], named: bool = False) -> tuple[Delegate, Route]:
        """If none is fit, the task still goes to the one that will be soonest."""
        if len(able) == 1 and (named or len(self.able(skill, None, ())) == 1):
            return able[0], _NAMED if named else _ONLY
        passed_over = {one.name: why for one in able if (why := unfit(one))}
        if not (fit := [one for one in able if one.name not in passed_over]):
            chosen = min(able, key=lambda one: (bool(one.standing.problem), one.standing.resting_secs, one.load))
            return chosen, Route("no delegate is fit, and this one is the likeliest", passed_over=passed_over)
        if len(fit) > 1 and self._random.random() < self._config.routing.explore:
            return self._random.choice(fit), Route("at random, to notice change", passed_over=passed_over)
        strategy = self._config.routing.for_skill(skill).strategy or self._config.routing.strategy
        drawn = scores([self._contender(one, skill) for one in fit], strategy, self._random)
        named_scores = {one.name: round(score, 4) for one, score in zip(fit, drawn, strict=True)}
        return fit[drawn.index(max(drawn))], Route(f"the best {strategy} score", named_scores, passed_over)

    def observe(self, delegate: str, skill: str, succeeded: bool, millis: float | None, cost: float | None) -> None:
        for seen in self._evidence[skill].values():
            seen.fade()
        self._of(delegate, skill).observe(succeeded, millis, cost)
        self._unsaved.add(skill)

    def rate(self, delegate: str, skill: str, score: float, earlier: float | None) -> None:
        self._of(delegate, skill).rate(score, earlier)
        self._unsaved.add(skill)

    def standing(self, delegate: Delegate, skill: str) -> SkillStanding:
        one = self._contender(delegate, skill)
        seen, claim = one.evidence, one.claim
        return SkillStanding(
            claimed=Figures(claim.quality_score, claim.latency_p50_ms, claim.cost_per_call_usd),
            observed=Figures(_shown(seen.quality), _shown(seen.latency, log=True), _shown(seen.cost, log=True)),
            operator_quality=one.operator_quality,
            success_rate=_shown(seen.success),
            tasks=seen.tasks,
            ratings=seen.ratings,
        )

    def _of(self, delegate: str, skill: str) -> Evidence:
        return self._evidence[skill].get(delegate) or self._evidence[skill].setdefault(delegate, Evidence())

    def _contender(self, delegate: Delegate, skill: str) -> Contender:
        claim = delegate.skills[skill].quality or Quality()
        return Contender(delegate.name, claim, delegate.quality, self._of(delegate.name, skill))


def unfit(delegate: Delegate) -> str | None:
    if delegate.standing.problem:
        # Not the problem itself, which may quote an agent's start and is for operators.
        return "it is resting" if delegate.standing.resting_secs else "it is down"
    if delegate.standing.on_probation and delegate.load:
        return "its breaker is being probed"
    return "it is at max_concurrent" if delegate.load >= delegate.max_concurrent else None


def _shown(estimate: Estimate, log: bool = False) -> float | None:
    return float(f"{math.exp(estimate.mean) if log else estimate.mean:.4g}") if estimate.weight else None
