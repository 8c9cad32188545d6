"""What the ending of a prompt means for its task."""

import time
from collections.abc import Callable

from gateway.agents.agent import Cause, Diagnosis
from gateway.links.acp.connection import AgentGone
from gateway.links.acp.launch import Launch
from gateway.links.acp.prompt import Ending, Prompt
from gateway.links.acp.setup import Announced
from gateway.links.link import Job, LinkChanged, MaybeSent, Outcome, Reporter
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.usage import Usage
from gateway.model.vocabulary import TEXT, Failure, Provenance
from protocol.acp.jsonrpc import RpcError

_LONGEST_REST_SECS = 7 * 86_400


class Judge:
    def __init__(self, name: str, launch: Launch, announced: Announced, redact: Callable[[str], str]) -> None:
        self._name = name
        self._launch = launch
        self._announced = announced
        self._redact = redact

    def outcome(self, job: Job, task_text: str, prompt: Prompt, ending: Ending) -> Outcome:
        """Raises for a failure that is not the task's own, and so may be worth another attempt or a rest."""
        fault, error = prompt.response.exception(), prompt.stopped_for
        if isinstance(fault, AgentGone) and not error:
            raise MaybeSent(fault.error, ending.usage)
        if ending.diagnosis and not error:
            error = self._diagnosed(
                job, task_text, fault if isinstance(fault, RpcError) else None, ending.diagnosis, ending
            )
        stop_reason = None if fault else prompt.response.result().get("stopReason")
        return Outcome(
            error=error or _failure_in(stop_reason, job.reporter, prompt.label.is_command),
            provenance=self.provenance(ending.usage),
            usage=ending.usage,
            stop_reason=stop_reason if isinstance(stop_reason, str) else None,
            meta=ending.meta,
        )

    def provenance(self, usage: Usage | None) -> Provenance:
        model, info = self._announced.model, self._announced.info
        return Provenance(
            produced_by=f"acp:{self._name}",
            model_version=model or f"{info.name} {info.version}".strip() or "unknown",
            payload_mode_used=TEXT,
            timestamp=clock.now().isoformat(),
            tokens_used=usage.total_tokens if usage else None,
            cost_usd=usage.cost_usd if usage else None,
            verification_status="unverified",
        )

    def failure_of(self, error: RpcError | None, diagnosis: Diagnosis) -> Failure:
        name, said = self._name, self._redact(str(error) if error else diagnosis.said or "it gave no reason")
        match diagnosis.cause:
            case Cause.LIMIT:
                return failure(Code.AGENT_LIMIT_REACHED, f"agent {name} has reached a limit of its provider: {said}")
            case Cause.LOGIN:
                return failure(
                    Code.AGENT_AUTH_REQUIRED, f"agent {name} needs a login: {said}; {self._launch.login_advice}"
                )
            case Cause.CONTEXT_FULL:
                compact = f"send {command}, or " if (command := self._launch.agent.compact_command) else ""
                fix = f"{compact}go on in a fresh context with `sessions continue`"
                return failure(Code.AGENT_CONTEXT_FULL, f"the context of agent {name} is full: {said}; {fix}")
            case Cause.ENGINE_DIED | Cause.ENGINE_WAS_DEAD:
                return failure(Code.AGENT_EXITED, f"the program behind agent {name} has ended: {said}")
            case Cause.OTHER:
                return failure(Code.AGENT_FAILED, f"agent {name} failed: {said}")

    def _diagnosed(
        self, job: Job, task_text: str, error: RpcError | None, diagnosis: Diagnosis, ending: Ending
    ) -> Failure:
        if diagnosis.phrase:
            # Some agents say their error as text too, so that much of the answer is no quote.
            answer = job.reporter.turn.text.rstrip().removesuffix(error.words.strip() if error else "")
            diagnosis = _trusted(diagnosis, task_text, answer)
        failed, cause = self.failure_of(error, diagnosis), diagnosis.cause
        if cause is Cause.ENGINE_WAS_DEAD and job.reporter.turn.is_empty:
            raise LinkChanged(failed)
        if cause in (Cause.OTHER, Cause.CONTEXT_FULL):
            return failed
        raise MaybeSent(failed, ending.usage, ending.meta, secs_to_reset(diagnosis))


def needs_new_process(fault: BaseException | None, diagnosis: Diagnosis | None) -> bool:
    """After an error it may be broken. A new one also reads a login that has been renewed."""
    return bool(isinstance(fault, RpcError) and diagnosis and diagnosis.cause not in (Cause.LIMIT, Cause.CONTEXT_FULL))


def _trusted(diagnosis: Diagnosis, *quotable: str) -> Diagnosis:
    """A guess from words is dropped if the task or its answer has those words, as an error can quote them."""
    phrase = diagnosis.phrase
    if phrase and diagnosis.cause in (Cause.LIMIT, Cause.LOGIN):
        return (
            Diagnosis(Cause.OTHER, diagnosis.said)
            if any(phrase.lower() in text.lower() for text in quotable)
            else diagnosis
        )
    return diagnosis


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


def _failure_in(stop_reason: object, reporter: Reporter, is_command: bool) -> Failure | None:
    """The failure that a response without an error is, if any: `end_turn` does not prove success."""
    turn = reporter.turn
    if stop_reason == "refusal":
        return failure(Code.AGENT_REFUSED, "the agent refused the task")
    if stop_reason == "cancelled" and not turn.denied:  # some agents end a turn so after a denial
        return failure(Code.INTERRUPTED, "the agent cancelled the turn by itself")
    if turn.is_empty and not is_command:
        return failure(Code.EMPTY_RESULT, "the agent ended its turn with no text and no tool call")
    if stop_reason not in ("end_turn", "cancelled"):  # the denial that cancelled it has a warning of its own
        reason = stop_reason or "it gave no reason"
        reporter.warn("STOPPED_EARLY", f"the agent stopped before it had finished ({reason!s:.80})")
    return None
