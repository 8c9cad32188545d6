"""One HTTP/1.1 connection to a server: it writes a request, and reads the reply with httptools."""

import asyncio
import select
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import cast

import httptools
from multidict import CIMultiDict

from gateway.fairness.memory import FREE_BYTES, Room, SlownessWatch

HEADER_BYTES = 2**16  # of all the headers of one reply
_PIECE_BYTES = 2**17
_SLOW_SECS, _STALL_SECS = 1, 60
_BUFFER = memoryview(bytearray(2 * _PIECE_BYTES))  # each read is parsed at once


class HttpError(Exception):
    """The server may have acted on the request, unless this is a `NotConnected`."""


class NotHttp(HttpError):
    def __init__(self) -> None:
        super().__init__("its reply is not HTTP")


class HeadersTooLarge(HttpError):
    def __init__(self) -> None:
        super().__init__(f"its reply's headers are larger than the limit of {HEADER_BYTES} bytes")


class Upload:
    """A request's body, which is let go of as soon as it has been written."""

    def __init__(self, data: bytes, on_sent: Callable[[], None] = lambda: None) -> None:
        self.data = data
        self.on_sent = on_sent


class Response:
    """Leaving its `with` block gives the connection back, or closes it if the body has not all come."""

    def __init__(self, connection: "Connection") -> None:
        self.status = 0
        self.headers = CIMultiDict[str]()
        self._connection = connection

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.release()

    async def read(self, limit: int, room: Room | None = None) -> bytes | None:
        """The body, or None as soon as it passes `limit`. A large one waits for `room`, and keeps it."""
        chunks, size, rest = [], 0, aiter(self)
        while size <= min(limit, FREE_BYTES) and (chunk := await anext(rest, None)):
            chunks.append(chunk)
            size += len(chunk)
        if size > FREE_BYTES:
            with self.watched(room, lambda: size) as moved:
                while size <= limit and chunk:
                    await self.make_room(room, size)
                    moved(len(chunk))
                    chunks.append(chunk := await anext(rest, b""))
                    size += len(chunk)
        if size > limit:
            return None
        if room and room.size:
            room.count(size)
        return b"".join(chunks)

    @contextmanager
    def watched(self, room: Room | None, held_bytes: Callable[[], int]) -> Iterator[Callable[[int], None]]:
        """Gives what to tell of each piece. A reply that stalls soon keeps room only for what it has sent."""

        def moved(size: int) -> None:
            slow.moved(size)
            stalled.moved(size)

        error = "its reply stalled, while others waited for its room (limits.bytes_in_flight)"
        with (
            SlownessWatch(room, _SLOW_SECS, lambda: room.count(held_bytes()) if room else None) as slow,
            SlownessWatch(room, _STALL_SECS, lambda: self._connection.give_up(HttpError(error))) as stalled,
        ):
            yield moved

    async def make_room(self, room: Room | None, size: int, *, is_whole_body: bool = True) -> None:
        """For a payload of which `size` has come. Until then, little of it is read ahead."""
        if room and not room.covers(size):
            declared = self.headers.get("Content-Length", "")
            if is_whole_body and declared.isascii() and declared.isdecimal() and "Content-Encoding" not in self.headers:
                await room.take(max(size, int(declared[:18])))
            else:
                await room.grow_past(size)
        self._connection.read_ahead = _PIECE_BYTES

    def give_back(self, room: Room) -> None:
        room.release()
        self._connection.read_ahead = FREE_BYTES

    def __aiter__(self) -> AsyncIterator[bytes]:
        """The body as it arrives."""
        packed = self.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate")
        return _unpacked(self._connection) if packed else self._connection


