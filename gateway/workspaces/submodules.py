"""Filling a worktree's submodules: from the user's checkout where that has them, and otherwise as git would."""

import os
from collections.abc import Collection
from pathlib import Path

from gateway.model.codes import Code, Refusal
from gateway.workspaces import notes
from gateway.workspaces.files import is_plainly_in, remove_tree
from gateway.workspaces.git import GITLINK, Git
from gateway.workspaces.repository import Repository
from gateway.workspaces.worktree import Worktree


def fill(worktree: Worktree, home: Repository, only: Collection[str] | None = None) -> None:
    if (only is None or only) and not _has_own_list(worktree):
        git = home.online.at(*worktree.git.where)
        if worktree.is_confined and worktree.box.blank.exists():  # this git is not confined, and would obey its config
            links = (
                entry.partition("\t")[2] for entry in worktree.git.fields("ls-files", "-sz") if entry[:6] == GITLINK
            )
            only = [path for path in (links if only is None else only) if _is_empty(worktree.path, path)]
        notes.note_made(worktree.path, _fill(git, worktree.path, home.checkout, only))


def empty_if_untouched(worktree: Worktree, paths: list[str]) -> list[str]:
    """Git is not run in one that an agent has had, so it is made anew. Returns those that hold work."""
    made, in_use = notes.made_in(worktree.path), []
    for path in paths:
        if not (is_plainly_in(worktree.path, path) and (link := worktree.path / path / ".git").exists()):
            continue
        if (records := notes.records_of(link)) and notes.is_as_made(worktree.path, made, path):
            link.parent.rename(trash := worktree.path.with_suffix(".trash"))  # half of one would look like work
            link.parent.mkdir()
            remove_tree(trash)
            if records.is_relative_to(worktree.own_dir / "modules"):
                remove_tree(records)
        else:
            in_use.append(path)
    return in_use


def _is_empty(folder: Path, path: str) -> bool:
    return is_plainly_in(folder, f"{path}/.git") and not any((folder / path).glob("*"))


def _has_own_list(worktree: Worktree) -> bool:
    """A confined agent must not have the gateway fetch from an address of its choosing."""
    if not (worktree.is_confined and os.path.lexists(worktree.path / ".gitmodules")):
        return False
    git, starts = worktree.repository, (worktree.base_ref, worktree.record.start)
    known = [git.ask("rev-parse", "--verify", f"{start}:.gitmodules") for start in starts if start]
    return worktree.git.ask("hash-object", ".gitmodules") not in [*filter(None, known)]


def _fill(git: Git, folder: Path, users: Path | None, only: Collection[str] | None) -> list[str]:
    if not (folder / ".gitmodules").is_file():
        return []
    links = (entry.split(None, 4) for entry in git.fields("ls-files", "-stz") if entry.startswith(f"H {GITLINK}"))
    commits, filled = {path: commit for _, _, commit, _, path in links}, []
    listed = git.ask("config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$") or ""
    for key, _, path in (entry.partition("\n") for entry in listed.split("\0")):
        if path in commits and (only is None or path in only):
            section, theirs = key.removesuffix(".path"), users and users / path
            try:
                _check_out(git, section, folder, path, theirs if _has(git, theirs, commits[path]) else None)
            except Refusal as refusal:
                advice = f"to go without it, run `git config {section}.update none` in the project"
                raise Refusal(
                    Code.SETUP_FAILED, f"the submodule {path} is empty ({advice}): {refusal.detail}"
                ) from None
            if (folder / path / ".git").exists():
                _fill(git.at("-C", folder / path), folder / path, theirs, None)
                filled.append(path)
    return filled


def _has(git: Git, theirs: Path | None, commit: str) -> bool:
    return bool(theirs and (theirs / ".git").exists() and git.at("-C", theirs).commit_of(commit))


def _check_out(git: Git, section: str, folder: Path, path: str, source: Path | None) -> None:
    """The user's copy needs no network or login, and has commits that are not pushed yet."""
    if git.ask("config", f"{section}.active") is None:  # `submodule init` would write to the user's own config
        git = git.with_setting(f"{section}.active", "true")
    local = git.with_setting("protocol.file.allow", "always").with_setting(f"{section}.url", str(source))
    (local if source else git)("submodule", "--quiet", "update", "--force", "--", path)
    if source and (folder / path / ".git").exists():
        url = git.at("-C", source).ask("config", "remote.origin.url") or str(source)
        git.at("-C", folder / path)("config", "remote.origin.url", url)
