"""Requests to one server, over aiohttp's connections and its parser.

Its `ClientSession` builds each request from nothing, for cookies, redirects and proxies that a relay must not use
anyway. That took an eighth of a task's processor time.
"""

import asyncio
import ssl
from collections.abc import Mapping

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

# Below the 5 s after which uvicorn drops a connection: a drop under a request leaves its task in doubt.
_KEEPALIVE_SECS = 2


class NotConnected(Exception):
    """Nothing of the request was sent."""


class NotHttp(aiohttp.ClientError):
    pass


class Response:
    """Leaving its `with` block gives the connection back, or closes it if the body was not read to its end."""

    def __init__(self, connection: Connection, message: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self.status, self.headers, self.content = message.code, message.headers, content
        self._connection = connection
        self._closed = None if connection.protocol is None or content.is_eof() else connection.protocol.closed
        if self._closed:
            self._closed.add_done_callback(self._cut_short)

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        if self._closed:
            self._closed.remove_done_callback(self._cut_short)
            self._closed.remove_done_callback(_overlook)
            self._closed.add_done_callback(_overlook)
        transport = self._connection.transport
        if transport and transport.get_write_buffer_size():  # it was refused before all of it had gone
            transport.abort()
            self._connection.close()
        self._connection.release()

    async def read(self, limit: int) -> bytes | None:
        """The body, or None as soon as it passes `limit`."""
        chunks, size = [], 0
        while not self.content.at_eof():
            chunks.append(chunk := self.content.read_nowait() or await self.content.readany())
            if (size := size + len(chunk)) > limit:
                return None
        return b"".join(chunks)

    def _cut_short(self, closed: asyncio.Future[None]) -> None:
        """After a bad chunk aiohttp closes the connection, but leaves the body's reader waiting."""
        if not (self.content.is_eof() or self.content.exception()):
            self.content.set_exception(aiohttp.ClientPayloadError("its body is badly framed"))


class Http:
    def __init__(
        self, url: str, headers: Mapping[str, str], tls: ssl.SSLContext | None, secs: float, before: "Http | None"
    ) -> None:
        """It takes over the connections of the one `before` it, whose requests go on. `secs` bounds a connect."""
        base = URL(url)
        self._connector: aiohttp.TCPConnector = (
            before._connector if before else aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECS)
        )
        self._server = aiohttp.ClientRequest("POST", base, ssl=tls or True, loop=asyncio.get_running_loop())
        self._timeout = aiohttp.ClientTimeout(connect=secs)
        self._prefix = base.raw_path.rstrip("/")
        self._fixed = _lines({"Host": self._server.headers["Host"], **headers})

    async def close(self) -> None:
        await self._connector.close()

    async def request(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Raises `NotConnected`, or else an `aiohttp.ClientError` or an `OSError`."""
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._fixed}{_lines(headers)}Content-Length: {len(body)}"
        try:
            connection = await self._connector.connect(self._server, [], self._timeout)
        except (aiohttp.ClientError, OSError) as error:
            raise NotConnected(str(error) or "it did not answer in time (limits.connect_secs)") from None
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise NotConnected("it closed the connection at once")
            protocol.set_response_params(read_until_eof=True)
            transport.write(f"{head}\r\n\r\n".encode() + body)
            while True:
                message, content = await protocol.read()
                if message.code >= 200:
                    return Response(connection, message, content)
                if message.code == 101:
                    raise NotHttp
        except BaseException as error:
            connection.close()
            raise NotHttp() if isinstance(error, HttpProcessingError) else error from None


def _overlook(closed: asyncio.Future[None]) -> None:
    if not closed.cancelled():
        closed.exception()  # or asyncio would log that nobody had looked


def _lines(headers: Mapping[str, str]) -> str:
    lines = ""
    for name, value in headers.items():
        if not value.isprintable():
            raise ValueError(f"the header {name} cannot be sent")
        lines += f"{name}: {value}\r\n"
    return lines
