"""What stands where a sandbox must not make a setting. A mount needs something to go over."""

import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from gateway.model import disk

Placeholder = Literal["folder", "file", "socket"]
BLANK = b"{ }\n"  # settings that say nothing, spelt as no user's tool would
_ROOM_SECS = 0.1


@contextmanager
def held(lock: str, guarded: Sequence[tuple[str, Placeholder | None]], copies: Sequence[str]) -> Iterator[None]:
    """Removing one would unmount it in every sandbox, so the last to leave does that. The `copies` go with them."""
    fcntl.flock(holder := os.open(lock, os.O_RDONLY), fcntl.LOCK_SH)
    placeholders = [(path, kind) for path, kind in guarded if kind]
    for path, kind in placeholders:
        _make_if_missing(path, kind)
    yield
    with suppress(BlockingIOError):
        fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path, kind in placeholders:
            with suppress(OSError):
                _remove(path, kind)
        for path in copies:
            with suppress(OSError):
                os.unlink(path)


class Watch:
    """A mount falls off when a program outside replaces what is under it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._held = {}
        for path in paths:
            with suppress(OSError):
                self._held[path] = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # so that its number is not used again

    def replaced(self) -> str | None:
        for path, held in self._held.items():
            with suppress(OSError):
                if os.path.samestat(os.lstat(path), os.fstat(held)):
                    continue
            return path
        return None


def _make_if_missing(path: str, kind: Placeholder) -> None:
    """It waits out a full disk, as the sandbox could make the setting itself once there is room."""
    while True:
        try:
            return _make(path, kind)
        except OSError as error:
            if disk.retry_after_for(error) is None:
                return None  # it is there; or we cannot make it, and so nor can the sandbox
        time.sleep(_ROOM_SECS)


def _make(path: str, kind: Placeholder) -> None:
    if kind == "folder":
        os.mkdir(path)
    elif kind == "socket":
        os.mknod(path, stat.S_IFSOCK | 0o600)
    else:
        with open(path, "xb", buffering=0) as file:
            try:
                file.write(BLANK)
            except OSError:
                os.unlink(path)  # an empty one would pass for the user's own
                raise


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
