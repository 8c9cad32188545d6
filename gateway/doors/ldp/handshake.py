"""How the gateway presents itself to an LDP caller: its card, and its answer to a proposal."""

from msgspec.structs import replace

from gateway import __version__
from gateway.config.schema import APP, Caller
from gateway.core.gateway import Gateway
from gateway.model.codes import Code, failure
from protocol import jsontext, ldp
from protocol.ldp import extension
from protocol.ldp.handshake import DEFAULT_TTL_SECS, Proposal, expiry_grace
from protocol.ldp.identity import trust_domain


def card_of(gateway: Gateway, endpoint: str) -> ldp.IdentityCard:
    skills = gateway.delegates.skills()
    through = jsontext.encode({name: route for name, (_, route) in skills.items() if route}).decode()
    takes = jsontext.encode(gateway.delegates.takes()).decode()
    return ldp.IdentityCard(
        delegate_id=gateway.id,
        name=APP,
        description="Relays each task to a delegate that has its skill",
        model_family=APP,
        model_version=__version__,
        trust_domain=_domain_of(gateway),
        capabilities=tuple(
            replace(skill, quality=replace(skill.quality or ldp.Quality(), supports_streaming=True))
            for skill, _ in skills.values()
        ),
        endpoint=endpoint,
        metadata={
            extension.CARD_KEY: str(extension.VERSION),
            extension.ROUTES_KEY: through,
            extension.TAKES_KEY: takes,
        },
    )


async def answer_proposal(gateway: Gateway, caller: Caller, proposed_id: str, proposal: Proposal) -> ldp.Body:
    longest_secs = gateway.config.limits.session_ttl_max_secs
    if distrust := proposal.distrust(_domain_of(gateway), caller.trust_domain):
        return _rejection(distrust)
    if proposal.ttl_secs and proposal.ttl_secs > longest_secs:
        return _rejection(f"the longest TTL here is {longest_secs:g} s")
    secs = proposal.ttl_secs or min(DEFAULT_TTL_SECS, longest_secs)
    session = await gateway.sessions.open_channel(caller, proposed_id, secs + expiry_grace(secs))
    return ldp.SessionAccept(session, proposal.mode)


def _domain_of(gateway: Gateway) -> ldp.TrustDomain:
    settings = gateway.config.gateway
    return trust_domain(settings.trust_domain, settings.trusted_domains)


def _rejection(reason: str) -> ldp.SessionReject:
    return ldp.SessionReject(reason, jsontext.raw(failure(Code.SESSION_REJECTED, reason)))
