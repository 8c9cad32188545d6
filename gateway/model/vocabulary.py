"""The nouns that the gateway took over from LDP, and now uses for every protocol.

`protocol.ldp` exports the same classes to users' programs, so they are defined there. Only this file, and LDP's own
door and link, may import that package.
"""

from protocol.ldp.contract import Budget, Contract, Moment, Policy
from protocol.ldp.errors import Category, LdpError
from protocol.ldp.identity import Capability, Quality, Score
from protocol.ldp.negotiation import SEMANTIC_FRAME, TEXT, as_text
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
