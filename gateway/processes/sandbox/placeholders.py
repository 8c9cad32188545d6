"""What stands where a sandbox must not make a setting. A mount needs something to go over."""

import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

Placeholder = Literal["folder", "file", "socket"]
BLANK = b"{ }\n"  # settings that say nothing, spelt as no user's tool would


@contextmanager
def held(lock: str, placeholders: Sequence[tuple[str, Placeholder]]) -> Iterator[None]:
    """Removing one would unmount it in every sandbox, so the last to leave does that."""
    fcntl.flock(holder := os.open(lock, os.O_RDONLY), fcntl.LOCK_SH)
    for path, kind in placeholders:
        with suppress(OSError):  # it is there; or we cannot make it, and so nor can the sandbox
            _make(path, kind)
    yield
    with suppress(BlockingIOError):
        fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path, kind in placeholders:
            with suppress(OSError):
                _remove(path, kind)


def _make(path: str, kind: Placeholder) -> None:
    if kind == "folder":
        os.mkdir(path)
    elif kind == "socket":
        os.mknod(path, stat.S_IFSOCK | 0o600)
    else:
        with open(path, "xb") as file:
            file.write(BLANK)


def _remove(path: str, kind: Placeholder) -> None:
    """Only if it is still a placeholder."""
    if kind == "folder":
        os.rmdir(path)
    elif kind == "socket":
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            os.unlink(path)
    elif stat.S_ISREG(os.lstat(path).st_mode):
        with open(path, "rb") as file:
            if file.read(len(BLANK) + 1) == BLANK:
                os.unlink(path)
