"""Moving bodies in and out of the gateway, within the budget of bytes."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiohttp import web

from gateway.config.schema import Limits
from gateway.fairness.memory import FREE_BYTES, SlownessWatch
from gateway.http.connections import Claim, connection_of
from gateway.model.codes import Code, Refusal

_PIECE_BYTES = 256 * 1024
_PIECE_SECS = 5


async def read_body(
    request: web.Request, limits: Limits, claim_of: Callable[[bytes], Claim] = lambda _: Claim()
) -> bytes:
    """`claim_of` says whose an unauthenticated body seems to be, from its start."""
    if (request.content_length or 0) > limits.body_bytes:
        raise _too_large(limits)
    chunks = list[bytes]()
    size = await _read_until(request, chunks, min(FREE_BYTES, limits.body_bytes), limits)
    if FREE_BYTES < size <= limits.body_bytes:
        connection = connection_of(request)
        room = connection.room_for_body(claim_of(b"".join(chunks)))
        await room.take(request.content_length or limits.body_bytes)
        connection.body_room = room
        slow = "the body came too slowly, while other requests waited for its room (limits.bytes_in_flight)"
        give_up = partial(request.content.set_exception, Refusal(Code.REQUEST_TIMEOUT, slow))
        with SlownessWatch(room, _PIECE_SECS, give_up) as watch:
            watch.moved(0)
            room.count(size := await _read_until(request, chunks, limits.body_bytes, limits, watch))
    if size > limits.body_bytes:
        raise _too_large(limits)
    return b"".join(chunks)


async def write(request: web.Request, response: web.StreamResponse, data: bytes) -> None:
    """Returns when the client has taken most of it. Raises `ConnectionError`."""
    connection = connection_of(request)
    if len(data) <= FREE_BYTES:
        return await response.write(data)
    if room := connection.response_room:
        room.count(len(data))
    with SlownessWatch(room, _PIECE_SECS, connection.cut) as watch:
        watch.moved(0)
        for start in range(0, len(data), _PIECE_BYTES):
            await response.write(memoryview(data)[start : start + _PIECE_BYTES])
            watch.moved(_PIECE_BYTES)
            await asyncio.sleep(0)  # a fast client never makes the write wait
    return None


async def _read_until(
    request: web.Request, chunks: list[bytes], most: int, limits: Limits, watch: SlownessWatch | None = None
) -> int:
    """To its end, or until the chunks are larger than `most`. Returns their size."""
    content, size, deadline = request.content, sum(map(len, chunks)), None
    try:
        while size <= most and not content.at_eof():
            if not (chunk := content.read_nowait()):
                deadline = deadline or asyncio.get_running_loop().time() + limits.client_secs
                async with asyncio.timeout_at(deadline):
                    chunk = await content.readany()
            chunks.append(chunk)
            size += len(chunk)
            if watch:
                watch.moved(len(chunk))
    except Refusal:
        raise
    except TimeoutError:
        late = f"the body took over {limits.client_secs:g} s (limits.client_secs)"
        raise Refusal(Code.REQUEST_TIMEOUT, late) from None
    except Exception:  # aiohttp passes on its parser's errors, whose types are not public
        raise Refusal(Code.INVALID_MESSAGE, "the body was cut short or badly framed") from None
    return size


def _too_large(limits: Limits) -> Refusal:
    return Refusal(Code.TOO_LARGE, f"the body is larger than {limits.body_bytes} bytes (limits.body_bytes)")
