"""Which conflicts are still open. An agent may resolve one by editing alone, as not every agent may run git."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Snapshot, Span
from gateway.workspaces.files import open_inside
from gateway.workspaces.git import listing, shown
from gateway.workspaces.worktree import Worktree

_MARKER = re.compile(rb"(?m)^(<{7,}|>{7,})( |\r?$)")
_OUR_MARKER = "^(<{7,}|>{7,}) [0-9a-f]{40}"  # an update names the two sides by their commits
_READ_BYTES = 64 * 2**20
ADVICE = "have the agent edit or delete each, or `git add` one to take it as it is"


def unresolved(worktree: Worktree) -> list[str]:
    return shown(sorted({_path_in(entry) for entry in _open_entries(worktree)}))


def snapshot_of(worktree: Worktree, also: Sequence[str] = ()) -> Snapshot:
    """With its open conflicts, so that going back to it brings those back too."""
    snapshot = worktree.snapshot(also)
    if not (worktree.own_dir / "MERGE_MSG").exists():
        return snapshot
    return replace(snapshot, unmerged=for_index(_open_entries(worktree), len(snapshot.tree)))


def for_index(unmerged: list[str], id_chars: int) -> bytes:
    """For `update-index`, which takes a path's stages only once its plain entry is gone."""
    return listing([*(f"0 {'0' * id_chars}\t{path}" for path in dict.fromkeys(map(_path_in, unmerged))), *unmerged])


def refuse_if_rebasing(worktree: Worktree) -> None:
    names = ("rebase-merge", "rebase-apply", "sequencer")
    if any((records / name).exists() for records in (worktree.own_dir, worktree.box.git_dir) for name in names):
        raise Refusal(
            Code.DIRTY_WORKTREE, "the agent has left a rebase or cherry-pick unfinished; have it finish or abort that"
        )


def refuse_if_midway(worktree: Worktree, work: Span) -> None:
    """Markers that an update left are looked for even if they have been staged or committed since."""
    compare = ("diff-tree", "-r", "-z", "--name-only", "--no-textconv", f"-G{_OUR_MARKER}")
    suspects, ours = worktree.repository.fields(*compare, work.start, work.end.tree), f"(?m){_OUR_MARKER}".encode()
    marked = shown([path for path in suspects if _has(re.compile(ours), worktree, path)])
    if files := sorted({*unresolved(worktree), *marked}):
        raise Refusal(Code.DIRTY_WORKTREE, f"there are unresolved conflicts; {ADVICE}", files)
    refuse_if_rebasing(worktree)
    if worktree.lacking(*work.end.parents):
        detail = f"the agent has left {worktree.record.branch}, whose commits would be left out; have it switch back"
        raise Refusal(Code.UNMERGED_COMMITS, detail)


def _open_entries(worktree: Worktree) -> list[str]:
    """Of those that git's index has as unmerged. A binary file has no markers, so it must have been written since."""
    entries = worktree.git.fields("ls-files", "-uz")
    try:
        since = (worktree.own_dir / "MERGE_MSG").stat().st_mtime_ns  # written once the conflicts are in place
    except FileNotFoundError:
        return entries
    paths = {
        path
        for path in set(map(_path_in, entries))
        if _is_untouched(worktree, path, since) or _has(_MARKER, worktree, path)
    }
    return [entry for entry in entries if _path_in(entry) in paths]


def _path_in(entry: str) -> str:
    return entry.partition("\t")[2]


def _is_untouched(worktree: Worktree, path: str, since: int) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        return (worktree.path / path).lstat().st_mtime_ns <= since
    return False


def _has(marker: re.Pattern[bytes], worktree: Worktree, path: str) -> bool:
    with suppress(Refusal), open_inside(str(worktree.path), path) as file:
        return marker.search(file.read(_READ_BYTES)) is not None
    return False
