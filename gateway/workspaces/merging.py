"""Merging in two steps: making the commit, which changes nothing, and then moving the base to it."""

import os
from contextlib import suppress
from glob import glob
from pathlib import Path

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import MergePlan, Span
from gateway.workspaces import checkpoints, commits
from gateway.workspaces.checkout import Backup
from gateway.workspaces.git import shown
from gateway.workspaces.repository import Repository
from gateway.workspaces.worktree import Worktree


def plan(worktree: Worktree, home: Repository, message: str | None, revision: str | None, squash: bool) -> MergePlan:
    git, record, base = worktree.repository, worktree.record, worktree.base_commit()
    work, tip = commits.commit_work(worktree, message, revision)
    if record.start_ref and not git.contains(base, work.start):
        lacking = f"it started from {record.start_ref}, whose commits {record.base} lacks and the diff does not show"
        raise Refusal(Code.UNMERGED_COMMITS, f"{lacking}; push the session, or merge those into {record.base} first")
    onto = _join(worktree, base, work.start) if squash else base  # what was fetched is not the session's to squash
    commit = _join(worktree, onto, tip)
    if squash and commit != onto:
        summary = message or _messages_of(worktree, work)
        commit = git.make_commit(f"{commit}^{{tree}}", [onto], summary) if git.differing(onto, commit) else onto
    checkout = _checkout_of_base(worktree, home) if commit != base else None
    return MergePlan(base, commit, work.end.tree, reviewed=work, checkout=checkout)


def land(worktree: Worktree, merge: MergePlan) -> None:
    """Move the base, and with it the files of a checkout that is on it. `settle` must follow, whatever happens."""
    if merge.commit == merge.base_commit:
        return
    if merge.checkout is None:
        why = f"ldp-gateway: merge {worktree.record.branch}"
        worktree.repository("update-ref", "-m", why, worktree.base_ref, merge.commit, merge.base_commit)
        return
    base, backup = worktree.record.base, _backup(worktree, merge)
    git = backup.git
    if (
        git.ask("config", "--bool", "merge.verifySignatures") == "true"
        and git.run("verify-commit", merge.commit).status
    ):
        advice = "push the session and merge it there, or run `git config merge.verifySignatures false` in the project"
        raise Refusal(Code.WORKSPACE_FAILED, f"merge.verifySignatures is set, and the gateway signs nothing; {advice}")
    entries = git.fields("status", "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--no-renames")
    edited = {Path(entry[3:]) for entry in entries if not entry.startswith("!!") or not entry.endswith("/")}
    incoming = [change.path for change in backup.changes]
    if in_the_way := [name for name in incoming if not edited.isdisjoint((Path(name), *Path(name).parents))]:
        detail = (
            f"the checkout of {base} has uncommitted changes to these files; commit or stash them, or move them aside"
        )
        raise Refusal(Code.MERGE_CONFLICT, detail, shown(in_the_way), checkout=shown([merge.checkout])[0])
    if git.ask("symbolic-ref", "--quiet", "HEAD") != worktree.base_ref or git.commit_of("HEAD") != merge.base_commit:
        raise Refusal(Code.WORKSPACE_FAILED, f"{merge.checkout} has just moved; merge again")
    git("update-ref", "-d", "ORIG_HEAD")  # a merge writes it first, which tells `settle` that git has begun
    backup.take()
    # A fast-forward touches only the files that change, and refuses whole if one is edited meanwhile.
    plain = git.with_setting(f"branch.{base}.mergeOptions", "")
    plain("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", merge.commit)
    if not worktree.repository.contains(worktree.base_ref, merge.commit):
        raise Refusal(Code.WORKSPACE_FAILED, f"{merge.checkout} left {base} during the merge; look at it")


def settle(worktree: Worktree, merge: MergePlan) -> bool:
    """Whether the base has moved. If not, its checkout is put back as it was."""
    has_landed = worktree.repository.contains(worktree.base_ref, merge.commit)
    if merge.checkout and os.path.isdir(merge.checkout) and (backup := _backup(worktree, merge)).exists:
        git = worktree.repository.at("-C", merge.checkout)
        has_begun = git.commit_of("ORIG_HEAD") == merge.base_commit
        if has_begun and not has_landed and git.commit_of("HEAD") == merge.base_commit:
            backup.put_back_with_index()
        backup.discard()
    if has_landed and (work := merge.reviewed):
        checkpoints.keep(worktree, work.start, work.end.tree, *work.end.parents)  # so that its diff stays readable
    return has_landed


def _backup(worktree: Worktree, merge: MergePlan) -> Backup:
    top, folder = Path(str(merge.checkout)), worktree.git_dir / f"ldp-gateway-backup-{worktree.path.name}"
    return Backup(worktree.git_in_checkout(top), top, folder, merge.base_commit, merge.commit)


def _join(worktree: Worktree, base: str, tip: str) -> str:
    record = worktree.record
    if isinstance(joined := commits.join(worktree, base, tip, f"Merge {record.branch} into {record.base}"), str):
        return joined
    advice = "update the session (`ldp-gateway sessions update`), have its agent resolve them, and merge again"
    raise Refusal(Code.MERGE_CONFLICT, f"these files conflict with {record.base}; {advice}", joined.conflicts)


def _messages_of(worktree: Worktree, work: Span) -> str:
    options = ("-z", "--reverse", "--no-merges", "--format=%B", "--encoding=UTF-8", "--no-show-signature", "-100")
    found = shown(worktree.repository.fields("log", *options, f"{work.since}..{work.end.head}", "--"))
    return "\n".join(found) or f"Work of {worktree.record.branch}"


def refs_being_rebased(git_dir: Path) -> list[str]:
    """Other worktrees come and go meanwhile, and `Path.glob` fails at a folder that has just gone."""
    refs = []
    for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
        for note in glob(pattern, root_dir=git_dir, include_hidden=True):
            with suppress(FileNotFoundError):
                refs.append((git_dir / note).read_text().strip())
    return refs


def _checkout_of_base(worktree: Worktree, home: Repository) -> str | None:
    with worktree.records_lock:
        lines = worktree.repository.fields("worktree", "list", "--porcelain", "-z")
    git_dir, path = worktree.git_dir, ""
    if worktree.base_ref in refs_being_rebased(git_dir):  # finishing or aborting it would undo the merge
        raise Refusal(Code.WORKSPACE_FAILED, f"{worktree.record.base} is being rebased; merge when that is done")
    for line in lines:
        if line.startswith("worktree "):
            path = line.removeprefix("worktree ")
            if line == lines[0] and home.main_checkout:  # git does not know it, if its records are kept elsewhere
                path = str(home.main_checkout)
        elif line == f"branch {worktree.base_ref}" and os.path.isdir(path):
            if Path(path) == git_dir:
                unknown = f"{worktree.record.base} is checked out in a folder that git has no record of"
                raise Refusal(Code.WORKSPACE_FAILED, f"{unknown}; make that folder the project's `path`, or push")
            if Path(path).parent != worktree.path.parent:
                return path
            # An agent has checked out the base in its worktree. Detach its HEAD, and leave its files alone.
            theirs = worktree.repository.at("--git-dir", git_dir / "worktrees" / Path(path).name)
            theirs("update-ref", "--no-deref", "HEAD", "HEAD")
    return None
