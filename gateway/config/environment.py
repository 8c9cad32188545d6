"""Settings from the environment, which outrank the file's."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, inspect

from gateway.config.schema import GatewaySettings, Limits

_PREFIXES: dict[type[Struct], str] = {GatewaySettings: "LDP_GATEWAY_", Limits: "LDP_GATEWAY_LIMITS_"}


def variable_for(shape: type[Struct], key: str) -> str | None:
    """The variable that sets this key, if it is set."""
    name = _PREFIXES.get(shape, "") + key.upper()
    return name if shape in _PREFIXES and os.environ.get(name) else None


def settings_for(shape: type[Struct]) -> dict[str, Any]:
    """As the file would give them."""
    return {
        field.name: _value(os.environ[name], inspect.type_info(field.type))
        for field in msgspec.structs.fields(shape)
        if (name := variable_for(shape, field.name))
    }


def _value(text: str, kind: inspect.Type) -> object:
    match kind:
        case inspect.UnionType():
            return _value(text, kind.types[0])
        case inspect.VarTupleType():
            return [item.strip() for item in text.split(",") if item.strip()]
        case inspect.CustomType() if kind.cls is Path:
            return os.path.abspath(os.path.expanduser(text))
        case inspect.IntType() | inspect.FloatType() | inspect.BoolType():
            with suppress(tomllib.TOMLDecodeError):
                return tomllib.loads(f"value = {text.lower()}")["value"]
    return text
