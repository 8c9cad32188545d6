"""The console's page and assets. They hold no secret, so they need no token."""

import asyncio
import gzip
import hashlib
import re
from functools import cache
from pathlib import Path

from aiohttp import web
from msgspec import Struct

_FOLDER = Path(__file__).parents[2] / "console"
_PAGE = "index.html"
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # with no policy allowed, no string can become markup
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new
    "Vary": "Accept-Encoding",
}


class _Asset(Struct, frozen=True):
    media_type: str
    plain: bytes
    gzipped: bytes
    digest: str


def routes() -> list[web.RouteDef]:
    return [web.get("/console", _page), web.get("/console/", _to_page), web.get("/console/{name:.+}", _part)]


async def _page(request: web.Request) -> web.Response:
    return await _serve(request, _PAGE)


async def _to_page(request: web.Request) -> web.Response:
    """The page's URLs are relative, and resolve only without the slash."""
    return web.Response(status=308, headers={"Location": "../console"})


async def _part(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) == _PAGE:
        return await _to_page(request)
    return await _serve(request, name)


async def _serve(request: web.Request, name: str) -> web.Response:
    assets = _assets() if _assets.cache_info().currsize else await asyncio.to_thread(_assets)
    if (asset := assets.get(name)) is None:
        raise web.HTTPNotFound
    headers = {**_HEADERS, "ETag": f'W/"{asset.digest}"'}
    if any(tag.value == asset.digest for tag in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    body = asset.plain
    if _TAKES_GZIP.search(request.headers.get("Accept-Encoding", "")):
        body, headers["Content-Encoding"] = asset.gzipped, "gzip"
    return web.Response(body=body, content_type=asset.media_type, charset="utf-8", headers=headers)


@cache
def _assets() -> dict[str, _Asset]:
    """A request's path is only ever a key into this, and never reaches the file system."""
    found = {}
    for path in _FOLDER.rglob("*"):
        if media_type := _MEDIA_TYPES.get(path.suffix):
            plain = path.read_bytes()
            asset = _Asset(media_type, plain, gzip.compress(plain, mtime=0), hashlib.sha256(plain).hexdigest()[:32])
            found[path.relative_to(_FOLDER).as_posix()] = asset
    return found
