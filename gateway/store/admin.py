"""The store as a whole, in whichever database: opening it, and copying it. A copy gives the rows in each table."""

import asyncio
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from gateway.config.schema import Config
from gateway.model.codes import NotYet, SetupError
from gateway.store.engine import sqlite_file
from gateway.store.engine.database import Database, SharedDatabase
from gateway.store.engine.folder import StateFolder, database_in
from gateway.store.engine.sqlite import SqliteDatabase


async def open_store(config: Config) -> tuple[Database, SharedDatabase | None]:
    """Migrated, and ready. The second is the same database, if other nodes may share it."""
    file = database_in(config.gateway.state_dir)
    if (url := postgres_url(config)) is None:
        return await asyncio.to_thread(SqliteDatabase, file), None
    from gateway.store.engine.postgres import admin
    from gateway.store.engine.postgres.database import PostgresDatabase

    refuse_unmoved_store(config)
    await admin.migrate(url, file)
    database = PostgresDatabase(url, config.limits.lease_secs)
    try:
        await database.start()
    except OSError as error:
        raise NotYet(f"gateway.database: cannot use PostgreSQL: {error}; check the server") from None
    return database, database


async def back_up(config: Config, target: Path) -> dict[str, int]:
    if url := postgres_url(config):
        from gateway.store.engine.postgres import admin

        await admin.back_up(url, target)
    else:
        sqlite_file.back_up(database_in(config.gateway.state_dir), target)
    return sqlite_file.count_rows(target)


async def restore(config: Config, backup: Path) -> dict[str, int]:
    with ExitStack() as stack:
        stack.callback((folder := StateFolder(config.gateway.state_dir)).release)
        sqlite_file.check_whole(backup)
        if postgres_url(config):
            await _load(config, backup)
        else:
            sqlite_file.restore(backup, folder.database)
    return sqlite_file.count_rows(backup)


async def move_to_postgres(config: Config) -> dict[str, int]:
    """The file is set aside, so that no gateway runs its unfinished tasks a second time."""
    if not postgres_url(config):
        raise SetupError("gateway.database is not set; set it and gateway.node first")
    with ExitStack() as stack:
        stack.callback((folder := StateFolder(config.gateway.state_dir)).release)
        await _load(config, folder.database)
        rows = sqlite_file.count_rows(folder.database)
        sqlite_file.set_aside(folder.database, "moved")
    return rows


def refuse_unmoved_store(config: Config) -> None:
    """Its task ids would be unknown to PostgreSQL, and could run again."""
    if (file := database_in(config.gateway.state_dir)).exists():
        fix = "copy it in with `ldp-gateway move-store`, or move it away to start without it"
        raise SetupError(f"gateway.database is set, but there is a SQLite store at {file}; {fix}")


def postgres_url(config: Config) -> str | None:
    if config.gateway.database and not find_spec("asyncpg"):
        raise SetupError("gateway.database needs asyncpg; install ldp-gateway with its `postgres` extra")
    return config.gateway.database.value if config.gateway.database else None


async def _load(config: Config, file: Path) -> None:
    from gateway.store.engine.postgres import admin

    assert config.gateway.database and config.gateway.node
    await admin.load(config.gateway.database.value, file, config.gateway.node)
