"""The console's page and assets."""

from aiohttp import web


def routes() -> list[web.RouteDef]:
    return []
