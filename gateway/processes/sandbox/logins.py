"""Keeping an agent's login the same in a sandbox and outside. Agents replace the file, which a mount would forbid."""

import json
import os
import re
import stat
from contextlib import suppress

_MOST_BYTES = 2**20
_TOKEN = re.compile(r"(?i)(access|refresh|id)_?token$|^(access|refresh|last_refresh)$|^expir")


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
            elif users and own and own != users and (new := renewed(users, own)):
                write_file(self._users, new)
                self._agreed = new


def renewed(before: bytes, after: bytes) -> bytes | None:
    """Only tokens and their times are taken: other fields can name a server, a program or settings to fetch."""
    with suppress(ValueError, RecursionError):  # as when it is half written
        if (new := _with_tokens(old := json.loads(before), json.loads(after))) != old:
            return json.dumps(new).encode()
    return None


def _with_tokens(old: object, new: object) -> object:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old
    tokens = {key: value for key, value in new.items() if _TOKEN.search(key) and isinstance(value, str | int | float)}
    return {key: _with_tokens(value, new.get(key)) for key, value in old.items()} | tokens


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
