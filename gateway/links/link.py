"""What the runner needs of any delegate."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from gateway.fairness.memory import Room
from gateway.fairness.semaphore import FairSemaphore
from gateway.links.breaker import Breaker
from gateway.model import clock
from gateway.model.api import LinkStatus
from gateway.model.attachments import File
from gateway.model.codes import Code, Refusal
from gateway.model.delegates import ATTACHMENTS, OPTIONS, TRAITS, DelegateKind, Traits
from gateway.model.events import Kind
from gateway.model.options import AgentOption, Options
from gateway.model.questions import Ask, Settled
from gateway.model.sessions import AgentFacts, Context, Conversation
from gateway.model.tasks import Attempt, Handle, Task, scope_of
from gateway.model.turn import Turn
from gateway.model.usage import Usage
from gateway.model.vocabulary import Capability, Contract, Failure, Provenance
from gateway.model.workspaces import WorkspaceRecord

DOUBT_SECS = 30  # how long a delegate rests after a problem that no health check shows, such as a wrong secret

Recall = Callable[[], Awaitable[Conversation | None]]  # reads the task's stored conversation


class NotSent(Exception):
    """The delegate cannot have started the task. `retry_after` is None if trying again cannot help."""

    def __init__(self, error: Failure, retry_after: float | None = None, provenance: Provenance | None = None) -> None:
        super().__init__(error.message)
        self.error = error
        self.retry_after = retry_after
        self.provenance = provenance  # from another gateway, of the delegate that it could not give the task to


class LinkChanged(NotSent):
    """Not sent, and the cause is already put right, so the task can go again at once."""


class MaybeSent(Exception):
    """The outcome is unknown: the delegate may have done some or all of the work."""

    def __init__(
        self,
        error: Failure,
        usage: Usage | None = None,
        meta: dict[str, Any] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(error.message)
        self.error = error
        self.usage = usage
        self.meta = meta
        self.retry_after = retry_after  # when the delegate says that its limit ends


class Outcome(Struct, frozen=True, kw_only=True):
    """How a delegate ended a task. An agent's output is folded from its events, and so is not here."""

    output: Raw | None = None
    error: Failure | None = None
    provenance: Provenance | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    meta: dict[str, Any] | None = None
    stopped: bool | None = None  # after `abort`: whether the work is known to have ended
    winner: Task | None = None  # the child whose outcome this is


class Sink(Protocol):
    """Where a link tells what its delegate says and does, and asks a person."""

    @property
    def is_waiting(self) -> bool:
        """For a person, or for a task that it delegated."""

    @property
    def is_behind(self) -> bool:
        """So much of what was told is not stored yet, that nothing more should be read until `catch_up`."""

    async def catch_up(self) -> None: ...

    def waiting(self) -> AbstractContextManager[None]:
        """The delegate's silence during this block is not a stall."""

    def emit(self, kind: Kind, data: dict[str, Any]) -> None: ...

    def warn(self, code: str, message: str) -> None: ...

    def attach(self, file: File) -> None: ...

    def decided(self, ask: Ask, decision: dict[str, Any], rule: str | None) -> None:
        """Tell of a permission. If a `rule` has decided it, the audit trail says so too."""

    async def ask(self, ask: Ask, key: str) -> Settled:
        """Put a question to a person, unless its answer is remembered. One that nobody answers in time is denied.

        In one attempt a key always means the same question, so after a restart it finds the stored one.
        """

    def withdraw(self, key: str) -> None:
        """Close that question, if it is open."""

    async def flush(self) -> bool:
        """Commit what has been told so far. False if the store is failing."""


class Afterwork(Sink, Protocol):
    """For what an agent does after its task's end."""

    def keep_raw(self, update: dict[str, Any], size: int) -> None: ...

    def spend(self, used: Usage, source: Provenance, conversation: Conversation | None) -> None: ...


