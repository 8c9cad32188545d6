"""The A2A SDKs as the other side, each in a process of its own, and plain A2A requests.

An SDK's agent asks at "ask", and fails at "fail". Python's ends with a message at "reply". Otherwise it says "got ",
waits for the file if its text is a path, and says that text.
"""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

from protocol import sse
from tests.support.real_agents import INSTALLED

PEERS, PROGRAMS = INSTALLED / "peers", Path(__file__).with_name("peers")
NODE = INSTALLED / "node/bin/node"
ENVIRONMENT = {"NODE_PATH": str(PEERS / "node_modules")}
SDKS = ["python-1", "python-0.3", "js-1", "js-0.3"]


def why_unavailable():
    return None if (PEERS / "node_modules/acpx").exists() else "the SDKs are not installed; run .ci/install-peers"


def command_of(sdk, role):
    language, version = sdk.split("-")
    if language == "js":
        return [NODE, PROGRAMS / f"js_{role}.cjs", version]
    return [PEERS / sdk / "bin/python", "-E", PROGRAMS / f"python_{role}.py"]


@asynccontextmanager
async def serving(sdk, how):
    process = await asyncio.create_subprocess_exec(*command_of(sdk, "server"), how, stdout=-1, env=ENVIRONMENT)

    async def listen():
        async for line in process.stdout:
            agent.got.append(json.loads(line))

    try:
        url = (await process.stdout.readline()).decode().strip()
        agent = SimpleNamespace(settings={"url": url, "protocol": "a2a"}, got=[])
        listening = asyncio.ensure_future(listen())
        yield agent
        listening.cancel()
    finally:
        process.kill()
        await process.wait()


def message(*parts, **more):
    said = [{"text": one} if isinstance(one, str) else one for one in parts]
    return {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": said, **more}


def text_of(task):
    return "".join(part.get("text", "") for part in task["artifacts"][0]["parts"])


def state_of(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


class A2aCaller:
    def __init__(self, gateway, who="alice", path="/a2a"):
        self.gateway, self.who, self.path = gateway, who, path

    async def call(self, method, headers=None, **params):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        return await self.gateway.post(self.path, body, who=self.who, headers=headers)

    async def result(self, method, **params):
        reply = await self.call(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    async def error(self, method, **params):
        return (await self.call(method, **params))["error"]["code"]

    async def send(self, said, **configuration):
        said = message(said) if isinstance(said, str) else said
        return (await self.result("SendMessage", message=said, configuration=configuration))["task"]

    async def stream(self, method, after=None, **params):
        """Each result, with the last id so far."""
        headers = {"Authorization": f"Bearer {self.who}-token"} | ({"Last-Event-ID": after} if after else {})
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        async with self.gateway.http.post(self.gateway.url + self.path, json=body, headers=headers) as response:
            assert response.content_type == sse.MEDIA_TYPE, await response.text()
            async for line in response.content:
                name, _, value = line.decode().strip().partition(": ")
                if name == "id":
                    after = value
                elif name == "data":
                    yield json.loads(value)["result"], after
