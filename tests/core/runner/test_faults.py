"""Every case of what follows a fault."""

import pytest
from msgspec.structs import replace

from gateway.core.runner.faults import (
    End,
    Leave,
    Lost,
    Move,
    Resting,
    Retry,
    Situation,
    Stranded,
    Tries,
    decide,
    is_delegates_fault,
)
from gateway.core.runner.stops import RESTART, SHUTDOWN, Stop, Stopped, StopReason
from gateway.links.absent import AbsentDelegate
from gateway.links.link import LinkChanged, MaybeSent, NotSent
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.states import TaskState
from gateway.model.tasks import Attempt, Task

NOW = clock.now()
DOWN, BROKE, WRONG = (failure(code, "x") for code in (Code.UNAVAILABLE, Code.INTERRUPTED, Code.BAD_REPLY))
LIMIT, LOGIN = (failure(code, "x") for code in (Code.AGENT_LIMIT_REACHED, Code.AGENT_AUTH_REQUIRED))
CANCEL, LATE, SPENT = (failure(code, "x") for code in (Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.BUDGET_EXCEEDED))
DOUBT = failure(Code.INTERRUPTED, "an earlier attempt may have run, and then: x")

OPEN = Attempt(delegate="a", started_at=NOW)
RAN, REFUSED = replace(OPEN, ended_at=NOW), replace(OPEN, ended_at=NOW, sent=False)
QUEUED = Task(
    id="t",
    caller="c",
    session="s",
    state=TaskState.QUEUED,
    skill="work",
    delegate="a",
    frame=0,
    context="task",
    payload_mode="text",
    created_at=NOW,
)


def running(*earlier, **attempt):
    return replace(QUEUED, state=TaskState.RUNNING, attempts=(*earlier, replace(OPEN, **attempt)))


def stopped(reason, error):
    return Stopped(Stop(reason, error))


def move(otherwise, hands_off=False, **tries):
    return Move(Tries(**{"delegates": frozenset("a")} | tries), hands_off, otherwise)


def pause(secs, pauses=1, give_up_at=110):
    return Retry(pytest.approx(secs), Tries(pauses=pauses, give_up_at=give_up_at))


USUAL = Situation(
    task=running(),
    idempotent=False,
    runs_here=False,
    hands_off=False,
    stopping=False,
    overdue=None,
    tries=Tries(),
    retry_secs=10,
    now=100,
    jitter=1,
)
TIMEOUT, AGAIN = stopped(StopReason.TIMEOUT, LATE), pause(0.1, give_up_at=None)

