"""How a /v1 route is declared. One declaration serves it, checks its input and describes it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args, get_type_hints

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.json import Decoder
from msgspec.structs import asdict

from gateway.background import Background
from gateway.config.schema import Caller
from gateway.core.gateway import Gateway
from gateway.http.auth import Auth, pass_of
from gateway.http.connections import Urgency, connection_of
from gateway.http.exchange import Position, convert, read_json, reply, wait_secs
from gateway.model.tasks import Task
from protocol import sse

Q = TypeVar("Q")
B = TypeVar("B")
H = TypeVar("H", bound=Callable[..., Awaitable[Any]])

Limit = Annotated[int, Meta(ge=1, le=1000)]


Admits = Literal["token or pass", "token", "token or nobody"]
NOBODY = Caller(name="")


class NoQuery(Struct):
    pass


class Filter(Struct, kw_only=True):
    def filters(self) -> dict[str, str]:
        """The fields that are text, which are named after columns."""
        return {name: str(value) for name, value in asdict(self).items() if isinstance(value, str)}


class Listing(Filter, kw_only=True):
    limit: Limit = 100
    cursor: Position | None = None


class Call(Struct, Generic[Q, B]):
    gateway: Gateway
    caller: Caller
    id: str
    query: Q
    body: B
    request: web.Request


class Route:
    """The handler's annotations give the query, the body and the answer; its docstring is the summary."""

    def __init__(
        self, method: str, path: str, handler: Callable[..., Awaitable[Any]], admits: Admits, urgency: Urgency
    ) -> None:
        self.admits = admits
        self.urgency = urgency
        self.method = method
        self.path = path
        self.handler = handler
        hints = get_type_hints(handler, include_extras=True)
        self.query, body = get_args(hints["call"])
        self.body = None if body is type(None) else body
        self.streams = web.StreamResponse in get_args(hints["return"])
        self.answer = get_args(hints["return"])[0] if self.streams else hints["return"]
        if self.answer is web.StreamResponse:  # bytes, which have no schema
            self.answer = None

    @cached_property
    def _decoder(self) -> Decoder[Any]:
        return Decoder(self.body or Any)

    def bind(self, gateway: Gateway, auth: Auth) -> web.RouteDef:
        async def carry_out(request: web.Request, caller: Caller) -> Any:
            query = convert({key: value for key, value in request.query.items() if value}, self.query, "the query")
            body = await read_json(request, self._decoder, gateway.config.limits) if self.body else None
            return await self.handler(Call(gateway, caller, request.match_info.get("id", ""), query, body, request))

        async def serve(request: web.Request) -> web.StreamResponse:
            secs = wait_secs(request) if self.answer is Task else 0
            lasts = secs or (self.streams and wants_stream(request))
            urgency = Urgency.LASTING if lasts and self.urgency is Urgency.BRIEF else self.urgency
            unknown = self.admits == "token or nobody" and "Authorization" not in request.headers
            passes = self.admits == "token or pass"
            caller = NOBODY if unknown else await auth.api_caller(request, urgency, passes=passes)
            with _ending_at_sign_out(gateway, request) if lasts and pass_of(request) else nullcontext():
                if isinstance(answer := await carry_out(request, caller), Task):
                    connection_of(request).only_waits()
                    answer = await gateway.tasks.whole(await gateway.tasks.wait(answer, secs))
            return answer if isinstance(answer, web.StreamResponse) else reply(answer)

        return web.route(
            self.method, self.path.replace("{id}", "{id:[^/]+}").replace("{name}", "{name:(?s:.+)}"), serve
        )


def wants_stream(request: web.Request) -> bool:
    return sse.MEDIA_TYPE in request.headers.get("Accept", "")


@contextmanager
def _ending_at_sign_out(gateway: Gateway, request: web.Request) -> Iterator[None]:
    async def watch() -> None:
        if used := pass_of(request):
            await gateway.sign_ins.until_signed_out(used)
            connection_of(request).cut()

    (watching := Background()).keep(watch)
    try:
        yield
    finally:
        watching.cancel()


class Routes(list[Route]):
    def __call__(
        self, method: str, path: str, admits: Admits = "token or pass", urgency: Urgency = Urgency.BRIEF
    ) -> Callable[[H], H]:
        def declare(handler: H) -> H:
            self.append(Route(method, path, handler, admits, urgency))
            return handler

        return declare
