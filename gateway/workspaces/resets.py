"""Reverting and updating. Each is planned as the snapshot to reach, and reaching one is safe to repeat."""

import os
import shutil
from pathlib import Path

from msgspec.structs import replace

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Reset, Snapshot
from gateway.workspaces import checkpoints, commits, conflicts, review, submodules
from gateway.workspaces.checkout import Backup
from gateway.workspaces.files import CACHES, is_plainly_in
from gateway.workspaces.git import GITLINK, Git, listing, shown
from gateway.workspaces.repository import HEADS, REMOTES, Repository, Start
from gateway.workspaces.worktree import Worktree
from protocol.ids import new_id

_NAMED_FILES = 30


def plan_revert(worktree: Worktree, subject: str, what: str, target: Snapshot) -> Reset:
    """The branch stays, unless the base has been brought in since: the old files would then undo the base's work."""
    conflicts.refuse_if_rebasing(worktree)
    before = _with_ignored(worktree, conflicts.snapshot_of(worktree), target.tree)
    if review.fork_point(worktree, before) == review.fork_point(worktree, target):
        target = replace(target, head=before.head, merging=before.merging)
    files = _in_words(shown(worktree.repository.differing(before.tree, target.tree)))
    message = (
        f"The user has reverted your folder to how it was before {what}. Read files again before you rely on them."
    )
    message += f" Changed by this: {files}." + " The branch went back too." * (target.head != before.head)
    return _kept(
        worktree,
        Reset(id=f"revert-{new_id()}", action="revert", subject=subject, before=before, after=target, message=message),
    )


def newest_start(worktree: Worktree, home: Repository) -> Start:
    """Of the remote branch that it started from, if it did, and otherwise of its base."""
    record = worktree.record
    if record.start_ref and record.start_ref.startswith((REMOTES, HEADS)) and home.git.commit_of(record.start_ref):
        return home.newest_of(record.start_ref, record.base)
    worktree.base_commit()
    return home.newest(str(record.base))


def plan_update(worktree: Worktree, start: Start) -> Reset | None:
    """Uncommitted files stay uncommitted. None if there is nothing to bring in."""
    git, work = worktree.repository, review.work_of(worktree)
    conflicts.refuse_if_midway(worktree, work)
    now, name = work.end, (start.ref or str(start.base)).removeprefix(REMOTES).removeprefix(HEADS)
    if any(git.contains(parent, start.commit) for parent in now.parents):
        return None
    merged = commits.merge_trees(worktree, git.make_commit(now.tree, now.parents, "Uncommitted work"), start.commit)
    head = None if now.merging else commits.join(worktree, now.head, start.commit, _title(worktree, name))
    if isinstance(head, str):
        after = Snapshot(head, merged.tree)
    else:
        earlier = (one for one in now.merging if not git.contains(start.commit, one))
        after = Snapshot(now.head, merged.tree, (*earlier, start.commit))
    message = f"The user has brought {name} into your folder. Read files again before you rely on them."
    message += f" Changed by this: {_in_words(shown(git.differing(now.tree, merged.tree)))}."
    if merged.conflicts:
        message += (
            f" These have conflicts: {_in_words(merged.conflicts)}. Between the markers your side comes first, and that"
            f" of {name} second. To resolve one, edit or delete it; to take one that has no markers as it is, touch it."
        )
    reset = Reset(
        id=f"update-{new_id()}",
        action="update",
        subject=name,
        before=_with_ignored(worktree, now, merged.tree),
        after=replace(after, unmerged=conflicts.for_index(merged.unmerged, len(merged.tree))),
        start=None if start.is_tip else start.commit,
        message=message,
    )
    return _kept(worktree, reset)


def carry_out(worktree: Worktree, home: Repository, reset: Reset) -> list[str]:
    """Returns warnings. If it raises, the files are as they were."""
    links = [
        one.path
        for one in worktree.repository.changes(reset.before.tree, reset.after.tree)
        if GITLINK in (one.old_mode, one.new_mode)
    ]
    in_use = submodules.empty_if_untouched(worktree, links)
    warnings = [f"{name} is a repository with changes of its own, and was left as it is" for name in shown(in_use)]
    try:
        _reach(worktree, reset)
    finally:
        try:
            submodules.fill(worktree, home, [path for path in links if path not in in_use])
        except Refusal as refusal:
            warnings.append(refusal.detail)
    return warnings


