"""The /v1 routes."""

from aiohttp import web
from msgspec.json import Decoder

from gateway.core.gateway import Gateway
from gateway.http.auth import Auth
from gateway.http.exchange import read_json, reply, wait_secs, whole_number
from gateway.model.api import Page, TaskRequest
from gateway.model.codes import Code, Refusal
from gateway.model.states import TaskState
from gateway.model.tasks import Task

_TASK_REQUEST = Decoder(TaskRequest)


class ApiDoor:
    def __init__(self, gateway: Gateway, auth: Auth) -> None:
        self._gateway = gateway
        self._auth = auth
        self._limits = gateway.config.limits

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/tasks", self._submit),
            web.get("/v1/tasks", self._tasks),
            web.get("/v1/tasks/{id:[^/]+}", self._task),
            web.post("/v1/tasks/{id:[^/]+}/cancel", self._cancel),
            web.get("/v1/delegates", self._delegates),
            web.get("/healthz", self._health),
            web.get("/readyz", self._readiness),
        ]

    async def _submit(self, request: web.Request) -> web.Response:
        caller = self._auth.api_caller(request)
        order = await read_json(request, _TASK_REQUEST, self._limits)
        return await self._after_wait(request, await self._gateway.tasks.submit(caller, order))

    async def _tasks(self, request: web.Request) -> web.Response:
        caller = self._auth.api_caller(request)
        if request.query.get("state", "queued") not in list(TaskState):
            raise Refusal(Code.INVALID_MESSAGE, f"state must be one of {', '.join(TaskState)}")
        cursor, limit = whole_number(request, "cursor", 1), whole_number(request, "limit", 1, 1000) or 100
        return reply(await self._gateway.tasks.page(caller, dict(request.query), cursor, limit))

    async def _task(self, request: web.Request) -> web.Response:
        caller = self._auth.api_caller(request)
        task = await self._gateway.tasks.get(caller, request.match_info["id"], request.query.get("caller"))
        return await self._after_wait(request, task)

    async def _cancel(self, request: web.Request) -> web.Response:
        caller = self._auth.api_caller(request)
        return reply(await self._gateway.tasks.cancel(caller, request.match_info["id"], request.query.get("caller")))

    async def _delegates(self, request: web.Request) -> web.Response:
        return reply(Page(self._gateway.delegates.status(self._auth.api_caller(request))))

    async def _health(self, request: web.Request) -> web.Response:
        return reply({"status": "ok"})

    async def _readiness(self, request: web.Request) -> web.Response:
        if problem := self._gateway.problem:
            raise Refusal(Code.UNAVAILABLE, problem)
        return reply({"status": "ready"})

    async def _after_wait(self, request: web.Request, task: Task) -> web.Response:
        return reply(await self._gateway.tasks.wait(task, wait_secs(request)))
