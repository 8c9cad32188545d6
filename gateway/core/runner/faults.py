"""What follows a fault. `decide` does no I/O and reads no clock, so each case is a row of a table in the tests."""

from msgspec import Struct
from msgspec.structs import replace

from gateway.backoff import backoff_secs
from gateway.core.runner.stops import SHUTDOWN, Stopped, StopReason
from gateway.links.link import Delegate, LinkChanged, MaybeSent, NotSent
from gateway.model.codes import NEVER_STARTED, Code, failure
from gateway.model.sessions import Conversation
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.usage import Usage
from gateway.model.vocabulary import Failure

NEEDS_REST = (Code.AGENT_LIMIT_REACHED, Code.AGENT_AUTH_REQUIRED)
_CUT_SHORT = (Code.INTERRUPTED, Code.AGENT_EXITED, Code.DELEGATE_FAILED)
# These say something of one task and nothing of its delegate, so one caller cannot spoil it for the others.
_THE_TASKS_OWN = (
    Code.LOOP_DETECTED,
    Code.TOO_LARGE,
    Code.INVALID_MESSAGE,
    Code.PAYLOAD_MODE_FAILED,
    Code.NO_DELEGATE,
    Code.UNSUPPORTED_INPUT,
    Code.INVALID_OPTION,
    Code.WORKSPACE_MISSING,
    Code.WORKSPACE_FAILED,
)
_MOST_RECONNECTS = 3
_MOST_RUNS = 3  # of an idempotent task
_FIRST_PAUSE_SECS = 0.1


class Resting(NotSent):
    """The delegate has asked to be left alone, so it was not even tried."""

    def __init__(self, delegate: Delegate, secs: float) -> None:
        code = Code.AGENT_LIMIT_REACHED if delegate.traits.has_account else Code.RATE_LIMITED
        super().__init__(failure(code, f"{delegate.name} is at its limit, and rests for {secs:.0f} s more"), secs)


class Lost(MaybeSent):
    """The attempt was running when its holder went, and cannot be rejoined."""

    def __init__(self, used: Usage | None, stored: Conversation | None) -> None:
        super().__init__(SHUTDOWN.error, used)
        # What the log shows as spent is counted now, so the agent's running total must not bring it again.
        spent = Usage(cost_usd=used.cost_usd if used else None)
        self.conversation = stored and replace(stored, totals=stored.totals + spent)


class Stranded(Exception):
    """Only another node can run the task. `problem` says why none does, if all such nodes are away."""

    def __init__(self, problem: str | None) -> None:
        self.problem = problem
        self.error = failure(Code.NODE_AWAY, problem or "another node has its delegate")


Fault = NotSent | MaybeSent | Stopped | Stranded
ALL = (NotSent, MaybeSent, Stopped, Stranded)


class Tries(Struct, frozen=True):
    """What this holder has tried for the task."""

    delegates: frozenset[str] = frozenset()  # since the last pause
    reconnects: int = 0
    pauses: int = 0
    give_up_at: float | None = None  # set by the first pause


NO_TRIES = Tries()


class Situation(Struct, frozen=True, kw_only=True):
    task: Task  # as it is stored, so its failed attempt is still open
    idempotent: bool
    runs_here: bool  # the attempt's work does, under a keeper
    hands_off: bool  # its skill's `hand_off`
    stopping: bool
    overdue: Failure | None  # if its deadline has passed
    tries: Tries
    retry_secs: float
    now: float  # on a monotonic clock
    jitter: float  # from 0 to 1


class End(Struct, frozen=True):
    error: Failure


class Retry(Struct, frozen=True):
    """Queue it again for the same delegate."""

    pause_secs: float
    tries: Tries


class Leave(Struct, frozen=True):
    """Leave it in the store, for the next holder."""

    warning: str | None = None


class Move(Struct, frozen=True):
    """Queue it for a delegate that has not been tried, if one can take it."""

    tries: Tries
    hands_off: bool  # the conversation and the unfinished work go with it
    otherwise: End | Retry | Leave


