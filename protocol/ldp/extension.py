"""`body.gateway`: what our gateways add to LDP. Other peers ignore it."""

from typing import Any

from msgspec import Raw, UnsetType

from protocol import jsontext

CARD_KEY = "ldp_gateway"  # in a card's metadata, with the version as its value
ROUTES_KEY = "ldp_gateway_routes"  # also there: JSON that gives, for each skill, the gateways that it comes through
TAKES_KEY = "ldp_gateway_takes"  # likewise: for each skill, which of attachments, options and steering it takes
VERSION = 1


def pack(**members: object) -> Raw:
    return jsontext.raw({"version": VERSION, **members})


def unpack(value: Raw | UnsetType) -> dict[str, Any]:
    members = jsontext.loose(value) if isinstance(value, Raw) else None
    return members if isinstance(members, dict) and members.get("version") == VERSION else {}


def ids_in(value: object) -> tuple[str, ...]:
    return tuple(item[:256] for item in value[:256] if isinstance(item, str)) if isinstance(value, list) else ()
