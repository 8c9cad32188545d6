"""A session, its frames, and what delegates remember of it."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct, field

from gateway.model.options import Options
from gateway.model.states import SessionState
from gateway.model.usage import Usage
from gateway.model.workspaces import Pushed, Span, Workspace, WorkspaceRecord

Context = Literal["caller", "session", "task"]
CloseReason = Literal["closed", "expired", "merged"]
ForkMode = Literal["full", "summary"]


class Purpose(StrEnum):
    """How a session's tasks relate. The values are those of store format 1."""

    CONVERSATION = "api"  # each builds on those before
    CHANNEL = "ldp"  # they are unrelated, and one delegate must not see another's


class SessionKey(Struct, frozen=True):
    """One session. Its id alone is not enough, as that is free again once retention has removed it."""

    id: str
    incarnation: str

    @property
    def name(self) -> str:
        """For its folder, and whatever else must not pass to the id's next owner. No id has a newline."""
        return f"{self.id}\n{self.incarnation}" if self.incarnation else self.id

    @property
    def scope(self) -> str:
        return f"session/{self.name}"


class Parent(Struct, frozen=True):
    session: str
    seq: int  # the parent's head at the fork
    mode: ForkMode
    task: str | None = None  # after which it was forked, if not at its end


class Said(Struct, frozen=True, forbid_unknown_fields=True):
    """One message of a seed or a history."""

    role: str
    text: str


class Frame(Struct, frozen=True):
    """A fresh context. If a task writes its seed, `seed` is what it falls back on."""

    frame: int
    seed: list[Said]
    summary_task: str | None = None


class _Described(Struct, frozen=True, kw_only=True):
    id: str
    caller: str
    project: str | None = None
    base: str | None = None  # the ref that it was asked to start from
    cwd: str | None = None
    preset: str | None = None
    title: str | None = None
    labels: dict[str, str] | list[str] = field(default_factory=dict)
    instructions: str | None = None
    delegate: str | None = None
    options: Options = field(default_factory=dict)
    parent: Parent | None = None
    frame: int = 0
    merged_commit: str | None = None
    pushed: Pushed | None = None
    last_reset: str | None = None  # the id of its last revert or update. Reverting that undoes it
    recovery_ref: str | None = None  # holds the work that its last worktree had and the base lacked
    kept_folder: str | None = None  # holds what git could not
    created_at: datetime


class SessionRecord(_Described, frozen=True, kw_only=True):
    """What callers have said of a session. It is cached, so each task's acceptance checks its `revision`."""

    purpose: Purpose = field(default=Purpose.CONVERSATION, name="origin")
    incarnation: str = ""
    idle_secs: float
    own_context: bool = False  # it was seeded, instructed or moved, so it cannot share a conversation
    revision: int = 0
    workspace: WorkspaceRecord | None = None
    former: WorkspaceRecord | None = None  # the last that was removed, whose repository still has the checkpoints
    merged: Span | None = None
    preset_instructions: str = ""
    tools: tuple[str, ...] = ()
    mcp_servers: tuple[str, ...] = ()
    has_tried_options: bool = False  # an agent has taken its `options`, so one that cannot is only warned of

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.id, self.incarnation)

    @property
    def is_one_conversation(self) -> bool:
        return self.purpose == Purpose.CONVERSATION or self.own_context

    @property
    def workspace_node(self) -> str | None:
        return self.workspace.node if self.workspace else None

    @property
    def has_own_folder(self) -> bool:
        """Which may hold work, so that the session must not end by itself."""
        return self.workspace is not None and not self.workspace.in_place

    @property
    def last_workspace(self) -> WorkspaceRecord | None:
        return self.workspace or self.former

    def context_with(self, usual: Context) -> Context:
        return "session" if usual == "caller" and self.own_context else usual


class AgentFacts(Struct, frozen=True):
    """What a session's agent has announced."""

    delegate: str | None = None
    model: str | None = None
    commands: list[dict[str, Any]] = field(default_factory=list)


class Session(_Described, frozen=True, kw_only=True):
    state: SessionState
    closed_reason: CloseReason | None
    activity: Literal["idle", "asleep", "busy", "waiting"]
    open_questions: list[str]
    timed_out_question: str | None
    head: int
    skill: str | None
    model: str | None
    agent_session: str | None = None  # the id under which the delegate of its last task knows it
    commands: list[dict[str, Any]]
    cache_lineage: str
    iterations: int
    workspace: Workspace | None
    usage: Usage | None
    active_at: datetime


class Conversation(Struct, frozen=True):
    """The upstream session in which one delegate keeps a context."""

    scope: str
    frame: int
    upstream_id: str
    payload_mode: str = "text"
    heard: int = 0  # the store's number of the last task up to which it knows every turn
    totals: Usage = Usage()  # an agent's running totals, as it last reported them
    context: str | None = None  # the delegate's own id for it, if that comes only with its first answer
