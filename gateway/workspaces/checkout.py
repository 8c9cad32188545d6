"""Putting a checkout's files back after git has failed halfway through changing them, which it does not do itself."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gateway.workspaces.files import is_plainly_in
from gateway.workspaces.git import GITLINK, Change, Git, listing

_ABSENT = "000000"
_COMPARED_BYTES = 16 * 2**20


class Backup:
    """Git replaces a file and never writes into it. So a hard link keeps the old one, and needs no room or filter."""

    def __init__(self, git: Git, top: Path, folder: Path, before: str, after: str) -> None:
        self.git = git
        self._top = top
        self._folder = folder
        self._before = before
        self.changes = git.changes(before, after)

    @property
    def exists(self) -> bool:
        return self._folder.is_dir()

    def take(self) -> None:
        self.discard()
        (draft := self._folder.with_suffix(".new")).mkdir(0o700, parents=True)
        for number, change in enumerate(self.changes):
            if self._is_file(change.path):
                _link(self._top / change.path, draft / str(number))
        draft.rename(self._folder)

    def put_back(self, only: Iterable[str] | None = None) -> None:
        """What somebody else has written meanwhile stays. It is safe to repeat."""
        wanted = None if only is None else set(only)
        chosen = [(number, one) for number, one in enumerate(self.changes) if wanted is None or one.path in wanted]
        for number, change in chosen:  # first, as a new file can be where an old one's folder was
            if self._is_file(change.path) and not self._is_saved(number) and self._is_gits(change):
                (path := self._top / change.path).unlink()
                self._remove_empty_folders(path.parent)
        for number, change in chosen:
            saved, path = self._folder / str(number), self._top / change.path
            if os.path.lexists(saved) and not os.path.lexists(path) and is_plainly_in(self._top, change.path):
                path.parent.mkdir(parents=True, exist_ok=True)
                _link(saved, path)

    def put_back_with_index(self) -> None:
        """Git may have got as far as writing the index. A file that somebody else has staged since stays as it is."""
        found = self.git.fields("diff-index", "--cached", "-z", "--no-renames", self._before)
        staged = {path: ids.split()[3] for ids, path in zip(found[::2], found[1::2], strict=True)}
        gits = [one for one in self.changes if staged.get(one.path) in (None, one.new_id)]
        self.put_back(one.path for one in gits)
        if entries := [f"{one.old_mode} {one.old_id}\t{one.path}" for one in gits if one.path in staged]:
            self.git("update-index", "-z", "--index-info", stdin=listing(entries))

    def discard(self) -> None:
        for folder in (self._folder.with_suffix(".new"), self._folder):
            shutil.rmtree(folder, ignore_errors=True)

    def _is_file(self, name: str) -> bool:
        return is_plainly_in(self._top, name) and ((path := self._top / name).is_symlink() or path.is_file())

    def _is_saved(self, number: int) -> bool:
        with suppress(FileNotFoundError):
            saved, now = (self._folder / str(number)).lstat(), (self._top / self.changes[number].path).lstat()
            return (saved.st_mtime_ns, saved.st_size) == (now.st_mtime_ns, now.st_size)
        return False

    def _is_gits(self, change: Change) -> bool:
        """Whether the file has what git meant to write, or the start of that."""
        if change.new_mode in (_ABSENT, GITLINK):
            return False
        if (path := self._top / change.path).is_symlink():
            return os.readlink(path) == self.git("cat-file", "blob", change.new_id)
        with path.open("rb") as file:
            written = file.read(_COMPARED_BYTES)
        meant = self.git.run("cat-file", "--filters", f"--path={change.path}", change.new_id, most_bytes=len(written))
        # A filter that has broken cannot say. Git's own checks found the file unedited a moment before.
        return meant.output == written or bool(meant.status and not meant.cut)

    def _remove_empty_folders(self, folder: Path) -> None:
        with suppress(OSError):
            while folder != self._top:
                folder.rmdir()
                folder = folder.parent


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # on another disk, or one that has no hard links
        shutil.copy2(source, target, follow_symlinks=False)
