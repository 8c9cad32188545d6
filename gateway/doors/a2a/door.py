"""A2A's routes: JSON-RPC and REST both lead to the same operations, and each has its own form of an error."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import UNSET, Raw
from msgspec.json import Decoder

from gateway.core.gateway import Gateway
from gateway.doors.a2a import cards
from gateway.doors.a2a.operations import Asked, Operations
from gateway.doors.a2a.pushing import Pusher
from gateway.doors.a2a.updates import Update
from gateway.fairness.threads import parse_aside
from gateway.http.auth import Auth
from gateway.http.bodies import read_body
from gateway.http.connections import Urgency, connection_of
from gateway.http.exchange import refusal_for
from gateway.http.streams import stream
from gateway.model.codes import Code
from protocol import jsontext, sse
from protocol.a2a import legacy, requests
from protocol.a2a.errors import A2aError, Reason
from protocol.a2a.messages import WRAPPERS, Json
from protocol.a2a.requests import CARD_PATH, VERSION_HEADER, Call, Operation, Send, Version

_CALL, _OBJECT = Decoder(Call), Decoder(dict[str, Raw])
_PARAMETERS = {operation: Decoder(shape, strict=False) for operation, shape in requests.PARAMETERS.items()}
_BASES = ("/a2a", "/a2a/{skill:[^/]+}")
_REASONS = {
    Code.TASK_NOT_FOUND: Reason.TASK_NOT_FOUND,
    Code.UNSUPPORTED_INPUT: Reason.CONTENT_TYPE_NOT_SUPPORTED,
    Code.NOT_FOUND: Reason.METHOD_NOT_FOUND,
}
_OF_HTTP = (401, 403, 405, 408, 413, 429, 503)  # statuses that clients and proxies act on, whatever the binding


class _Reply:
    """How one request is answered, as far as that is known yet."""

    def __init__(self, is_rest: bool) -> None:
        self.is_rest = is_rest
        self.id: Json = jsontext.NULL
        self.version: Version = "1.0"
        self.operation: Operation | None = None

    def encode(self, value: object, *, is_last: bool = False) -> bytes:
        if self.version == "0.3":
            value = legacy.written(value)
            if is_last and isinstance(value, dict) and "final" in value:
                value["final"] = True
        elif self.operation in (Operation.SEND, Operation.STREAM, Operation.SUBSCRIBE):
            value = {WRAPPERS[type(value)]: value}
        return jsontext.encode(value if self.is_rest else {"jsonrpc": "2.0", "id": self.id, "result": value})

    def response(self, body: bytes, **more: Any) -> web.Response:
        return web.Response(body=body, content_type=requests.MEDIA_TYPE if self.is_rest else "application/json", **more)

    def refusal(self, error: A2aError, headers: dict[str, str] | None) -> web.Response:
        if self.is_rest:
            status = error.status or error.reason.status
            return self.response(jsontext.encode({"error": error.for_rest()}), status=status, headers=headers)
        body = jsontext.encode({"jsonrpc": "2.0", "id": self.id, "error": error.for_json_rpc()})
        if self.version == "0.3" and self.operation and self.operation.streams and not error.status:
            return web.Response(body=sse.frame(body), content_type=sse.MEDIA_TYPE)  # its clients lose any other
        return self.response(body, status=error.status or 200, headers=headers)


class A2aDoor:
    def __init__(self, gateway: Gateway, auth: Auth) -> None:
        self._gateway = gateway
        self._auth = auth
        self._limits = gateway.config.limits
        self._operations = Operations(gateway)
        gateway.deliveries.couriers.append(Pusher(gateway))
        gateway.deliveries.configure()

    def routes(self) -> list[web.RouteDef]:
        found = [web.get(base + CARD_PATH, self._card) for base in ("", *_BASES)]
        for base in _BASES:  # they are tried in order, so the usual ones come first
            found += [web.post(base + end, partial(self._serve, None)) for end in ("", "/")]
            for operation in Operation:
                path = base + operation.path.replace("{task}", "{task:[^/]+}").replace("{config}", "{config:[^/]+}")
                verbs = ("POST", "GET") if operation is Operation.SUBSCRIBE else (operation.verb,)
                found += [web.route(verb, path, partial(self._serve, operation)) for verb in verbs]
        return [*found, web.route("*", "/a2a{rest:(/.*)?}", self._nothing)]

    async def _card(self, request: web.Request) -> web.Response:
        try:
            return cards.response_to(request, self._gateway)
        except Exception as error:
            return _Reply(is_rest=True).refusal(*_as_error(error, request))

    async def _nothing(self, request: web.Request) -> web.Response:
        problem = f"A2A has no such route; POST JSON-RPC to /a2a, or read {CARD_PATH}"
        return _Reply(is_rest=True).refusal(A2aError(Reason.METHOD_NOT_FOUND, problem), None)

    async def _serve(self, operation: Operation | None, request: web.Request) -> web.StreamResponse:
        """Only REST has its `operation` in the route."""
        reply = _Reply(is_rest=operation is not None)
        try:
            asked = await self._read(request, operation, reply)
            if not asked.operation.streams:
                headers = {"Cache-Control": "private, max-age=60"} if asked.operation is Operation.CARD else None
                return reply.response(reply.encode(await self._operations.answer(asked)), headers=headers)
            updates = await self._operations.follow(asked)
            del asked
            first = await anext(updates)  # so that a refusal comes before the stream begins
        except Exception as error:
            return reply.refusal(*_as_error(error, request))
        return await stream(request, _pieces(first, updates, reply))

    async def _read(self, request: web.Request, operation: Operation | None, reply: _Reply) -> Asked:
        caller = await self._auth.api_caller(request, Urgency.CONTROL, passes=False)
        data = (await read_body(request, self._limits)).removeprefix(jsontext.BOM)
        read = partial(self._read_rest, operation) if operation else self._read_json_rpc
        params = await parse_aside(len(data), lambda: read(request, data, reply))
        assert reply.operation
        only_reads = reply.operation.verb == "GET" or reply.operation is Operation.SUBSCRIBE
        connection_of(request).turns_out(_urgency_of(reply.operation, params), watching=only_reads)
        return Asked(reply.operation, reply.version, params, caller, request.match_info.get("skill"), request)

    def _read_json_rpc(self, request: web.Request, data: bytes, reply: _Reply) -> Any:
        call = self._decode(data, _CALL)
        if call.id is not UNSET and memoryview(call.id)[0] not in b"[{tf":
            reply.id = Raw(bytes(call.id))
        if call.jsonrpc != "2.0" or not isinstance(call.method, str) or reply.id != call.id:
            raise A2aError(Reason.INVALID_REQUEST, 'a request has "jsonrpc": "2.0", a `method` and an `id`')
        stated = _version_of(request)
        if call.method not in requests.METHODS:
            raise A2aError(Reason.METHOD_NOT_FOUND, f"there is no method {call.method!r:.100}")
        reply.operation, reply.version = requests.METHODS[call.method]
        if stated not in (None, reply.version):
            problem = f"{call.method} is a method of A2A {reply.version}, and {VERSION_HEADER} says {stated}"
            raise A2aError(Reason.METHOD_NOT_FOUND, problem)
        return jsontext.decode(
            b"{}" if call.params == jsontext.NULL else bytes(call.params), _PARAMETERS[reply.operation]
        )

    def _read_rest(self, operation: Operation, request: web.Request, data: bytes, reply: _Reply) -> Any:
        reply.operation, path = operation, request.match_info
        if _version_of(request) == "0.3":
            raise A2aError(Reason.VERSION_NOT_SUPPORTED, "REST is served in A2A 1.0; for 0.3, use JSON-RPC")
        given: dict[str, object] = {name: value for name, value in request.query.items() if value}
        given |= self._decode(data or b"{}", _OBJECT)
        if "pushNotificationConfigs" in operation.path:
            given |= {"taskId": path["task"]} | ({"id": path["config"]} if "config" in path else {})
        elif "task" in path:
            given["id"] = path["task"]
        return jsontext.decode(jsontext.encode(given), _PARAMETERS[operation])

    def _decode(self, data: bytes, decoder: Decoder[Any]) -> Any:
        try:
            return jsontext.decode(data, decoder, self._limits.json_depth)
        except jsontext.TooDeep:
            raise
        except jsontext.JsonError:
            try:
                jsontext.validated(data)
            except jsontext.JsonError as error:
                raise A2aError(Reason.JSON_PARSE, f"the body is not JSON: {error}") from None
            raise A2aError(Reason.INVALID_REQUEST, "the body must be one JSON object") from None


async def _pieces(first: list[Update], rest: AsyncGenerator[list[Update]], reply: _Reply) -> AsyncGenerator[bytes]:
    def piece(updates: list[Update]) -> bytes:
        found = b"".join([sse.frame(reply.encode(one.event, is_last=one.is_last), one.cursor) for one in updates])
        updates.clear()  # an idle watcher holds none
        return found

    async with aclosing(rest):
        yield piece(first)
        async for updates in rest:
            yield piece(updates)


def _version_of(request: web.Request) -> Version | None:
    if not (stated := request.headers.get(VERSION_HEADER) or request.query.get(VERSION_HEADER)):
        return None
    if version := requests.version_named(stated):
        return version
    raise A2aError(Reason.VERSION_NOT_SUPPORTED, f"A2A {stated!a:.40} is not served; ask for 1.0 or 0.3")


def _urgency_of(operation: Operation, params: object) -> Urgency:
    if operation is Operation.CANCEL or (isinstance(params, Send) and params.message.task_id):
        return Urgency.CONTROL
    return Urgency.LASTING if operation.streams or operation is Operation.SEND else Urgency.BRIEF


def _as_error(error: Exception, request: web.Request) -> tuple[A2aError, dict[str, str] | None]:
    if isinstance(error, A2aError):
        return error, None
    refusal, headers = refusal_for(error, request)
    code, status = refusal.code, refusal.code.status
    of_http = Reason.REFUSED if status in (401, 403, 429) else Reason.INVALID_REQUEST
    usual = of_http if status in _OF_HTTP else Reason.INVALID_PARAMS
    reason = _REASONS.get(code) or (Reason.INTERNAL_ERROR if status >= 500 else usual)
    return A2aError(reason, refusal.detail, status if status in _OF_HTTP else None, code=code.value), headers
