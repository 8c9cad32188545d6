"""Looking into a store that a running gateway may hold."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from gateway.store.folder import database_in


def stored_id(state_dir: Path) -> str | None:
    """The id that the gateway made for itself at its first start."""
    address = f"{database_in(state_dir).absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as store:
        for (value,) in store.execute("SELECT value FROM settings WHERE name = 'id'"):
            return str(value)
    return None
