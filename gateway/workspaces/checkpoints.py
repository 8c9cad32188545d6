"""Keeping snapshots in the project's repository, under refs that are no branch's."""

from gateway.model.workspaces import Snapshot
from gateway.workspaces import conflicts
from gateway.workspaces.worktree import Worktree

_REFS = "refs/ldp-gateway/checkpoints"


def take(worktree: Worktree, known: Snapshot | None = None) -> Snapshot:
    """`known` is one that is kept already."""
    if (snapshot := conflicts.snapshot_of(worktree)) != known:
        keep(worktree, snapshot.tree, *snapshot.parents)
    return snapshot


def keep(worktree: Worktree, *objects: str) -> None:
    """Files are kept as bare trees, which `git log --all` does not show."""
    lines = "".join(f"update {_REFS}/{worktree.path.name}/{one} {one}\n" for one in set(objects))
    worktree.repository("update-ref", "--stdin", stdin=lines.encode())


def drop_all(worktree: Worktree) -> None:
    git = worktree.repository
    if lines := git("for-each-ref", "--format=delete %(refname)", f"{_REFS}/{worktree.path.name}/"):
        git("update-ref", "--stdin", stdin=f"{lines}\n".encode())
