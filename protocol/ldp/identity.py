"""Identity cards: read in every peer's dialect, written so that the strictest can parse them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from protocol import jsontext
from protocol.ldp.errors import InvalidMessage
from protocol.ldp.negotiation import MODES

Count = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Score = Annotated[float, Meta(ge=0, le=1)]


class TrustDomain(Struct, frozen=True):
    name: str = "default"
    allow_cross_domain: bool = False
    trusted_peers: tuple[str, ...] = ()

    def trusts(self, peer: str) -> bool:
        return peer == self.name or (self.allow_cross_domain and peer in self.trusted_peers)


def trust_domain(name: str, trusted_peers: tuple[str, ...]) -> TrustDomain:
    return TrustDomain(name, bool(trusted_peers), trusted_peers)


class Quality(Struct, frozen=True):
    quality_score: Score | None = None
    latency_p50_ms: Count | None = None
    latency_p99_ms: Count | None = None
    cost_per_call_usd: Amount | None = None
    max_tokens: Count | None = None
    supports_streaming: bool = False
    claim_type: Literal["self_claimed", "issuer_attested", "runtime_observed", "externally_benchmarked"] = (
        "self_claimed"
    )


class Capability(Struct, frozen=True):
    name: str = ""
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    quality: Quality | None = None
    domains: tuple[str, ...] = ()


class IdentityCard(Struct, frozen=True):
    delegate_id: str = ""
    name: str = ""
    description: str | None = None
    model_family: str = "unknown"
    model_version: str = "unknown"
    trust_domain: TrustDomain = TrustDomain()
    context_window: Count = 0
    capabilities: tuple[Capability, ...] = ()
    supported_payload_modes: tuple[str, ...] = MODES
    endpoint: str = ""
    metadata: dict[str, str] = field(default_factory=dict)


_FLAT_HINTS = {
    "quality_hint": "quality_score",
    "latency_hint_ms_p50": "latency_p50_ms",
    "cost_hint": "cost_per_call_usd",
}


def read_card(data: bytes, max_depth: int = 64) -> IdentityCard:
    """Read a card. A field that makes no sense is left at its default, so it hides no other."""
    try:
        card = jsontext.loads_damaged(data, max_depth)
    except jsontext.JsonError as error:
        raise InvalidMessage(f"not an identity card: {error}") from error
    if not isinstance(jsontext.dig(card, "delegate_id"), str):
        raise InvalidMessage("not an identity card: it has no delegate_id")
    domain, metadata = card.get("trust_domain"), card.get("metadata")
    card["trust_domain"] = jsontext.salvage(TrustDomain, {"name": domain} if isinstance(domain, str) else domain)
    card["capabilities"] = read_capabilities(card)
    if isinstance(metadata, dict):
        card["metadata"] = {key: value for key, value in metadata.items() if isinstance(value, str)}
    return jsontext.salvage(IdentityCard, card)


def read_capabilities(holder: object) -> tuple[Capability, ...]:
    """The skills of a card or a manifest: a list, or an object with one under `capabilities` or `skills`."""
    entries = (holder.get("capabilities") or holder.get("skills")) if isinstance(holder, dict) else holder
    skills = map(_read_capability, entries if isinstance(entries, list) else [])
    return tuple(skill for skill in skills if skill.name)


def _read_capability(entry: object) -> Capability:
    if not isinstance(entry, dict):
        return jsontext.salvage(Capability, {"name": entry})
    claims = entry.get("quality") or {ours: entry[flat] for flat, ours in _FLAT_HINTS.items() if flat in entry}
    return jsontext.salvage(Capability, {**entry, "quality": jsontext.salvage(Quality, claims) if claims else None})


def http_url(url: str) -> str:
    """The base URL at which a delegate is reached; `ldp://` means HTTP."""
    scheme, separator, rest = url.partition("://")
    return ("http" if scheme.lower() == "ldp" else scheme) + separator + rest.rstrip("/")
