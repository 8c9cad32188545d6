"""The servers that the benchmarks start: `peers.py delegate|echo|proxy|sdk PORT [ARGUMENTS]`.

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
        async with clients[0].post(url + "/ldp/messages", data=await request.read()) as response:
            return web.Response(body=await response.read(), content_type="application/json")

    serve([web.post("/ldp/messages", forward)], port)


def sdk(port, upstream):
    """The relay that the reference SDK gives: signed on both sides, with nothing stored."""
    from ldp_protocol import LdpClient, LdpDelegate

    client = LdpClient(signing_secret=SECRET)

    class Relay(LdpDelegate):
        async def handle_task(self, skill, input_data, task_id):
            return (await client.submit_task(upstream, skill=skill, input_data=input_data))["output"], 1.0

    relay = Relay(delegate_id="relay", name="Relay", model_family="none", model_version="1", signing_secret=SECRET)
    relay.run(host="127.0.0.1", port=port)


if __name__ == "__main__":
    {"delegate": delegate, "echo": echo, "proxy": proxy, "sdk": sdk}[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
