"""Everything that is served besides LDP and A2A."""

from functools import cache

from aiohttp import web

from gateway import metrics
from gateway.core.gateway import Gateway
from gateway.doors.v1 import console, gateway_routes, openapi, session_routes, task_routes, workspace_routes
from gateway.http.auth import Auth
from gateway.http.exchange import reply
from gateway.model.codes import Code, Refusal

ROUTES = [*task_routes.routes, *session_routes.routes, *workspace_routes.routes, *gateway_routes.routes]

_description = cache(lambda: openapi.describe(ROUTES))


def routes(gateway: Gateway, auth: Auth) -> list[web.RouteDef]:
    async def description(request: web.Request) -> web.Response:
        return reply(_description())

    async def health(request: web.Request) -> web.Response:
        return reply({"status": "ok"})

    async def readiness(request: web.Request) -> web.Response:
        if problem := gateway.problem:
            raise Refusal(Code.UNAVAILABLE, problem)
        return reply({"status": "ready"})

    async def figures(request: web.Request) -> web.Response:
        if gateway.config.gateway.metrics == "off":
            raise Refusal(Code.NOT_FOUND, "metrics are off (gateway.metrics)")
        if gateway.config.gateway.metrics == "operator":
            (await auth.api_caller(request)).must_be_operator()
        return web.Response(body=gateway.metrics(), headers={"Content-Type": metrics.CONTENT_TYPE})

    public = [
        web.get("/metrics", figures),
        web.get("/v1/openapi.json", description),
        web.get("/healthz", health),
        web.get("/readyz", readiness),
    ]
    return [*(route.bind(gateway, auth) for route in ROUTES), *public, *console.routes()]
