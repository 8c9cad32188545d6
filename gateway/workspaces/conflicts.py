"""Which conflicts are still open. An agent may resolve one by editing alone, as not every agent may run git."""

import re
from contextlib import suppress

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Span
from gateway.workspaces.files import open_inside
from gateway.workspaces.git import shown
from gateway.workspaces.worktree import Worktree

_MARKER = re.compile(rb"(?m)^(<{7,}|>{7,})( |\r?$)")
_OUR_MARKER = "^(<{7,}|>{7,}) [0-9a-f]{40}"  # an update names the two sides by their commits
_READ_BYTES = 64 * 2**20
ADVICE = "have the agent edit or delete each, or `git add` one to take it as it is"


def unresolved(worktree: Worktree) -> list[str]:
    """Of those that git's index has as unmerged. A binary file has no markers, so it must have been written since."""
    paths = sorted({entry.partition("\t")[2] for entry in worktree.git.fields("ls-files", "-uz")})
    try:
        since = (worktree.own_dir / "MERGE_MSG").stat().st_mtime_ns  # written once the conflicts are in place
    except FileNotFoundError:
        return shown(paths)
    return shown([path for path in paths if _is_untouched(worktree, path, since) or _has(_MARKER, worktree, path)])


def refuse_if_rebasing(worktree: Worktree) -> None:
    if any((worktree.own_dir / name).exists() for name in ("rebase-merge", "rebase-apply", "sequencer")):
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


def _is_untouched(worktree: Worktree, path: str, since: int) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        return (worktree.path / path).lstat().st_mtime_ns <= since
    return False


def _has(marker: re.Pattern[bytes], worktree: Worktree, path: str) -> bool:
    with suppress(Refusal), open_inside(str(worktree.path), path) as file:
        return marker.search(file.read(_READ_BYTES)) is not None
    return False
