"""Finding and removing what sessions have left on this node's disk."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from gateway.confinement.box import Box
from gateway.fairness import threads
from gateway.model.workspaces import Leftover, WorkspaceRecord
from gateway.workspaces import checkpoints, notes
from gateway.workspaces.disposal import RECOVERY, dispose
from gateway.workspaces.files import remove_tree
from gateway.workspaces.git import Git
from gateway.workspaces.notes import Note
from gateway.workspaces.worktree import Worktree

_OUR_NAME = re.compile(r"[\w-]+-[0-9a-f]{8}(\.(kept|trash|rebuilding))?")


def is_ours(note: Note | None, owner: str) -> bool:
    """Release 0.1.0 wrote no notes. Another gateway's is ours once that gateway is gone."""
    return note is None or note.owner == owner or not os.path.isdir(note.owner)


def folders_in(workspaces: Path, owner: str) -> list[tuple[Path, Note | None]]:
    """Those in use too, and worktrees of which only git's records are left."""
    paths = {path for path in workspaces.glob("*") if _OUR_NAME.fullmatch(path.name) and path.is_dir()}
    for record in (note.workspace for note in notes.all_beside(workspaces)):
        if record.git_dir and Path(record.git_dir, "worktrees", Path(record.path).name).is_dir():
            paths.add(workspaces / Path(record.path).name)
    found = ((path, notes.read(path.with_suffix(""))) for path in sorted(paths))
    return [(path, note) for path, note in found if is_ours(note, owner)]


def describe_folder(path: Path, note: Note | None, owner: str) -> Leftover:
    size, newest = 0, path.stat().st_ctime if path.exists() else None
    for parent, _, files in os.walk(path):
        threads.checkpoint()
        for name in files:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                size, newest = size + status.st_size, max(newest or 0, status.st_mtime)
    return Leftover(
        name=str(path),
        kind="kept_folder" if path.suffix == ".kept" else "worktree",
        bytes=size,
        modified_at=None if newest is None else datetime.fromtimestamp(newest, UTC),
        repository=note.workspace.git_dir if note else _git_dir_of(path),
        foreign=not path.suffix and (note is None or note.owner != owner),
        session=note.session.id if note else None,
    )


def refs_in(git: Git, git_dirs: Iterable[str], workspaces: Path, owner: str) -> Iterator[Leftover]:
    """A ref's size is that of what no branch or tag holds."""
    for git_dir in sorted(set(filter(os.path.isdir, git_dirs))):
        inside = git.at("--git-dir", git_dir)
        for line in (
            inside.ask("for-each-ref", "--format=%(refname) %(committerdate:unix)", RECOVERY) or ""
        ).splitlines():
            ref, _, time = line.partition(" ")
            if is_ours(note := notes.read(workspaces / ref.removeprefix(RECOVERY)), owner):
                size = inside.ask(
                    "rev-list", "--objects", "--disk-usage", ref, "--not", "--branches", "--tags", "--remotes"
                )
                yield Leftover(
                    name=ref,
                    kind="recovery_ref",
                    bytes=None if size is None else int(size),
                    modified_at=datetime.fromtimestamp(int(time), UTC) if time else None,
                    repository=git_dir,
                    session=note.session.id if note else None,
                )


def remove(git: Git, leftover: Leftover) -> str | None:
    """Returns what is left of it. A worktree's unmerged work is kept as at a forced close. Raises OSError too."""
    path, git_dir = Path(leftover.name), leftover.repository
    if leftover.kind == "recovery_ref":
        git.at("--git-dir", str(git_dir))("update-ref", "-d", leftover.name)
    elif path.suffix or not (git_dir and os.path.isdir(git_dir)):
        remove_tree(path)
    else:
        worktree = _orphan(git, path, git_dir)
        if kept := " and ".join(filter(None, dispose(worktree))):
            return f"its unmerged work is now in {kept}; prune again to remove that too"
    return None


def forget(git: Git, note: Note) -> None:
    """Its session is gone. The note stays for as long as anything else does."""
    record, path = note.workspace, Path(note.workspace.path)
    if record.git_dir and os.path.isdir(record.git_dir):
        checkpoints.drop_all(worktree := Worktree(git, record))
        if worktree.own_dir.exists() or worktree.repository.commit_of(RECOVERY + path.name):
            return
    if not any(path.parent.glob(f"{path.name}*")):
        Box.of(record).mark.unlink(missing_ok=True)
        notes.remove(path)


def _orphan(git: Git, path: Path, git_dir: str) -> Worktree:
    """Its branch is known only from its HEAD, and is taken to be its own only if it is named after it."""
    note, own = notes.read(path), git.at("--git-dir", Path(git_dir, "worktrees", path.name))
    branch = (own.ask("symbolic-ref", "--quiet", "--short", "HEAD") or "").removeprefix("heads/")
    is_own = re.fullmatch(rf".+/{re.escape(path.name.rpartition('-')[0])}(-[0-9a-f]{{6}})?", branch)
    head = git.at("--git-dir", git_dir).commit_of("HEAD")
    record = note.workspace if note else WorkspaceRecord(path=str(path), git_dir=git_dir, start=head)
    return Worktree(git, replace(record, path=str(path), branch=branch if is_own else None))


def _git_dir_of(path: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        own_dir = Path((path / ".git").read_text().removeprefix("gitdir:").strip())
        return str(own_dir.parents[1]) if own_dir.parts[-2:] == ("worktrees", path.name) else None
    return None
