"""`body.gateway`: what our gateways add to LDP. Other peers ignore it."""

from typing import Any

from msgspec import Raw, UnsetType

from protocol import jsontext

CARD_KEY = "ldp_gateway"  # in a card's metadata, with the version as its value
VERSION = 1


def pack(**members: object) -> Raw:
    return jsontext.raw({"version": VERSION, **members})


def unpack(value: Raw | UnsetType) -> dict[str, Any]:
    members = jsontext.loose(value) if isinstance(value, Raw) else None
    return members if isinstance(members, dict) and members.get("version") == VERSION else {}
