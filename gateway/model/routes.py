"""Why a task went where it did, and what is known of each delegate's skills."""

from typing import Literal

from msgspec import Struct, field

Strategy = Literal["quality", "cost", "latency", "balanced"]


class Route(Struct, frozen=True, omit_defaults=True):
    reason: str
    scores: dict[str, float] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)


class Figures(Struct, frozen=True):
    quality: float | None = None
    latency_ms: float | None = None
    cost_usd: float | None = None


class SkillStanding(Struct, frozen=True, kw_only=True):
    claimed: Figures
    observed: Figures
    operator_quality: float | None
    success_rate: float | None
    tasks: int
    ratings: int
    checked: int = 0  # tasks
    pass_rate: float | None = None
    cost_per_pass_usd: float | None = None  # with that of the tasks that failed their checks
