"""Merging in two steps: making the commit, which changes nothing, and then moving the base to it."""

import os
from pathlib import Path

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import MergePlan
from gateway.workspaces.git import failed, shown
from gateway.workspaces.review import differing, fork_point, revision_of
from gateway.workspaces.worktree import Worktree


def plan(worktree: Worktree, message: str | None, reviewed: str | None) -> MergePlan:
    git, record = worktree.repository, worktree.record
    worktree.refuse_if_midway()
    tip, tree, base = worktree.head(), worktree.snapshot(), worktree.base_commit()
    start = fork_point(worktree, tip)
    if reviewed not in (None, revision_of(tip, start, tree)):
        raise Refusal(Code.STALE_REVISION, "the work has changed since that revision; review the diff again")
    _refuse_dangling_links(worktree, start, tree)
    pending, merging_in = differing(git, tip, tree), worktree.merging_in()
    if pending or merging_in:
        if message is None:
            raise Refusal(Code.DIRTY_WORKTREE, "there is uncommitted work; give a `commit` message", shown(pending))
        tip = git.make_commit(tree, [tip, *merging_in], message)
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
    git = worktree.repository.at("-C", checkout)
    entries = git.fields("status", "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--no-renames")
    edited = {Path(entry[3:]) for entry in entries if not entry.startswith("!!") or not entry.endswith("/")}
    incoming = differing(git, merge.base_commit, merge.commit)
    if in_the_way := [name for name in incoming if not edited.isdisjoint((Path(name), *Path(name).parents))]:
        detail = f"the checkout of {worktree.record.base} has uncommitted changes to these files; commit or stash them"
        raise Refusal(Code.MERGE_CONFLICT, detail, shown(in_the_way))
    # A fast-forward touches only the files that change, and refuses whole if one is edited meanwhile.
    plain = git.with_env(
        GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0=f"branch.{worktree.record.base}.mergeOptions", GIT_CONFIG_VALUE_0=""
    )
    plain("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", merge.commit)
    if not has_landed(worktree, merge):
        raise Refusal(Code.WORKSPACE_FAILED, f"{checkout} left {worktree.record.base} during the merge; look at it")


def _refuse_dangling_links(worktree: Worktree, start: str, tree: str) -> None:
    """A merge takes only the id of an inner repository's commit, which is useless unless that is published."""
    changed = set(differing(worktree.repository, start, tree))
    dangling = [
        path
        for path, commit in worktree.inner_repositories(tree).items()
        if path in changed
        and not worktree.git.at("--git-dir", worktree.path / path / ".git")
        .with_env(GIT_ALLOW_PROTOCOL="none")  # or its config could have a missing commit fetched, by any program
        .run("branch", "-r", "--contains", commit)
        .output
    ]
    if dangling:
        detail = (
            "these are repositories of their own, whose commits exist nowhere else; push them, or remove their .git"
        )
        raise Refusal(Code.DIRTY_WORKTREE, detail, shown(dangling))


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
            if Path(path).parent != worktree.path.parent:
                return path
            # An agent has checked out the base in its worktree. Detach its HEAD, and leave its files alone.
            theirs = worktree.repository.at("--git-dir", git_dir / "worktrees" / Path(path).name)
            theirs("update-ref", "--no-deref", "HEAD", "HEAD")
    return None