class Reporter(Sink, Protocol):
    """For what happens during an attempt."""

    @property
    def turn(self) -> Turn: ...

    @property
    def waited_until(self) -> float:
        """When it last waited, by the loop's clock."""

    @property
    def result_room(self) -> Room:
        """For a reply that is being read. The runner gives it back once the outcome is stored."""

    @property
    def input_sent(self) -> Callable[[], None]:
        """Call this once the link keeps nothing of the input, which frees its room."""

    async def input(self) -> Raw:
        """The task's. Raises `NotSent`, but only after `input_sent`."""

    async def files(self) -> Sequence[File]:
        """Its attachments, likewise."""

    def note_child(self, child: Task) -> None: ...

    async def acknowledge(self, handle: Handle, conversation: Conversation | None = None) -> bool:
        """The delegate has the task. If this is stored, `Delegate.rejoin` is given the handle after a restart."""

    def reached(self, cursor: int) -> None:
        """How far the link has read. It is committed with the events, and `Delegate.rejoin` is given it back."""

    def afterwork(self) -> Afterwork: ...


class Worksite(Struct, frozen=True):
    """Where an agent works, and how its session has it set up."""

    workspace: WorkspaceRecord | None = None
    tool_servers: list[dict[str, Any]] = field(default_factory=list)  # the gateway's own
    mcp_servers: tuple[str, ...] = ()  # the user's, by name
    options: Options = field(default_factory=dict)  # the session's, which the task's own outrank
    has_tried_options: bool = False


class Job(Struct, frozen=True):
    task: Task  # without its input
    upstream_task: str
    payload_mode: str
    briefing: str  # what the delegate has to be told first, if anything
    heard: int  # the value of `Conversation.heard` once the briefing is taken in
    contract: Contract | None  # the task's contract, less what has been spent
    traceparent: str | None
    reporter: Reporter
    worksite: Worksite


class Link(ABC):
    """One upstream session or agent process. A delegate lends it out for each task, until `release`."""

    takes_follow_ups = False  # any text is an input for it, whatever the shape of the task's own

    def __init__(self, caller: str, conversation: Conversation, remembers: bool) -> None:
        self.caller = caller
        self.conversation = conversation
        self.remembers = remembers  # it keeps context between tasks, so its conversation is stored and reopened
        self.blank = False  # the conversation is new, and has taken in no task yet
        self.lost: str | None = None  # why it is blank, if there was a stored one
        self.forgotten = False  # the delegate has said that it no longer knows this session
        self.task_count = 0
        self.running = 0
        self.last_used_at = clock.now()

    @abstractmethod
    async def send(self, job: Job) -> Outcome:
        """Raises `NotSent` or `MaybeSent`. Whoever cancels this calls `abort` next, or just lets go."""

    @abstractmethod
    async def abort(self, job: Job, reason: Failure) -> Outcome:
        """Stop the work, in bounded time. The outcome has `reason` as its error unless the work had ended."""

    @abstractmethod
    def release(self) -> None: ...

    @property
    def takes_steering(self) -> bool:
        """Whether input could join its turn just now."""
        return False

    async def steer(self, job: Job, id: str, input: Raw) -> bool:
        """Add input to the job's turn, in bounded time. False if it has not taken it. Raises `MaybeSent`."""
        return False

    def lend(self) -> None:
        self.running += 1
        self.task_count += 1

    def take_back(self) -> None:
        self.running -= 1
        self.last_used_at = clock.now()

    def start_blank(self, lost: str | None) -> None:
        """Its conversation is a new one. `lost` says why a stored one could not be reopened."""
        self.blank, self.lost = True, lost

    def reserve(self, attempt: str) -> Handle | None:
        """A handle for an attempt that has yet to be sent, if it can give one. It is committed with the start.

        Raises `NotSent`.
        """
        return None

    @property
    def is_at_work(self) -> bool:
        """By itself, between tasks."""
        return False

    def payload_mode_for(self, task: Task) -> str:
        """The form in which the task's input will reach the delegate."""
        return self.conversation.payload_mode

    def to_store(self, *, briefed: bool) -> Conversation | None:
        """The conversation to store. None if it keeps no context, is forgotten, or still lacks its history."""
        if not self.remembers or self.forgotten or (self.blank and (self.lost or briefed)):
            return None
        return self.conversation

    def took(self, heard: int) -> None:
        """The delegate has taken in a job, and its briefing with it."""
        self.blank, self.lost = False, None
        if heard > self.conversation.heard:
            self.conversation = replace(self.conversation, heard=heard)

    def detach(self) -> None:  # noqa: B027
        """Leave the running task to the next holder. `release` follows."""

    @property
    def facts(self) -> AgentFacts | None:
        return None

    def status(self) -> LinkStatus:
        return LinkStatus(
            upstream_session=self.conversation.upstream_id,
            caller=self.caller,
            payload_mode=self.conversation.payload_mode,
            task_count=self.task_count,
            running=self.running,
            last_used_at=self.last_used_at,
        )


