"""Who sent an LDP message, and whether it has been seen before."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from aiohttp import web
from msgspec import Struct

from gateway.config.schema import ANONYMOUS, Caller
from gateway.core.gateway import Gateway
from gateway.fairness.threads import parse_aside
from gateway.http.auth import Auth
from gateway.http.connections import Claim
from gateway.model import clock
from gateway.model.codes import Code, Refusal
from gateway.store.nonces import Nonce
from protocol import jsontext, ldp

if TYPE_CHECKING:
    from protocol.whole_message import Verifier

NO_SIGNING = ldp.Gate(None)
_FROM = re.compile(rb'"from"\s*:\s*("(?:[^"\\]|\\.)*")')
_VERIFIED_WHOLE = web.RequestKey("verified_whole", bool)


class Sender(Struct, frozen=True):
    caller: Caller
    gate: ldp.Gate  # for the reply
    replayed: bool = False
    nonce: Nonce | None = None


class Senders:
    def __init__(self, gateway: Gateway, auth: Auth) -> None:
        self._config = gateway.config
        self._cluster = gateway.cluster
        self._auth = auth
        self._gates: dict[str, ldp.Gate] = {}
        self.reloaded()

    def reloaded(self) -> None:
        callers, skew = self._config.callers, self._config.limits.clock_skew_secs
        self._by_id = {caller.id: caller for caller in callers if caller.id and _is_sole(caller, callers)}
        self._verifiers = {caller.name: _verifier(caller, skew) for caller in callers if caller.public_key}
        self._gates = {
            one.name: ldp.Gate(
                one.signing_key, skew, signed_whole=bool(one.public_key), after=self._gates.get(one.name)
            )
            for one in callers
        }

    def claim_of(self, request: web.Request, start: bytes) -> Claim:
        """Whose share a large message waits in until it is verified, so that strangers do not hold up callers."""
        if caller := self._auth.bearer(request, passes=False):
            return Claim(caller.name, is_proven=True)
        with suppress(jsontext.JsonError):
            if (found := _FROM.search(start)) and (caller := self._by_id.get(jsontext.loads(found[1]))):
                return Claim(caller.name)
        caller = self._by_id.get("*") or self._config.caller(ANONYMOUS)
        return Claim(caller.name) if caller else Claim()

    async def identify(self, request: web.Request, envelope: ldp.Envelope, body: bytes) -> Sender:
        caller = self._auth.bearer(request, passes=False)
        if caller is None:
            # Anyone may claim a `from`, so that alone identifies only a caller who signs.
            exact = self._by_id.get(envelope.sender)
            caller = exact or self._by_id.get("*")
            if exact is None and not (envelope.signature or "Signature" in request.headers):
                return Sender(self._auth.nobody(request, "the message is not signed and has no token"), NO_SIGNING)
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
            return Sender(caller, gate, not fresh, self._nonce(caller, envelope) if fresh else None)
        except (ldp.BadSignature, ldp.StaleMessage) as error:
            raise Refusal(Code.UNAUTHENTICATED, str(error)) from None

    async def sign_reply(self, request: web.Request, response: web.StreamResponse) -> None:
        if keys := self._config.gateway.private_key:
            from gateway.doors.ldp import signed_replies  # slow to import, and most gateways never need it

            await signed_replies.sign(keys, request, response, request.get(_VERIFIED_WHOLE, False))

    def _nonce(self, caller: Caller, envelope: ldp.Envelope) -> Nonce | None:
        """The ids to store against a replay on another node, as `Gate` detects replays only on this one."""
        if not (caller.signing_key or caller.public_key):
            return None
        once = {"id": envelope.message_id, "nonce": envelope.nonce}
        names = (f"{caller.name}\n{kind}\n{value}" for kind, value in once.items() if value)
        return self._cluster.nonce(names, 2 * self._config.limits.clock_skew_secs)


def _verifier(caller: Caller, clock_skew_secs: float) -> "Verifier":
    from protocol.whole_message import Verifier  # slow to import, and most gateways never need it

    return Verifier([one.key for one in caller.public_key], clock_skew_secs)


def _is_sole(caller: Caller, callers: Sequence[Caller]) -> bool:
    return sum(other.id == caller.id for other in callers) == 1
