"""Whether a delegate should be given work: its last problem, a breaker, and rests that it has asked for."""

import math
import time

import structlog

from gateway.backoff import backoff_secs
from gateway.model.api import Health

log = structlog.get_logger()

_STRIKES = 3
_FIRST_PROBE_SECS, _LONGEST_PROBE_SECS = 30, 300
_FIRST_BREAK_SECS, _LONGEST_BREAK_SECS = 2, 60


class Breaker:
    def __init__(self, name: str, health: Health = "unknown", problem: str | None = None) -> None:
        self.health: Health = "down" if problem else health
        self.problem = problem
        self._name = name
        self._strikes = 0
        self._resting_until = 0.0
        self._paused_until = 0.0
        self._down_at = 0.0
        self._probes = 0
        self._probe_at = math.inf

    @property
    def resting_secs(self) -> float:
        return max(0, self._resting_until - time.monotonic())

    @property
    def paused_secs(self) -> float:
        return max(0, self._paused_until - time.monotonic())

    def pause(self, problem: str, secs: float, *, probed: bool = False) -> None:
        """A rest that holds even for tasks that have nowhere else to go, except for a probe now and then."""
        self.mark_down(problem, secs)
        if not self.paused_secs:
            self._probes, self._probe_at = 0, 0 if probed else math.inf
        self._paused_until = max(self._paused_until, time.monotonic() + secs)

    def admit(self) -> float:
        """Zero if a task may go to it now, and otherwise how long it still rests."""
        if (secs := self.paused_secs) and time.monotonic() >= self._probe_at:  # its limit may have been raised
            self._probes += 1
            self._probe_at = time.monotonic() + backoff_secs(self._probes, _FIRST_PROBE_SECS, _LONGEST_PROBE_SECS)
            return 0
        return secs

    def mark_down(self, problem: str, rest_secs: float = 0) -> None:
        """During a rest, a good card does not bring it back."""
        if problem != self.problem:
            log.warning("delegate_down", delegate=self._name, problem=problem)
        self.health, self.problem = "down", problem
        self._down_at = time.monotonic()
        self._resting_until = max(self._resting_until, time.monotonic() + rest_secs)

    def forgive(self) -> None:
        """Clear its strikes and rests."""
        self._strikes, self._resting_until, self._paused_until = 0, 0, 0

    def seems_up(self, health: Health) -> None:
        """Clear its problem after a good health check, unless it is resting."""
        if not self.resting_secs:
            if health == "healthy" != self.health:
                log.info("delegate_up", delegate=self._name)
            self.health, self.problem = health, None

    def answered(self, took_secs: float) -> None:
        """Mark it healthy, unless the answered task was sent before it was marked down."""
        if time.monotonic() - took_secs > self._down_at:
            self.forgive()
            self.seems_up("healthy")

    def faulted(self, code: str) -> None:
        """Open the breaker after a few in a row, and for longer each time that its probe fails."""
        if not self.resting_secs:
            self._strikes += 1
        if self._strikes >= _STRIKES and not self.resting_secs:
            secs = backoff_secs(self._strikes - _STRIKES + 1, _FIRST_BREAK_SECS, _LONGEST_BREAK_SECS)
            self.mark_down(f"its breaker is open after {self._strikes} faults in a row, the last {code:.80}", secs)

    @property
    def on_probation(self) -> bool:
        """Its breaker has been open, so it gets one task at a time until one goes well."""
        return self._strikes >= _STRIKES
