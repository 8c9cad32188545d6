"""A task: one input and its one outcome.

Inside the gateway `input`, `output` and `partial_output` hold raw JSON, which is passed on unparsed.
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from gateway.model.attachments import Attachment
from gateway.model.checks import SCHEMA, Candidates, Check, Verify
from gateway.model.options import Options
from gateway.model.routes import Route
from gateway.model.sessions import Context, SessionKey
from gateway.model.states import TaskState, is_final
from gateway.model.usage import Usage
from gateway.model.vocabulary import Contract, Failure, Provenance
from gateway.model.workspaces import Checkpoint

GATEWAY = "(gateway)"  # the delegate of the tasks that the gateway does itself
AFTER_PUSH, CHECK = "after_push", "check"  # the skills of those that run a project's commands
_FINAL = frozenset(filter(is_final, TaskState))
WaitReason = Literal["turn", "prerequisite", "summary", "budget", "slot", "process", "git", "setup", "memory", "node"]


OnQuestion = Literal["ask", "deny", "fail"]
Delivery = Literal["joined", "queued"]


class Attempt(Struct, frozen=True, kw_only=True):
    delegate: str
    node: str | None = None  # where it ran, if several share the store
    started_at: datetime
    ended_at: datetime | None = None
    sent: bool = True  # False: the delegate cannot have started it
    acknowledged: bool = False  # the delegate has it, so it can be rejoined after a restart
    stopped: bool | None = None  # if it was told to stop: whether its work is known to have ended
    upstream_task: str | None = None
    upstream_session: str | None = None
    payload_mode: str | None = None
    route: Route | None = None
    handed_on: str | None = None  # what it had said and done, for the agent that took over
    error: Failure | None = None
    usage: Usage | None = None


class Handle(Struct, frozen=True):
    """What a link needs to rejoin an attempt. It is stored beside the task, and shown to nobody."""

    data: bytes
    kept_secs: float | None = None  # if the work runs on its node: how long it goes on there without a gateway


class Origin(Struct, frozen=True):
    """The task that made this one, by its agent's tool or as a candidate."""

    task: str
    tool: Literal["delegate", "continue_as", "candidate"]
    depth: int  # of delegation
    continuations: int = 0  # in a row


class Steering(Struct, frozen=True):
    """Makes a task the input for another. It joins that one's turn if it can, and otherwise runs after it."""

    task: str
    delivery: Delivery | None = None  # until that is decided
    question: str | None = None  # if it is the reason for a denial
    only_joins: bool = False  # it comes from a gateway that queues it itself
    inherits: bool = False  # it has yet to take over what that task leaves of their contract


class Task(Struct, frozen=True, kw_only=True):
    id: str
    caller: str
    session: str
    session_incarnation: str = ""  # tells its session from others that have had the same id
    state: TaskState
    waiting_for: WaitReason | None = None  # once it has been queued for a second
    skill: str
    delegate: str
    frame: int
    context: Context
    route: Route | None = None
    named: bool = False  # by the caller, so that it goes nowhere else
    hops: tuple[str, ...] = ()  # the gateways that it has come through
    in_workspace: bool = False
    origin: Origin | None = None
    after: str | None = None  # the caller's task that must complete first
    traceparent: str | None = None
    payload_mode: str
    contract: Contract | None = None
    options: Options | None = None
    tried_options: Options | None = None  # from a gateway in front, in place of the session's. Then none stick here
    on_question: OnQuestion = "ask"
    steering: Steering | None = None
    attachments: tuple[Attachment, ...] = ()
    checkpoint: Checkpoint | None = None
    verify: Verify | None = None
    checks: tuple[Check, ...] = ()  # of its last answer
    repairs: int = 0  # so far
    candidates: Candidates | None = None
    children: tuple[str, ...] = ()
    winner: str | None = None  # the child whose result this is
    winner_session: str | None = None
    input: Any = None
    output: Any = None
    data: Any = None  # the answer as JSON, if it fits `verify.schema`. It is not stored apart from the output
    error: Failure | None = None
    provenance: Provenance | None = None
    usage: Usage | None = None
    feedback: float | None = None
    warnings: tuple[str, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.state in _FINAL

    @property
    def is_own(self) -> bool:
        return self.delegate == GATEWAY

    @property
    def is_command(self) -> bool:
        """It only runs a project's commands, and is no turn of any conversation."""
        return self.is_own and self.candidates is None

    @property
    def is_candidate(self) -> bool:
        return self.origin is not None and self.origin.tool == "candidate"

    @property
    def is_being_checked(self) -> bool:
        """Its delegate's answer is stored."""
        return self.state == TaskState.RUNNING and self.open_attempt is None

    @property
    def has_data(self) -> bool:
        return self.state == TaskState.COMPLETED and any(one.name == SCHEMA for one in self.checks)

    @property
    def session_key(self) -> SessionKey:
        return SessionKey(self.session, self.session_incarnation)

    @property
    def has_joined(self) -> bool:
        """It became part of another task's turn, and had none of its own."""
        return self.steering is not None and self.steering.delivery == "joined"

    @property
    def given(self) -> list[Attachment]:
        return [one for one in self.attachments if one.direction == "input"]

    @property
    def open_attempt(self) -> Attempt | None:
        """The one that its delegate is working on."""
        return self.attempts[-1] if self.attempts and self.attempts[-1].ended_at is None else None

    @property
    def result(self) -> Any:
        """The output, or as much of it as there is."""
        return self.error.partial_output if self.error else self.output

    def usage_at(self, delegate: str) -> Usage:
        return sum((one.usage for one in self.attempts if one.usage and one.delegate == delegate), Usage())


def scope_of(task: Task) -> str:
    """Names the tasks that share one upstream conversation with this one."""
    match task.context:
        case "caller":
            return f"caller/{task.caller}"
        case "session":
            return task.session_key.scope
        case "task":
            return f"task/{task.caller}/{task.id}/{task.created_at.timestamp()}"  # a task's id can be used again too
