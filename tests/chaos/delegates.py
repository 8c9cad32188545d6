"""The servers that the gateway reaches. They write down what they do, before it can hear of that."""

import asyncio
import json
from contextlib import suppress
from uuid import uuid4

from aiohttp import web

from tests.support.a2a_agent import task as a2a_task
from tests.support.delegate import FakeDelegate, failed, result, update

LDP_PLANS = ("answer", "answer", "answer", "be_polled", "be_polled", "fail", "hang_up", "refuse_once")
A2A_PLANS = ("answer", "answer", "answer", "fail", "hang_up", "hang_up_once_named")


class LedgerDelegate(FakeDelegate):
    """It runs whatever it is sent, even a task id that it knows, and goes on when its caller leaves."""

    def __init__(self, ledger):
        super().__init__(skills=["relay"])
        self.on = {"TASK_SUBMIT": self._submit, "TASK_UPDATE": self._poll}
        self._ledger = ledger
        self._work = {}
        self._refused = set()

    def cut_connections(self):
        _cut(self._runner)

    async def _submit(self, message):
        order, transport = message["body"]["input"], self.last_request.transport
        self.received.clear()
        if message["session_id"] not in self.sessions:
            return failed(message, "SESSION_NOT_FOUND")
        if order["plan"] == "refuse_once" and order["id"] not in self._refused:
            self._refused.add(order["id"])
            return failed(message, "RATE_LIMITED")
        self._ledger.note(order["id"], "began", "ldp")
        work = self._work[message["body"]["task_id"]] = asyncio.create_task(self._do(message, **order))
        if order["plan"] == "be_polled":
            return update(message)
        if order["plan"] == "hang_up" and transport:
            transport.abort()
        return await asyncio.shield(work)

    def _poll(self, message):
        work = self._work[message["body"]["task_id"]]
        return work.result() if work.done() else update(message)

    async def _do(self, message, id, plan, secs):
        await asyncio.sleep(secs)
        if plan == "fail":
            self._ledger.note(id, "failed", "OUT_OF_LUCK")
            return failed(message, "OUT_OF_LUCK")
        self._ledger.note(id, "finished", proof := uuid4().hex)
        return result(message, {"text": proof})


class _Server:
    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def stop(self):
        await self._runner.cleanup()


class NextProxy(_Server):
    """It plays every host beyond a sandbox, so that nothing leaves this machine. A host is named after its task."""

    def __init__(self, ledger):
        self._ledger = ledger

    async def _answer(self, request):
        self._ledger.note(request.host.partition(".")[0], "reached", request.host)
        return web.Response(text="hello")


class LedgerA2aAgent(_Server):
    """Like any A2A agent, it runs a message again if it is sent again."""

    def __init__(self, ledger):
        self.forgets = False
        self._ledger = ledger
        self._work = {}

    def settings(self):
        return {"url": self.url, "protocol": "a2a", "context": "task"}

    def cut_connections(self):
        _cut(self._runner)

    async def _answer(self, request):
        if request.method == "GET":
            card = {"name": "far", "skills": [{"id": "research"}], "capabilities": {"streaming": True}}
            interface = {"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            return web.json_response(card | {"supportedInterfaces": [interface]})
        call = await request.json()
        if call["method"] == "SendStreamingMessage":
            order = call["params"]["message"]["parts"][0]["data"]
            self._ledger.note(order["id"], "began", "a2a")
            self._work[id := uuid4().hex] = asyncio.create_task(self._do(**order))
            return await self._stream(request, id, order["plan"])
        if self.forgets:
            return web.json_response({"id": call["id"], "error": {"code": -32001, "message": "no such task"}})
        if call["method"] == "SubscribeToTask":
            return await self._stream(request, call["params"]["id"])
        # A cancel comes too late, as the work is short.
        return web.json_response({"id": call["id"], "result": self._view(call["params"]["id"])})

    async def _stream(self, request, id, plan=None):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            for last_plan in ("hang_up", "hang_up_once_named"):
                if plan == last_plan and request.transport:
                    request.transport.close()
                await response.prepare(request)
                await response.write(f"data: {json.dumps({'result': {'task': self._view(id)}})}\n\n".encode())
                if plan != "hang_up_once_named":
                    await asyncio.shield(self._work[id])
        return response

    def _view(self, id):
        work = self._work[id]
        return (work.result() if work.done() else a2a_task("WORKING")) | {"id": id, "contextId": id}

    async def _do(self, id, plan, secs):
        await asyncio.sleep(secs)
        if plan == "fail":
            self._ledger.note(id, "failed", "DELEGATE_FAILED")
            return a2a_task("FAILED")
        self._ledger.note(id, "finished", proof := uuid4().hex)
        return a2a_task("COMPLETED", {"text": proof})


def _cut(runner):
    for connection in runner.server.connections:
        if connection.transport:
            connection.transport.abort()
