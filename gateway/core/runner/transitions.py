"""A task's next state and the events that say so. Nothing here waits."""

from collections.abc import Sequence

from msgspec import Raw
from msgspec.structs import asdict, replace

from gateway import __version__
from gateway.links.link import Delegate, Outcome
from gateway.model import clock
from gateway.model.attachments import File
from gateway.model.checks import Check
from gateway.model.codes import Code
from gateway.model.events import Kind, NewEvent, event
from gateway.model.sessions import Conversation
from gateway.model.states import TaskState
from gateway.model.tasks import Attempt, Task, WaitReason
from gateway.model.turn import Turn
from gateway.model.usage import LedgerLine, Usage
from gateway.model.vocabulary import Failure, Hop, Provenance
from protocol import jsontext

_HANDED_ON_CHARS = 20_000

Transition = tuple[Task, list[NewEvent]]


def accepted(task: Task, input: Raw | None, files: Sequence[File] = ()) -> list[NewEvent]:
    said: dict[str, object] = {"skill": task.skill, "frame": task.frame}
    if task.steering:
        said["steers"] = task.steering.task
    return [event(Kind.TASK_ACCEPTED, said, input, files)]


def started(
    task: Task, conversation: Conversation, payload_mode: str, node: str | None, id: str, acknowledged: bool
) -> Transition:
    now = clock.now()
    attempt = Attempt(
        delegate=task.delegate,
        node=node,
        started_at=now,
        route=task.route,
        acknowledged=acknowledged,
        upstream_task=id,
        upstream_session=conversation.upstream_id,
        payload_mode=payload_mode,
    )
    attempts, started_at = (*task.attempts, attempt), task.started_at or now
    task = replace(
        task, state=TaskState.RUNNING, started_at=started_at, attempts=attempts, warnings=(), waiting_for=None
    )
    return task, [event(Kind.TASK_STARTED, {"delegate": task.delegate, "attempt": len(task.attempts)})]


def attempt_failed(task: Task, error: Failure, sent: bool) -> Task:
    """Close the running attempt, or record one that never got a link."""
    if task.state == TaskState.QUEUED:
        task = replace(
            task, attempts=(*task.attempts, Attempt(delegate=task.delegate, started_at=clock.now(), route=task.route))
        )
    return _close_attempt(task, error, sent)


def handed_on(task: Task, turn: Turn) -> Task:
    """Keep what the last attempt did, if it ran, for the agent that takes over."""
    if not task.attempts[-1].sent:
        return task
    calls = [f"(tool call, {call.status}: {call.title:.200})" for call in turn.tool_calls.values()]
    attempt = replace(task.attempts[-1], handed_on="\n".join([turn.text[-_HANDED_ON_CHARS:], *calls[-100:]]))
    return replace(task, attempts=(*task.attempts[:-1], attempt))


def with_place_of_failure(outcome: Outcome, task: Task, delegate: Delegate) -> Outcome:
    """A failure has a provenance too, so that each gateway of a chain can tell where it happened."""
    if outcome.provenance or not outcome.error or task.is_own:
        return outcome
    if not (task.attempts and task.attempts[-1].delegate == delegate.name):
        return outcome
    used, mode = outcome.usage or Usage(), task.attempts[-1].payload_mode or task.payload_mode
    provenance = Provenance(
        delegate.id or f"{delegate.kind}:{delegate.name}",
        payload_mode_used=mode,
        timestamp=clock.now().isoformat(),
        tokens_used=used.total_tokens,
        cost_usd=used.cost_usd,
    )
    return replace(outcome, provenance=provenance)


def with_hop(outcome: Outcome, gateway: str, *, has_verified: bool) -> Outcome:
    if not (provenance := outcome.provenance):
        return outcome
    hop = Hop(gateway, __version__, "relay", clock.now().isoformat(), "tool_verified" if has_verified else "unverified")
    return replace(outcome, provenance=replace(provenance, lineage=(hop, *provenance.lineage)))


def stranded(task: Task, warning: str) -> Transition:
    waiting = replace(task, warnings=(warning,), waiting_for="node" if task.state == TaskState.QUEUED else None)
    return waiting, [event(Kind.WARNING, {"code": Code.NODE_AWAY, "message": warning})]


def waiting(task: Task, reason: WaitReason, message: str) -> Transition:
    said = event(Kind.TASK_WAITING, {"for": reason, "message": message})
    return replace(task, waiting_for=reason, warnings=(message,)), [said]


def requeued(task: Task, turn: Turn, usage: Usage | None) -> Transition:
    """`task` has been through `attempt_failed`."""
    attempt = task.attempts[-1]
    events = _fail_open_tool_calls(turn)
    events.append(event(Kind.TASK_REQUEUED, {"error": attempt.error, "sent": attempt.sent}))
    turn.add(Kind.TASK_REQUEUED, {})
    return replace(_charged(task, usage), state=TaskState.QUEUED), events


def answered(task: Task, outcome: Outcome, turn: Turn) -> Transition:
    """Its turn is over, and its checks are to come."""
    events = _close_turn(outcome, turn)
    said = {"stop_reason": outcome.stop_reason, "provenance": outcome.provenance}
    events.append(event(Kind.TURN_ENDED, said, outcome.output))
    return replace(_charged(_close_attempt(task, None, sent=True), outcome.usage), checks=()), events


