"""Finding out who is calling."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from aiohttp import web

from gateway.background import parse_aside
from gateway.config.address import is_loopback
from gateway.config.schema import ANONYMOUS, Caller, Config
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from protocol import ldp

if TYPE_CHECKING:
    from protocol.whole_message import Verifier

NO_SIGNING = ldp.Gate(None)
VERIFIED_WHOLE = web.RequestKey("verified_whole", bool)


class Auth:
    def __init__(self, config: Config) -> None:
        callers, skew = config.callers, config.limits.clock_skew_secs
        self._by_token = {_digest(caller.token.value): caller for caller in callers if caller.token}
        self._by_id = {caller.id: caller for caller in callers if caller.id and _is_sole(caller, callers)}
        self._gates = {
            caller.name: ldp.Gate(caller.signing_key, skew, signed_whole=bool(caller.public_key)) for caller in callers
        }
        self._by_cert = {caller.cert_name: caller for caller in callers if caller.cert_name}
        self._verifiers = {caller.name: _verifier(caller, skew) for caller in callers if caller.public_key}
        self._public_url = config.gateway.public_url
        self._anonymous = config.caller(ANONYMOUS)

    def api_caller(self, request: web.Request) -> Caller:
        return self._bearer(request) or self._nobody(request, "send a token as `Authorization: Bearer TOKEN`")

    async def ldp_caller(
        self, request: web.Request, envelope: ldp.Envelope, body: bytes
    ) -> tuple[Caller, ldp.Gate, bool]:
        """The caller, the gate for its reply, and whether the message is new rather than replayed."""
        caller = self._bearer(request)
        if caller is None:
            # Anyone may claim a `from`, so that alone identifies only a caller who signs.
            exact = self._by_id.get(envelope.sender)
            caller = exact or self._by_id.get("*")
            if exact is None and not (envelope.signature or "Signature" in request.headers):
                return self._nobody(request, "the message is not signed and has no token"), NO_SIGNING, True
            if caller is None or not (caller.signing_key or caller.public_key):
                raise Refusal(Code.UNAUTHENTICATED, f"no caller signs as {envelope.sender!r:.200}")
        gate = self._gates[caller.name]
        try:
            if verifier := self._verifiers.get(caller.name):
                url = (self._public_url or f"{request.scheme}://{request.host}").rstrip("/") + request.path
                await parse_aside(len(body), lambda: verifier.request(request.method, url, request.headers, body))
            fresh = gate.admit(envelope, clock.now())
            if verifier:
                request[VERIFIED_WHOLE] = True
            return caller, gate, fresh
        except (ldp.BadSignature, ldp.StaleMessage) as error:
            raise Refusal(Code.UNAUTHENTICATED, str(error)) from None

    def _bearer(self, request: web.Request) -> Caller | None:
        """By its token, else by its client certificate."""
        if (header := request.headers.get("Authorization")) is None:
            # A browser shows its certificate to any page's request, so that proves nothing with an Origin.
            trusted = self._by_cert and "Origin" not in request.headers
            names = _names_in(request.get_extra_info("peercert") or {}) if trusted else []
            return next((self._by_cert[name] for name in names if name in self._by_cert), None)
        scheme, _, token = header.partition(" ")
        if scheme.lower() != "bearer" or (caller := self._by_token.get(_digest(token.strip()))) is None:
            raise Refusal(Code.UNAUTHENTICATED, "the bearer token is not known")
        return caller

    def _nobody(self, request: web.Request, fix: str) -> Caller:
        if self._anonymous is None:
            raise Refusal(Code.UNAUTHENTICATED, fix)
        # A web page can reach loopback too, directly or by pointing its own name there.
        over_tcp = isinstance(request.get_extra_info("sockname"), tuple)
        host = request.host.rpartition(":")[0] if request.host.rpartition(":")[2].isdecimal() else request.host
        if "Origin" in request.headers or (over_tcp and not is_loopback(host.strip("[]"))):
            raise Refusal(Code.UNAUTHENTICATED, f"a browser or a foreign Host cannot be anonymous; {fix}")
        return self._anonymous


def _verifier(caller: Caller, clock_skew_secs: float) -> "Verifier":
    from protocol.whole_message import Verifier  # slow to import, and most gateways never need it

    return Verifier([one.key for one in caller.public_key], clock_skew_secs)


def _names_in(certificate: dict[str, Any]) -> list[str]:
    subject = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
    return [*(value for _, value in certificate.get("subjectAltName", ())), *subject]


def _digest(token: str) -> bytes:
    """Tokens are looked up by their hash, so the time that takes gives nothing away."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _is_sole(caller: Caller, callers: Sequence[Caller]) -> bool:
    return sum(other.id == caller.id for other in callers) == 1
