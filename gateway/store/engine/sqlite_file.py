"""A SQLite store as a file: its format, and copies of it. All of this blocks."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gateway.model import clock
from gateway.model.codes import Code, SetupError, failure
from gateway.store.engine import dialects
from protocol import jsontext

_APPLICATION_ID = 0x4C445047  # "LDPG"
_RESTORED = failure(Code.INTERRUPTED, "the store was restored from a backup; the task may have run since that was made")


def connect(path: Path, *, create: bool = False) -> sqlite3.Connection:
    if create:
        path.touch(0o600)
    uri = f"{path.absolute().as_uri()}?mode=rw"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, cached_statements=256)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # macOS does not flush the disk's cache without it
    return connection


def migrate(path: Path) -> None:
    """Bring it to this release's format, after a backup if it holds anything."""
    with closing(connect(path, create=True)) as connection:
        version = format_of(connection, path)
        if 0 < version < len(dialects.migrations()):
            with new_backup(name_before_migration(path, version)) as copy:
                connection.backup(copy)
        connection.execute("PRAGMA journal_mode = WAL")
        upgrade(connection, version)


def upgrade(connection: sqlite3.Connection, version: int, wanted: int | None = None) -> None:
    """In one transaction, so that a kill leaves no format between two releases."""
    if scripts := dialects.migrations()[version:wanted]:
        stamp = f"PRAGMA user_version = {version + len(scripts)}; PRAGMA application_id = {_APPLICATION_ID};"
        connection.executescript("\n".join(["BEGIN IMMEDIATE;", *scripts, stamp, "COMMIT;"]))


def name_before_migration(store: Path, version: int) -> Path:
    """Where its backup goes. One that a kill cut short is removed, as each is as large as the store."""
    for partial in store.parent.glob(f"{store.stem}.format-*.partial*"):
        partial.unlink()
    return beside(store, f"format-{version}")


def format_of(connection: sqlite3.Connection, path: Path) -> int:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    if application != _APPLICATION_ID and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise SetupError(f"{path} belongs to another program; use another file or state_dir")
    dialects.check_format(version, str(path))
    return int(version)


def tables_of(connection: sqlite3.Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


def count_rows(path: Path) -> dict[str, int]:
    with closing(connect(path)) as connection:
        return {
            name: connection.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables_of(connection)
        }


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """An existing store or backup. Whatever goes wrong with it becomes a `SetupError`."""
    if not os.path.isfile(path):
        raise SetupError(f"there is no store at {path}; check the path, or gateway.state_dir")
    try:
        with closing(connect(path)) as connection:
            if not format_of(connection, path):
                raise SetupError(f"{path} is empty; name a store or a backup")
            yield connection
    except sqlite3.Error as error:
        raise SetupError(f"{path}: cannot use it as a store: {error}; check the file and its disk") from None


@contextmanager
def new_backup(path: Path) -> Iterator[sqlite3.Connection]:
    """An empty file to fill, which gets its name only once it is whole.

    Its unfinished tasks may run before it is ever used, so they are marked to be ended and not run again.
    """
    if os.path.lexists(path):
        raise SetupError(f"{path} exists; name a new file")
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        try:
            with closing(connect(partial, create=True)) as copy:
                yield copy
                copy.execute("PRAGMA journal_mode = DELETE")
                copy.execute("UPDATE tasks SET stop = ? WHERE holder IS NOT NULL", [jsontext.encode(_RESTORED)])
            _rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", error)
        raise SetupError(f"cannot write {path}: {cause}; check its folder and its disk") from None


def back_up(store: Path, target: Path) -> None:
    """One snapshot, which does not hold up a gateway that is writing."""
    with opened(store) as source, new_backup(target) as copy:
        source.backup(copy)


def restore(backup: Path, store: Path) -> None:
    """The store that it replaces is kept beside it."""
    back_up(backup, fresh := beside(store, "restoring"))
    set_aside(store, "replaced")
    _rename(fresh, store)


def check_whole(path: Path) -> None:
    with opened(path) as source:
        if (verdict := source.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise SetupError(f"{path} is damaged ({' '.join(verdict.split())}); use another backup")


def set_aside(store: Path, why: str) -> None:
    kept = beside(store, why)
    for suffix in ("", "-wal", "-shm"):
        if (part := Path(f"{store}{suffix}")).exists():
            part.rename(f"{kept}{suffix}")


def beside(store: Path, why: str) -> Path:
    return store.with_name(f"{store.stem}.{why}.{clock.now():%Y%m%dT%H%M%S.%f}.db")


def _rename(path: Path, target: Path) -> None:
    path.rename(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
