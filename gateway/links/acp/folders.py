"""Where an agent works when it has neither a workspace nor a `cwd`. Everything here blocks.

A spare starts before its owner is known, and neither a process nor its sandbox can be moved. So its folder stays
where it is, and the owner's name becomes a link to it. Until then a note in `spares` says that the folder is nobody's,
and whoever removes the note has the folder.
"""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Literal


def scratch_folder(workspace_dir: Path, kind: Literal["callers", "sessions"], owner: str) -> Path:
    """Callers choose their ids, so an id lends the folder's name only a harmless prefix."""
    prefix = re.sub(r"[^A-Za-z0-9]", "_", owner[:8])
    return workspace_dir / kind / f"{prefix}-{hashlib.sha256(owner.encode()).hexdigest()[:24]}"


def make(name: Path) -> Path:
    """Returns the path that agents have known it by, under which some of them file their conversations."""
    (folder := _followed(name)).mkdir(0o700, parents=True, exist_ok=True)
    return folder


def remove_if_empty(name: Path) -> None:
    with suppress(OSError):
        _followed(name).rmdir()
        name.unlink(missing_ok=True)


def new_spare(workspace_dir: Path) -> Path:
    return workspace_dir / "sessions" / token_hex(16)


def reserve(spare: Path) -> Path:
    make(_note_of(spare).parent)
    _note_of(spare).touch()
    return make(spare)


def hand_over(spare: Path, name: Path) -> None:
    name.parent.mkdir(parents=True, exist_ok=True)
    spare.stat()  # somebody may have tidied it away
    _note_of(spare).unlink()
    name.symlink_to(os.path.relpath(spare, name.parent))


def discard(spare: Path) -> None:
    with suppress(OSError):
        _note_of(spare).unlink()
        shutil.rmtree(spare)


def discard_all(workspace_dir: Path) -> None:
    for note in (workspace_dir / "spares").glob("*"):
        discard(workspace_dir / "sessions" / note.name)


def _note_of(spare: Path) -> Path:
    return spare.parent.with_name("spares") / spare.name


def _followed(name: Path) -> Path:
    return Path(os.path.normpath(name.parent / name.readlink())) if name.is_symlink() else name
