"""Finding out who is calling."""

import hashlib
from collections.abc import Sequence

from aiohttp import web

from gateway.config.address import is_loopback
from gateway.config.schema import ANONYMOUS, Caller, Config
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from protocol import ldp

NO_SIGNING = ldp.Gate(None)


class Auth:
    def __init__(self, config: Config) -> None:
        callers, skew = config.callers, config.limits.clock_skew_secs
        self._by_token = {_digest(caller.token.value): caller for caller in callers if caller.token}
        self._by_id = {caller.id: caller for caller in callers if caller.id and _is_sole(caller, callers)}
        self._gates = {caller.name: ldp.Gate(caller.signing_key, skew) for caller in callers}
        self._anonymous = config.caller(ANONYMOUS)

    def api_caller(self, request: web.Request) -> Caller:
        return self._bearer(request) or self._nobody(request, "send a token as `Authorization: Bearer TOKEN`")

    def ldp_caller(self, request: web.Request, envelope: ldp.Envelope) -> tuple[Caller, ldp.Gate, bool]:
        """The caller, the gate for its reply, and whether the message is new rather than replayed."""
        caller = self._bearer(request)
        if caller is None:
            # Anyone may claim a `from`, so that alone identifies only a caller who signs.
            exact = self._by_id.get(envelope.sender)
            caller = exact or self._by_id.get("*")
            if exact is None and not envelope.signature:
                return self._nobody(request, "the message is not signed and has no token"), NO_SIGNING, True
            if caller is None or caller.signing_key is None:
                raise Refusal(Code.UNAUTHENTICATED, f"no caller signs as {envelope.sender!r:.200}")
        gate = self._gates[caller.name]
        try:
            return caller, gate, gate.admit(envelope, clock.now())
        except (ldp.BadSignature, ldp.StaleMessage) as error:
            raise Refusal(Code.UNAUTHENTICATED, str(error)) from None

    def _bearer(self, request: web.Request) -> Caller | None:
        if (header := request.headers.get("Authorization")) is None:
            return None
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


def _digest(token: str) -> bytes:
    """Tokens are looked up by their hash, so the time that takes gives nothing away."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _is_sole(caller: Caller, callers: Sequence[Caller]) -> bool:
    return sum(other.id == caller.id for other in callers) == 1
