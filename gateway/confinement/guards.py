"""The settings in a working folder that an unconfined program would obey. A sandbox can read them, and no more."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gateway.agents.known import KNOWN_AGENTS
from gateway.confinement.box import Box
from gateway.processes.sandbox.logins import read_file, write_file
from gateway.processes.sandbox.placeholders import BLANK, Placeholder
from gateway.processes.sandbox.view import View

SETTINGS = (*(name for agent in KNOWN_AGENTS.values() for name in agent.project_settings), ".vscode", ".idea")


def guard(view: View, folder: Path, box: Box, *, is_users: bool) -> list[tuple[Path, Placeholder]]:
    """Returns the placeholders that keep it from making those that are not there. This blocks.

    A user runs git and commits in a folder of their own, so there it cannot make a repository or change hooks either.
    """
    # Git passes over an empty folder and a socket. But the user's own agent may read here, and needs a file.
    file: Placeholder = "file" if is_users else "socket"
    placeholders: list[tuple[Path, Placeholder]] = [
        (folder / name, file if ".json" in name else "folder") for name in (*SETTINGS, *[".git"] * is_users)
    ]
    others = [".git", ".gitmodules", *(f"{path}/.git" for path in _values(folder / ".gitmodules", "path"))]
    if is_users:
        hooks = (Path(os.path.normpath(folder / one)) for one in _values(folder / ".git/config", "hooksPath"))
        others += [one.relative_to(folder).parts[0] for one in hooks if folder in one.parents]
        others += [".pre-commit-config.yaml", "lefthook.yml"]
    write_file(str(blank := box.path / "blank.json"), BLANK)
    for path, kind in (*placeholders, *((path, None) for name in others if os.path.exists(path := folder / name))):
        if folder in Path(os.path.realpath(path)).parents:  # a link may lead to what it must not see
            view.insist(path, blank if kind == "socket" and not (path.is_file() or path.is_dir()) else None)
    return placeholders


def lend(view: View, settings: Path, own: Path) -> None:
    """Let it add to a folder of settings, in a private one. What is there already stays read-only."""
    if not settings.is_symlink():
        own.mkdir(0o700, parents=True, exist_ok=True)
        view.insist(settings, own, writable=True)
        for path in settings.glob("*"):
            if not path.is_symlink():
                view.insist(path)


def _values(git_config: Path, key: str) -> Iterator[str]:
    text = os.fsdecode(read_file(str(git_config)) or b"")
    return (found[1].strip() for found in re.finditer(rf'(?im)^[ \t]*{key}[ \t]*=[ \t]*"?([^"\n\0]+)', text))
