"""What has been observed of one delegate at one skill. Old observations fade, so that change is noticed."""

import math
from random import Random

from msgspec import Struct, field

_WINDOW = 50  # the most observations that an estimate rests on
_FADE = 0.9995  # for each task of the skill, whoever runs it


class Prior(Struct, frozen=True):
    mean: float
    weight: float  # in observations
    spread: float


class Estimate(Struct):
    weight: float = 0
    mean: float = 0
    variance: float = 0

    def add(self, value: float) -> None:
        self.weight = min(self.weight + 1, _WINDOW)
        share, gap = 1 / self.weight, value - self.mean
        self.mean += share * gap
        self.variance = (1 - share) * (self.variance + share * gap * gap)

    def expected(self, prior: Prior) -> float:
        return (prior.mean * prior.weight + self.mean * self.weight) / (prior.weight + self.weight)

    def sample(self, prior: Prior, random: Random) -> float:
        """A draw from what the true mean may be: wide while little is known, which is what explores."""
        variance = (prior.spread**2 + self.variance * self.weight) / (1 + self.weight)
        return random.gauss(self.expected(prior), math.sqrt(variance / (prior.weight + self.weight)))


class Evidence(Struct):
    """Latency and cost are kept as logarithms, as they differ by factors."""

    tasks: int = 0
    ratings: int = 0
    success: Estimate = field(default_factory=Estimate)
    quality: Estimate = field(default_factory=Estimate)
    latency: Estimate = field(default_factory=Estimate)
    cost: Estimate = field(default_factory=Estimate)

    def observe(self, succeeded: bool, millis: float | None, cost_usd: float | None) -> None:
        self.tasks += 1
        self.success.add(succeeded)
        if millis is not None:
            self.latency.add(log_millis(millis))
        if cost_usd is not None:
            self.cost.add(log_cost(cost_usd))

    def rate(self, score: float, earlier: float | None) -> None:
        """A task counts once, so a second rating only corrects its first."""
        if earlier is None:
            self.ratings += 1
            self.quality.add(score)
        else:
            self.quality.mean = min(1, max(0, self.quality.mean + (score - earlier) / max(1, self.quality.weight)))

    def fade(self) -> None:
        for estimate in (self.success, self.quality, self.latency, self.cost):
            estimate.weight *= _FADE


def log_millis(millis: float) -> float:
    return math.log(max(millis, 1))


def log_cost(usd: float) -> float:
    return math.log(max(usd, 1e-6))
