"""The bodies of /v1 that are not simply a noun."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from msgspec import UNSET, Raw, Struct, UnsetType, field

from gateway.model.attachments import NewAttachment
from gateway.model.checks import Candidates, Verify
from gateway.model.delegates import DelegateKind
from gateway.model.options import AgentOption, Options
from gateway.model.routes import SkillStanding
from gateway.model.sessions import Context, ForkMode, Said
from gateway.model.tasks import Delivery, OnQuestion, Task
from gateway.model.vocabulary import Budget, Contract, Policy, Score
from gateway.model.workspaces import Proposal

T = TypeVar("T")

Health = Literal["healthy", "down", "unknown"]


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None = None


class Problem(Struct):
    """An RFC 9457 problem."""

    title: str
    status: int
    code: str
    detail: str
    type: str = "about:blank"
    files: list[str] | UnsetType = UNSET
    checkout: str | UnsetType = UNSET  # the folder that has the `files`, if they are not the session's


class TaskRequest(Struct, forbid_unknown_fields=True):
    skill: str
    input: Raw
    id: str | None = None
    session: str | None = None
    delegate: str | None = None
    contract: Contract | None = None
    after: str | None = None
    attachments: list[NewAttachment] | None = None
    options: Options | None = None
    on_question: OnQuestion | None = None
    verify: Verify | None = None
    candidates: Candidates | None = None


class SteerRequest(Struct, forbid_unknown_fields=True):
    input: Raw
    id: str | None = None


class Steered(Struct):
    delivery: Delivery
    task: Task  # the one whose turn it has joined, or else the one that it has become


# Over /v1 a mistyped limit is refused, while an LDP peer may add fields of its own.
class StrictBudget(Budget, frozen=True, forbid_unknown_fields=True):
    pass


class StrictPolicy(Policy, frozen=True, forbid_unknown_fields=True):
    budget: StrictBudget | None = None


class StrictContract(Contract, frozen=True, forbid_unknown_fields=True):
    policy: StrictPolicy = StrictPolicy()


class TaskBody(TaskRequest):
    contract: StrictContract | None = None


Labels = dict[str, str] | list[str]
Seed = str | list[Said]


class SessionRequest(Struct, forbid_unknown_fields=True):
    id: str | None = None
    project: str | None = None
    delegate: str | None = None
    title: str | None = None
    instructions: str | None = None
    labels: Labels | None = None
    seed: Seed | None = None
    preset: str | None = None
    options: Options | None = None
    base: str | None = None
    cwd: str | None = None


class SessionChanges(Struct, forbid_unknown_fields=True):
    title: str | UnsetType | None = UNSET
    labels: Labels | UnsetType = UNSET
    options: Options | UnsetType = UNSET


class ForkRequest(Struct, forbid_unknown_fields=True):
    mode: ForkMode = "full"
    id: str | None = None
    delegate: str | None = None
    at: str | None = None
    title: str | None = None


class ContinueRequest(Struct, forbid_unknown_fields=True):
    input: Raw
    seed: Seed | None = None
    id: str | None = None
    skill: str | None = None


class ResumeRequest(Struct, forbid_unknown_fields=True):
    delegate: str | None = None


class CloseRequest(Struct, forbid_unknown_fields=True):
    force: bool = False


class Feedback(Struct, forbid_unknown_fields=True):
    score: Score


class MergeRequest(Struct, forbid_unknown_fields=True):
    commit: str | None = None
    revision: str | None = None
    squash: bool = False


class PushRequest(Struct, forbid_unknown_fields=True):
    commit: str | None = None
    revision: str | None = None
    branch: str | None = None


class UpdateRequest(Struct, forbid_unknown_fields=True):
    pass


class RevertRequest(Struct, forbid_unknown_fields=True):
    task: str  # or the id of a revert or an update


class CheckRequest(Struct, forbid_unknown_fields=True):
    checks: list[str] | None = None
    id: str | None = None


class RemovalRequest(Struct, forbid_unknown_fields=True):
    names: list[str]


class Proposals(Page[Proposal], kw_only=True):
    outside_files: list[str]


class PresetInfo(Struct):
    name: str
    workspace: Literal["worktree", "folder", "none"]


class CallerInfo(Struct):
    name: str
    operator: bool
    projects: list[str]
    presets: list[PresetInfo]
    body_bytes: int | None = None  # the most that a request may take


class SignInLink(Struct):
    code: str
    expires_at: datetime


class SignInRequest(Struct, forbid_unknown_fields=True):
    code: str | None = None


class SignIn(Struct):
    token: str
    expires_at: datetime


class SignOut(Struct):
    caller: str


class LinkStatus(Struct, kw_only=True):
    """A live upstream LDP session or agent process."""

    upstream_session: str
    caller: str
    payload_mode: str
    task_count: int
    running: int
    last_used_at: datetime


class DelegateStatus(Struct, kw_only=True):
    name: str
    kind: DelegateKind
    skills: list[str]
    context: Context
    health: Health
    problem: str | None
    resting_secs: float
    running: int
    standing: dict[str, SkillStanding]  # by skill
    active_sessions: int
    sessions: list[LinkStatus]
    sandboxed: bool = False  # the gateway confines it
    has_cwd: bool = False  # it works in a folder that the config names
    options: list[AgentOption] = field(default_factory=list)  # known once one of its agents has opened a session
    takes: dict[str, list[str]] = field(default_factory=dict)  # by skill: attachments, options, steering
