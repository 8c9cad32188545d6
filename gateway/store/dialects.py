"""Statements and migrations are written once. These are all the differences between the databases."""

import re
from functools import lru_cache
from importlib import resources

from gateway.model.codes import SetupError


def migrations() -> list[str]:
    """A store's format is the number of these that it has been through."""
    files = resources.files("gateway.store").joinpath("migrations").iterdir()
    return [file.read_text() for file in sorted(files, key=lambda file: file.name) if file.name.endswith(".sql")]


def check_format(version: int, store: str) -> None:
    if version > (newest := len(migrations())):
        raise SetupError(
            f"{store} has format {version}, which is newer than this ldp-gateway reads ({newest}); "
            "upgrade ldp-gateway, or use another store"
        )


@lru_cache(512)
def for_sqlite(statement: str) -> str:
    """It has one writer, and so no row locks."""
    return re.sub(r"FOR (UPDATE|KEY SHARE)( OF \w+)?( SKIP LOCKED)?", "", statement)
