"""Thompson sampling over the delegates that could take a task."""

import math
from collections.abc import Callable, Sequence
from random import Random

from msgspec import Struct

from gateway.model.routes import Strategy
from gateway.model.vocabulary import Quality
from gateway.routing.evidence import Estimate, Evidence, Prior, log_cost, log_millis

# How much quality, cost and latency count, as exponents.
_WEIGHTS: dict[Strategy, tuple[float, float, float]] = {
    "quality": (1, 0, 0),
    "cost": (0.25, 1, 0),
    "latency": (0.25, 0, 1),
    "balanced": (1, 0.15, 0.15),
}
_WORKS = Prior(1, 1, 0.1)
_CLAIM_WEIGHT, _OPERATOR_WEIGHT, _CHECKS_WEIGHT = 0.3, 4, 2


class Contender(Struct, frozen=True):
    name: str
    claim: Quality
    operator_quality: float | None
    evidence: Evidence


def scores(contenders: Sequence[Contender], strategy: Strategy, random: Random) -> list[float]:
    quality_weight, cost_weight, latency_weight = _WEIGHTS[strategy]
    # Where nobody gives feedback, trying the others teaches nothing about quality.
    rated = any(one.evidence.ratings for one in contenders)
    checked = any(one.evidence.checked for one in contenders)
    costs = [_draw(one.evidence.cost, one.claim.cost_per_call_usd, log_cost, random) for one in contenders]
    latencies = [_draw(one.evidence.latency, one.claim.latency_p50_ms, log_millis, random) for one in contenders]
    # An unknown cost must not count as free. An unknown latency counts as good, so that the delegate is tried.
    known_costs, known_latencies = (
        [figure for figure in some if figure is not None] or [0] for some in (costs, latencies)
    )
    results = []
    for one, cost, latency in zip(contenders, costs, latencies, strict=True):
        prior, seen = _quality_prior(one), one.evidence
        if checked:  # all its checks together are only a start for its feedback
            unchecked = min(seen.success.weight, max(0, seen.tasks - seen.checked))
            prior = Prior(seen.passes.hoped_for(prior, unchecked), _CHECKS_WEIGHT, 0.1)
        explores = seen.ratings if checked else rated
        quality = seen.quality.sample(prior, random) if explores else seen.quality.expected(prior)
        dearer = (max(known_costs) if cost is None else cost) - min(known_costs)
        slower = 0 if latency is None else latency - min(known_latencies)
        works = max(seen.success.sample(_WORKS, random), 0.001) ** 2
        results.append(
            works * max(quality, 0.001) ** quality_weight * math.exp(-cost_weight * dearer - latency_weight * slower)
        )
    return results


def _quality_prior(one: Contender) -> Prior:
    if one.operator_quality is not None:
        return Prior(one.operator_quality, _OPERATOR_WEIGHT, 0.3)
    claimed = 0.7 if one.claim.quality_score is None else one.claim.quality_score
    return Prior(0.7 + _CLAIM_WEIGHT * (claimed - 0.7), 0.5, 0.2)


def _draw(seen: Estimate, claimed: float | None, scale: Callable[[float], float], random: Random) -> float | None:
    if claimed is None and not seen.weight:
        return None
    # A claim stands in until there is a measurement, and hardly counts after.
    prior = Prior(seen.mean if claimed is None else scale(claimed), 0.05 if seen.weight else 1, 0.3)
    return seen.sample(prior, random)
