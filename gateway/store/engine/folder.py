"""The state folder, which one gateway holds at a time."""

import asyncio
import fcntl
import os
from contextlib import suppress
from pathlib import Path

from gateway.model.codes import SetupError

_LOCK = "gateway.lock"
_LEFTOVER_WAIT_SECS = 10


class FolderBusy(SetupError):
    pass


class StateFolder:
    """Holds the folder until `release` or the end of the process, however that comes."""

    def __init__(self, path: Path, lock: int | None = None) -> None:
        """`lock` is what `hand_over` gave the gateway before this one."""
        self.database = database_in(path)
        self._is_handed_over = False
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = os.open(path / _LOCK, os.O_RDWR | os.O_CREAT, 0o600) if lock is None else lock
            # Every git inherits this, so it stays locked until the last of them has ended.
            self.lease = os.open(path / "children.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise SetupError(f"cannot use the state folder {path}: {error.strerror}; set gateway.state_dir") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            os.close(self.lease)
            raise FolderBusy(
                f"another ldp-gateway is using {path}; stop it, or give this one another gateway.state_dir"
            ) from None
        if lock is None:
            os.ftruncate(self._lock, 0)

    async def wait_for_leftovers(self) -> None:
        """Let the processes of a gateway that was killed come to their end."""
        for _ in range(_LEFTOVER_WAIT_SECS * 50):
            with suppress(BlockingIOError):
                return fcntl.flock(self.lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await asyncio.sleep(0.02)
        return None

    def announce(self, url: str) -> None:
        """Tell the command line where the holder listens."""
        with suppress(OSError):  # a full disk must not stop a start
            os.ftruncate(self._lock, os.pwrite(self._lock, url.encode(), 0))

    def hand_over(self) -> int:
        """A descriptor that keeps the folder held, and its address announced, past `release`."""
        self._is_handed_over = True
        return os.dup(self._lock)

    def release(self) -> None:
        if not self._is_handed_over:
            os.ftruncate(self._lock, 0)
        os.close(self._lock)
        os.close(self.lease)


def database_in(state_dir: Path) -> Path:
    return state_dir / "gateway.db"


def is_held(path: Path) -> bool:
    try:
        with open(path / _LOCK) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def announced_url(path: Path) -> str | None:
    """Where the folder's holder listens. One that was killed leaves its address behind."""
    try:
        return (path / _LOCK).read_text() or None
    except OSError:
        return None
