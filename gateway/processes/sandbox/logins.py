"""Keeping an agent's login the same in a sandbox and outside. Agents replace the file, which a mount would forbid."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

_MOST_BYTES = 2**20


class Login:
    def __init__(self, users: str, own: str) -> None:
        self._users, self._own = users, own
        self._agreed = read_file(own)

    def exchange(self) -> None:
        """The user's side wins if both have changed. A sandbox can renew a login, but not make or remove one."""
        users, own = read_file(self._users), read_file(self._own)
        with suppress(OSError):
            if users != self._agreed:
                write_file(self._own, users) if users is not None else os.unlink(self._own)
                self._agreed = users
            elif users and own and own != users and is_renewal(users, own):
                write_file(self._users, own)
                self._agreed = own


def is_renewal(before: bytes, after: bytes) -> bool:
    """Some kinds of login name a program or settings to fetch, so each must stay of its kind."""
    with suppress(ValueError, RecursionError):  # as when it is half written
        return (
            isinstance(new := json.loads(after), dict) and bool(new) and {*_kinds(new)} == {*_kinds(json.loads(before))}
        )
    return False


def _kinds(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from [(*path, str(inner))] if key == "type" else _kinds(inner, (*path, key))


def read_file(path: str) -> bytes | None:
    """Only a regular file, as the sandbox may have put a link or a pipe there."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode) and status.st_size <= _MOST_BYTES:
            return file.read(_MOST_BYTES)
    return None


def write_file(path: str, content: bytes) -> None:
    """Whole or not at all, and through no link."""
    draft = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
