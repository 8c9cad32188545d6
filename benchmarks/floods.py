"""What the caller `heavy` does to a gateway, for memory.py and fairness.py: `floods.py NAME URL [COUNT]`.

Each prints a line when it is under way. Those without a count go on until they are stopped.
"""

import asyncio
import json
import sys
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count as counting
from pathlib import Path
from uuid import uuid4

import aiohttp
import uvloop
from peers import SECRET
from yarl import URL

from protocol import jsontext, ldp

MIB = 2**20
AGENT = Path(__file__).parents[1] / "tests/support/scripted_agent.py"
CHUNKS = "[(say('x'), update('agent_thought_chunk', content={'text': 'x'})) for _ in range(50_000)]"


def tables(upstream, repository=None):
    """The caller, and delegates of its own, so that another caller shares only the gateway with it."""
    command = json.dumps([sys.executable, "-I", "-S", str(AGENT)])
    return f"""
        callers.heavy = {{ token = "heavy", operator = true }}
        delegates.heavy = {{ url = "{upstream.url}", secret = "{SECRET}" }}
        delegates.agent = {{ command = {command}, mode_warning = false, env = {{ LEDGER = "/dev/null" }} }}
    """ + (f'projects.app.path = "{repository}"\n' if repository else "")


async def post(http, path, body, wait=600):
    async with http.post(path, json=body, headers={"Prefer": f"wait={wait}"}) as response:
        assert response.ok, await response.text()
        return await response.json()


async def drain(request):
    async with request as response:
        async for _ in response.content.iter_any():
            pass
        return response.status


def under_way():
    print("under way", flush=True)


# For memory.py.


async def large_tasks(http, url, count):
    body = json.dumps({"skill": "heavy", "input": "x" * int(7.5 * MIB)}).encode()

    async def pieces():
        for start in range(0, len(body), 2**16):
            yield body[start : start + 2**16]

    headers = {"Prefer": "wait=600", "Content-Length": str(len(body))}
    sending = [drain(http.post("/v1/tasks", data=pieces(), headers=headers)) for _ in range(count)]
    answers = Counter(map(str, await asyncio.gather(*sending, return_exceptions=True)))
    assert set(answers) <= {"200", "429"}, answers
    print(dict(answers))


async def slow_readers(http, url, count):
    task = await post(http, "/v1/tasks", {"skill": "heavy", "input": {"bytes": 30 * MIB}})

    async def read_slowly():
        async with http.get(f"/v1/tasks/{task['id']}") as response:
            while await response.content.read(2**16):
                await asyncio.sleep(0.01)

    with suppress(TimeoutError):
        async with asyncio.timeout(20):
            await asyncio.gather(*(read_slowly() for _ in range(count)), return_exceptions=True)


async def unfinished_uploads(http, url, count):
    start = b"POST /ldp/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8388608\r\n\r\n" + bytes(8_000_000)
    connections = [await asyncio.open_connection(url.host, url.port) for _ in range(count)]
    for _, writer in connections:
        writer.write(start)
    await asyncio.sleep(20)


async def large_turns(http, url, count):
    session = (await post(http, "/v1/sessions", {}))["id"]
    turn = "update('tool_call', toolCallId='t', status='completed', rawOutput='x' * 4_000_000)"
    for _ in range(count):
        await post(http, "/v1/tasks", {"skill": "agent", "input": turn, "session": session})

    async def read_pages():
        cursor = "0.0"
        while cursor:
            async with http.get(f"/v1/sessions/{session}/messages", params={"cursor": cursor}) as response:
                cursor = (await response.json())["next"]

    await asyncio.gather(*(read_pages() for _ in range(4)))


async def long_answers(http, url, count):
    turn = {"skill": "agent", "input": "[say('x' * 100_000) for _ in range(300)]"}
    await asyncio.gather(
        *(drain(http.post("/v1/tasks", json=turn, headers={"Prefer": "wait=600"})) for _ in range(count))
    )


# For fairness.py.


async def relays(http, size, connections):
    def sealed(body, session):
        return jsontext.encode(ldp.new_envelope(body, sender="heavy", to="", now=datetime.now(UTC), session_id=session))

    proposal = ldp.SessionPropose(jsontext.raw({"trust_domain": "default"}))
    await drain(http.post("/ldp/messages", data=sealed(proposal, session := str(uuid4()))))
    payload = jsontext.raw("x" * size)

    async def submit():
        while True:
            data = sealed(ldp.TaskSubmit(str(uuid4()), "heavy", payload), session)
            async with http.post("/ldp/messages", data=data) as response:
                assert b"TASK_RESULT" in (await response.read())[:1000]

    under_way()
    await asyncio.gather(*(submit() for _ in range(connections)))


async def large_relays(http, url):
    await relays(http, 8 * MIB - 1000, 1)


async def small_relays(http, url):
    await relays(http, 1000, 64)


async def abandoned_reads(http, url):
    task = await post(http, "/v1/tasks", {"skill": "agent", "input": f"{CHUNKS}; cancelled.wait()"}, 0)
    path = f"/v1/sessions/{task['session']}"
    while (await (await http.get(path)).json())["head"] < 100_000:
        await asyncio.sleep(0.2)
    under_way()
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await asyncio.gather(*(drain(http.get(f"{path}/messages")) for _ in range(16)))


async def stuck_diffs(http, url):
    sessions = [await post(http, "/v1/sessions", {"project": "app"}) for _ in range(4)]
    for session in sessions:
        for name, text in ((".gitattributes", "*.big filter=slow\n"), ("a.big", "a")):
            await asyncio.to_thread(Path(session["workspace"]["path"], name).write_text, text)
    under_way()
    while True:
        await asyncio.gather(*(drain(http.get(f"/v1/sessions/{one['id']}/diff")) for one in sessions))


async def talking_agents(http, url):
    async def talk():
        while True:
            await post(http, "/v1/tasks", {"skill": "agent", "input": CHUNKS})

    talking = asyncio.gather(*(talk() for _ in range(8)))
    await asyncio.sleep(2)
    under_way()
    await talking


async def log_lines(http, url):
    flood = "say('a'); end(); sleep(0.1)\nwhile True: write(b'a line of its log, some forty bytes long\\n' * 100)"
    for turn in counting():  # the gateway stops each at limits.output_bytes
        task = await post(http, "/v1/tasks", {"skill": "agent", "input": flood})
        if not turn:
            under_way()
        while (await (await http.get(f"/v1/sessions/{task['session']}")).json())["activity"] == "idle":
            await asyncio.sleep(0.2)


async def main(name, url, *count):
    settings = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(url, headers={"Authorization": "Bearer heavy"}, **settings) as http:
        await globals()[name](http, URL(url), *map(int, count))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
