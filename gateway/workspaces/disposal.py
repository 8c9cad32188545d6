"""Removing a worktree without losing work."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.model.attachments import FOLDER
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import MergePlan
from gateway.workspaces import notes
from gateway.workspaces.files import CACHES, is_plainly_in
from gateway.workspaces.worktree import Worktree

RECOVERY = "refs/ldp-gateway/recovery/"


class Kept(NamedTuple):
    ref: str | None  # has what the base lacks
    folder: str | None  # has what git could not hold, or what could not be removed


def refuse_if_unmerged(worktree: Worktree) -> None:
    record, advice = worktree.record, "merge or push them, or force the close"
    worktree.refuse_if_out_of_step()
    if worktree.exists and (files := worktree.status()[1]):
        raise Refusal(Code.DIRTY_WORKTREE, f"there are uncommitted files; {advice}", files)
    if worktree.lacking():
        raise Refusal(
            Code.UNMERGED_COMMITS, f"{record.branch} has commits that {record.base or 'HEAD'} lacks; {advice}"
        )


def dispose(worktree: Worktree, merge: MergePlan | None = None) -> Kept:
    """Remove the worktree and its branch."""
    git, branch, tips = worktree.repository, worktree.record.branch, worktree.tips()
    unmerged = worktree.lacking(merge.reviewed.end.head if merge and merge.reviewed else None)
    tree, keep_folder = _last_snapshot(worktree)
    if tree and tips and tree not in (merge and merge.tree, git("rev-parse", f"{tips[0]}^{{tree}}")):
        unmerged = [git.make_commit(tree, tips, f"Uncommitted work of {branch}")]
    elif len(unmerged) > 1:
        unmerged = [git.make_commit(f"{tips[0]}^{{tree}}", tips, f"Work of {branch}")]
    if tips and (strays := worktree.lacking(*tips, among=worktree.strays())):
        last = (unmerged or tips)[0]
        unmerged = [git.make_commit(f"{last}^{{tree}}", [last, *strays], f"Other branches and stashes of {branch}")]
    ref, kept = RECOVERY + worktree.path.name, worktree.path.with_suffix(".kept")
    if unmerged:
        git("update-ref", ref, unmerged[0])
    if keep_folder:
        worktree.path.rename(kept)
    if kept.exists():
        if (kept / ".git").is_file():
            (kept / ".git").unlink()
        _move_records_in(worktree, kept)
        _remove_copies(worktree)
    stuck = worktree.remove()
    # Looked up rather than remembered, as a try before a crash may have made them.
    return Kept(ref if git.commit_of(ref) else None, str(kept) if kept.exists() else stuck)


def ignored_in(worktree: Worktree) -> list[str]:
    """A folder that is ignored whole stands for its files."""
    found = worktree.git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return [name for name in found if not (CACHES.search(name) or name.startswith(f"{FOLDER}/"))]


def _last_snapshot(worktree: Worktree) -> tuple[str | None, bool]:
    """The files as a tree, and whether the folder holds any work that the tree does not."""
    with suppress(Refusal):
        if worktree.exists:
            tree, made = worktree.snapshot().tree, notes.made_in(worktree.path)
            beside = (*worktree.inner_repositories(tree), *worktree.unborn_repositories(), *ignored_in(worktree))
            return tree, not all(is_nobodys_work(worktree, made, name.rstrip("/")) for name in beside)
    return None, worktree.path.exists()


def is_nobodys_work(worktree: Worktree, made: dict[str, str], name: str) -> bool:
    top = worktree.path
    if notes.is_as_made(top, made, name):
        return True
    if (top / name).is_symlink() or not (top / name).is_dir():
        return False
    inner = (str(one.relative_to(top)) + "/" * one.is_dir() for one in (top / name).iterdir())
    return all(CACHES.search(one) or is_nobodys_work(worktree, made, one.rstrip("/")) for one in inner)


def _move_records_in(worktree: Worktree, kept: Path) -> None:
    """So that each submodule is a whole repository, with its own commits. The innermost go first."""
    links = [(link, records) for link in notes.files_in(kept) if (records := notes.records_of(link))]
    for link, records in sorted(links, key=lambda pair: -len(pair[1].parts)):
        if records.is_relative_to(worktree.own_dir / "modules") and records.is_dir():
            worktree.repository.at().run("config", "--file", str(records / "config"), "--unset", "core.worktree")
            link.unlink()
            shutil.move(records, link)


def _remove_copies(worktree: Worktree) -> None:
    """They may be secrets, and their originals are in the user's checkout."""
    kept, made = worktree.path.with_suffix(".kept"), notes.made_in(worktree.path)
    for name in made:
        if is_plainly_in(kept, name) and made[name] != notes.WHOLE and notes.is_as_made(kept, made, name):
            with suppress(OSError):  # a submodule stays
                (kept / name).unlink()
