"""An editor that speaks to `ldp-gateway acp`, and holds each of its messages to ACP's schema."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import cache

from jsonschema import Draft202012Validator

from tests.support.a2a_peers import PEERS
from tests.support.gateway import COMMAND, bare_environment
from tests.support.waiting import until


@cache
def _validator(method, is_a_result):
    shapes = json.loads((PEERS / "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json").read_text())["$defs"]
    [name] = [
        name
        for name, one in shapes.items()
        if one.get("x-method") == method and name.endswith("Response") == is_a_result
    ]
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": shapes})


def check(message, answered_method=None):
    if "method" in message:
        _validator(message["method"], False).validate(message["params"])
    elif "result" in message:
        _validator(answered_method, True).validate(message["result"])
    else:
        assert (type(message["error"]["code"]), type(message["error"]["message"])) == (int, str)


class Editor:
    def __init__(self, process):
        self.process = process
        self.updates, self.requests, self.replies, self.methods = [], [], {}, []

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, **params):
        self.write(id=len(self.methods), method=method, params=params)
        self.methods.append(method)
        return len(self.methods) - 1

    async def reply_to(self, id):
        await until(lambda: id in self.replies or self.reading.done())
        if self.reading.done():
            self.reading.result()
        return self.replies[id].get("result", self.replies[id])

    async def call(self, method, **params):
        return await self.reply_to(self.start(method, **params))

    async def new(self, cwd, **more):
        return (await self.call("session/new", **{"cwd": str(cwd), "mcpServers": [], **more}))["sessionId"]

    def start_prompt(self, session, text, *blocks):
        return self.start("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}, *blocks])

    async def prompt(self, session, text, *blocks):
        self.updates.clear()
        return await self.reply_to(self.start_prompt(session, text, *blocks))

    async def answer(self, **result):
        await until(lambda: self.requests)
        self.write(id=(request := self.requests.pop(0))["id"], result=result)
        return request["params"]

    def got(self, kind):
        return [one for one in self.updates if one["sessionUpdate"] == kind]

    def text(self, by="agent_message"):
        return "".join(one["content"].get("text", "") for one in self.got(f"{by}_chunk"))

    async def read(self):
        async for line in self.process.stdout:
            message = json.loads(line)
            check(message, None if "method" in message or message["id"] is None else self.methods[message["id"]])
            if message.get("method") == "session/update":
                self.updates.append(message["params"]["update"])
            elif "method" in message:
                self.requests.append(message)
            else:
                self.replies[message["id"]] = message


@asynccontextmanager
async def editing(gateway, *arguments, who="root", forms=True):
    command = [COMMAND, "acp", *arguments, "--url", gateway.url, "--token", f"{who}-token"]
    process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, env=bare_environment(gateway.folder))
    editor = Editor(process)
    editor.reading = asyncio.ensure_future(editor.read())
    try:
        offers = {"elicitation": {"form": {}}} if forms else {}
        assert (await editor.call("initialize", protocolVersion=2, clientCapabilities=offers))["protocolVersion"] == 1
        yield editor
    finally:
        process.stdin.close()
        await editor.reading
        assert await process.wait() == 0
