"""Reading and removing an agent's files without ever leaving its folder."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from gateway.model.attachments import FOLDER
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Artifact

# Ignored files that are surely nobody's work.
CACHES = re.compile(r"(^|/)(__pycache__|node_modules|\.venv|\.\w+_cache)/|\.pyc$|(^|/)\.DS_Store$")
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # without the last, opening a pipe would wait for ever


def open_inside(folder: str, name: str, *, also_git: bool = False) -> BinaryIO:
    """A regular file. Each step is opened from the one before, so a link swapped in meanwhile is not followed."""
    *steps, last = parts = name.split("/")
    with suppress(OSError, ValueError), ExitStack() as opened:
        if not any(part in ("", ".", "..") or (part.lower() == ".git" and not also_git) for part in parts):
            parent = None
            for step in (folder, *steps):
                opened.callback(os.close, parent := os.open(step, _NO_LINK | os.O_DIRECTORY, dir_fd=parent))
            opened.callback(os.close, file := os.open(last, _NO_LINK, dir_fd=parent))
            if stat.S_ISREG(os.fstat(file).st_mode):
                return os.fdopen(os.dup(file), "rb")
    raise Refusal(Code.NOT_FOUND, f"the workspace has no regular file {name!r:.300}")


def names_in(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in (".git", FOLDER))
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in sorted(files))


def artifact(folder: str, name: str) -> Artifact | None:
    """None for whatever could not be served."""
    try:
        name.encode()
        with open_inside(folder, name) as file:
            facts = os.fstat(file.fileno())
        return Artifact(name, facts.st_size, datetime.fromtimestamp(facts.st_mtime, UTC))
    except (Refusal, ValueError, OverflowError):
        return None


def copy_folder(folder: str, target: Path) -> None:
    """Whole or not at all. Links stay links, and sockets and pipes are left out."""

    def copy(path: str, to: str) -> None:
        with suppress(Refusal), open_inside(folder, os.path.relpath(path, folder), also_git=True) as file:
            with open(to, "wb") as made:
                shutil.copyfileobj(file, made)
            os.chmod(to, stat.S_IMODE((status := os.fstat(file.fileno())).st_mode))
            os.utime(to, ns=(status.st_atime_ns, status.st_mtime_ns))
            return
        if stat.S_ISREG(os.lstat(path).st_mode):
            raise OSError(f"{path} cannot be read")

    try:
        shutil.copytree(folder, target, symlinks=True, copy_function=copy)
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        raise


def is_plainly_in(folder: Path, name: str) -> bool:
    """Whether the way to a name leads through no link."""
    return (folder / name).parent.resolve() == (folder.resolve() / name).parent


def remove_tree(folder: Path) -> None:
    """Raises OSError for what stays. Some tools, such as Go's, make their folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        folder.chmod(0o700)
        for parent, folders, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in folders):
                if not inner.is_symlink():
                    with suppress(OSError):
                        inner.chmod(0o700)
        shutil.rmtree(folder)
