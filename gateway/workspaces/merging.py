"""Merging in two steps: making the commit, which changes nothing, and then moving the base to it."""

import os
from pathlib import Path

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import MergePlan
from gateway.workspaces.git import failed, shown
from gateway.workspaces.worktree import Worktree


def plan(worktree: Worktree, message: str | None, reviewed: str | None) -> MergePlan:
    git, record = worktree.repository, worktree.record
    tip, tree, base = worktree.head(), worktree.snapshot(), worktree.base_commit()
    if reviewed not in (None, tree):
        raise Refusal(Code.STALE_REVISION, "the files have changed since that revision; review the diff again")
    if pending := git.fields("diff-tree", "-r", "-z", "--name-only", "--no-renames", tip, tree):
        if message is None:
            raise Refusal(Code.DIRTY_WORKTREE, "there are uncommitted files; give a `commit` message", shown(pending))
        if inner := set(worktree.inner_repositories(tree)) & set(pending):
            detail = "these are repositories of their own, whose files a merge would leave out; remove their .git"
            raise Refusal(Code.DIRTY_WORKTREE, detail, shown(sorted(inner)))
        tip = git.make_commit(tree, [tip], message)
    if git.contains(base, tip):
        return MergePlan(base, base, tree)
    if git.contains(tip, base):
        return MergePlan(base, tip, tree)
    merged = worktree.git.run("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", base, tip)
    merged_tree, *conflicts = os.fsdecode(merged.output).rstrip("\0").split("\0")
    if merged.status == 1 and merged_tree:
        detail = f"these files conflict with {record.base}; have the agent merge {record.base} into its branch first"
        raise Refusal(Code.MERGE_CONFLICT, detail, shown(conflicts))
    if merged.status:
        raise failed("merge-tree (which needs git 2.38)", merged)
    return MergePlan(base, git.make_commit(merged_tree, [base, tip], f"Merge {record.branch} into {record.base}"), tree)


def has_landed(worktree: Worktree, merge: MergePlan) -> bool:
    return worktree.repository.contains(worktree.base_ref, merge.commit)


def land(worktree: Worktree, merge: MergePlan) -> None:
    """Move the base, and with it the files of a checkout that is on it."""
    if merge.commit == merge.base_commit:
        return
    if (checkout := _checkout_of_base(worktree)) is None:
        why = f"ldp-gateway: merge {worktree.record.branch}"
        worktree.repository("update-ref", "-m", why, worktree.base_ref, merge.commit, merge.base_commit)
        return
    # A fast-forward touches only the files that change, and refuses whole if one of them has edits.
    git = worktree.repository.at("-C", checkout)
    moved = git.run("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", merge.commit)
    if not moved.status:
        return
    incoming = git.fields("diff-tree", "-r", "-z", "--name-only", "--no-renames", merge.base_commit, merge.commit)
    entries = git.fields("status", "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--no-renames")
    edited = {Path(entry[3:]) for entry in entries}
    in_the_way = [name for name in incoming if not edited.isdisjoint((Path(name), *Path(name).parents))]
    if not in_the_way:
        raise failed("merge", moved)
    detail = f"the checkout of {worktree.record.base} has uncommitted changes to these files; commit or stash them"
    raise Refusal(Code.MERGE_CONFLICT, detail, shown(in_the_way))


def _checkout_of_base(worktree: Worktree) -> str | None:
    with worktree.records_lock:
        lines = worktree.repository.fields("worktree", "list", "--porcelain", "-z")
    git_dir, path = Path(str(worktree.record.git_dir)), ""
    for note in (*git_dir.glob("rebase-*/head-name"), *git_dir.glob("worktrees/*/rebase-*/head-name")):
        if note.read_text().strip() == worktree.base_ref:  # finishing or aborting it would undo the merge
            raise Refusal(Code.WORKSPACE_FAILED, f"{worktree.record.base} is being rebased; merge when that is done")
    for line in lines:
        if line.startswith("worktree "):
            path = line.removeprefix("worktree ")
        elif line == f"branch {worktree.base_ref}" and os.path.isdir(path):
            return path
    return None
