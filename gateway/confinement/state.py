"""A known agent's own state: a private folder in place of the user's, with the user's settings and login in it.

So it sees no other conversation, and what it writes there is read by no agent outside. Everything here blocks.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gateway.agents.agent import State
from gateway.processes.sandbox.logins import read_file, write_file
from gateway.processes.sandbox.view import View

_USERS = Path("/run/ldp-gateway/settings")
_BASE_URL = re.compile(r"""(?im)^[^#\n]*?base_?url["']?[ \t]*[=:][ \t]*["']?(https?://[\w.:@\[\]-]+)""")


def give(view: View, state: State, own: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each login, with its copy. `own` is the agent's to change, so nothing here goes below its top."""
    own.mkdir(0o700, parents=True, exist_ok=True)
    view.insist(state.folder, own, writable=True)
    found = {path.name: path for path in state.beside}
    found |= {path.name: path for pattern in state.settings for path in state.folder.glob(pattern)}
    logins = {name: state.folder / name for name in state.logins}
    for name, path in (found | logins).items():
        users = Path(os.path.realpath(path))
        with suppress(OSError):  # the agent has put a folder in its place, and so goes without
            if users.is_dir():
                view.insist(shown := _USERS / own.name / name, users)
                (draft := own / os.urandom(6).hex()).symlink_to(shown)
                _replace(draft, own / name)
            elif (content := read_file(str(users))) is not None:
                write_file(str(own / name), content)
            elif name in logins:
                (own / name).unlink()
        if name in logins:
            yield users, own / name


def base_urls(state: State) -> Iterator[str]:
    """Of the providers that the user has named in its settings."""
    for path in (path for pattern in state.settings for path in state.folder.glob(pattern)):
        if path.suffix in (".json", ".jsonc", ".toml") or path.name == ".env":
            yield from _BASE_URL.findall(os.fsdecode(read_file(os.path.realpath(path)) or b""))


def _replace(draft: Path, target: Path) -> None:
    try:
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
