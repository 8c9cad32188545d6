"""Signing the replies to LDP requests that were themselves signed whole, refusals included."""

from collections.abc import Sequence

from aiohttp import web

from gateway.config.keys import PrivateKey
from gateway.fairness.threads import parse_aside
from protocol.whole_message import Signer, content_digest


async def sign(keys: Sequence[PrivateKey], request: web.Request, response: web.StreamResponse, verified: bool) -> None:
    """Never for a message that was not verified: its sender could pass our answer off as the answer to another."""
    signature = request.headers["Signature"]
    asks_for_card = request.method == "GET" and request.path.startswith(("/ldp/", "/.well-known/"))
    trusted = verified or (asks_for_card and request.headers.get("Content-Digest") == content_digest(b""))
    readable = signature and signature.isascii() and signature.isprintable()
    if trusted and readable and isinstance(response, web.Response) and isinstance(body := response.body, bytes):
        signer = Signer([one.key for one in keys])
        headers = await parse_aside(len(body), lambda: signer.reply(response.status, body, request.headers))
        response.headers.update(headers)
