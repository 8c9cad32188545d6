"""What /metrics counts. Every label's values come from the config or from this program, so none can grow."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BRIEF = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_LONG = (0.01, 0.1, 1, 5, 15, 60, 300, 900, 3600)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
enabled = True

TASKS = Counter("ldp_gateway_tasks", "Tasks that have ended.", ["delegate", "state", "code"])
TASK_SECS = Histogram("ldp_gateway_task_seconds", "From acceptance to the end.", ["delegate"], buckets=_LONG)
OVERHEAD_SECS = Histogram(
    "ldp_gateway_overhead_seconds",
    "A task's time spent being stored, started and ended by the gateway.",
    buckets=_BRIEF,
)
TOKENS = Counter("ldp_gateway_tokens", "Tokens that delegates have reported.", ["delegate"])
COST = Counter("ldp_gateway_cost_usd", "Cost that delegates have reported.", ["delegate"])
LINKS = Counter("ldp_gateway_link_cache", "Attempts that found a live link, or not.", ["delegate", "result"])
HANDSHAKES = Counter("ldp_gateway_handshakes", "LDP handshakes and agent starts.", ["delegate", "result"])
REFUSALS = Counter("ldp_gateway_refusals", "Requests that were refused.", ["code"])
DELIVERIES = Counter("ldp_gateway_webhook_deliveries", "Tries to deliver a notice.", ["webhook", "result"])
COMMIT_SECS = Histogram("ldp_gateway_commit_seconds", "One group of writes, with its sync.", buckets=_BRIEF)
LOOP_LAG_SECS = Histogram("ldp_gateway_loop_lag_seconds", "How late the event loop runs a timer.", buckets=_BRIEF)

READY = Gauge("ldp_gateway_ready", "1 if /readyz is.")
CONFIG_OK = Gauge("ldp_gateway_config_ok", "0 if the last reload failed.")
UNFINISHED = Gauge("ldp_gateway_unfinished_tasks", "Tasks that this node holds.", ["delegate", "state"])
QUEUE_AGE_SECS = Gauge("ldp_gateway_oldest_queued_seconds", "The age of the oldest task that is queued here.")
OPEN_QUESTIONS = Gauge("ldp_gateway_open_questions", "Questions that wait for a person.")
PROCESSES = Gauge("ldp_gateway_agent_processes", "Agents that are alive.")
WAL_BYTES = Gauge("ldp_gateway_store_wal_bytes", "The size of SQLite's write-ahead log.")
BYTES_IN_FLIGHT = Gauge("ldp_gateway_bytes_in_flight", "What counts against limits.bytes_in_flight.", ["stage"])
DELEGATE_UP = Gauge("ldp_gateway_delegate_up", "0 if it is down or resting.", ["delegate"])


def count(counter: Counter, *labels: str, amount: float = 1) -> None:
    if enabled:
        _labelled(counter, labels).inc(amount)


def observe(histogram: Histogram, secs: float, *labels: str) -> None:
    if enabled:
        _labelled(histogram, labels).observe(secs)


def set_all(gauge: Gauge, values: Mapping[tuple[str, ...], float]) -> None:
    gauge.clear()
    for labels, value in values.items():
        gauge.labels(*labels).set(value)


def render() -> bytes:
    return prometheus_client.generate_latest()


@lru_cache(4096)
def _labelled(metric: Any, labels: tuple[str, ...]) -> Any:
    """The library's own look-up costs more than the counting."""
    return metric.labels(*labels) if labels else metric
