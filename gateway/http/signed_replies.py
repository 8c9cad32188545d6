"""Signing the replies to LDP requests that were themselves signed whole, refusals included."""

from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web
from aiohttp.typedefs import Middleware

from gateway.background import parse_aside
from gateway.config.keys import PrivateKey
from gateway.http.auth import VERIFIED_WHOLE
from protocol.whole_message import Signer, content_digest


def middleware(keys: Sequence[PrivateKey]) -> Middleware:
    signer = Signer([one.key for one in keys])

    @web.middleware
    async def sign(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        response = await handler(request)
        if _may_sign(request) and isinstance(response, web.Response) and isinstance(body := response.body, bytes):
            response.headers.update(
                await parse_aside(len(body), lambda: signer.reply(response.status, body, request.headers))
            )
        return response

    return sign


def _may_sign(request: web.Request) -> bool:
    """Never for a message that was not verified: its sender could pass our answer off as the answer to another."""
    signature = request.headers.get("Signature", "")
    asks_for_card = request.method == "GET" and request.path.startswith(("/ldp/", "/.well-known/"))
    bodiless = request.headers.get("Content-Digest") == content_digest(b"")
    trusted = request.get(VERIFIED_WHOLE, False) or (asks_for_card and bodiless)
    return bool(trusted and signature and signature.isascii() and signature.isprintable())
