"""Finding out who is calling, by a token or a client certificate."""

import hashlib
from typing import Any

from aiohttp import web

from gateway.config.schema import ANONYMOUS, Caller
from gateway.core.access.sign_in import Pass
from gateway.core.gateway import Gateway
from gateway.http.connections import Urgency, connection_of
from gateway.http.hosts import is_foreign
from gateway.model.codes import Code, Refusal

_PASS = web.RequestKey("pass", Pass)


def pass_of(request: web.Request) -> Pass | None:
    """The console's pass that it was authenticated by, if any."""
    return request.get(_PASS)


class Auth:
    def __init__(self, gateway: Gateway) -> None:
        self._config = gateway.config
        self._sign_ins = gateway.sign_ins
        self.reloaded()

    def reloaded(self) -> None:
        callers = self._config.callers
        self._by_token = {_digest(caller.token.value): caller for caller in callers if caller.token}
        self._by_cert = {caller.cert_name: caller for caller in callers if caller.cert_name}

    async def api_caller(
        self, request: web.Request, urgency: Urgency = Urgency.BRIEF, *, passes: bool = True
    ) -> Caller:
        """`passes` admits a console's pass in place of a token."""
        caller = self.bearer(request, passes) or self.nobody(request, "send a token as `Authorization: Bearer TOKEN`")
        await connection_of(request).serve(caller, urgency, watching=request.method == "GET")
        if (used := pass_of(request)) and await self._sign_ins.is_signed_out(used):
            raise Refusal(Code.UNAUTHENTICATED, "this sign-in was ended by signing out")
        return caller

    def bearer(self, request: web.Request, passes: bool) -> Caller | None:
        """By its token, else by its client certificate."""
        if (header := request.headers.get("Authorization")) is None:
            # A browser shows its certificate to any page's request, so that proves nothing with an Origin.
            trusted = self._by_cert and "Origin" not in request.headers
            names = _names_in(request.get_extra_info("peercert") or {}) if trusted else []
            return next((self._by_cert[name] for name in names if name in self._by_cert), None)
        scheme, _, token = header.partition(" ")
        caller = self._by_token.get(_digest(token.strip()))
        if not caller and passes and (found := self._sign_ins.read_pass(token.strip())):
            caller, request[_PASS] = found.caller, found
        if scheme.lower() != "bearer" or not caller:
            hint = "" if passes else ", or is a console's pass, which this route does not take"
            raise Refusal(Code.UNAUTHENTICATED, f"the bearer token is not known{hint}")
        return caller

    def nobody(self, request: web.Request, fix: str) -> Caller:
        if (anonymous := self._config.caller(ANONYMOUS)) is None:
            raise Refusal(Code.UNAUTHENTICATED, fix)
        if "Origin" in request.headers or is_foreign(request):
            raise Refusal(Code.UNAUTHENTICATED, f"a browser or a foreign Host cannot be anonymous; {fix}")
        return anonymous


def _names_in(certificate: dict[str, Any]) -> list[str]:
    subject = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
    return [*(value for _, value in certificate.get("subjectAltName", ())), *subject]


def _digest(token: str) -> bytes:
    """Tokens are looked up by their hash, so the time that takes gives nothing away."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