def checked(task: Task, check: Check) -> Transition:
    others = (one for one in task.checks if one.name != check.name)
    said = {name: value for name, value in asdict(check).items() if name != "output"}
    return replace(task, checks=(*others, check)), [event(Kind.CHECK_ENDED, said)]


def repairing(task: Task, answer: str, message: str, turn: Turn) -> Transition:
    said = {"number": task.repairs + 1, "answer": answer[-_HANDED_ON_CHARS:], "message": message}
    turn.add(Kind.REPAIR, said)
    return replace(task, state=TaskState.QUEUED, repairs=task.repairs + 1), [event(Kind.REPAIR, said)]


def ended(task: Task, outcome: Outcome, turn: Turn) -> Transition:
    events, error, output = _close_turn(outcome, turn), outcome.error, outcome.output
    if error is None:
        output = jsontext.raw(turn.output(outcome.stop_reason)) if output is None else output
    elif error.partial_output is None and turn.repairs and not turn.text:  # the repair has said nothing
        partial = turn.output(outcome.stop_reason) | {"text": turn.repairs[-1].answer}
        error = replace(error, partial_output=jsontext.raw(partial))
    elif error.partial_output is None and (outcome.stop_reason or outcome.meta or not turn.is_empty):
        partial = turn.output(outcome.stop_reason) | ({"_meta": outcome.meta} if outcome.meta else {})
        error = replace(error, partial_output=jsontext.raw(partial))
    if task.open_attempt:
        task = _close_attempt(task, error, sent=True, stopped=outcome.stopped)
    state = (
        TaskState.COMPLETED if not error else TaskState.CANCELLED if error.code == Code.CANCELLED else TaskState.FAILED
    )
    had_used, task = task.usage, _charged(task, outcome.usage)
    result = error.partial_output if error else output
    payload = result if result is None or isinstance(result, Raw) else jsontext.raw(result)
    joined = {"joined": task.steering.task} if task.steering and task.has_joined else {}
    events.append(event(Kind.TASK_ENDED, {"state": state, "error": _brief(error), **joined}, payload))
    provenance = outcome.provenance
    if task.usage and (had_used or task.is_own) and provenance:  # a calling gateway must see the usage of all attempts
        provenance = replace(provenance, tokens_used=task.usage.total_tokens, cost_usd=task.usage.cost_usd)
    ending = replace(
        task,
        state=state,
        waiting_for=None,
        attachments=(*task.given, *turn.attachments) if turn.attachments else task.attachments,
        output=output,
        error=error,
        provenance=provenance,
        **_of_winner(outcome.winner),
        warnings=tuple(turn.warnings),
        ended_at=events[-1].at,
    )
    return ending, events


def used(task: Task, usage: Usage | None, provenance: Provenance | None) -> LedgerLine | None:
    if not usage or task.is_own:  # whose children have lines of their own
        return None
    source, model = (provenance.produced_by, provenance.model_version) if provenance else (task.delegate, None)
    return LedgerLine(task.caller, task.delegate, source[:256], model and model[:256], usage)


def _close_turn(outcome: Outcome, turn: Turn) -> list[NewEvent]:
    unfinished = any(call.id not in turn.denied_calls for call in turn.open_tool_calls())  # a denied one never began
    events = _fail_open_tool_calls(turn)
    if unfinished and not outcome.error and outcome.output is None:
        warning = {"code": "TOOL_CALL_UNFINISHED", "message": "the turn ended with a tool call unfinished"}
        turn.add(Kind.WARNING, warning)
        events.append(event(Kind.WARNING, warning))
    if outcome.usage and outcome.usage != turn.usage:
        events.append(event(Kind.USAGE, outcome.usage))
    return events


def _close_attempt(task: Task, error: Failure | None, sent: bool, stopped: bool | None = None) -> Task:
    attempt = replace(task.attempts[-1], ended_at=clock.now(), error=_brief(error), sent=sent, stopped=stopped)
    return replace(task, attempts=(*task.attempts[:-1], attempt))


def _charged(task: Task, usage: Usage | None) -> Task:
    """With what its last attempt has used."""
    if not usage:
        return task
    last = [replace(one, usage=_sum(one.usage, usage)) for one in task.attempts[-1:]]
    return replace(task, usage=_sum(task.usage, usage), attempts=(*task.attempts[:-1], *last))


def _fail_open_tool_calls(turn: Turn) -> list[NewEvent]:
    events = []
    for call in turn.open_tool_calls():
        turn.add(Kind.TOOL_CALL_UPDATE, update := {"id": call.id, "status": "failed"})
        events.append(event(Kind.TOOL_CALL_UPDATE, update))
    return events


def _of_winner(winner: Task | None) -> dict[str, object]:
    return {"winner": winner.id, "winner_session": winner.session, "checks": winner.checks} if winner else {}


def _brief(error: Failure | None) -> Failure | None:
    return error and replace(error, message=error.message[:4000], partial_output=None)


def _sum(one: Usage | None, other: Usage | None) -> Usage | None:
    return one + other if one and other else one or other