class Delegate(ABC):
    kind: DelegateKind

    def __init__(self, name: str) -> None:
        self.name = name
        self.id: str | None = None  # the id on its identity card, if it has one
        self.context: Context = "task"
        self.idempotent = False
        self.quality: float | None = None
        self.max_concurrent = math.inf
        self.slots = FairSemaphore(lambda: self.max_concurrent)
        self.load = 0  # the unfinished tasks that are routed to it
        self.configured = False  # on this node; one that a reload has removed only finishes what it is running
        self.tools: tuple[str, ...] = ()
        self.has_cwd = self.is_confined = False
        self.skills: dict[str, Capability] = {}
        self.routes: dict[str, tuple[str, ...]] = {}  # by skill, the gateways that it comes through
        self.takes: dict[str, tuple[str, ...]] = {}  # by skill, which of `model.delegates.EXTRAS`
        self.options: list[AgentOption] = []  # as it last offered them
        self.echoes: set[str] = set()  # skills that it offers only because we do
        self.breaker = Breaker(name)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    def configure(self, settings: Any) -> None:
        """Take its settings, at the start and at each reload. Running tasks go on as they are."""
        self.configured, self.idempotent, self.quality = True, settings.idempotent, settings.quality
        self.max_concurrent = settings.max_concurrent or math.inf
        self.slots.fill()

    def withdraw(self) -> None:
        """It takes no new work, unless `configure` follows."""
        self.configured = False

    def assign(self) -> None:
        """Count a task that is routed to it, until `unassign`."""
        self.load += 1

    def unassign(self) -> None:
        self.load -= 1

    def objection(self, skill: str, options: Options, has_attachments: bool) -> Refusal | None:
        """Why it cannot take such a task, as far as is known before it is asked."""
        takes = self.takes.get(skill, ())
        if has_attachments and ATTACHMENTS not in takes:
            return Refusal(
                Code.UNSUPPORTED_INPUT, f"delegate {self.name} takes no attachments; put the text in the input"
            )
        if options and OPTIONS not in takes:
            return Refusal(Code.INVALID_OPTION, f"delegate {self.name} has no options")
        return None

    def remembers(self, task: Task) -> bool:
        return task.context == "session" or (task.context == "caller" and self.traits.remembers_caller)

    def lane(self, task: Task) -> str | None:
        """Tasks in one lane run one at a time, in order. Agents take turns in a workspace."""
        if not self.traits.takes_turns:
            return None
        return f"workspace:{task.session}" if task.in_workspace else f"{self.name}/{scope_of(task)}"

    def ready_link(self, task: Task, is_first: bool) -> Link | None:
        """Lend a link that needs no waiting, if there is one. `is_first` says that the task opens its session."""
        return None

    @abstractmethod
    async def open_link(self, task: Task, recall: Recall, worksite: Worksite) -> Link:
        """Lend a link, waiting for a handshake or a process if need be. Raises `NotSent`."""

    async def rejoin(self, task: Task, attempt: Attempt, handle: Handle | None, cursor: int) -> Link | None:
        """A link whose `send` only follows an attempt that was acknowledged before a restart, if it is still there."""
        return None

    @abstractmethod
    def links(self) -> Iterable[Link]: ...

    @abstractmethod
    async def refresh(self) -> None:
        """Find out what it offers and whether it is there."""

    @abstractmethod
    def close_link(self, scope: str, stored: Conversation | None) -> asyncio.Task[None] | None:
        """Close a conversation's link; best effort. Returns the asyncio task that stops its processes, if any."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of every link; best effort."""
