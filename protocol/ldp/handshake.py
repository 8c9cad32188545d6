"""What each side says in HELLO, MANIFEST, PROPOSE and ACCEPT, and what it makes of the other's words."""

from typing import Annotated, cast

from msgspec import Meta, Struct
from msgspec.json import Decoder

from protocol import jsontext
from protocol.ldp import envelope as wire
from protocol.ldp.identity import IdentityCard, TrustDomain
from protocol.ldp.negotiation import MODES, TEXT, negotiate

DEFAULT_TTL_SECS = 3600


class Proposal(Struct, frozen=True, omit_defaults=True):
    """A SESSION_PROPOSE's config. Rust names one mode and Python a list, so both are sent and read."""

    payload_mode: str | None = None
    preferred_payload_modes: list[str] | None = None
    ttl_secs: Annotated[int, Meta(gt=0)] | None = None
    trust_domain: str | None = None
    required_trust_domain: str | None = None

    @property
    def mode(self) -> str:
        """The mode that we accept for this proposal."""
        return negotiate(self.preferred_payload_modes or [self.payload_mode or TEXT])

    def distrust(self, ours: TrustDomain, known_domain: str | None = None) -> str | None:
        """Why the proposer may not have a session, if so. `known_domain` outranks what it claims."""
        if self.required_trust_domain not in (None, ours.name):
            return f"trust domain {self.required_trust_domain!r:.80} is required, and this one is {ours.name!r}"
        if known_domain and self.trust_domain not in (None, known_domain):
            return f"this caller belongs to trust domain {known_domain!r}, not {self.trust_domain!r:.80}"
        theirs = known_domain or self.trust_domain or ours.name
        return None if ours.trusts(theirs) else f"trust domain {theirs!r:.80} is not trusted by {ours.name!r}"


_PROPOSAL: Decoder[Proposal | None] = Decoder(Proposal | None)
_ANY = Decoder()


def hello(delegate_id: str) -> wire.Hello:
    return wire.Hello(delegate_id, jsontext.raw(MODES))


def manifest(card: IdentityCard) -> wire.CapabilityManifest:
    offer = {"capabilities": card.capabilities, "supported_modes": card.supported_payload_modes}
    return wire.CapabilityManifest(jsontext.raw(offer))


def propose(card: IdentityCard, offer: wire.CapabilityManifest, domain: str, ttl_secs: int) -> wire.SessionPropose:
    stated = jsontext.dig(wire.read_part(offer.capabilities, _ANY, "capabilities"), "supported_modes")
    theirs = stated if isinstance(stated, list) else card.supported_payload_modes
    shared = [mode for mode in MODES if mode in theirs or mode == TEXT]
    return wire.SessionPropose(jsontext.raw(Proposal(shared[0], shared, ttl_secs, domain)))


def read_proposal(body: wire.SessionPropose) -> Proposal:
    return cast(Proposal, wire.read_part(body.config, _PROPOSAL, "config") or Proposal())


def accepted(body: wire.SessionAccept, proposed_id: str) -> tuple[str, str]:
    """The session id and mode that the responder chose."""
    return body.session_id or proposed_id, negotiate([body.negotiated_mode or TEXT])


def expiry_grace(ttl_secs: float) -> float:
    """How late a session expires: the reference clients never renegotiate, so their clock must run out first."""
    return min(ttl_secs / 10, 60)
