"""`ldp-gateway backup`, `restore` and `move-store`."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway import logs
from gateway.cli.command import ConfigPath, Json
from gateway.cli.host import exit_on_setup_error, read_config_as_gateway
from gateway.cli.terminal import note, print_json, print_table
from gateway.config.schema import Config
from gateway.config.secrets import UNREADABLE
from gateway.model.codes import SetupError
from gateway.store import admin


def backup(
    file: Annotated[Path, typer.Argument(help="A new file.")], config: ConfigPath = None, json: Json = False
) -> None:
    """Copy the store to a file. The gateway may be running."""
    _copy(lambda loaded: admin.back_up(loaded, file), config, json, f"saved in {file}")


def restore(
    file: Annotated[Path, typer.Argument(help="From `ldp-gateway backup`.")],
    config: ConfigPath = None,
    json: Json = False,
) -> None:
    """Replace the store with a backup. Stop the gateway first.

    A replaced SQLite store is kept beside it, and a PostgreSQL database must be empty.
    Tasks that were unfinished in the backup end INTERRUPTED, and are not rerun.
    """
    _copy(lambda loaded: admin.restore(loaded, file), config, json, f"restored from {file}")


def move_store(config: ConfigPath = None, json: Json = False) -> None:
    """Copy the state folder's SQLite store into gateway.database, and check the copy. Stop the gateway first."""
    _copy(admin.move_to_postgres, config, json, "copied into gateway.database, and checked")


def _copy(
    work: Callable[[Config], Coroutine[Any, Any, dict[str, int]]], path: Path | None, json: bool, done: str
) -> None:
    logs.configure("warning")
    with exit_on_setup_error():
        config = read_config_as_gateway(path, need_secrets=False)  # only the database's secret is needed
        if config.gateway.database is UNREADABLE:
            raise SetupError("gateway.database: its secret cannot be read here; `ldp-gateway check` says why")
        rows = asyncio.run(work(config))
    if json:
        print_json({"rows": rows})
    else:
        print_table(("TABLE", "ROWS"), rows.items(), "it is empty")
        note(done)
