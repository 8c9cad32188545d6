"""One connection to PostgreSQL, behind the `Sql` interface."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import asyncpg

from gateway.store.engine import dialects
from gateway.store.engine.database import Row
from gateway.store.engine.postgres.url import arguments

Wire: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

_STATEMENT_SECS = 60
WRITER, READER, ADMIN = "ldp-gateway", "ldp-gateway reader", "ldp-gateway admin"
TAKE_LOCKS = "SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) AS key"
_ESCAPE = "\ufffe"
# The classes of SQLSTATE that speak of the server or the connection, and not of what was asked.
_OUTAGES = ("08", "25", "28", "3D", "40", "42501", "53", "55", "57", "58", "XX")


class PostgresSql:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.announced: set[str] = set()
        self.locked: set[str] = set()
        self.changes = 0

    async def rows(self, statement: str, *values: object) -> list[Row]:
        found = await self.wire.fetch(dialects.for_postgres(statement), *values)
        if not statement.startswith("SELECT"):
            self.changes += len(found)
        return [tuple(row) for row in found]

    async def change(self, statement: str, *values: object) -> int:
        count = int((await self.wire.execute(dialects.for_postgres(statement), *values)).rpartition(" ")[2])
        self.changes += count
        return count

    async def change_many(self, statement: str, rows: Sequence[Row]) -> int:
        return sum([await self.change(one, *values) for one, values in dialects.in_bulk(statement, rows)])

    async def lock(self, *keys: str) -> None:
        if not self.locked.issuperset(keys):
            await self.wire.execute(TAKE_LOCKS, lock_numbers(set(keys)))
            self.locked.update(keys)

    def will_load(self, size: int) -> None:
        """A write holds its locks, and cannot wait."""

    def announce(self, topic: str) -> None:
        self.announced.add(topic)


def lock_numbers(keys: set[str]) -> list[int]:
    """In one order for everybody."""
    digests = (hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest() for key in keys)
    return sorted(int.from_bytes(digest, signed=True) for digest in digests)


def options(url: str, name: str, patience_secs: float = 0, lock_secs: float | None = None) -> dict[str, Any]:
    """A client that stalls in a transaction for `patience_secs` loses it, and its locks with it."""
    settings = {
        "application_name": name,
        "default_transaction_isolation": "read committed",
        "idle_in_transaction_session_timeout": str(int(patience_secs * 1000)),
        "lock_timeout": str(int((lock_secs or 3 * patience_secs) * 1000)),
        # Every statement has an index, and a plan made while a table was empty must not outlive that.
        "enable_seqscan": "off",
        "jit": "off",
    }
    limits = {"command_timeout": _STATEMENT_SECS if patience_secs else None}
    return {**arguments(url), **limits, "server_settings": settings, "statement_cache_size": 256}


async def prepare(wire: Wire) -> None:
    await wire.set_type_codec("text", schema="pg_catalog", encoder=_escaped, decoder=_unescaped, format="binary")
    if await wire.fetchval("SHOW synchronous_commit") == "off":
        await wire.execute("SET synchronous_commit = on")


async def connect(url: str, name: str, patience_secs: float = 0, lock_secs: float | None = None) -> Wire:
    wire: Wire = await asyncpg.connect(**options(url, name, patience_secs, lock_secs))
    try:
        await prepare(wire)
    except BaseException:
        wire.terminate()
        raise
    return wire


def is_outage(error: Exception) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return str(getattr(error, "sqlstate", "")).startswith(_OUTAGES)
    if isinstance(error, OSError | asyncpg.ClientConfigurationError):  # such as a certificate that has expired or gone
        return True
    gone = (asyncpg.InterfaceError, asyncpg.InternalClientError)
    return isinstance(error, gone) and not isinstance(error, ValueError)


def describe(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or "PostgreSQL did not answer in time"


def _escaped(text: str) -> bytes:
    """PostgreSQL's text cannot hold NUL."""
    return text.replace(_ESCAPE, _ESCAPE + "1").replace("\0", _ESCAPE + "0").encode()


def _unescaped(data: bytes) -> str:
    text = data.decode()
    return (
        re.sub(f"{_ESCAPE}(.)", lambda found: "\0" if found[1] == "0" else _ESCAPE, text) if _ESCAPE in text else text
    )
