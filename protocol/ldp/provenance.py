"""Who produced a result, and how."""

from typing import Any, Literal

from msgspec import UNSET, MsgspecError, Raw, Struct, UnsetType
from msgspec.json import Decoder

from protocol import jsontext
from protocol.ldp.identity import Amount, Count, Score
from protocol.ldp.negotiation import MODES, TEXT, lower_mode

Verification = Literal["unverified", "self_verified", "peer_verified", "tool_verified", "human_verified"]


class Hop(Struct, frozen=True):
    delegate_id: str
    model_version: str = "unknown"
    step: str = ""
    timestamp: str | UnsetType = UNSET
    verification_status: Verification = "unverified"


class Provenance(Struct):
    produced_by: str = ""
    model_version: str = "unknown"
    payload_mode_used: str = ""
    confidence: Score | None = None
    verified: bool = False
    session_id: str | None = None
    timestamp: str | None = None
    tokens_used: Count | None = None
    cost_usd: Amount | None = None
    contract_id: str | None = None
    contract_satisfied: bool | None = None
    contract_violations: tuple[str, ...] = ()
    verification_status: Verification | UnsetType = UNSET  # older peers have none, and we invent none
    evidence: tuple[Any, ...] = ()
    lineage: tuple[Hop, ...] = ()


_PROVENANCE = Decoder(Provenance)


def read_provenance(value: Raw, sent_mode: str = TEXT) -> Provenance:
    """Keep every valid field: a result is not thrown away for a flaw in its provenance.

    A producer can have used a lower mode than `sent_mode` but no higher one, whatever its SDK's default says.
    """
    try:
        provenance = _PROVENANCE.decode(value)
    except (MsgspecError, UnicodeError, RecursionError):
        provenance = jsontext.salvage(Provenance, jsontext.loose(value))
    stated = provenance.payload_mode_used
    provenance.payload_mode_used = lower_mode(stated, sent_mode) if stated in MODES else sent_mode
    return provenance
