"""Bringing ignored files, such as `.env`, from the user's checkout into a new worktree."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gateway.fairness import threads
from gateway.model.codes import Code, Refusal
from gateway.model.text import decode_saved
from gateway.workspaces import notes
from gateway.workspaces.files import is_plainly_in, open_inside
from gateway.workspaces.git import shown
from gateway.workspaces.repository import Repository
from gateway.workspaces.worktree import Worktree

_INCLUDE = ".worktreeinclude"
_INCLUDE_BYTES = 2**20


def copy_ignored(worktree: Worktree, home: Repository, copy: Sequence[str]) -> list[str]:
    """Returns warnings. A file that is there already stays as it is."""
    if (checkout := home.checkout) is None:
        return ["`copy` has nothing to take from, as the project's repository is bare"] if copy else []
    if not (patterns := [*_included(checkout), *(f"/{one.removeprefix('./')}" for one in copy)]):
        return []
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text("\n".join(patterns), "utf-8")
        found = home.git.fields("ls-files", "-z", "--others", "--ignored", f"--exclude-from={file.name}")
    new = [name for name in found if not name.endswith("/") and not os.path.lexists(worktree.path / name)]
    inside = [name for name in new if is_plainly_in(worktree.path, name) and _stays_in(checkout, name)]
    ignored = worktree.git.ignored_among(inside)
    try:
        for name in ignored:
            threads.checkpoint()
            _copy(checkout / name, worktree.path / name, worktree.path.with_suffix(".copying"))
    finally:
        notes.note_made(worktree.path, copied := [name for name in ignored if os.path.lexists(worktree.path / name)])
        if note := notes.read(worktree.path):
            notes.amend(worktree.path, copied=[*note.copied, *shown(copied)])
    absent = [one for one in copy if not any(sign in one for sign in "*?[") and not os.path.lexists(checkout / one)]
    reasons = {
        "they lead out of the repository": set(new) - set(inside),
        "git does not ignore them, so they would be committed": set(inside) - set(ignored),
        f"{checkout} does not have them": set(absent),
    }
    return [
        f"some files were not copied, as {why}: {', '.join(shown(sorted(names))):.500}"
        for why, names in reasons.items()
        if names
    ]


def _included(checkout: Path) -> list[str]:
    """Never a worktree's, in which an agent could name any ignored file."""
    try:
        with open_inside(str(checkout.resolve()), _INCLUDE) as file:
            return [line.strip() for line in decode_saved(file.read(_INCLUDE_BYTES)).splitlines()]
    except Refusal:
        return []
    except UnicodeError:
        raise Refusal(Code.SETUP_FAILED, f"{_INCLUDE} is not UTF-8 text; save it as UTF-8") from None


def _stays_in(checkout: Path, name: str) -> bool:
    return Path(os.path.realpath(checkout / name)).is_relative_to(checkout.resolve())


def _copy(source: Path, target: Path, draft: Path) -> None:
    """Whole or not at all. A link stays one, and leads to the same place in the worktree."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(os.path.relpath(os.path.realpath(source), source.parent.resolve()))
    else:
        shutil.copy2(source, draft)
        draft.rename(target)
