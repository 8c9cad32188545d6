"""What a node knows of a workspace beside the store. It is written first, and outlives the folder and the session.

So whatever a crash leaves can be traced, also among gateways that share a `workspace_dir`.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from gateway.model.sessions import SessionKey
from gateway.model.workspaces import WorkspaceRecord
from gateway.workspaces.files import CACHES

WHOLE = ""  # the fingerprint of a folder that `setup` made, and whose tools go on writing in it


class Note(Struct, frozen=True):
    owner: str  # the gateway's state folder
    session: SessionKey
    workspace: WorkspaceRecord
    is_ready: bool = False
    went_without: str | None = None  # the digest of a project's file that was not allowed at the time
    made: dict[str, str] = field(default_factory=dict)  # what making it ready has put there, with a fingerprint
    copied: list[str] = field(default_factory=list)
    not_setups: list[str] | None = None  # while `setup` runs: the ignored files that were there before it


def read(workspace: str | Path) -> Note | None:
    with suppress(FileNotFoundError, ValueError, msgspec.ValidationError):  # a power cut can leave it empty
        found = json.loads(_path_of(workspace).read_bytes())
        return replace(msgspec.convert(found | {"made": {}}, Note), made=found["made"])
    return None


def write(note: Note) -> None:
    (path := _path_of(note.workspace.path)).parent.mkdir(0o700, parents=True, exist_ok=True)
    (draft := path.with_suffix(".new")).write_text(json.dumps(msgspec.to_builtins(note)))  # names may not be UTF-8
    draft.replace(path)


def amend(workspace: str | Path, **changes: Any) -> None:
    if note := read(workspace):
        write(replace(note, **changes))


def remove(workspace: str | Path) -> None:
    _path_of(workspace).unlink(missing_ok=True)


def all_beside(workspaces: Path) -> Iterator[Note]:
    return filter(None, (read(workspaces / one.stem) for one in sorted(workspaces.with_name("notes").glob("*.json"))))


def made_in(workspace: Path) -> dict[str, str]:
    return note.made if (note := read(workspace)) else {}


def note_made(workspace: Path, names: list[str]) -> None:
    amend(workspace, made=made_in(workspace) | {name: fingerprint(workspace / name) for name in names})


def is_as_made(workspace: Path, made: dict[str, str], name: str) -> bool:
    return name in made and (made[name] == WHOLE or made[name] == fingerprint(workspace / name))


def fingerprint(path: Path) -> str:
    """Differs once a file, or any in a folder, has been written, or a submodule in it has had a commit."""
    digest = hashlib.sha256()
    for file in files_in(path):
        with suppress(FileNotFoundError):
            status = file.lstat()
            digest.update(ascii((str(file.relative_to(path)), status.st_size, status.st_mtime_ns)).encode())
            if records := records_of(file):
                digest.update(b"%d" % (records / "logs/HEAD").stat().st_size)
    return digest.hexdigest()[:32]


def records_of(link: Path) -> Path | None:
    """Where a submodule's `.git` file leads."""
    if link.name != ".git" or link.is_symlink() or not link.is_file():
        return None
    with link.open("rb") as file:
        return Path(
            os.path.realpath(link.parent / os.fsdecode(file.readline(4096)).removeprefix("gitdir:").strip("\0 \n"))
        )


def files_in(path: Path) -> Iterator[Path]:
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for parent, folders, files in os.walk(path):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = sorted(name for name in folders if not CACHES.search(f"{name}/"))
        yield from (Path(parent, name) for name in sorted(files + links) if not CACHES.search(name))


def _path_of(workspace: str | Path) -> Path:
    return Path(workspace).parent.with_name("notes") / f"{Path(workspace).name}.json"
