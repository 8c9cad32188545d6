"""Requests to one HTTP server, where every fault says whether the request may have been sent.

Nothing is sent twice, no redirect is followed and no cookie is kept. See benchmarks/http_clients.py for what this
saves over aiohttp's `ClientSession`.
"""

import asyncio
import base64
import os
import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping, Sequence

from aiohappyeyeballs import AddrInfoType, start_connection
from yarl import URL

from gateway import __version__
from gateway.background import SingleFlight
from gateway.config.address import is_loopback
from gateway.config.keys import system_context
from gateway.config.secrets import Secret
from gateway.links.http_connection import Connection, HttpError, Response, Upload

# A server that closes an idle connection just as a request arrives leaves that request in doubt. Servers count their
# patience in whole seconds (gunicorn 2, uvicorn 5), so this is below the least, with room for the network's delay.
_IDLE_SECS = 0.75
_DNS_SECS = 10
_NEXT_ADDRESS_SECS = 0.25  # RFC 8305


class NotConnected(HttpError):
    """Nothing of the request reached the server."""


class ProxyRefusal(NotConnected):
    """The proxy was given the request in the clear, and says that it has not passed it on."""


class HttpClient:
    def __init__(
        self,
        url: URL,
        headers: Mapping[str, str],
        connect_secs: float,
        tls: ssl.SSLContext | None = None,
        proxy: Secret | None = None,
    ) -> None:
        """Only the scheme, host and port of `url` count. `headers` go with every request."""
        self._server = url
        self._connect_secs = connect_secs
        self._tls = (tls or system_context()) if url.scheme == "https" else None
        usual = {"Host": url.host_port_subcomponent or "", "User-Agent": f"ldp-gateway/{__version__}"}
        self._proxy = URL(proxy.value) if proxy and not _is_loopback(url) else None
        self._proxy_login = _lines(basic_login("Proxy-Authorization", self._proxy)) if self._proxy else ""
        self._headers, self._origin = _lines({**usual, **headers}), ""
        self.proxy_can_answer = bool(self._proxy and not self._tls)  # with TLS, the proxy only tunnels
        if self.proxy_can_answer:
            self._headers += self._proxy_login
            self._origin = f"http://{usual['Host']}"
        self._idle = deque[Connection]()
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False
        self._lookup = SingleFlight[Sequence[AddrInfoType]]()
        self._addresses: Sequence[AddrInfoType] = ()
        self._addresses_until = 0.0

    def close(self) -> None:
        """Requests that are under way go on."""
        self._closed = True
        while self._idle:
            self._idle.pop().transport.close()

    async def request(self, method: str, path: str, headers: Mapping[str, str], body: bytes | Upload) -> Response:
        """`path` is percent-encoded, with any query. This and the reading of the reply raise only `HttpError`."""
        body = body if isinstance(body, Upload) else Upload(body)
        head = f"{method} {self._origin}{path} HTTP/1.1\r\n{self._headers}{_lines(headers)}"
        connection = self._reuse() or await self._connect()
        response = await connection.request(f"{head}Content-Length: {len(body.data)}\r\n\r\n".encode(), body)
        # No other status proves anything: a proxy's 502 or 504 may come after the server has acted.
        if response.status == 407 and self.proxy_can_answer:
            with response:
                raise ProxyRefusal(_refusal(407))
        return response

    def _reuse(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if _is_fresh(connection) and connection.is_usable():
                return connection
            connection.transport.close()
        return None

    def _keep(self, connection: Connection) -> None:
        if self._closed:
            return connection.transport.close()
        self._idle.append(connection)
        return None if self._sweep else self._close_expired()

    def _close_expired(self) -> None:
        while self._idle and not _is_fresh(self._idle[0]):
            self._idle.popleft().transport.close()
        self._sweep = asyncio.get_running_loop().call_later(_IDLE_SECS, self._close_expired) if self._idle else None

    async def _connect(self) -> Connection:
        try:
            async with asyncio.timeout(self._connect_secs):
                connection = await (self._through(self._proxy) if self._proxy else self._open(self._server, self._tls))
        except (OSError, UnicodeError) as error:
            way = ", through gateway.proxy" if self._proxy else ""
            raise NotConnected(_cause(error) + way) from None
        if connection.transport.is_closing():
            raise NotConnected("it closed the connection at once")
        return connection

    async def _through(self, proxy: URL) -> Connection:
        target = f"{self._server.host_subcomponent}:{self._server.port}"
        try:
            tunnel = await self._open(proxy, None)
            if not self._tls:
                return tunnel
            ask = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self._proxy_login}\r\n"
            status = (await tunnel.request(ask.encode())).status
        except (OSError, UnicodeError, HttpError) as error:
            raise NotConnected(f"the proxy (gateway.proxy) failed: {_cause(error)}") from None
        try:
            if status >= 300 or tunnel.transport.is_closing():
                raise NotConnected(_refusal(status))
            return await self._secure(tunnel.transport, self._tls)
        except BaseException:
            tunnel.transport.abort()
            raise

    async def _secure(self, tunnel: asyncio.Transport, tls: ssl.SSLContext) -> Connection:
        connection = Connection(self._keep)
        connection.connection_made(tunnel)  # `start_tls` does not call it
        name = (self._server.raw_host or "").rstrip(".")
        if not (secure := await asyncio.get_running_loop().start_tls(tunnel, connection, tls, server_hostname=name)):
            raise ConnectionResetError
        connection.transport = secure
        return connection

    async def _open(self, url: URL, tls: ssl.SSLContext | None) -> Connection:
        loop, host = asyncio.get_running_loop(), url.raw_host or ""
        if time.monotonic() >= self._addresses_until:
            self._addresses = await self._lookup.run(
                None, lambda: loop.getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
            )
            self._addresses_until = time.monotonic() + _DNS_SECS
        sock = await start_connection(self._addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECS)
        _, connection = await loop.create_connection(
            lambda: Connection(self._keep), sock=sock, ssl=tls, server_hostname=host.rstrip(".") if tls else None
        )
        return connection


def basic_login(header: str, url: URL) -> dict[str, str]:
    """The header for the user and password in `url`, if it has any."""
    login = f"{url.user or ''}:{url.password or ''}"
    return {header: "Basic " + base64.b64encode(login.encode()).decode()} if login != ":" else {}


def _is_fresh(connection: Connection) -> bool:
    return time.monotonic() - connection.answered_at < _IDLE_SECS


def _is_loopback(url: URL) -> bool:
    """A proxy would take such a host for itself."""
    host = (url.host or "").rstrip(".")
    return is_loopback(host) or host.endswith(".localhost")


def _refusal(status: int) -> str:
    fix = "; check the user and password in its URL" if status == 407 else " and opened no tunnel"
    return f"the proxy (gateway.proxy) answered HTTP {status}{fix}"


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time (limits.connect_secs)"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted ({error.verify_message})"
    if isinstance(error, ConnectionError):  # whose own text has the address
        return os.strerror(error.errno) if error.errno else "it closed the connection at once"
    return str(error)


def _lines(headers: Mapping[str, str]) -> str:
    lines = ""
    for name, value in headers.items():
        if not value.isprintable():
            raise ValueError(f"the header {name} cannot be sent")
        lines += f"{name}: {value}\r\n"
    return lines
