"""What a session has changed since it left the base: commits, edits and new files alike."""

import hashlib
from pathlib import PurePosixPath
from typing import Literal

from gateway.model.workspaces import Diff, FileChange
from gateway.workspaces.git import Git, failed, shown
from gateway.workspaces.worktree import Worktree

_STATUS: dict[str, Literal["added", "deleted"]] = {"A": "added", "D": "deleted"}
_COMPARE = ("diff-tree", "-r", "--no-renames")


def differing(git: Git, one: str, other: str) -> list[str]:
    return git.fields(*_COMPARE, "-z", "--name-only", one, other)


def changed_files(worktree: Worktree) -> list[str]:
    return shown(differing(worktree.git, fork_point(worktree, "HEAD"), worktree.snapshot()))


def outside(worktree: Worktree, files: list[str]) -> list[str]:
    """The files that the session's preset did not expect to change."""
    expected = worktree.record.paths
    return [name for name in files if expected and not any(PurePosixPath(name).is_relative_to(p) for p in expected)]


def diff(worktree: Worktree, most_bytes: int) -> Diff:
    # Not through the worktree, whose .gitattributes could pass text off as binary.
    git, head = worktree.repository, worktree.head()
    ends = (fork_point(worktree, head), worktree.snapshot())
    named = git.fields(*_COMPARE, "-z", "--name-status", *ends)
    counted = [entry.split("\t", 2)[:2] for entry in git.fields(*_COMPARE, "-z", "--numstat", *ends)]
    files = shown(named[1::2])
    changes = [
        FileChange(name, _STATUS.get(letter, "modified"), *(None if lines == "-" else int(lines) for lines in counts))
        for name, letter, counts in zip(files, named[::2], counted, strict=True)
    ]
    patch = git.run(*_COMPARE, "--patch", "--no-ext-diff", "--no-textconv", *ends, most_bytes=most_bytes)
    if patch.status and not patch.cut:
        raise failed("diff-tree", patch)
    text = patch.output.decode(errors="replace")
    if patch.cut:
        text = text[: text.rfind("\n") + 1] + f"[the patch is cut here, at {most_bytes} bytes (limits.diff_bytes)]\n"
    return Diff(
        revision=revision_of(head, *ends),
        commits=shown(git.fields("log", "-z", "--format=%h %s", "--no-show-signature", "-1000", f"{ends[0]}..{head}")),
        files=files,
        changes=changes,
        outside_files=outside(worktree, files),
        patch=text,
        truncated=patch.cut,
    )


def revision_of(head: str, fork_point: str, tree: str) -> str:
    """Names all that a merge would bring: the same files from another fork point can undo the base's work."""
    return hashlib.sha256(f"{head} {fork_point} {tree}".encode()).hexdigest()[:40]


def fork_point(worktree: Worktree, head: str) -> str:
    base = worktree.base_commit()
    shared = worktree.git.run("merge-base", base, head)
    return base if shared.status else shared.output.decode().strip()
