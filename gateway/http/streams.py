"""Writing server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from aiohttp import web

from gateway.http import bodies
from gateway.http.connections import connection_of
from gateway.store.engine.database import StoreUnavailable
from protocol import sse

_HEADERS = {"Content-Type": sse.MEDIA_TYPE, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


async def stream(request: web.Request, pieces: AsyncGenerator[bytes]) -> web.StreamResponse:
    """An empty piece is a heartbeat. The next piece is not made until the reader has taken this one."""
    response = web.StreamResponse(headers=_HEADERS)
    (connection := connection_of(request)).only_waits()
    if connection.response_room:
        connection.response_room.patience_secs = None
    # Whatever ends a stream, its reader comes back with a cursor and has lost nothing.
    with suppress(ConnectionError, StoreUnavailable):
        async with aclosing(pieces):
            await response.prepare(request)
            async for piece in pieces:
                await bodies.write(request, response, piece or sse.HEARTBEAT)
                del piece  # an idle watcher holds no events
    return response
