"""One-time links and short-lived passes, so that a browser need never keep a caller's token.

Both are sealed with that token. They hold on every node and through restarts, and die when it changes.
"""

import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from gateway.config.schema import Caller, Config
from gateway.core.access import signed_tokens
from gateway.core.feeds import Feeds
from gateway.model import clock
from gateway.model.api import SignIn, SignInLink
from gateway.model.codes import Code, Refusal
from gateway.store import nonces
from gateway.store.engine.database import Database, StoreUnavailable

_Use = Literal["link", "pass"]
_SIGN_OUTS = "\nsign-outs"
_LIFE_SECS: dict[_Use, int] = {"link": 600, "pass": 12 * 3600}


class _Claim(Struct, array_like=True):
    use: _Use
    caller: str
    until: int
    nonce: str


class Pass(Struct, frozen=True):
    caller: Caller
    name: str  # which is stored once it is signed out


class SignIns:
    def __init__(self, config: Config, database: Database, feeds: Feeds) -> None:
        self._feeds = feeds
        self._config = config
        self._database = database

    def link_for(self, caller: Caller) -> SignInLink:
        return SignInLink(*self._issue("link", caller))

    def pass_for(self, caller: Caller) -> SignIn:
        return SignIn(*self._issue("pass", caller))

    async def redeem(self, code: str) -> SignIn:
        if (claim := self._read("link", code)) and (caller := self._config.caller(claim.caller)):
            nonce = nonces.Nonce((f"link/{claim.nonce}",), 2 * _LIFE_SECS["link"])
            if await self._database.write(nonces.are_new, nonce):
                return self.pass_for(caller)
        raise Refusal(Code.UNAUTHENTICATED, "this link has been used or has expired; `ldp-gateway console` makes one")

    def read_pass(self, token: str) -> Pass | None:
        """It may have been signed out. A pass that no longer holds is refused, and what is no pass gives None."""
        if (claim := self._read("pass", token)) and (caller := self._config.caller(claim.caller)):
            return Pass(caller, f"pass/{claim.nonce}")
        claim = signed_tokens.unproven(token.encode(errors="replace"), _Claim)
        if claim is None or claim.use != "pass":
            return None
        # The reason rests on the pass alone, so it tells nothing of which callers there are.
        if claim.until <= clock.now().timestamp():
            raise Refusal(Code.UNAUTHENTICATED, f"this sign-in's {_LIFE_SECS['pass'] // 3600} hours are over")
        raise Refusal(Code.UNAUTHENTICATED, "the token behind this sign-in has been changed or removed")

    async def sign_out(self, used: Pass) -> None:
        await self._database.write(nonces.use_up, nonces.Nonce((used.name,), 2 * _LIFE_SECS["pass"]), _SIGN_OUTS)

    async def is_signed_out(self, used: Pass) -> bool:
        return await self._database.read(nonces.is_used, used.name)

    async def until_signed_out(self, used: Pass) -> None:
        while True:
            change = self._feeds.next_change(_SIGN_OUTS)
            with suppress(StoreUnavailable):
                if await self.is_signed_out(used):
                    return
            await change.wait()

    def _issue(self, use: _Use, caller: Caller) -> tuple[str, datetime]:
        if (key := self._key_of(caller.name)) is None:
            raise Refusal(Code.FORBIDDEN, f"only a caller with a `token` can sign in, and {caller.name} has none")
        until = clock.now().replace(microsecond=0) + timedelta(seconds=_LIFE_SECS[use])
        claim = _Claim(use, caller.name, int(until.timestamp()), secrets.token_urlsafe(9))
        return signed_tokens.seal(claim, key), until

    def _read(self, use: _Use, text: str) -> _Claim | None:
        claim = signed_tokens.unseal(text.encode(errors="replace"), _Claim, lambda claim: self._key_of(claim.caller))
        return claim if claim and claim.use == use and claim.until > clock.now().timestamp() else None

    def _key_of(self, name: str) -> bytes | None:
        caller = self._config.caller(name)
        return b"sign-in/" + caller.token.value.encode() if caller and caller.token else None
