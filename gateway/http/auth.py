"""Finding out who is calling."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from aiohttp import web
from msgspec import Struct

from gateway.background import parse_aside
from gateway.config.schema import ANONYMOUS, Caller
from gateway.core.gateway import Gateway
from gateway.http.connections import connection_of
from gateway.http.hosts import is_foreign
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from gateway.store.nonces import Nonce
from protocol import ldp

if TYPE_CHECKING:
    from protocol.whole_message import Verifier

NO_SIGNING = ldp.Gate(None)
_VERIFIED_WHOLE = web.RequestKey("verified_whole", bool)


class Sender(Struct, frozen=True):
    caller: Caller
    gate: ldp.Gate  # for the reply
    replayed: bool = False
    nonce: Nonce | None = None


class Auth:
    def __init__(self, gateway: Gateway) -> None:
        self._config = gateway.config
        self._sign_ins = gateway.sign_ins
        self._shared = gateway.peers.shared
        self._gates: dict[str, ldp.Gate] = {}
        self.reloaded()

    def reloaded(self) -> None:
        callers, skew = self._config.callers, self._config.limits.clock_skew_secs
        self._by_token = {_digest(caller.token.value): caller for caller in callers if caller.token}
        self._by_id = {caller.id: caller for caller in callers if caller.id and _is_sole(caller, callers)}
        self._by_cert = {caller.cert_name: caller for caller in callers if caller.cert_name}
        self._verifiers = {caller.name: _verifier(caller, skew) for caller in callers if caller.public_key}
        self._gates = {
            one.name: ldp.Gate(
                one.signing_key, skew, signed_whole=bool(one.public_key), after=self._gates.get(one.name)
            )
            for one in callers
        }

    def api_caller(self, request: web.Request, *, passes: bool = True) -> Caller:
        """`passes` admits a console's pass in place of a token."""
        caller = self._bearer(request, passes) or self._nobody(request, "send a token as `Authorization: Bearer TOKEN`")
        connection_of(request).serve(caller, watching=request.method == "GET")
        return caller

    async def sign_reply(self, request: web.Request, response: web.StreamResponse) -> None:
        if keys := self._config.gateway.private_key:
            from gateway.doors.ldp import signed_replies  # slow to import, and most gateways never need it

            await signed_replies.sign(keys, request, response, request.get(_VERIFIED_WHOLE, False))

    async def ldp_sender(self, request: web.Request, envelope: ldp.Envelope, body: bytes) -> Sender:
        caller = self._bearer(request, passes=False)
        if caller is None:
            # Anyone may claim a `from`, so that alone identifies only a caller who signs.
            exact = self._by_id.get(envelope.sender)
            caller = exact or self._by_id.get("*")
            if exact is None and not (envelope.signature or "Signature" in request.headers):
                return Sender(self._nobody(request, "the message is not signed and has no token"), NO_SIGNING)
            if caller is None or not (caller.signing_key or caller.public_key):
                raise Refusal(Code.UNAUTHENTICATED, f"no caller signs as {envelope.sender!r:.200}")
        gate = self._gates[caller.name]
        try:
            if verifier := self._verifiers.get(caller.name):
                base = self._config.gateway.public_url or f"{request.scheme}://{request.host}"
                url = base.rstrip("/") + request.path
                await parse_aside(len(body), lambda: verifier.request(request.method, url, request.headers, body))
            fresh = gate.admit(envelope, clock.now())
            if verifier:
                request[_VERIFIED_WHOLE] = True
            return Sender(caller, gate, not fresh, self._nonce(caller, envelope) if fresh and self._shared else None)
        except (ldp.BadSignature, ldp.StaleMessage) as error:
            raise Refusal(Code.UNAUTHENTICATED, str(error)) from None

    def _nonce(self, caller: Caller, envelope: ldp.Envelope) -> Nonce | None:
        """The gate remembers only what this node has seen."""
        if not (caller.signing_key or caller.public_key):
            return None
        once = {"id": envelope.message_id, "nonce": envelope.nonce}
        names = tuple(f"{caller.name}\n{kind}\n{value}" for kind, value in once.items() if value)
        return Nonce(names, 2 * self._config.limits.clock_skew_secs) if names else None

    def _bearer(self, request: web.Request, passes: bool) -> Caller | None:
        """By its token, else by its client certificate."""
        if (header := request.headers.get("Authorization")) is None:
            # A browser shows its certificate to any page's request, so that proves nothing with an Origin.
            trusted = self._by_cert and "Origin" not in request.headers
            names = _names_in(request.get_extra_info("peercert") or {}) if trusted else []
            return next((self._by_cert[name] for name in names if name in self._by_cert), None)
        scheme, _, token = header.partition(" ")
        caller = self._by_token.get(_digest(token.strip())) or (passes and self._sign_ins.bearer_of(token.strip()))
        if scheme.lower() != "bearer" or not caller:
            hint = "" if passes else ", or is a console's pass, which this route does not take"
            raise Refusal(Code.UNAUTHENTICATED, f"the bearer token is not known{hint}")
        return caller

    def _nobody(self, request: web.Request, fix: str) -> Caller:
        if (anonymous := self._config.caller(ANONYMOUS)) is None:
            raise Refusal(Code.UNAUTHENTICATED, fix)
        if "Origin" in request.headers or is_foreign(request):
            raise Refusal(Code.UNAUTHENTICATED, f"a browser or a foreign Host cannot be anonymous; {fix}")
        return anonymous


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
