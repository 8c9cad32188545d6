"""A PostgreSQL store as a whole: its format, and copies between it and SQLite files."""

import hashlib
import sqlite3
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from gateway.model.codes import NotYet, SetupError
from gateway.store.cluster import nodes
from gateway.store.engine import dialects, sqlite_file
from gateway.store.engine.database import Row, placeholders
from gateway.store.engine.postgres import connection
from gateway.store.engine.postgres.connection import PostgresSql, Wire
from gateway.store.engine.postgres.url import BadUrl, check

_STORE = "gateway.database"
_OF_THE_MOMENT = ("nodes", "homes", "errands")  # these say nothing once the nodes have stopped
_FETCHED_ROWS = 20  # a row may hold megabytes
_FIRST = """
    CREATE TABLE store_format (version BIGINT NOT NULL);
    INSERT INTO store_format VALUES (0);
    CREATE TABLE commits (writer TEXT PRIMARY KEY, serial BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL);
    CREATE FUNCTION clock() RETURNS DOUBLE PRECISION LANGUAGE sql STABLE
        AS $$ SELECT date_part('epoch', statement_timestamp()) $$;
"""


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Wire]:
    """Whatever goes wrong becomes a `SetupError`."""
    try:
        wire = await _connect(url)
        try:
            yield wire
        finally:
            wire.terminate()
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        cause = connection.describe(error)
        passes = isinstance(error, OSError) or str(getattr(error, "sqlstate", "")).startswith(("08", "53", "57"))
        problem = f"{_STORE}: cannot use PostgreSQL: {cause}; check the URL, the server and the role"
        raise (NotYet if passes else SetupError)(problem) from None


async def _connect(url: str) -> Wire:
    try:
        check(url)
        return await connection.connect(url, connection.ADMIN)
    except ssl.SSLCertVerificationError as error:
        fix = "set sslrootcert to its authority's PEM file, and use a host name that the certificate has"
        problem = f"the server's certificate is not accepted ({error.verify_message}); {fix}"
    except BadUrl as error:
        problem = str(error)
    except ValueError as error:  # `check` has refused the URLs whose password this could quote
        problem = f"{connection.describe(error)}; correct the URL's parameters"
    raise SetupError(f"{_STORE}: {problem}")


async def format_of(wire: Wire) -> int:
    if (encoding := await wire.fetchval("SHOW server_encoding")) != "UTF8":
        raise SetupError(f"{_STORE} has the encoding {encoding}; create the database with ENCODING 'UTF8'")
    made = await wire.fetchval(
        "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'store_format'"
    )
    version: int = await wire.fetchval("SELECT version FROM store_format") if made else 0
    dialects.check_format(version, _STORE)
    return version


async def migrate(url: str, local_store: Path) -> None:
    """Nodes that start together take turns. A store that holds anything is first saved beside `local_store`."""
    async with connected(url) as wire, wire.transaction():
        await PostgresSql(wire).lock("\nformat")
        version = await format_of(wire)
        if is_older := 0 < version < len(dialects.migrations()):
            await _refuse_if_in_use(wire, "its format must change")
            await _copy_out(wire, sqlite_file.name_before_migration(local_store, version), version)
        await _upgrade(wire, version, len(dialects.migrations()))
        if is_older:
            await nodes.release_everything(PostgresSql(wire))
        await wire.execute("DELETE FROM commits WHERE at < clock() - 90 * 86400")  # of writers that are long gone


async def back_up(url: str, target: Path) -> None:
    """One snapshot, which holds up no node."""
    async with connected(url) as wire, wire.transaction(isolation="repeatable_read", readonly=True):
        if not (version := await format_of(wire)):
            raise SetupError(f"{_STORE} is empty; check the URL")
        await _copy_out(wire, target, version)


async def load(url: str, source: Path, node: str) -> None:
    """Copy a SQLite store in, whole or not at all, and check the copy. Its workspaces are taken to be on `node`."""
    with sqlite_file.opened(source) as file:
        version = sqlite_file.format_of(file, source)
        async with connected(url) as wire, wire.transaction():
            await PostgresSql(wire).lock("\nformat")
            if found := await format_of(wire):
                await _refuse_if_in_use(wire, "a store is copied in")
                if found != version or await wire.fetchval("SELECT count(*) FROM sessions"):
                    raise SetupError(f"{_STORE} already holds a store; create an empty database for this one")
            await _upgrade(wire, found, version)
            for table, columns in _tables(file):
                await wire.execute(f"DELETE FROM {table}")
                await wire.copy_records_to_table(table, records=_select(file, table, columns), columns=columns)
                await _compare(wire, file, table, columns)
                if "number" in columns:
                    await wire.execute(
                        f"SELECT setval(pg_get_serial_sequence('{table}', 'number'), max(number)) FROM {table}"
                    )
            await _upgrade(wire, version, len(dialects.migrations()))
            await nodes.inherit(PostgresSql(wire), node)


async def _upgrade(wire: Wire, version: int, wanted: int) -> None:
    if not version:
        await wire.execute(_FIRST)
    for number, script in enumerate(dialects.migrations()[version:wanted], version + 1):
        await wire.execute(f"{dialects.postgres_schema(script)}; UPDATE store_format SET version = {number}")


async def _refuse_if_in_use(wire: Wire, why: str) -> None:
    await wire.execute("LOCK TABLE nodes")  # so that none joins or writes meanwhile
    if live := await wire.fetch("SELECT name FROM nodes WHERE holder IS NOT NULL AND seen_at + lease_secs > clock()"):
        raise SetupError(f"{_STORE} is in use by {', '.join(name for (name,) in live)}; stop every node, as {why}")
    await wire.execute("UPDATE nodes SET seen_at = seen_at - lease_secs, holder = NULL WHERE holder IS NOT NULL")


async def _copy_out(wire: Wire, target: Path, version: int) -> None:
    with sqlite_file.new_backup(target) as file:
        sqlite_file.upgrade(file, 0, version)
        file.execute("BEGIN")
        for table, columns in _tables(file):
            file.execute(f"DELETE FROM {table}")  # a migration may have put rows in
            insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders(columns)})"
            async for row in _fetch(wire, table, columns):
                file.execute(insert, row)
            await _compare(wire, file, table, columns)
        file.execute("COMMIT")


async def _compare(wire: Wire, file: sqlite3.Connection, table: str, columns: list[str]) -> None:
    """Read both back, in any order."""
    difference = sum(map(_digest, _select(file, table, columns)))
    async for row in _fetch(wire, table, columns):
        difference -= _digest(row)
    if difference:
        raise SetupError(f"the copy of the table {table} differs from its source, so nothing was changed")


def _tables(file: sqlite3.Connection) -> list[tuple[str, list[str]]]:
    names = [name for name in sqlite_file.tables_of(file) if name not in _OF_THE_MOMENT]
    return [(name, [column[1] for column in file.execute(f"PRAGMA table_info({name})")]) for name in names]


def _select(file: sqlite3.Connection, table: str, columns: list[str]) -> Iterable[Row]:
    return file.execute(f"SELECT {', '.join(columns)} FROM {table}")


async def _fetch(wire: Wire, table: str, columns: list[str]) -> AsyncIterator[Row]:
    async for row in wire.cursor(f"SELECT {', '.join(columns)} FROM {table}", prefetch=_FETCHED_ROWS):
        yield tuple(row)


def _digest(row: Row) -> int:
    return int.from_bytes(hashlib.sha256(repr(row).encode()).digest())