Decision = End | Retry | Move | Leave


def decide(fault: Fault, situation: Situation) -> Decision:
    match fault:
        case Stopped():
            return Leave() if _survives(fault.reason, situation) else End(fault.error)
        case Stranded():
            return _when_stranded(fault, situation)
        case LinkChanged():
            tries = replace(situation.tries, reconnects=situation.tries.reconnects + 1)
            return Retry(0, tries) if tries.reconnects <= _MOST_RECONNECTS else _end(fault, situation.task)
    may_repeat = _may_repeat(fault, situation)
    hands_off = situation.hands_off and fault.error.code in NEEDS_REST
    here = (_retry(fault, situation) if may_repeat else None) or _end(fault, situation.task)
    return _move(situation, hands_off, here) if (may_repeat or hands_off) and not situation.stopping else here


def is_delegates_fault(fault: Fault, task: Task) -> bool:
    """Whether it should count against the delegate, in routing and in its breaker."""
    if isinstance(fault, Stopped):
        return fault.reason is StopReason.TIMEOUT and task.open_attempt is not None
    return not isinstance(fault, LinkChanged | Resting | Lost | Stranded) and fault.error.code not in _THE_TASKS_OWN


def _survives(reason: StopReason, situation: Situation) -> bool:
    """Whether the next holder can go on with it."""
    attempt = situation.task.open_attempt
    if reason not in (StopReason.SHUTDOWN, StopReason.RESTART):
        return False
    if attempt is None or situation.idempotent:
        return True
    return attempt.acknowledged and (reason is StopReason.RESTART or not situation.runs_here)


def _when_stranded(fault: Stranded, situation: Situation) -> Decision:
    if situation.overdue:
        return End(situation.overdue)
    task, leave = situation.task, Leave(fault.problem)
    is_movable = task.state == TaskState.QUEUED and not task.in_workspace
    return _move(situation, False, leave) if fault.problem and is_movable else leave


def _may_repeat(fault: NotSent | MaybeSent, situation: Situation) -> bool:
    """Whether another attempt cannot run it twice by accident."""
    if isinstance(fault, NotSent):
        return True
    runs = sum(attempt.sent for attempt in situation.task.attempts)
    return situation.idempotent and fault.error.code in _CUT_SHORT and runs < _MOST_RUNS


def _retry(fault: NotSent | MaybeSent, situation: Situation) -> Retry | None:
    """None if the same delegate will not be ready within limits.retry_secs."""
    tries = replace(situation.tries, delegates=frozenset(), pauses=situation.tries.pauses + 1)
    secs = backoff_secs(tries.pauses, _FIRST_PAUSE_SECS, max(2, situation.retry_secs / 20))
    if isinstance(fault, MaybeSent):
        return Retry(secs, tries)
    give_up_at = tries.give_up_at or situation.now + situation.retry_secs
    left = give_up_at - situation.now
    if fault.retry_after is None or fault.retry_after >= left:
        return None
    pause = max(fault.retry_after, secs * (1 + situation.jitter) / 2)
    return Retry(min(pause, left), replace(tries, give_up_at=give_up_at))


def _move(situation: Situation, hands_off: bool, otherwise: End | Retry | Leave) -> Move:
    tried = situation.tries.delegates | {situation.task.delegate}
    return Move(replace(situation.tries, delegates=tried), hands_off, otherwise)


def _end(fault: NotSent | MaybeSent, task: Task) -> End:
    """A code that promises that no work has started is given only if none can have."""
    error = fault.error
    has_run = isinstance(fault, MaybeSent) or any(attempt.sent and attempt.ended_at for attempt in task.attempts)
    if has_run and error.code in NEVER_STARTED:
        return End(failure(Code.INTERRUPTED, f"an earlier attempt may have run, and then: {error.message}"))
    return End(error)
