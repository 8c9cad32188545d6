"""The settings in a working folder that an unconfined program would obey. A sandbox can read them, and no more."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from gateway.agents.known import KNOWN_AGENTS
from gateway.confinement.box import Box
from gateway.processes.sandbox.logins import read_file, write_file
from gateway.processes.sandbox.placeholders import BLANK, Placeholder
from gateway.processes.sandbox.view import Unavailable, View

SETTINGS = (*(name for agent in KNOWN_AGENTS.values() for name in agent.project_settings), ".vscode", ".idea")


def guard(
    view: View, folder: Path, box: Box, records: Path | None, *, is_users: bool
) -> dict[Path, Placeholder | None]:
    """Returns each guarded path, with what is to stand there if nothing does. `records` are git's. This blocks.

    A user runs git and commits in a folder of their own, so there it cannot make a repository or change hooks either.
    No path is taken from a file that an agent can write, as it could then swap that path for a link.
    """
    if (found := folder.stat()).st_uid == os.geteuid() and not found.st_mode & stat.S_IWUSR:
        # No placeholder can be made there, while the agent could change the mode back.
        raise Unavailable(f"{folder} is not writable, so its settings cannot be guarded; run `chmod u+w` on it")
    guarded: dict[Path, Placeholder | None] = {folder / name: "folder" for name in (*SETTINGS, *[".git"] * is_users)}
    for agent in KNOWN_AGENTS.values():
        # Git passes over an empty folder and a socket. Only the user's own agent needs more, if it may read here.
        is_read_here = is_users and agent.settings_files and shutil.which(agent.command[0])
        guarded |= {folder / name: "file" if is_read_here else "socket" for name in agent.settings_files}
    others = [folder / ".git", folder / ".gitmodules", *(path / ".git" for path in _submodules(records))]
    if is_users:
        hooks = (Path(os.path.normpath(folder / one)) for one in _values(folder / ".git/config", "hooksPath"))
        others += [folder / one.relative_to(folder).parts[0] for one in hooks if folder in one.parents]
        others += [folder / ".pre-commit-config.yaml", folder / "lefthook.yml"]
    guarded = dict.fromkeys(filter(os.path.exists, others)) | guarded
    guarded = {path: kind for path, kind in guarded.items() if folder in path.parents and path.resolve() == path}
    write_file(str(box.blank), BLANK)
    for path, kind in guarded.items():
        view.insist(path, box.blank if kind == "socket" and not (path.is_file() or path.is_dir()) else None)
    return guarded


def _submodules(records: Path | None) -> Iterator[Path]:
    for parent, folders, files in os.walk(records / "modules") if records else ():
        if "config" in files:
            folders[:] = {"modules"} & {*folders}
            yield from (
                Path(os.path.normpath(Path(parent, one))) for one in _values(Path(parent, "config"), "worktree")
            )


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
