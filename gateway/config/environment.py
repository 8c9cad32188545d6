"""Settings from the environment, which outrank the file's."""

import os
import tomllib
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from gateway.config.schema import GatewaySettings, Limits

_TABLES = {"gateway": (GatewaySettings, "LDP_GATEWAY_"), "limits": (Limits, "LDP_GATEWAY_LIMITS_")}


def settings(table: str) -> dict[str, Any]:
    """As the file would give them."""
    return {
        field.name: _value(text, field.type)
        for field in fields(_TABLES[table][0])
        if (text := os.environ.get(_variable(table, field.name)))
    }


def apply(document: dict[str, Any]) -> dict[str, str]:
    """Put the settings into `document`. Returns the variable of each key that was set."""
    variables: dict[str, str] = {}
    for table in _TABLES:
        if isinstance(written := document.setdefault(table, {}), dict):
            written.update(given := settings(table))
            variables |= {f"{table}.{key}": _variable(table, key) for key in given}
    return variables


def _variable(table: str, key: str) -> str:
    return _TABLES[table][1] + key.upper()


def _value(text: str, kind: object) -> object:
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    if get_origin(kind) is tuple:
        return [item.strip() for item in text.split(",") if item.strip()]
    if kind is Path:
        return os.path.abspath(os.path.expanduser(text))
    if kind in (int, float, bool):
        with suppress(ValueError):
            return tomllib.loads(f"value = {text.lower()}")["value"]
    return text
