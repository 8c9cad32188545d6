"""The servers that the benchmarks start: `peers.py KIND PORT [ARGUMENTS]`.

Each imports only what it needs, because their start times are compared.
"""

import sys

SECRET = "benchmark-secret"
SKILL, HELD_SKILL = "work", "hold"


def serve(routes, port):
    import uvloop
    from aiohttp import web

    app = web.Application(client_max_size=2**24)
    app.add_routes(routes)
    web.run_app(
        app,
        host="127.0.0.1",
        port=port,
        access_log=None,
        print=None,
        backlog=4096,
        shutdown_timeout=0.1,
        loop=uvloop.new_event_loop(),
    )


def delegate(port, skill=SKILL):
    """Echoes at once, so that the relay is what is measured. A task for `HELD_SKILL` never ends.

    The input `{"bytes": N}` asks for an output of that size.
    """
    import asyncio
    from datetime import UTC, datetime

    from aiohttp import web

    from protocol import jsontext, ldp

    gate = ldp.Gate(SECRET.encode())
    card = ldp.IdentityCard(
        "ldp:delegate:echo", "Echo", capabilities=(ldp.Capability(skill), ldp.Capability(HELD_SKILL))
    )
    provenance = jsontext.raw(ldp.Provenance(card.delegate_id, "1", ldp.SEMANTIC_FRAME))

    async def identity(request):
        return web.Response(body=jsontext.encode(card), content_type="application/json")

    async def message(request):
        asked = ldp.read_envelope(await request.read())
        match asked.body:
            case ldp.TaskSubmit():
                if asked.body.skill == HELD_SKILL:
                    await asyncio.Event().wait()
                output = asked.body.input
                if len(output) < 30 and (size := jsontext.dig(jsontext.loads(output), "bytes")):
                    output = jsontext.raw("x" * size)
                body = ldp.TaskResult(asked.body.task_id, output, provenance)
            case ldp.SessionPropose():
                body = ldp.SessionAccept(asked.session_id, ldp.SEMANTIC_FRAME)
            case _:
                body = ldp.CapabilityManifest(jsontext.raw([]))
        reply = ldp.new_envelope(body, sender=card.delegate_id, to=asked.sender, now=datetime.now(UTC))
        return web.Response(body=gate.seal(reply), content_type="application/json")

    serve([web.get("/ldp/identity", identity), web.post("/ldp/messages", message)], port)


def echo(port):
    from aiohttp import web

    async def answer(request):
        return web.Response(body=await request.read(), content_type="application/json")

    serve([web.post("/", answer)], port)


def proxy(port, upstream, other_upstream=None):
    """The floor: it moves bytes, and parses, checks and stores nothing. A bearer token picks the other upstream."""
    import aiohttp
    from aiohttp import web

    clients = []

    async def forward(request):
        if not clients:
            clients.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        url = other_upstream if other_upstream and "Authorization" in request.headers else upstream
        async with clients[0].post(url + request.path, data=await request.read()) as response:
            return web.Response(body=await response.read(), content_type="application/json")

    serve([web.post(path, forward) for path in ("/ldp/messages", "/a2a")], port)


def sdk(port, upstream):
    """The relay that the reference SDK gives: signed on both sides, with nothing stored."""
    from ldp_protocol import LdpClient, LdpDelegate

    client = LdpClient(signing_secret=SECRET)

    class Relay(LdpDelegate):
        async def handle_task(self, skill, input_data, task_id):
            return (await client.submit_task(upstream, skill=skill, input_data=input_data))["output"], 1.0

    relay = Relay(delegate_id="relay", name="Relay", model_family="none", model_version="1", signing_secret=SECRET)
    relay.run(host="127.0.0.1", port=port)


def a2a_agent(port):
    """Ends each task at once, with the parts that it was sent."""
    from uuid import uuid4

    import msgspec
    from aiohttp import web

    interface = {"url": f"http://127.0.0.1:{port}/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}

    async def card(request):
        return web.json_response({"name": "Echo", "supportedInterfaces": [interface], "skills": [{"id": SKILL}]})

    async def send(request):
        call = msgspec.json.decode(await request.read())
        message = call["params"]["message"]
        task = {
            "id": str(uuid4()),
            "contextId": message.get("contextId") or str(uuid4()),
            "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "echo", "parts": message["parts"]}],
        }
        reply = {"jsonrpc": "2.0", "id": call["id"], "result": {"task": task}}
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    serve([web.get("/.well-known/agent-card.json", card), web.post("/a2a", send)], port)


def a2a_sdk(port, upstream):
    """The relay that the A2A SDK gives, with its tasks in memory. It runs in that SDK's own environment."""
    import asyncio

    import uvicorn
    from a2a import types
    from a2a.client import ClientConfig, create_client
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore
    from starlette.applications import Starlette

    class Relay(AgentExecutor):
        client, connecting = None, asyncio.Lock()

        async def execute(self, context, queue):
            if not self.client:
                async with self.connecting:  # many at once would time out on a busy machine
                    self.client = self.client or await create_client(upstream, ClientConfig(streaming=False))
            message = types.Message(message_id=context.task_id, role="ROLE_USER", parts=context.message.parts)
            async for reply in self.client.send_message(types.SendMessageRequest(message=message)):
                reply.task.id, reply.task.context_id = context.task_id, context.context_id
                await queue.enqueue_event(reply.task)

        async def cancel(self, context, queue):
            raise NotImplementedError

    handler = DefaultRequestHandler(Relay(), InMemoryTaskStore(), types.AgentCard(name="Relay"))
    uvicorn.run(
        Starlette(routes=create_jsonrpc_routes(handler, "/a2a")), host="127.0.0.1", port=port, log_level="error"
    )


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (delegate, echo, proxy, sdk, a2a_agent, a2a_sdk)}
    kinds[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
