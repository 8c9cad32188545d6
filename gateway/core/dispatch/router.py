"""Which delegate gets a task, and learning from how it went."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from random import Random

from msgspec.json import Decoder

from gateway.agents.known import how_to_offer
from gateway.config.schema import Config
from gateway.links.link import Delegate
from gateway.model.codes import Code, Refusal
from gateway.model.routes import Figures, Route, SkillStanding
from gateway.model.vocabulary import Quality
from gateway.routing.evidence import Estimate, Evidence, Observation
from gateway.routing.scoring import Contender, scores
from gateway.store.accounting import evidence
from gateway.store.engine.database import Database, Row, StoreUnavailable
from protocol import jsontext

_Table = dict[str, dict[str, Evidence]]  # by skill, then delegate
_Lesson = Callable[[dict[str, Evidence]], None]

_EVIDENCE = Decoder(Evidence)
_ONLY, _NAMED = Route("the only delegate with this skill"), Route("the caller named it")


class Router:
    def __init__(self, config: Config, delegates: Sequence[Delegate], random: Random) -> None:
        self._config = config
        self._delegates = delegates
        self._random = random
        self._learnt = _table([])
        self._unlearnt: list[tuple[str, _Lesson]] = []  # each with its skill. They wait until there is a choice to make
        self._unsaved: list[tuple[str, _Lesson]] = []
        self._storing = asyncio.Lock()  # a load during a save would find its lessons in neither place

    async def load(self, database: Database) -> None:
        async with self._storing:
            self._start_from(await database.read(evidence.load))

    async def save(self, database: Database) -> None:
        async with self._storing:
            await self._save(database)

    async def _save(self, database: Database) -> None:
        """The lessons are applied to what is stored, which holds other nodes' too."""
        lessons, self._unsaved = self._unsaved, []

        def changed(stored: list[Row]) -> list[Row]:
            skills = {skill for skill, _ in lessons}
            table = _learn(_table(row for row in stored if row[0] in skills), lessons)
            return [(skill, name, jsontext.encode(seen)) for skill in skills for name, seen in table[skill].items()]

        try:
            if lessons:
                self._start_from(await database.write(evidence.update, changed))
        except StoreUnavailable:
            self._unsaved[:0] = lessons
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
            else f"{one.name} offers nothing now ({(one.breaker.problem or 'no skills are known').partition(': ')[0]})"
            for one in considered
        )
        problem = f"the skill {skill!r} is not on offer{' there' if named else ''}: {reasons}"
        if named:
            return Refusal(Code.NO_DELEGATE, f"{problem}. To let agents share a skill, list it in the `skills` of each")
        is_new = all(one.name != skill for one in considered)
        return Refusal(Code.NO_DELEGATE, problem + (how_to_offer(skill) if is_new else ""))

    def choose(self, skill: str, able: Sequence[Delegate], named: bool = False) -> tuple[Delegate, Route]:
        """If none is fit, the task still goes to the one that will be soonest."""
        if len(able) == 1 and (named or len(self.able(skill, None, ())) == 1):
            return able[0], _NAMED if named else _ONLY
        passed_over = {one.name: why for one in able if (why := unfit(one))}
        if not (fit := [one for one in able if one.name not in passed_over]):
            chosen = min(able, key=lambda one: (bool(one.breaker.problem), one.breaker.resting_secs, one.load))
            return chosen, Route("no delegate is fit, and this one is the likeliest", passed_over=passed_over)
        if len(fit) > 1 and self._random.random() < self._config.routing.explore:
            return self._random.choice(fit), Route("at random, to notice change", passed_over=passed_over)
        strategy = self._config.routing.for_skill(skill).strategy or self._config.routing.strategy
        drawn = scores([self._contender(one, skill) for one in fit], strategy, self._random)
        named_scores = {one.name: round(score, 4) for one, score in zip(fit, drawn, strict=True)}
        return fit[drawn.index(max(drawn))], Route(f"the best {strategy} score", named_scores, passed_over)

    def observe(self, delegate: str, skill: str, observed: Observation, earlier: Observation | None = None) -> None:
        def lesson(by_delegate: dict[str, Evidence]) -> None:
            for seen in by_delegate.values():
                seen.fade()
            by_delegate[delegate].observe(observed, earlier)

        self._take(skill, lesson)

    def rate(self, delegate: str, skill: str, score: float, earlier: float | None) -> None:
        self._take(skill, lambda by_delegate: by_delegate[delegate].rate(score, earlier))

    def note_checks(self, delegate: str, skill: str, passed: bool, cost: float | None) -> None:
        self._take(skill, lambda by_delegate: by_delegate[delegate].note_checks(passed, cost))

    def standing(self, delegate: Delegate, skill: str) -> SkillStanding:
        one = self._contender(delegate, skill)
        seen, claim, rate, cost = one.evidence, one.claim, one.evidence.passes.rate, one.evidence.checked_cost
        return SkillStanding(
            claimed=Figures(claim.quality_score, claim.latency_p50_ms, claim.cost_per_call_usd),
            observed=Figures(_shown(seen.quality), _shown(seen.latency, log=True), _shown(seen.dollars, digits=3)),
            operator_quality=one.operator_quality,
            success_rate=_shown(seen.success),
            tasks=seen.tasks,
            ratings=seen.ratings,
            checked=seen.checked,
            pass_rate=round(rate, 2) if seen.checked else None,
            cost_per_pass_usd=float(f"{cost.mean / rate:.3g}") if rate and cost.weight else None,
        )

    def _start_from(self, stored: list[Row]) -> None:
        self._learnt, self._unlearnt = _table(stored), self._unsaved[:]

    def _take(self, skill: str, lesson: _Lesson) -> None:
        self._unlearnt.append((skill, lesson))
        self._unsaved.append((skill, lesson))

    def _contender(self, delegate: Delegate, skill: str) -> Contender:
        offered = delegate.skills.get(skill)  # its card may have changed since it was found able
        claim = (offered and offered.quality) or Quality()
        self._learnt, self._unlearnt = _learn(self._learnt, self._unlearnt), []
        return Contender(delegate.name, claim, delegate.quality, self._learnt[skill][delegate.name])


def _table(stored: Iterable[Row]) -> _Table:
    table: _Table = defaultdict(lambda: defaultdict(Evidence))
    for skill, delegate, record in stored:
        table[skill][delegate] = _EVIDENCE.decode(record)
    return table


def _learn(table: _Table, lessons: list[tuple[str, _Lesson]]) -> _Table:
    for skill, lesson in lessons:
        lesson(table[skill])
    return table


def unfit(delegate: Delegate) -> str | None:
    if delegate.breaker.problem:
        # Not the problem itself, which may quote an agent's start and is for operators.
        return "it is resting" if delegate.breaker.resting_secs else "it is down"
    if delegate.breaker.on_probation and delegate.load:
        return "its breaker is being probed"
    return "it is at max_concurrent" if delegate.load >= delegate.max_concurrent else None


def _shown(estimate: Estimate, log: bool = False, digits: int = 4) -> float | None:
    return float(f"{math.exp(estimate.mean) if log else estimate.mean:.{digits}g}") if estimate.weight else None
