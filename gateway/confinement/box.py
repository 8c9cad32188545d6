"""What the sandboxes of one working folder keep between their runs. Everything here blocks."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from gateway.model.workspaces import WorkspaceRecord


class Box:
    def __init__(self, workspace_dir: Path, folder: Path) -> None:
        self.workspace_dir = workspace_dir
        self.folder = folder
        self.path = workspace_dir / "sandboxes" / _digest(folder)
        self.git_dir = self.path / "git"  # of a worktree, in place of the project's
        self.blank = self.path / "blank.json"  # there once a sandbox has had the folder
        self.mark = self.path.with_suffix(".delegate")  # it outlives the worktree, which can still be forked

    @classmethod
    def of(cls, workspace: WorkspaceRecord) -> "Box":
        """Of one that the gateway has made, maybe under an earlier `workspace_dir`."""
        return cls(Path(workspace.path).parents[1], Path(workspace.path))

    @property
    def delegate(self) -> str | None:
        """The last confined one that has had this worktree. From the first on, nothing in it is trusted."""
        try:
            return self.mark.read_text("utf-8")
        except FileNotFoundError:
            return None

    def history_of(self, git_dir: Path) -> Path:
        """The objects that all of a project's sandboxes may read."""
        return self.workspace_dir / "histories" / _digest(git_dir)

    def make(self) -> None:
        (self.path / "tmp").mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (self.path / "folder").symlink_to(self.folder)

    def give_to(self, delegate: str) -> None:
        self.make()
        if self.delegate != delegate:
            self.mark.write_text(delegate, "utf-8")


def abandoned(workspace_dir: Path) -> list[Path]:
    """The boxes whose folders are gone. A worktree can be rebuilt, so its box goes with its session."""
    links = (workspace_dir / "sandboxes").glob("*/")
    return [box for box in links if _is_dangling(box / "folder") and not box.with_suffix(".delegate").exists()]


def _is_dangling(link: Path) -> bool:
    return link.is_symlink() and not link.exists()


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:24]
