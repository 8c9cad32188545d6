"""The gateway's own git, for a worktree that a confined agent has had. It is confined too.

The agent chooses which of the user's filters run, can rewrite a filter's script, and can swap a file for a link while
git is at it. So git sees only the worktree and its repository, and has no network; and a filter can change nothing.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from gateway.confinement.box import Box
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import WorkspaceRecord
from gateway.processes.sandbox.confine import TIED, read_only
from gateway.processes.sandbox.view import Unavailable
from gateway.workspaces import variables
from gateway.workspaces.git import Git

_FILTER, _DRIVER = re.compile(r"filter\..*\.(clean|smudge|process)"), re.compile(r"merge\..*\.driver")
# These run nothing of the worktree's, and need the repository.
_KNOWN = re.compile(r'"?(/[\w./-]+/)?git[- ](lfs|crypt)"?( [\w%=-]+)+')
_NAMING_FILES = ("core.excludesfile", "core.attributesfile")
_MIRROR_SECS = 60


def for_files(git: Git, record: WorkspaceRecord, folder: Path) -> Git:
    """`folder` has the session's files, or is about to. `git` is at its records."""
    listed = iter(git.fields("config", "--list", "--show-origin", "-z"))
    git_dir, shown = Path(str(record.git_dir)), set[str]()
    with _as_refusal():
        for origin, entry in zip(listed, listed, strict=True):
            key, _, value = entry.partition("\n")
            shown |= {origin.removeprefix("file:"), os.path.expanduser(value) * (key in _NAMING_FILES)}
            if _FILTER.fullmatch(key) and value and not _KNOWN.fullmatch(value):
                git = git.with_setting(key, _harmless(value, git_dir, takes_name=not key.endswith(".process")))
            elif _DRIVER.fullmatch(key) and value != "true":
                git = git.with_setting(key, "git merge-file -q %A %O %B")
        if (alternates := git_dir / "objects/info/alternates").exists():
            shown |= {str(git_dir / "objects" / os.fsdecode(line)) for line in alternates.read_bytes().splitlines()}
        files = [Path(name) for name in shown if name.startswith("/") and os.path.exists(name)]
        outside = [
            path
            for path in files
            if not path.resolve().is_relative_to(folder) and git_dir not in path.resolve().parents
        ]
        return _confined(git, record, outside, [folder, git_dir, *Box.of(record).path.glob("tmp")])


def for_inner(git: Git, record: WorkspaceRecord, own_dir: Path) -> Git:
    """For a repository inside the worktree, whose config can name any program. It can write nothing."""
    with _as_refusal():
        git = _confined(git, record, [Path(record.path), *own_dir.glob("modules")], [])
    return replace(git, timeout_secs=min(git.timeout_secs, _MIRROR_SECS), before=(*git.before, *TIED), lease=None)


def for_mirror(git: Git, record: WorkspaceRecord) -> Git:
    """The agent's own repository can name any program, so this git has only what the agent has, and not for long."""
    box = Box.of(record)
    with _as_refusal():
        git = _confined(git, record, [box.history_of(Path(str(record.git_dir)))], [box.git_dir])
    git = replace(git, timeout_secs=min(git.timeout_secs, _MIRROR_SECS), before=(*git.before, *TIED), lease=None)
    return git.at("--git-dir", box.git_dir, "--work-tree", "/var/tmp")


def _confined(git: Git, record: WorkspaceRecord, shown: Iterable[Path], writable: Iterable[Path]) -> Git:
    assert git.sandboxes
    before = git.sandboxes.around_git(variables.of_user(), record, shown, writable)
    return replace(git, before=tuple(before)).with_env(TMPDIR="/tmp")


def _harmless(command: str, git_dir: Path, *, takes_name: bool) -> str:
    """Git puts a file's name in place of %f, which must not land inside our quotes."""
    if not takes_name:
        return shlex.join([*read_only(git_dir), "/bin/sh", "-c", command])
    script = re.sub("%(.)", lambda found: {"f": '"$1"', "%": "%"}.get(found[1], found[0]), command)
    return shlex.join([*read_only(git_dir), "/bin/sh", "-c", script, "sh"]).replace("%", "%%") + " %f"


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise Refusal(Code.SANDBOX_UNAVAILABLE, f"this session's files need a sandbox, and {error}") from None
