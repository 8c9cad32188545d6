"""Signing the replies to LDP requests that were themselves signed whole, refusals included."""

from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web
from aiohttp.typedefs import Middleware

from gateway.background import parse_aside
from gateway.config.keys import PrivateKey
from protocol.whole_message import Signer


def middleware(keys: Sequence[PrivateKey]) -> Middleware:
    signer = Signer([one.key for one in keys])

    @web.middleware
    async def sign(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        response, digest = await handler(request), request.headers.get("Content-Digest", "")
        wanted = digest and digest.isascii() and digest.isprintable() and _is_ldp(request.path)
        if wanted and isinstance(response, web.Response) and isinstance(body := response.body, bytes):
            response.headers.update(
                await parse_aside(len(body), lambda: signer.reply(response.status, body, request.headers))
            )
        return response

    return sign


def _is_ldp(path: str) -> bool:
    return path.startswith(("/ldp/", "/.well-known/"))
