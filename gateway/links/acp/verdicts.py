"""What the ending of a prompt means for its task."""

import time
from typing import Any

from gateway.agents.agent import Cause, Diagnosis
from gateway.links.acp.launch import Launch
from gateway.links.link import Reporter
from gateway.model.codes import Code, failure
from gateway.model.vocabulary import Failure

_LONGEST_REST_SECS = 7 * 86_400


def trusted(diagnosis: Diagnosis, *quotable: str) -> Diagnosis:
    """A guess from words is dropped if the task or its answer has those words, as an error can quote them."""
    phrase = diagnosis.phrase
    if phrase and diagnosis.cause in (Cause.LIMIT, Cause.LOGIN):
        return (
            Diagnosis(Cause.OTHER, diagnosis.said)
            if any(phrase.lower() in text.lower() for text in quotable)
            else diagnosis
        )
    return diagnosis


def failure_of(name: str, diagnosis: Diagnosis, said: str, launch: Launch) -> Failure:
    match diagnosis.cause:
        case Cause.LIMIT:
            return failure(Code.AGENT_LIMIT_REACHED, f"agent {name} has reached a limit of its provider: {said}")
        case Cause.LOGIN:
            return failure(Code.AGENT_AUTH_REQUIRED, f"agent {name} needs a login: {said}; {launch.login_advice}")
        case Cause.CONTEXT_FULL:
            compact = f"send {command}, or " if (command := launch.agent.compact_command) else ""
            fix = f"{compact}go on in a fresh context with `sessions continue`"
            return failure(Code.AGENT_CONTEXT_FULL, f"the context of agent {name} is full: {said}; {fix}")
        case Cause.ENGINE_DIED | Cause.ENGINE_WAS_DEAD:
            return failure(Code.AGENT_EXITED, f"the program behind agent {name} has ended: {said}")
        case Cause.OTHER:
            return failure(Code.AGENT_FAILED, f"agent {name} failed: {said}")


def secs_to_reset(diagnosis: Diagnosis) -> float | None:
    """None if the agent stated no time, or one that cannot be right."""
    secs = diagnosis.resets_at - time.time() if diagnosis.resets_at else diagnosis.resets_in_secs
    return min(secs, _LONGEST_REST_SECS) if secs and secs > 0 else None


def stall_of(name: str, secs: float) -> Failure:
    return failure(
        Code.STALLED,
        f"agent {name} was silent for {secs:g} s (limits.stall_secs); "
        "a likely cause is a rate or usage limit of its provider, which some agents wait out without a word",
    )


def judge(response: dict[str, Any], reporter: Reporter, is_command: bool) -> Failure | None:
    """The failure that a response without an error is, if any: `end_turn` does not prove success."""
    stop_reason, turn = response.get("stopReason"), reporter.turn
    if stop_reason == "refusal":
        return failure(Code.AGENT_REFUSED, "the agent refused the task")
    if stop_reason == "cancelled" and not turn.denied:  # some agents end a turn so after a denial
        return failure(Code.INTERRUPTED, "the agent cancelled the turn by itself")
    if turn.is_empty and not is_command:
        return failure(Code.EMPTY_RESULT, "the agent ended its turn with no text and no tool call")
    if stop_reason != "end_turn":
        reason = stop_reason or "it gave no reason"
        reporter.warn("STOPPED_EARLY", f"the agent stopped before it had finished ({reason!s:.80})")
    return None
