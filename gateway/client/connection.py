"""HTTP to a gateway, with its failures as typed errors."""

import math
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
from msgspec.json import Decoder
from yarl import URL

from gateway.model.api import Problem
from protocol import jsontext

T = TypeVar("T")

_SILENCE_SECS = 60
_DIGITS = re.compile(rb"(?<!\d)\d{4300}")
_STRING_OR_LONG_INT = re.compile(rb'"(?:[^"\\]|\\.)*+"|(?<![\d.eE])(\d{4300,}+)(?![.eE])')


class GatewayError(Exception):
    pass


class Unreachable(GatewayError):
    """No answer came. The request may or may not have arrived; with the same `id` it is safe to send again."""


class Refused(GatewayError):
    """The gateway answered with a problem."""

    def __init__(
        self, status: int, code: str, detail: str, files: list[str] | None = None, checkout: str | None = None
    ) -> None:
        super().__init__(f"{code}: {detail}")
        self.status = status
        self.code = code
        self.detail = detail
        self.files = files or []
        self.checkout = checkout


class Connection:
    def __init__(self, url: str, token: str | None, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._url = url
        self._socket = url.removeprefix("unix:") if url.startswith("unix:") else None
        try:
            self._base = URL("http://localhost" if self._socket else url if "://" in url else f"http://{url}")
        except ValueError:
            self._base = URL()
        if self._base.scheme not in ("http", "https") or not self._base.host:
            raise ValueError(f"{url!r} is no gateway URL; write http://HOST:PORT or unix:PATH")
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("a token is one line of printable ASCII")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._http:
            await self._http.close()
            self._http = None

    async def call(
        self, method: str, path: tuple[str, ...], answer: type[T], body: object = None, wait: float = 0, **query: object
    ) -> T:
        headers = {"Prefer": f"wait={wait:.3f}"} if wait else {}
        async with self.open(method, path, body, headers, query, wait) as response:
            data = await response.read()
        return self.parse(data, answer)

    async def download(self, path: tuple[str, ...], wait: float = 0, **query: object) -> bytes:
        async with self.open("GET", path, None, {}, query, wait) as response:
            return await response.read()

    def parse(self, data: bytes, shape: type[T]) -> T:
        """A number that no float or int can hold becomes a Decimal, so that no stored task spoils a list."""
        if _DIGITS.search(data):
            data = _STRING_OR_LONG_INT.sub(lambda found: found[0] + b".0" if found[1] else found[0], data)
        try:
            return jsontext.decode(data, _decoder(shape))  # type: ignore[no-any-return,arg-type]
        except jsontext.JsonError as error:
            raise GatewayError(f"the answer from {self._url} is not a gateway's: {error}") from None

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: tuple[str, ...],
        body: object,
        headers: Mapping[str, str],
        query: Mapping[str, object],
        wait: float = 0,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._http is None:
            connector = (
                aiohttp.UnixConnector(self._socket, limit=0)
                if self._socket
                else aiohttp.TCPConnector(limit=0, ssl=self._tls or True)
            )
            self._http = aiohttp.ClientSession(connector=connector, headers=self._headers)
        route = "/".join([str(self._base).rstrip("/"), "v1", *(quote(part, safe="") for part in path)])
        asked = urlencode(given(**query))
        try:
            async with self._http.request(
                method,
                URL(f"{route}?{asked}" if asked else route, encoded=True),
                data=None if body is None else jsontext.encode(body),
                headers={"Content-Type": "application/json", **headers},
                timeout=aiohttp.ClientTimeout(connect=10, sock_read=wait + _SILENCE_SECS),
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    raise await self._refusal(response)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            connecting = isinstance(error, aiohttp.ClientConnectorError)
            cause = (
                "cannot connect; is `ldp-gateway serve` running?"
                if connecting and not isinstance(error, aiohttp.ClientSSLError)
                else str(error) or "timed out"
            )
            raise Unreachable(f"no answer from a gateway at {self._url}: {cause}") from error

    async def _refusal(self, response: aiohttp.ClientResponse) -> GatewayError:
        with suppress(jsontext.JsonError):
            problem = jsontext.decode(await response.read(), _decoder(Problem))
            return Refused(
                response.status, problem.code, problem.detail, problem.files or None, problem.checkout or None
            )
        kind = Unreachable if response.status >= 500 else GatewayError
        return kind(f"{self._url} answered HTTP {response.status}, but not as a gateway does")


def given(**fields: object) -> dict[str, object]:
    """Without those that are None, as an older gateway refuses a field that it does not know."""
    return {name: value for name, value in fields.items() if value is not None}


@cache
def _decoder(shape: type) -> Decoder[Any]:
    return Decoder(shape, float_hook=lambda text: number if math.isfinite(number := float(text)) else Decimal(text))


class ClientPart:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call