class Connection(asyncio.BufferedProtocol):
    """It carries one request at a time. The methods named `on_` are called by the parser."""

    transport: asyncio.Transport

    def __init__(self, on_idle: Callable[["Connection"], None]) -> None:
        self.answered_at = 0.0  # when the last reply ended, from which the server counts it as idle
        self.read_ahead = FREE_BYTES  # reading pauses while more of a body than this is waiting
        self._on_idle = on_idle
        self._is_paused = self._is_writing = False
        self._on_sent: Callable[[], None] | None = None
        self._parser = httptools.HttpResponseParser(self)
        # These forgive sloppy servers. They are a danger only to a proxy that passes the bytes on.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._readable = select.poll()
        self._waiter: asyncio.Future[None] | None = None
        self._error: HttpError | None = None
        self._response: Response | None = None
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._header_bytes = 0
        self._bytes_since_body = 0  # bounds what the parser holds of a header or trailer that never ends
        self._complete = self._keep_alive = False

    async def request(self, head: bytes, body: Upload | None = None) -> Response:
        """Returns when the reply's headers have come."""
        self._response = response = Response(self)
        self._complete, self._header_bytes, self._bytes_since_body = False, 0, 0
        self.read_ahead = FREE_BYTES
        try:
            self._write(head, body or Upload(b""))
            while not response.status:
                await self._more()
        except BaseException:
            self.release()
            raise
        return response

    def __aiter__(self) -> "Connection":
        return self

    async def __anext__(self) -> bytes:
        while not self._chunks:
            if self._complete:
                raise StopAsyncIteration
            await self._more()
        return self._take()

    def release(self) -> None:
        self._response = self._on_sent = None
        self._take()
        # Bytes are left to write if the request was refused before all of it had gone.
        if self._complete and self._keep_alive and not (self._error or self.transport.get_write_buffer_size()):
            self._on_idle(self)
        else:
            self._fail(HttpError("it was closed"))

    def give_up(self, error: HttpError) -> None:
        if not (self._is_paused or self._complete):  # or it is we who do not read
            self._fail(error)
            self._wake()

    def is_usable(self) -> bool:
        """Asks the socket too, as a busy event loop may not yet have seen that the server has closed it."""
        return not (self._error or self.transport.is_closing() or self._readable.poll(0))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._readable.register(transport.get_extra_info("socket").fileno(), select.POLLIN)

    def pause_writing(self) -> None:
        self._is_writing = True

    def resume_writing(self) -> None:
        on_sent, self._on_sent, self._is_writing = self._on_sent, None, False
        if on_sent:
            on_sent()

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER if self.read_ahead > FREE_BYTES else _BUFFER[:FREE_BYTES]

    def buffer_updated(self, nbytes: int) -> None:
        if self._error:
            return
        self._bytes_since_body += nbytes
        try:
            self._parser.feed_data(_BUFFER[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            in_body = self._response and self._response.status
            self._fail(HttpError("its body is badly framed") if in_body else NotHttp())
        if self._bytes_since_body > HEADER_BYTES:
            self._fail(HeadersTooLarge())
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if (response := self._response) and response.status and not (exc or self._error):
            chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
            self._complete |= not (chunked or "Content-Length" in response.headers)  # such a body ends here
        self._error = self._error or HttpError(str(exc or "") or "it was closed before the reply was whole")
        del self._parser  # which refers back to this
        self._wake()

    def on_message_begin(self) -> None:
        if self._complete or not self._response:
            self._fail(HttpError("it sent a reply that nothing had asked for"))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._header_bytes += len(name) + len(value)
        if self._header_bytes > HEADER_BYTES:
            self._fail(HeadersTooLarge())
        elif (response := self._response) and not response.status:  # later ones are trailers
            response.headers.add(name.decode("latin-1"), value.decode("latin-1").strip())

    def on_headers_complete(self) -> None:
        if self._error or not self._response:
            return
        if (status := self._parser.get_status_code()) >= 200:
            self._response.status, self._bytes_since_body = status, 0
        elif status == 101 or status < 100:
            self._fail(NotHttp())
        else:  # an interim reply; the real one follows
            self._response.headers.clear()

    def on_body(self, chunk: bytes) -> None:
        if not self._error:
            self._chunks.append(chunk)
            self._bytes_since_body = 0
            self._buffered += len(chunk)
            if self._buffered > self.read_ahead and not self._is_paused:
                self._is_paused = True
                self.transport.pause_reading()

    def on_message_complete(self) -> None:
        if self._response and self._response.status and not self._error:
            self._complete, self._keep_alive = True, self._parser.should_keep_alive()
            self.answered_at = time.monotonic()

    def _write(self, head: bytes, body: Upload) -> None:
        data, body.data, self._on_sent = body.data, b"", body.on_sent
        self.transport.writelines((head, data))
        if not self._is_writing:
            self.resume_writing()

    def _take(self) -> bytes:
        data, self._buffered = b"".join(self._chunks), 0
        self._chunks.clear()
        if self._is_paused and not self._error:
            self._is_paused = False
            self.transport.resume_reading()
        return data

    def _more(self) -> asyncio.Future[None]:
        if self._error:
            raise self._error
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, error: HttpError) -> None:
        if not self._error:
            self._error = error
            self.transport.abort()


async def _unpacked(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A piece at a time, as a small body can unpack to a huge one."""
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # under a gzip or a zlib header
    try:
        async for chunk in chunks:
            while not unpacker.eof and (piece := unpacker.decompress(chunk, FREE_BYTES)):
                yield piece
                chunk = unpacker.unconsumed_tail
            if unpacker.unused_data:
                raise HttpError("its body goes on after its compressed data")
    except zlib.error:
        raise HttpError("its body is badly compressed") from None
