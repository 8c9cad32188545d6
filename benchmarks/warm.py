"""The time to a real agent's first chunk in a new conversation: through a gateway with a spare, and directly.

When the direct client's clock starts, it has started the agent, initialized it, opened a session and set its mode.
It only writes `session/prompt`. The gateway's client has an open HTTP connection and no session: its clock covers
`POST /v1/tasks` and the event stream up to the first text. Both agents are fresh, and idle for 3 s or more.
The model is the fake one, which answers at once. Needs .ci/install-agents.
"""

import argparse
import asyncio
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import harness
import psutil
import uvloop
from peers import SECRET

from gateway.agents.known import KNOWN_AGENTS
from gateway.client import Client
from protocol.acp import jsonrpc, messages
from protocol.jsontext import dig

sys.path.append(str(Path(__file__).parent.parent))
from tests.support import real_agents
from tests.support.gateway import toml
from tests.support.waiting import until

PROMPT = "[[say one two three]]"
IDLE_SECS = 3  # agents go on working for a while after they have opened a session


class DirectClient:
    def __init__(self, process):
        self._process = process
        self._peer = jsonrpc.Peer(2**24)

    async def request(self, method, params):
        """Returns the result, and the milliseconds to the first chunk of text if there was one."""
        began, first = time.perf_counter(), None
        self._process.stdin.write(self._peer.request(method, params, None))
        while line := await self._process.stdout.readline():
            for message in self._peer.feed(line):
                if isinstance(message, jsonrpc.Reply):
                    assert not message.error, message.error
                    return message.result, first
                update = dig(getattr(message, "params", None), "update")
                if dig(update, "sessionUpdate") == "agent_message_chunk" and dig(update, "content", "text"):
                    first = first or (time.perf_counter() - began) * 1e3
        raise EOFError(f"the agent exited during {method}")


@asynccontextmanager
async def started(agent, cwd):
    process = await asyncio.create_subprocess_exec(
        *agent["command"], env=agent["env"], cwd=cwd, stdin=-1, stdout=-1, stderr=-3, limit=2**24
    )
    try:
        yield DirectClient(process)
    finally:
        root = psutil.Process(process.pid)
        for member in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        await process.wait()


async def directly(name, folder):
    cwd = mkdtemp(dir=folder)
    async with started(real_agents.real_agent(name, folder / "direct-home"), cwd) as client:
        await client.request("initialize", messages.initialize("benchmark", "1", {}))
        if method := KNOWN_AGENTS[name].auth_method(real_agents.ENVIRONMENTS[name]):
            await client.request("authenticate", {"methodId": method})
        session = {"sessionId": (await client.request("session/new", {"cwd": cwd, "mcpServers": []}))[0]["sessionId"]}
        if mode := KNOWN_AGENTS[name].mode:
            await client.request("session/set_mode", session | {"modeId": mode})
        await asyncio.sleep(IDLE_SECS)
        return (await client.request("session/prompt", session | {"prompt": [{"type": "text", "text": PROMPT}]}))[1]


async def through(client, delegate):
    await client.delegates()  # opens the connection
    began, first = time.perf_counter(), None
    task = await client.submit("work", PROMPT, delegate=delegate)
    async for event in client.events(task.session, task=task.id):
        if event.kind == "text":
            first = first or (time.perf_counter() - began) * 1e3
    assert (await client.task(task.id)).state == "completed"
    await client.close_session(task.session)
    return first


async def measure(gateway, folder, options):
    [log] = folder.glob("*.log")
    rounds = []

    def spare_ready(count):
        return until(lambda: log.read_text().count("spare_ready") >= count)

    async with Client(gateway.url, SECRET) as client:
        await spare_ready(1)
        for number in range(options.rounds + 1):  # the first fills each HOME, and is left out
            await asyncio.sleep(IDLE_SECS)
            warm = await through(client, "warm")
            await spare_ready(number + 2)  # its start must not slow the direct agent
            rounds.append((warm, await directly(options.agent, folder)))
        assert "spare_unusable" not in log.read_text()
        return rounds[1:], await through(client, "cold")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=real_agents.NAMES, default="codex")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--folder", help="where the store goes; it must be a real disk (default: the temporary folder)")
    options = parser.parse_args()
    if reason := real_agents.why_unavailable():
        sys.exit(reason)
    with TemporaryDirectory(dir=options.folder) as name:
        agent = real_agents.real_agent(options.agent, (folder := Path(name)) / "home", agent=options.agent)
        with harness.gateway(folder, f"delegates = {toml({'warm': agent | {'warm': 1}, 'cold': agent})}") as gateway:
            rounds, cold = uvloop.run(measure(gateway, folder, options))
    for warm, direct in rounds:
        print(f"with a spare {warm:.0f} ms, direct {direct:.0f} ms")
    warm, direct = map(median, zip(*rounds, strict=True))
    print(f"medians: with a spare {warm:.0f} ms, direct {direct:.0f} ms; once without a spare: {cold:.0f} ms")
    harness.judge(("first chunk, with a spare / direct", warm / direct, 1.2))


if __name__ == "__main__":
    main()
