"""Reading requests and writing replies, the same way at every door."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from msgspec import UNSET, Meta
from msgspec.json import Decoder

from gateway import metrics
from gateway.config.schema import Config, GatewaySettings, Limits
from gateway.fairness.memory import FREE_BYTES, NoRoom
from gateway.fairness.threads import parse_aside
from gateway.http import bodies
from gateway.http.connections import Connection, Connections
from gateway.http.hosts import check_host
from gateway.model.api import Problem
from gateway.model.codes import Code, Refusal
from gateway.store.engine.database import StoreUnavailable
from protocol import jsontext

T = TypeVar("T")
Position = Annotated[int, Meta(ge=0, le=2**61)]  # in a log or a list

log = structlog.get_logger()

_LONGEST_WAIT_SECS = 3600
_PREFER_WAIT = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?(\d{1,9}(?:\.\d+)?)', re.ASCII | re.IGNORECASE)
_HEADERS = {
    Code.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
    Code.UNAVAILABLE: {"Retry-After": "1"},
    Code.RATE_LIMITED: {"Retry-After": "1"},
}


async def read_json(request: web.Request, decoder: Decoder[T], limits: Limits) -> T:
    data = (await bodies.read_body(request, limits)).removeprefix(jsontext.BOM) or b"{}"
    return await parse_aside(len(data), lambda: jsontext.decode(data, decoder, limits.json_depth))


def convert(text: object, shape: Any, name: str) -> Any:
    try:
        return msgspec.convert(text, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Refusal(Code.INVALID_MESSAGE, f"{name}: {error!s:.300}") from None


def wait_secs(request: web.Request, default: float = 0) -> float:
    preference = _PREFER_WAIT.search(header) if (header := request.headers.get("Prefer")) else None
    return min(float(preference[1]), _LONGEST_WAIT_SECS) if preference else default


def reply(value: object) -> web.Response:
    return web.Response(body=jsontext.encode(value), content_type="application/json")


def middleware(
    config: Config, connections: Connections, sign: Callable[[web.Request, web.StreamResponse], Awaitable[None]]
) -> Middleware:
    async def answer(request: web.Request, handler: Handler, connection: Connection) -> web.StreamResponse:
        try:
            check_host(request, config.gateway)
            response = await handler(request)
        except Exception as error:
            response = _problem(error, request)
        connection.forget_body()
        if not connection.caller:
            await connections.strangers.share.pace.take_turn()
        if "Signature" in request.headers:
            await sign(request, response)
        return response

    @web.middleware
    async def around(request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = connections.begin(request)
        try:
            response = await answer(request, handler, connection)
            connection.is_ending = not connections.keep_alive
            if connection.is_ending:
                response.force_close()
            is_large = _size_of(response) > FREE_BYTES and request.method != "HEAD"
            return await _sent(request, response, connection) if is_large else response
        finally:
            connection.rest(is_body_read=request.content.is_eof())

    return around


def _size_of(response: web.StreamResponse) -> int:
    return len(response.body) if isinstance(response, web.Response) and isinstance(response.body, bytes) else 0


async def _sent(request: web.Request, whole: web.StreamResponse, connection: Connection) -> web.StreamResponse:
    """A large response is written here, as it must keep its room until the client has it."""
    assert isinstance(whole, web.Response) and isinstance(whole.body, bytes)
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(whole.body)
    if connection.is_ending:
        response.force_close()
    with suppress(ConnectionError):
        await response.prepare(request)
        await bodies.write(request, response, whole.body)
    return response


def refusal_for(error: Exception, request: web.Request) -> tuple[Refusal, dict[str, str] | None]:
    """Count and log a failure, and give its refusal with the headers that go with that."""
    refusal = _as_refusal(error, request)
    headers = {"Allow": error.headers["Allow"]} if isinstance(error, web.HTTPMethodNotAllowed) else None
    code = refusal.code
    metrics.count(metrics.REFUSALS, code.value)
    if request.method == "POST" or code == Code.UNAUTHENTICATED:
        # LDP clients show only the status, so the cause is logged, unless it can quote a payload.
        cause = None if code in (Code.INVALID_MESSAGE, Code.INVALID_ANSWER) else refusal.detail
        log.info("refused", path=request.path[:200], peer=request.remote, code=code.value, cause=cause)
    return refusal, headers or (
        {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else _HEADERS.get(code)
    )


def base_url(request: web.Request, settings: GatewaySettings) -> str:
    """Where its sender reaches the gateway."""
    return settings.public_url or f"{request.scheme}://{request.host.encode(errors='replace').decode()}"


def _problem(error: Exception, request: web.Request) -> web.Response:
    """A failure that its door has not answered becomes an RFC 9457 problem."""
    refusal, headers = refusal_for(error, request)
    status = refusal.code.status
    files, checkout = refusal.files or UNSET, refusal.checkout or UNSET
    problem = Problem(
        HTTPStatus(status).phrase, status, refusal.code.value, refusal.detail, files=files, checkout=checkout
    )
    body = jsontext.encode(problem)
    return web.Response(status=status, body=body, content_type="application/problem+json", headers=headers)


def _as_refusal(error: Exception, request: web.Request) -> Refusal:
    match error:
        case Refusal():
            return error
        case jsontext.Malformed():
            if isinstance(error.__cause__ or error, jsontext.TooDeep):
                return Refusal(Code.TOO_LARGE, f"{error} (limits.json_depth)")
            return Refusal(Code.INVALID_MESSAGE, str(error))
        case NoRoom():
            return Refusal(Code.RATE_LIMITED, "too many large payloads are on their way (limits.bytes_in_flight)")
        case StoreUnavailable():
            return Refusal(Code.UNAVAILABLE, f"the store is failing, so nothing was changed: {error}")
        case web.HTTPNotFound():
            return Refusal(Code.NOT_FOUND, "there is no such route")
        case web.HTTPMethodNotAllowed():
            return Refusal(Code.METHOD_NOT_ALLOWED, f"this route takes {error.headers['Allow']}")
    log.error("request_fault", path=request.path[:200], exc_info=error)
    return Refusal(Code.INTERNAL, "the gateway failed on this request; see its log")
