"""A session's own folder or git worktree, and what a review shows of it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from gateway.model.checks import CheckState, Verdict

CONTEXT_LINES = 3  # around each change in a patch, unless more are asked for


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """A worktree at one moment, as git's ids."""

    head: str
    tree: str  # its files, committed or not
    merging: tuple[str, ...] = ()  # the other parents of a merge that is not committed yet
    unmerged: bytes = b""  # git's index entries for the conflicts that are still open
    ignored: bytes = b""  # the paths that `tree` has only so that they can be had back

    @property
    def parents(self) -> list[str]:
        return [self.head, *self.merging]


class Checkpoint(Struct, frozen=True):
    """The two ends of a turn."""

    before: Snapshot
    after: Snapshot | None = None


class Span(Struct, frozen=True):
    """What a diff compares."""

    start: str  # a commit or a tree
    since: str  # the commit after which its commits begin
    end: Snapshot


class Reset(Struct, frozen=True, kw_only=True, tag="reset"):
    """A revert or an update. It is stored before any file changes, so that a restart can finish it."""

    id: str
    action: Literal["revert", "update"]
    subject: str  # the task to go back before, or the ref to bring in
    before: Snapshot
    after: Snapshot
    start: str | None = None  # the workspace's, from then on
    message: str  # for the agent
    warning: str | None = None  # the workspace's, after an update
    by: str = ""


class Push(Struct, frozen=True, kw_only=True, tag="push"):
    """It is stored before it is sent, so that a restart can tell whether it arrived."""

    remote: str
    branch: str
    commit: str
    reviewed: Span
    theirs: str | None = None  # the newest commit on that branch that somebody else had put there
    seen: str | None = None  # the branch's tip there, just before
    by: str = ""
    is_in_doubt: bool = False  # the remote could not say whether it had arrived


class WorkspaceRecord(Struct, frozen=True, kw_only=True):
    """A plain folder has only a path."""

    path: str
    node: str | None = None
    in_place: bool = False  # it is the user's own folder, which is never made or removed
    git_dir: str | None = None  # the repository's, which all its worktrees share
    branch: str | None = None
    base: str | None = None  # the branch that it merges into
    start: str | None = None  # the commit that it builds on, if the base may lack that
    start_ref: str | None = None  # that commit's name, if it is not of the base's own line
    paths: tuple[str, ...] = ()  # where its preset expects changes; empty is anywhere
    warning: str | None = None  # about how fresh its base is
    pending: Reset | Push | None = None
    pushes: tuple[Push, ...] = ()  # the last to each branch, oldest first
    verdicts: tuple[Verdict, ...] = ()


class Workspace(Struct, frozen=True, kw_only=True):
    path: str
    node: str | None = None  # the one that has it, if several share the store
    branch: str | None = None
    base: str | None = None
    dirty: bool = False
    files: list[str] = field(default_factory=list)  # not committed
    conflicts: list[str] = field(default_factory=list)  # not resolved
    warning: str | None = None
    problem: str | None = None


class MergePlan(Struct, frozen=True):
    """Stored before the base moves, so that a restart can tell whether it did."""

    base_commit: str
    commit: str
    tree: str  # the session's files
    by: str = ""  # the caller who asked
    reviewed: Span | None = None
    checkout: str | None = None  # whose files move with the base


class CommandResult(Struct, frozen=True, kw_only=True):
    """How one of a project's commands has ended."""

    name: str
    exit_code: int | None = None
    problem: str | None = None  # why it did not succeed
    output: str = ""  # its end, if it is long

    def in_words(self, most_chars: int = 3000) -> str:
        end = self.output.strip()[-most_chars:]
        return f"`{self.name}` {self.problem or 'succeeded'}" + (f"; its output ends:\n{end}" if end else "")


class Pushed(Struct, frozen=True, kw_only=True):
    remote: str
    branch: str
    commit: str
    at: datetime
    after_push: str | None = None  # the task that runs the project's command


class Leftover(Struct, frozen=True, kw_only=True):
    """Something on a node's disk that no session works in."""

    name: str  # a folder's path, or a ref
    kind: Literal["kept_folder", "recovery_ref", "worktree"]
    bytes: int | None
    modified_at: datetime | None
    repository: str | None = None
    session: str | None = None
    node: str | None = None
    foreign: bool = False  # this gateway has no record of it, so another may be using it
    problem: str | None = None  # why it could not be read or removed


class Rename(Struct, frozen=True):
    from_: str = field(name="from")
    to: str


class FileChange(Struct, frozen=True):
    path: str
    status: Literal["added", "modified", "deleted"]
    added: int | None  # lines; None in a binary file
    removed: int | None


class Diff(Struct, frozen=True, kw_only=True):
    revision: str
    commits: list[str]
    files: list[str]
    changes: list[FileChange]
    renames: list[Rename] = field(default_factory=list)  # both names are in `files`, and the lines count for the new
    outside_files: list[str]
    left_out: list[str] = field(default_factory=list)  # inner repositories with changes that it cannot show
    checks: list[CheckState] = field(default_factory=list)
    project_checks: list[str] = field(default_factory=list)  # all that can be run, also those that have no result
    require_checks: bool = False
    behind: int | None = None  # how many commits of the base it lacks
    patch: str
    truncated: bool
    warning: str | None = None


class ProposalMetadata(Struct, frozen=True):
    priority: str | None = None
    dependencies: list[str] = field(default_factory=list)


class Proposal(Struct, frozen=True):
    id: str
    title: str
    metadata: ProposalMetadata = field(default_factory=ProposalMetadata)
    problem: str | None = None
    path: str | None = None  # its name as an artifact
    status: Literal["added", "modified", "unchanged"] | None = None  # of its folder, in a worktree


class Artifact(Struct, frozen=True):
    name: str
    size: int
    modified_at: datetime
