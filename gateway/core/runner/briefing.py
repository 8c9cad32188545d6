"""The warnings that say what a delegate had to be told, so that a conversation is never silently blank."""

from gateway.links.link import Reporter
from gateway.model.history import History


def warn_of(reporter: Reporter, name: str, lost: str | None, told: History) -> None:
    """`lost` says why the delegate's conversation could not be reopened."""
    if lost:
        outcome = "its context was rebuilt from this session's log" if told.turns or told.seed else "it starts afresh"
        reporter.warn("CONTEXT_REBUILT", f"{name} has lost the conversation ({lost}), so {outcome}")
    elif told.turns:
        reporter.warn("CONTEXT_REBUILT", f"{name} had not seen earlier turns, so its context was rebuilt from the log")
    if told.handed_on:
        reporter.warn("HANDED_OFF", f"{name} took the task over from an agent that could not go on")
    if told.still_running:
        reporter.warn("CONTEXT_INCOMPLETE", f"an earlier turn has not ended, so {name} will hear of it only later")
    if told.cut:
        reporter.warn("CONTEXT_CUT", "the oldest part of the context was left out (limits.context_bytes)")
    if told.summary_failed:
        reporter.warn("SUMMARY_FAILED", "no summary was written, so the context is the parent's transcript")