CASES = {
    "cancelled": (stopped(StopReason.CANCELLED, CANCEL), {"task": running(acknowledged=True)}, End(CANCEL)),
    "cancelled in the queue": (stopped(StopReason.CANCELLED, CANCEL), {"task": QUEUED}, End(CANCEL)),
    "out of time": (TIMEOUT, {"idempotent": True}, End(LATE)),
    "over budget": (stopped(StopReason.TERMS, SPENT), {}, End(SPENT)),
    "shutdown in the queue": (Stopped(SHUTDOWN), {"task": QUEUED}, Leave()),
    "shutdown, acknowledged": (Stopped(SHUTDOWN), {"task": running(acknowledged=True)}, Leave()),
    "shutdown, idempotent": (Stopped(SHUTDOWN), {"idempotent": True}, Leave()),
    "shutdown, under a keeper": (
        Stopped(SHUTDOWN),
        {"task": running(acknowledged=True), "runs_here": True},
        End(SHUTDOWN.error),
    ),
    "restart, under a keeper": (Stopped(RESTART), {"task": running(acknowledged=True), "runs_here": True}, Leave()),
    "restart otherwise": (Stopped(RESTART), {}, End(SHUTDOWN.error)),
    "shutdown otherwise": (Stopped(SHUTDOWN), {}, End(SHUTDOWN.error)),
    "another node has it": (Stranded(None), {"task": QUEUED}, Leave()),
    "its node is away": (Stranded("away"), {"task": QUEUED}, move(Leave("away"))),
    "its workspace is away": (Stranded("away"), {"task": replace(QUEUED, in_workspace=True)}, Leave("away")),
    "it runs on a node that is away": (Stranded("away"), {}, Leave("away")),
    "away for too long": (Stranded("away"), {"task": QUEUED, "overdue": LATE}, End(LATE)),
    "the link changed": (LinkChanged(DOWN), {}, Retry(0, Tries(reconnects=1))),
    "the link keeps changing": (LinkChanged(DOWN), {"tries": Tries(reconnects=3)}, End(DOWN)),
    "refused for good": (NotSent(DOWN), {}, move(End(DOWN))),
    "refused for now": (NotSent(DOWN, 0), {}, move(pause(0.1))),
    "least jitter": (NotSent(DOWN, 0), {"jitter": 0}, move(pause(0.05))),
    "pauses grow": (NotSent(DOWN, 0), {"tries": Tries(pauses=3)}, move(pause(0.8, 4), pauses=3)),
    "pauses have a cap": (NotSent(DOWN, 0), {"tries": Tries(pauses=5000)}, move(pause(2, 5001), pauses=5000)),
    "a pause is asked for": (NotSent(DOWN, 4), {}, move(pause(4))),
    "too long a pause is asked for": (NotSent(DOWN, 10), {}, move(End(DOWN))),
    "the last pause": (
        NotSent(DOWN, 0),
        {"now": 109.99, "tries": Tries(give_up_at=110)},
        move(pause(0.01), give_up_at=110),
    ),
    "retried for long enough": (NotSent(DOWN, 0), {"tries": Tries(give_up_at=100)}, move(End(DOWN), give_up_at=100)),
    "a pause forgets who was tried": (
        NotSent(DOWN, 0),
        {"tries": Tries(frozenset("b"))},
        move(pause(0.1), delegates=frozenset("ab")),
    ),
    "no move while stopping": (NotSent(DOWN), {"stopping": True}, End(DOWN)),
    "refused after a refusal": (NotSent(DOWN), {"task": running(REFUSED)}, move(End(DOWN))),
    "refused after it may have run": (NotSent(DOWN), {"task": running(RAN)}, move(End(DOUBT))),
    "may have run": (MaybeSent(BROKE), {}, End(BROKE)),
    "may have run, under a code that denies it": (MaybeSent(DOWN), {}, End(DOUBT)),
    "idempotent": (MaybeSent(BROKE), {"idempotent": True, "task": running(RAN)}, move(AGAIN)),
    "idempotent, a third time": (MaybeSent(BROKE), {"idempotent": True, "task": running(RAN, RAN)}, End(BROKE)),
    "idempotent, but not cut short": (MaybeSent(WRONG), {"idempotent": True}, End(WRONG)),
    "lost": (Lost(None, None), {}, End(SHUTDOWN.error)),
    "lost, and idempotent": (Lost(None, None), {"idempotent": True}, move(AGAIN)),
    "a limit": (MaybeSent(LIMIT), {}, End(LIMIT)),
    "a limit, with hand-off": (MaybeSent(LIMIT), {"hands_off": True}, move(End(LIMIT), hands_off=True)),
    "no login, with hand-off": (NotSent(LOGIN), {"hands_off": True}, move(End(LOGIN), hands_off=True)),
    "hand-off is only for those": (MaybeSent(BROKE), {"hands_off": True}, End(BROKE)),
    "no hand-off while stopping": (MaybeSent(LIMIT), {"hands_off": True, "stopping": True}, End(LIMIT)),
}


@pytest.mark.parametrize(("fault", "facts", "decision"), CASES.values(), ids=CASES)
def test_what_follows_a_fault(fault, facts, decision):
    assert decide(fault, replace(USUAL, **facts)) == decision


@pytest.mark.parametrize(
    ("fault", "task", "counts"),
    [
        (NotSent(DOWN), QUEUED, True),
        (MaybeSent(BROKE), running(), True),
        (TIMEOUT, running(), True),
        (TIMEOUT, QUEUED, False),
        (stopped(StopReason.TERMS, LATE), running(), False),
        (stopped(StopReason.CANCELLED, CANCEL), running(), False),
        (MaybeSent(failure(Code.TOO_LARGE, "x")), running(), False),
        (LinkChanged(DOWN), running(), False),
        (Resting(AbsentDelegate("a"), 1), QUEUED, False),
        (Lost(None, None), running(), False),
        (Stranded("away"), QUEUED, False),
    ],
)
def test_which_faults_count_against_the_delegate(fault, task, counts):
    assert is_delegates_fault(fault, task) == counts
