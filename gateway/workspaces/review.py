"""What a session or one of its turns has changed: commits, edits and new files alike."""

import hashlib
import os
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from gateway.model.checks import CheckState
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Diff, FileChange, Rename, Snapshot, Span
from gateway.workspaces import notes
from gateway.workspaces.git import Change, Git, Result, failed, shown
from gateway.workspaces.worktree import Worktree

_STATUS: dict[str, Literal["added", "deleted"]] = {"A": "added", "R": "added", "D": "deleted"}
_SHORTEST_REVISION = 7
_COMPARE = ("diff-tree", "-r", "--find-renames", "--ignore-submodules=none")


class _Entry(NamedTuple):
    letter: str
    paths: list[str]  # the old and the new, for a rename
    added: int | None
    removed: int | None


def work_of(worktree: Worktree) -> Span:
    """All that a merge would bring."""
    start = fork_point(worktree, now := worktree.snapshot())
    return Span(start, start, now)


def since(worktree: Worktree, before: Snapshot) -> Span:
    return Span(before.tree, before.head, worktree.snapshot())


def fork_point(worktree: Worktree, snapshot: Snapshot) -> str:
    """The newest commit that it shares with the base, or with what it started from."""
    git, start = worktree.repository, worktree.record.start
    bases = [one for one in (start, git.commit_of(worktree.base_ref)) if one] or [worktree.base_commit()]
    shared = [found for base in bases if (found := git.ask("merge-base", base, *snapshot.parents))] or bases[:1]
    return shared[-1] if len(shared) > 1 and git.contains(shared[-1], shared[0]) else shared[0]


def revision_of(span: Span) -> str:
    """Names all that a merge would bring: the same files from another fork point can undo the base's work."""
    return hashlib.sha256(" ".join((*span.end.parents, span.start, span.end.tree)).encode()).hexdigest()[:40]


def has_revision(span: Span, given: str) -> bool:
    """Whole, or by its start, as with a commit."""
    return len(given) >= _SHORTEST_REVISION and revision_of(span).startswith(given)


def left_out(worktree: Worktree, files: list[str]) -> list[str]:
    """Inner repositories with work that is not among the changed `files`."""
    made = notes.made_in(worktree.path)
    filled = [name for name in made if (worktree.path / name / ".git").is_file()]
    edited = [name for name in filled if not notes.is_as_made(worktree.path, made, name)]
    return [name for name in shown([*edited, *worktree.unborn_repositories()]) if name not in files]


def behind(worktree: Worktree, work: Span) -> int | None:
    """None if it follows something other than its base."""
    if worktree.record.start_ref:
        return None
    count = worktree.repository.ask("rev-list", "--count", worktree.base_ref, "--not", *work.end.parents, "--")
    return None if count is None else int(count)


def changed_files(worktree: Worktree) -> dict[str, Change]:
    with worktree.looking() as looked_at:
        work = work_of(looked_at)
        return {shown([one.path])[0]: one for one in looked_at.repository.changes(work.start, work.end.tree)}


def outside(worktree: Worktree, files: list[str]) -> list[str]:
    """The files that the session's preset did not expect to change."""
    expected = worktree.record.paths
    return [name for name in files if expected and not any(PurePosixPath(name).is_relative_to(p) for p in expected)]


def diff(worktree: Worktree, span: Span, file: str | None, most_bytes: int, context: int) -> Diff:
    git = worktree.repository  # not the worktree, whose .gitattributes could pass text off as binary
    entries, changes = _entries(git, span, file), list[FileChange]()
    for entry in sorted(entries, key=lambda one: os.fsencode(one.paths[-1])):
        *old, new = shown(entry.paths)
        changes += [FileChange(name, "deleted", 0, 0) for name in old]
        changes.append(FileChange(new, _STATUS.get(entry.letter, "modified"), entry.added, entry.removed))
    patch = _patch(git, span, entries if file else [], most_bytes, f"--unified={context}")
    text = patch.output.decode(errors="replace")
    if patch.cut:
        limit = "output_bytes" if file else "diff_bytes"
        text = text[: text.rfind("\n") + 1] + f"[the patch is cut here, at {most_bytes} bytes (limits.{limit})]\n"
    logged = ("-z", "--format=%h %s", "--encoding=UTF-8", "--no-show-signature", "-1000")
    files = sorted(change.path for change in changes)
    return Diff(
        revision=revision_of(span),
        commits=shown(git.fields("log", *logged, *span.end.parents, f"^{span.since}", "--")),
        files=files,
        changes=changes,
        renames=[Rename(*shown(entry.paths)) for entry in entries if entry.letter == "R"],
        outside_files=outside(worktree, files),
        checks=[
            CheckState(one.name, one.passed, one.task, one.tree == span.end.tree) for one in worktree.record.verdicts
        ],
        patch=text,
        truncated=patch.cut,
    )


def exact_patch(worktree: Worktree, span: Span, file: str | None, most_bytes: int) -> bytes:
    """For `git apply`: with binary files, every byte as it is, and whole or not at all."""
    git = worktree.repository
    if (patch := _patch(git, span, _entries(git, span, file) if file else [], most_bytes, "--binary")).cut:
        advice = "take it from git, in the session's folder" if file else "ask for one file at a time"
        raise Refusal(Code.TOO_LARGE, f"the patch has over {most_bytes} bytes (limits.output_bytes); {advice}")
    return patch.output


def _entries(git: Git, span: Span, file: str | None) -> list[_Entry]:
    fields, named = iter(git.fields(*_COMPARE, "-z", "--raw", "--numstat", span.start, span.end.tree)), []
    entries = list[_Entry]()
    for field in fields:  # the names of all come first, and then the counts of all
        if field.startswith(":"):
            letter = field.split()[-1][0]
            named.append((letter, [next(fields) for _ in range(2 if letter == "R" else 1)]))
            continue
        (letter, paths), (added, removed, name) = named[len(entries)], field.split("\t", 2)
        for _ in () if name else paths:
            next(fields)
        entries.append(_Entry(letter, paths, *(None if lines == "-" else int(lines) for lines in (added, removed))))
    if file is not None and not (entries := [one for one in entries if file.removeprefix("./") in shown(one.paths)]):
        raise Refusal(Code.NOT_FOUND, f"file: this diff has no {file!r:.300}; give a path from the worktree's top")
    return entries


def _patch(git: Git, span: Span, only: list[_Entry], most_bytes: int, *options: str) -> Result:
    paths, ends = [path for entry in only for path in entry.paths], (span.start, span.end.tree)
    words = (*_COMPARE, "--patch", "--no-ext-diff", "--no-textconv", *options, *ends, "--", *paths)
    if (patch := git.run(*words, most_bytes=most_bytes)).status and not patch.cut:
        raise failed("diff-tree", patch)
    return patch
