"""The nouns that the gateway took over from LDP, and now uses for every protocol.

`protocol.ldp` exports the same classes to users' programs, so they are defined there. Only this file, and LDP's own
door and link, may import that package.
"""

from msgspec import Raw

from gateway.model.parts import lone_data, parted, text_of
from protocol.ldp import negotiation
from protocol.ldp.contract import Budget, Contract, Moment, Policy
from protocol.ldp.errors import Category, LdpError
from protocol.ldp.identity import Capability, Quality, Score
from protocol.ldp.negotiation import SEMANTIC_FRAME, TEXT
from protocol.ldp.provenance import Hop, Provenance

Failure = LdpError

__all__ = [
    "SEMANTIC_FRAME",
    "TEXT",
    "Budget",
    "Capability",
    "Category",
    "Contract",
    "Failure",
    "Hop",
    "Moment",
    "Policy",
    "Provenance",
    "Quality",
    "Score",
    "as_text",
]


def as_text(input: Raw) -> str:
    """Any input, for a reader."""
    if (found := parted(input)) is None:
        return negotiation.as_text(input)
    return text_of(found.parts) if (data := lone_data(found.parts)) is None else negotiation.as_text(data)
