"""The real router on ten simulated delegates, three of which inflate their claims, with noisy feedback or checks."""

from random import Random
from statistics import mean

import harness

from gateway.config.schema import Config
from gateway.core.dispatch.router import Router
from gateway.links.link import Delegate
from gateway.routing.evidence import Observation
from protocol.ldp import Capability, Quality

SEEDS, TASKS, NOISE, SKILL = 20, 2000, 0.1, "work"
WARM_UP = {"feedback": 200, "checks": 300}


class Simulated(Delegate):
    kind = "ldp"
    open_link = links = refresh = close_link = close = None

    def __init__(self, name, quality, claim):
        super().__init__(name)
        self.true_quality, self.claim = quality, claim
        self.skills = {SKILL: Capability(SKILL, quality=Quality(claim))}


def simulate(seed, evidence):
    """Shares of the best possible quality: the router's, random choice's, the claims', and the router's recovery."""
    random = Random(seed)
    qualities = sorted(random.uniform(0.4, 0.95) for _ in range(10))
    delegates = [
        Simulated(str(n), quality, random.uniform(0.96, 1) if n < 3 else quality) for n, quality in enumerate(qualities)
    ]
    random.shuffle(delegates)
    router = Router(Config(), delegates, Random(seed))

    def run():
        best, shares = max(one.true_quality for one in delegates), []
        for _ in range(TASKS):
            chosen, _ = router.choose(SKILL, router.able(SKILL, None, ()))
            router.observe(chosen.name, SKILL, Observation(True, random.lognormvariate(6, 0.2)))
            if evidence == "checks":
                router.note_checks(chosen.name, SKILL, random.random() < chosen.true_quality, None)
            else:
                router.rate(chosen.name, SKILL, min(1, max(0, random.gauss(chosen.true_quality, NOISE))), None)
            shares.append(chosen.true_quality / best)
        return shares

    steady, by_claims = run(), max(delegates, key=lambda one: one.claim).true_quality / qualities[-1]
    max(delegates, key=lambda one: one.true_quality).true_quality = 0.3
    after = run()
    recovered = next((n for n in range(TASKS) if mean(after[n : n + 20]) >= 0.95), TASKS)
    start = WARM_UP[evidence]
    return mean(steady[start:]), mean(qualities) / qualities[-1], by_claims, mean(after[start:]), recovered


def report(evidence):
    *shares, recovery = zip(*(simulate(seed, evidence) for seed in range(SEEDS)), strict=True)
    print(f"| Choice, by {evidence} | Mean | Worst seed |\n|---|---|---|")
    names = ("the router", "at random", "by claims", "the router, after the best has degraded")
    for name, figures in zip(names, shares, strict=True):
        print(f"| {name} | {mean(figures):.1%} | {min(figures):.1%} |")
    print(f"tasks until it is back at 95%: {mean(recovery):.0f} on average, {max(recovery)} at worst")
    return f"percent below always picking the best, on the worst seed, by {evidence}", 100 * (1 - min(shares[0])), 5


def main():
    harness.judge(*[report(evidence) for evidence in WARM_UP])


if __name__ == "__main__":
    main()