def _reach(worktree: Worktree, reset: Reset) -> None:
    after, draft = reset.after, worktree.own_dir / "index.new"
    with worktree.staged() as git:
        checkpoints.keep(worktree, now := git("write-tree"))  # after a crash, somebody may have written more
        backup = Backup(git, worktree.path, worktree.own_dir / "ldp-gateway-backup", now, after.tree)
        backup.take()
        try:
            git("read-tree", "-u", "--reset", after.tree)
            if reset.action == "revert":  # those that the turn had only ceased to ignore were there before it
                backup.put_back(git.ignored_among(one.path for one in backup.changes if _is_gone(worktree, one.path)))
            _stage(git, reset)
            if (lock := worktree.own_dir / "index.lock").exists():
                raise Refusal(
                    Code.WORKSPACE_FAILED, f"another git is at work in the worktree; if none is, remove {lock}"
                )
            shutil.copy2(git.env["GIT_INDEX_FILE"], draft)
            worktree.move_head(after.head, f"{reset.action} {reset.id}")
        except (Refusal, OSError):
            backup.put_back()
            raise
        finally:
            backup.discard()
    draft.replace(worktree.own_dir / "index")
    worktree.set_merging(after.merging, bool(after.unmerged))
    worktree.sync()


def _stage(git: Git, reset: Reset) -> None:
    """As git would leave it: all of a merge is staged, and otherwise only what would not be seen if it were not."""
    ignored = set(git.fields("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))
    git("update-index", "--force-remove", "-z", "--stdin", stdin=reset.after.ignored)
    changes = [] if reset.after.merging else git.changes(reset.after.head, reset.after.tree)
    plain = [one for one in changes if one.path not in ignored and one.new_mode != GITLINK]
    entries = listing(f"{one.old_mode} {one.old_id}\t{one.path}" for one in plain)
    if inner := [entry.partition("\t")[2] for entry in git.fields("ls-files", "-sz") if entry.startswith(GITLINK)]:
        git("update-index", "--no-assume-unchanged", "-z", "--stdin", stdin=listing(inner))
    git("update-index", "--add", "--replace", "-z", "--index-info", stdin=entries + reset.after.unmerged)


def _with_ignored(worktree: Worktree, now: Snapshot, tree: str) -> Snapshot:
    """With the ignored files that `tree` would overwrite, so that they can be had back."""
    top, changes = worktree.path, worktree.repository.changes(now.tree, tree)
    new = [one.path for one in changes if not int(one.old_mode) and one.new_mode != GITLINK]
    tracked = {one.path for one in changes if int(one.old_mode)}
    places = {str(place) for path in new for place in (Path(path), *Path(path).parents)} - tracked - {"."}
    there = sorted(name for name in places if is_plainly_in(top, name) and os.path.lexists(top / name))
    there = [name for name in there if (top / name).is_symlink() or not (top / name).is_socket()]  # a placeholder
    folders = {name for name in there if (top / name).is_dir() and not (top / name).is_symlink()}
    if doomed := sorted(folders.intersection(new)):
        ignored = worktree.git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *doomed)
        if lost := [name for name in ignored if not CACHES.search(name)]:
            raise Refusal(
                Code.DIRTY_WORKTREE,
                "a file is to replace the folder of these ignored ones; move them aside",
                shown(lost),
            )
    in_the_way = [name for name in there if name not in folders]
    return conflicts.snapshot_of(worktree, in_the_way) if in_the_way else now


def _is_gone(worktree: Worktree, path: str) -> bool:
    return is_plainly_in(worktree.path, path) and not os.path.lexists(worktree.path / path)


def _kept(worktree: Worktree, reset: Reset) -> Reset:
    checkpoints.keep(worktree, *(one for end in (reset.before, reset.after) for one in (end.tree, *end.parents)))
    return reset


def _title(worktree: Worktree, name: str) -> str:
    return f"Merge {name} into {worktree.record.branch}"


def _in_words(files: list[str]) -> str:
    more = f" and {len(files) - _NAMED_FILES} more" if files[_NAMED_FILES:] else ""
    return ", ".join(files[:_NAMED_FILES]) + more or "no file"
