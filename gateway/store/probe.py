"""Looking into a store that a running gateway may hold."""

import sqlite3
from contextlib import closing, suppress

from gateway.config.schema import Config
from gateway.store.admin import postgres_url, refuse_unmoved_store
from gateway.store.engine.folder import database_in

_ID = "SELECT value FROM settings WHERE name = 'id'"


async def stored_id(config: Config) -> str | None:
    """The id that the gateway made for itself at its first start. Raises `SetupError` if PostgreSQL is of no use."""
    if url := postgres_url(config):
        from gateway.store.engine.postgres import admin

        refuse_unmoved_store(config)
        async with admin.connected(url) as wire:
            return await wire.fetchval(_ID) if await admin.format_of(wire) else None
    address = f"{database_in(config.gateway.state_dir).absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as store:
        for (value,) in store.execute(_ID):
            return str(value)
    return None
