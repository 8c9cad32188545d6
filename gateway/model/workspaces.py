"""A session's own folder or git worktree, and what a review shows of it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field


class WorkspaceRecord(Struct, frozen=True, kw_only=True):
    """A plain folder has only a path."""

    path: str
    node: str | None = None
    git_dir: str | None = None  # the repository's, which all its worktrees share
    branch: str | None = None
    base: str | None = None
    paths: tuple[str, ...] = ()  # where its preset expects changes; empty is anywhere


class Workspace(Struct, frozen=True, kw_only=True):
    path: str
    node: str | None = None  # the one that has it, if several share the store
    branch: str | None = None
    base: str | None = None
    dirty: bool = False
    files: list[str] = field(default_factory=list)  # not committed
    problem: str | None = None


class MergePlan(Struct, frozen=True):
    """Stored before the base moves, so that a restart can tell whether it did."""

    base_commit: str
    commit: str
    tree: str  # the session's files
    by: str = ""  # the caller who asked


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
    outside_files: list[str]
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


class Artifact(Struct, frozen=True):
    name: str
    size: int
    modified_at: datetime
