"""All the doors that are served over HTTP. A new one is added here."""

from aiohttp import web

from gateway.core.gateway import Gateway
from gateway.doors.a2a.door import A2aDoor
from gateway.doors.ldp.door import LdpDoor
from gateway.doors.ldp.senders import Senders
from gateway.doors.v1 import api
from gateway.http.auth import Auth


class HttpDoors:
    def __init__(self, gateway: Gateway) -> None:
        self._auth = Auth(gateway)
        self._senders = Senders(gateway, self._auth)
        self.routes = [
            *LdpDoor(gateway, self._senders).routes(),
            *A2aDoor(gateway, self._auth).routes(),
            *api.routes(gateway, self._auth),
        ]

    def reloaded(self) -> None:
        self._auth.reloaded()
        self._senders.reloaded()

    async def sign_reply(self, request: web.Request, response: web.StreamResponse) -> None:
        await self._senders.sign_reply(request, response)
