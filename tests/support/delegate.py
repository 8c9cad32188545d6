"""An LDP delegate whose answers a test can replace, and which records what it was sent."""

import inspect
from uuid import uuid4

from aiohttp import web

from tests.support import wire

SECRET = "delegate-secret"


def result(message, output=None, **provenance):
    body = message["body"]
    return {
        "type": "TASK_RESULT",
        "task_id": body["task_id"],
        "output": {"echo": body.get("input")} if output is None else output,
        "provenance": {"produced_by": "ldp:delegate:fake", "model_version": "1", **provenance},
    }


def failed(message, code, /, **fields):
    return {"type": "TASK_FAILED", "task_id": message["body"]["task_id"], "error": wire.error(code, **fields)}


def update(message, text="working"):
    return {"type": "TASK_UPDATE", "task_id": message["body"]["task_id"], "message": text}


class FakeDelegate:
    def __init__(self, skills=("work",), modes=("semantic_frame", "text")):
        self.card = {
            "delegate_id": "ldp:delegate:fake",
            "trust_domain": {"name": "default"},
            "capabilities": [{"name": skill} for skill in skills],
            "supported_payload_modes": list(modes),
        }
        self.card_path = "/ldp/identity"
        self.secret = SECRET
        self.on = {}  # message type -> handler, which returns a body or a whole response
        self.on_stream = None
        self.received = []
        self.sessions = set()
        self.port = 0
        self._runner = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def settings(self, **more):
        return {"url": self.url, "secret": SECRET, **more}

    def got(self, kind):
        return [message for message in self.received if message["body"]["type"] == kind]

    def seal(self, body, message):
        return wire.envelope(body, self.secret, "ldp:delegate:fake", session_id=message["session_id"])

    async def start(self):
        app = web.Application(client_max_size=2**26)
        app.add_routes([web.get(self.card_path, self._card), web.post("/ldp/{door}", self._message)])
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def _card(self, request):
        return web.json_response(self.card)

    async def _message(self, request):
        streamed = request.match_info["door"] == "stream"
        if streamed and not self.on_stream:
            raise web.HTTPNotFound
        message = await request.json()
        wire.assert_rust_can_parse(message)
        assert message["signature"] == wire.signature(message, SECRET)
        self.received.append(message)
        self.last_request = request
        answer = (self.on_stream if streamed else self.on.get(message["body"]["type"], self.usual))(message)
        answer = await answer if inspect.isawaitable(answer) else answer
        return web.json_response(self.seal(answer, message)) if isinstance(answer, dict) else answer

    def usual(self, message):
        body = message["body"]
        match body["type"]:
            case "HELLO":
                return {"type": "CAPABILITY_MANIFEST", "capabilities": self.card["capabilities"]}
            case "SESSION_PROPOSE":
                self.sessions.add(session := str(uuid4()))
                mode = body["config"]["payload_mode"]
                return {"type": "SESSION_ACCEPT", "session_id": session, "negotiated_mode": mode}
            case "TASK_SUBMIT":
                known = message["session_id"] in self.sessions
                return result(message) if known else failed(message, "SESSION_NOT_FOUND")
            case "TASK_CANCEL":
                return update(message, "cancelled")
            case "TASK_UPDATE":
                return update(message)
            case _:
                return body
