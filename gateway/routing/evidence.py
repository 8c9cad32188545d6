"""What has been observed of one delegate at one skill. Old observations fade, so that change is noticed."""

import math
from random import Random

from msgspec import Struct, field

_WINDOW = 50  # the most observations that an estimate rests on
_FADE = 0.9995  # for each task of the skill, whoever runs it
_PASSES_WINDOW = 400
_FALL, _ALARM = 0.5, 11.0  # to this share of its rate, and at these log odds, a delegate is taken to have fallen
_HOPE, _DOUBT = 0.9, 1.5  # so that a good delegate is not given up for an unlucky start
_DEVIATIONS = 1.8
_LEAST_USD, _MOST_USD = 1e-6, 1e9  # whatever a delegate reports, a logarithm and a variance stay finite


class Prior(Struct, frozen=True):
    mean: float
    weight: float  # in observations
    spread: float


class Observation(Struct, frozen=True):
    """What one task showed of one delegate."""

    succeeded: bool
    millis: float | None = None
    cost_usd: float | None = None


class Estimate(Struct):
    weight: float = 0
    mean: float = 0
    variance: float = 0

    def add(self, value: float) -> None:
        self.weight = min(self.weight + 1, _WINDOW)
        share, gap = 1 / self.weight, value - self.mean
        self.mean += share * gap
        self.variance = (1 - share) * (self.variance + share * gap * gap)

    def take(self, value: float, in_place_of: float | None, most: float = math.inf) -> None:
        """Add a value that is never negative, or correct an earlier one."""
        if in_place_of is None:
            self.add(value)
        else:
            self.mean = min(most, max(0, self.mean + (value - in_place_of) / max(1, self.weight)))

    def expected(self, prior: Prior) -> float:
        return (prior.mean * prior.weight + self.mean * self.weight) / (prior.weight + self.weight)

    def sample(self, prior: Prior, random: Random) -> float:
        """A draw from what the true mean may be: wide while little is known, which is what explores."""
        variance = (prior.spread**2 + self.variance * self.weight) / (1 + self.weight)
        return random.gauss(self.expected(prior), math.sqrt(variance / (prior.weight + self.weight)))


class Passes(Struct):
    """A pass or a failure says little, so many are kept. A sharp fall is noticed by the last few."""

    weight: float = 0
    rate: float = 0
    surprise: float = 0  # the log odds that the rate has fallen of late
    since: float = 0  # how many results those odds rest on
    passed_since: float = 0

    def add(self, passed: bool) -> None:
        rate = (self.rate * self.weight + 1) / (self.weight + 2)
        self.surprise += math.log(_FALL if passed else (1 - _FALL * rate) / (1 - rate))
        self.since, self.passed_since = self.since + 1, self.passed_since + passed
        self.weight = min(self.weight + 1, _PASSES_WINDOW)
        self.rate += (passed - self.rate) / self.weight
        if self.surprise > _ALARM:
            self.weight, self.rate = min(self.since, 5), self.passed_since / self.since
        if not 0 < self.surprise <= _ALARM:
            self.surprise = self.since = self.passed_since = 0

    def hoped_for(self, prior: Prior, unchecked: float) -> float:
        """An upper bound of the true rate, which wastes fewer tasks than a draw would.

        Tasks that were `unchecked` narrow it too, or it would win them all and never learn.
        """
        weight = self.weight + prior.weight + _DOUBT
        mean = (self.rate * self.weight + prior.mean * prior.weight + _HOPE * _DOUBT) / weight
        return mean + _DEVIATIONS * math.sqrt(max(0, mean * (1 - mean)) / (weight + unchecked + 1))


class Evidence(Struct):
    """Latency is kept as a logarithm, so that one slow task hardly moves it. Costs add up, so they are in dollars."""

    tasks: int = 0
    ratings: int = 0
    success: Estimate = field(default_factory=Estimate)
    quality: Estimate = field(default_factory=Estimate)
    latency: Estimate = field(default_factory=Estimate)
    dollars: Estimate = field(default_factory=Estimate)
    checked: int = 0
    passes: Passes = field(default_factory=Passes)
    checked_cost: Estimate = field(default_factory=Estimate)  # in dollars, of whole tasks

    @property
    def cost(self) -> Estimate:
        """On the scale of logarithms, as delegates' costs differ by factors."""
        mean = max(self.dollars.mean, _LEAST_USD)
        return Estimate(self.dollars.weight, math.log(mean), math.log1p(self.dollars.variance / mean / mean))

    def observe(self, seen: Observation, earlier: Observation | None = None) -> None:
        """A task counts once, so a retry or a repair only corrects what its earlier attempts showed."""
        earlier = earlier if self.tasks else None
        self.tasks += earlier is None
        self.success.take(seen.succeeded, earlier.succeeded if earlier else None, most=1)
        if seen.millis is not None:
            self.latency.take(
                log_millis(seen.millis), log_millis(earlier.millis) if earlier and earlier.millis else None
            )
        if seen.cost_usd is not None:
            self.dollars.take(min(seen.cost_usd, _MOST_USD), earlier.cost_usd if earlier else None)

    def note_checks(self, passed: bool, cost_usd: float | None) -> None:
        self.checked += 1
        self.passes.add(passed)
        if cost_usd is not None:
            self.checked_cost.add(cost_usd)

    def rate(self, score: float, earlier: float | None) -> None:
        """A task counts once, so a second rating only corrects its first."""
        self.ratings += earlier is None
        self.quality.take(score, earlier, most=1)

    def fade(self) -> None:
        for estimate in (self.success, self.quality, self.latency, self.dollars, self.passes):
            estimate.weight *= _FADE


def log_millis(millis: float) -> float:
    return math.log(max(millis, 1))


def log_cost(usd: float) -> float:
    return math.log(max(usd, _LEAST_USD))
