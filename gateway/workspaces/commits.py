"""Making the commits that a merge, a push or an update needs. None of this changes a branch or a file."""

import os
from typing import NamedTuple

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Snapshot, Span
from gateway.workspaces import conflicts, notes, review
from gateway.workspaces.git import GITLINK, Change, failed, shown
from gateway.workspaces.worktree import Worktree


class Merged(NamedTuple):
    tree: str  # with markers in any conflicts
    unmerged: list[str]  # git's index entries for those
    is_clean: bool

    @property
    def conflicts(self) -> list[str]:
        return shown(sorted({entry.partition("\t")[2] for entry in self.unmerged}))


def commit_work(worktree: Worktree, message: str | None, revision: str | None) -> tuple[Span, str]:
    """The session's work, if it is fit to leave, and a commit that has all of it."""
    worktree.refuse_if_out_of_step()
    git, work = worktree.repository, review.work_of(worktree)
    conflicts.refuse_if_midway(worktree, work)
    # A push commits what was reviewed, which gives the same work another revision.
    same = [one.reviewed for one in worktree.record.pushes if work.end == Snapshot(one.commit, one.reviewed.end.tree)]
    if revision is not None and not any(
        review.has_revision(one, revision) for one in (work, *same) if one.start == work.start
    ):
        raise Refusal(Code.STALE_REVISION, "the work has changed since that revision; review the diff again")
    changes = git.changes(work.start, work.end.tree)
    _refuse_copies(worktree, changes)
    _refuse_dangling_links(worktree, changes)
    if not ((pending := git.differing(work.end.head, work.end.tree)) or work.end.merging):
        return work, work.end.head
    if message is None:
        what = "there is uncommitted work" if pending else "a merge has been resolved, and is not committed"
        raise Refusal(Code.DIRTY_WORKTREE, f"{what}; give a `commit` message (-m)", shown(pending))
    return work, git.make_commit(work.end.tree, work.end.parents, message)


def merge_trees(worktree: Worktree, ours: str, theirs: str) -> Merged:
    merged = worktree.git.run("merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs)
    tree, *unmerged = os.fsdecode(merged.output).rstrip("\0").split("\0")
    if merged.status not in (0, 1) or not tree:
        raise failed("merge-tree (which needs git 2.38)", merged)
    return Merged(tree, unmerged, merged.status == 0)


def join(worktree: Worktree, ours: str, theirs: str, message: str) -> str | Merged:
    """A commit that has both, or else their conflicts."""
    git = worktree.repository
    if git.contains(ours, theirs):
        return ours
    if git.contains(theirs, ours):
        return theirs
    merged = merge_trees(worktree, ours, theirs)
    return git.make_commit(merged.tree, [ours, theirs], message) if merged.is_clean else merged


def _refuse_copies(worktree: Worktree, changes: list[Change]) -> None:
    """They may be secrets."""
    copied = set(note.copied if (note := notes.read(worktree.path)) else ())
    if exposed := [path for one in changes if not int(one.old_mode) and (path := shown([one.path])[0]) in copied]:
        detail = "these were copied in from the checkout, and are no longer ignored; ignore them again, or delete them"
        raise Refusal(Code.DIRTY_WORKTREE, detail, exposed)


def _refuse_dangling_links(worktree: Worktree, changes: list[Change]) -> None:
    """A commit takes only the id of an inner repository's commit, which is useless unless that is published."""
    dangling = [
        one.path
        for one in changes
        if one.new_mode == GITLINK
        and any((worktree.path / one.path).glob("*"))
        and not worktree.git_of_inner(one.path).ask("for-each-ref", f"--contains={one.new_id}", "refs/remotes")
    ]
    if dangling := [*dangling, *worktree.unborn_repositories()]:
        advice = "push them from inside or, of one that is no submodule, remove the .git"
        detail = f"these are repositories of their own, whose work exists nowhere else; {advice}"
        raise Refusal(Code.DIRTY_WORKTREE, detail, shown(dangling))
